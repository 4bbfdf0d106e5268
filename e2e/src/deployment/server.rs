//! One controller or sidecar, and its HTTP endpoint.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

use crate::process::Process;
use crate::wait::{eventually, patience, pause};

pub struct Server {
    pub(super) process: Process,
    /// Where its `--http-endpoint` listens, on 127.0.0.1.
    pub port: u16,
    pub is_ours: bool,
}

/// One scrape.
#[derive(Debug)]
pub struct Metrics {
    pub samples: Vec<Sample>,
}

#[derive(Debug)]
pub struct Sample {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Server {
    /// The status and the body.
    pub async fn http_get(&self, path: &str) -> Result<(u16, String)> {
        let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
        let request = client.get(format!("http://127.0.0.1:{}{path}", self.port).parse()?);
        let response = tokio::time::timeout(patience(), request).await??;
        let status = response.status().as_u16();
        Ok((status, String::from_utf8_lossy(&response.collect().await?.to_bytes()).into_owned()))
    }

    /// Waits until ours has filled its cache, or until upstream's, which cannot tell, serves HTTP.
    pub async fn ready(&self) -> Result<()> {
        let start = Instant::now();
        while !self.http_get("/readyz").await.is_ok_and(|(status, _)| status == 200 || !self.is_ours) {
            ensure!(self.is_running(), "it exited while starting\n{}", self.log_tail());
            ensure!(start.elapsed() < patience(), "it did not become ready\n{}", self.log_tail());
            tokio::time::sleep(pause(start)).await;
        }
        Ok(())
    }

    /// Kills it if it runs, starts it, and waits until it is ready.
    pub async fn restart(&self) -> Result<()> {
        self.start()?;
        self.ready().await
    }

    pub async fn metrics(&self) -> Metrics {
        let (status, text) = self.http_get("/metrics").await.expect("the metrics can be scraped");
        assert_eq!(status, 200, "{text}");
        Metrics { samples: text.lines().filter(|line| !line.starts_with('#')).filter_map(Sample::parse).collect() }
    }

    /// Waits until the sum of the samples with these labels `fits`.
    pub async fn metric_until(&self, name: &str, labels: &[(&str, &str)], fits: impl Fn(f64) -> bool) {
        eventually(&format!("the metric {name}{labels:?}"), async || {
            let metrics = self.metrics().await;
            if metrics.sum(name, labels).is_some_and(&fits) {
                return Ok(());
            }
            Err(metrics.samples.iter().filter(|s| s.name == name).map(|s| format!("{s:?}")).collect::<Vec<_>>())
        })
        .await;
    }
}

impl Deref for Server {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Metrics {
    /// The samples of `name` that have at least these labels.
    pub fn select(&self, name: &str, labels: &[(&str, &str)]) -> Vec<&Sample> {
        let has = |sample: &Sample, (key, value): &(&str, &str)| sample.labels.get(*key).is_some_and(|v| v == value);
        self.samples
            .iter()
            .filter(|sample| sample.name == name && labels.iter().all(|pair| has(sample, pair)))
            .collect()
    }

    /// Their sum, if there are any.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        self.select(name, labels).iter().map(|sample| sample.value).reduce(|sum, value| sum + value)
    }
}

impl Sample {
    fn parse(line: &str) -> Option<Self> {
        let (series, value) = line.rsplit_once(' ')?;
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));
        let labels = labels.trim_end_matches("\"}").split("\",").filter_map(|pair| pair.split_once("=\""));
        let labels = labels.map(|(key, value)| (key.into(), value.into())).collect();
        Some(Self { name: name.into(), labels, value: value.parse().ok()? })
    }
}
