//! Watches, for tests that must see every version of an object.

use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;
use tokio::task::JoinSet;

use super::{Api, Error, Fields, Kind, Method};
use crate::wait::until;

pub struct Watch {
    body: Incoming,
    buffer: Vec<u8>,
}

/// Every version of a kind's objects since [`Api::record`], for as long as the API server stays up.
pub struct History {
    versions: Arc<Mutex<Vec<Value>>>,
    _recorder: JoinSet<()>,
}

impl Api {
    /// The changes after `version`, which comes from [`Api::try_list`].
    pub async fn watch(&self, kind: Kind, namespace: &str, version: &str) -> Result<Watch, Error> {
        let path = format!("{}?watch=true&resourceVersion={version}", kind.path(namespace));
        Ok(Watch { body: self.send(Method::GET, &path, None).await?, buffer: Vec::new() })
    }

    pub async fn record(&self, kind: Kind, namespace: &str) -> History {
        let (_, version) = self.try_list(kind, namespace).await.expect("a list to record from");
        let mut watch = self.watch(kind, namespace, &version).await.expect("a watch to record");
        let versions = Arc::<Mutex<Vec<Value>>>::default();
        let mut recorder = JoinSet::new();
        let seen = versions.clone();
        recorder.spawn(async move {
            while let Some((_, object)) = watch.next().await {
                seen.lock().unwrap().push(object);
            }
        });
        History { versions, _recorder: recorder }
    }
}

impl Watch {
    /// `ADDED`, `MODIFIED` or `DELETED`, and the object. `None` once the watch has ended or expired.
    pub async fn next(&mut self) -> Option<(String, Value)> {
        loop {
            if let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') {
                let mut event: Value = serde_json::from_slice(&self.buffer[..end]).ok()?;
                self.buffer.drain(..=end);
                return (event["type"] != "ERROR").then(|| (event.text("/type").into(), event["object"].take()));
            }
            if let Some(data) = self.body.frame().await?.ok()?.data_ref() {
                self.buffer.extend_from_slice(data);
            }
        }
    }
}

impl History {
    /// The versions of one object so far, oldest first.
    pub fn of(&self, name: &str) -> Vec<Value> {
        self.versions.lock().unwrap().iter().filter(|object| object.name() == name).cloned().collect()
    }

    /// The versions of `object`, once the watch has caught up with the one given.
    pub async fn up_to(&self, object: &Value) -> Vec<Value> {
        let caught_up = || self.of(object.name()).iter().any(|seen| seen.version() == object.version());
        until("the watch to catch up", caught_up).await;
        self.of(object.name())
    }
}
