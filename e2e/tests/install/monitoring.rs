//! The alert rules and the dashboard, under a real Prometheus.

use std::fs;
use std::process::Command;

use anyhow::ensure;
use base64::{Engine, engine::general_purpose::STANDARD};
use e2e::process::{Process, free_port};

use crate::support::*;

const RULE_TESTS: &str = include_str!("alerts.yaml");
const DASHBOARD: &str = include_str!("../../../deploy/components/monitoring/dashboard.json");
const MANUAL: &str = include_str!("../../../docs/monitoring.md");

pub fn cases() -> Vec<Case> {
    vec![
        case(every_query_finds_data_in_a_real_scrape).needs(Need::Program("prometheus")).needs(Need::Pods),
        case(alerts_fire_when_they_should).needs(Need::Program("promtool")),
        case(every_alert_is_tested_and_explained),
        case(the_service_monitor_reaches_the_pods),
    ]
}

fn rule_file() -> Result<Value> {
    Ok(read_manifests(&paths::repository().join("deploy/components/monitoring/alerts.yaml"))?[0]["spec"].take())
}

async fn alerts_fire_when_they_should() -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("rules.json"), rule_file()?.to_string())?;
    fs::write(folder.path().join("tests.yaml"), RULE_TESTS)?;
    Command::new("promtool").args(["test", "rules", "tests.yaml"]).current_dir(&folder).succeeds().map(drop)
}

async fn every_alert_is_tested_and_explained() -> Result<()> {
    for alert in rule_file()?["groups"][0]["rules"].as_array().unwrap().iter().map(|rule| rule.text("/alert")) {
        assert!(RULE_TESTS.contains(&format!("alertname: {alert}\n")), "{alert} has no test in which it fires");
        assert!(MANUAL.contains(&format!("### {alert}\n")), "{alert} has no paragraph in docs/monitoring.md");
    }
    Ok(())
}

async fn the_service_monitor_reaches_the_pods() -> Result<()> {
    let objects = kustomize("deploy/overlays/monitoring")?.objects()?;
    let [monitor, service, deployment] =
        ["ServiceMonitor", "Service", "Deployment"].map(|kind| of_kind(&objects, kind).next().unwrap());
    let pod = &deployment["spec"]["template"];
    assert_eq!(service.name(), "snapshot-controller", "queries select the job, which is named after the Service");
    assert_eq!(monitor["spec"]["selector"]["matchLabels"], service["metadata"]["labels"]);
    assert_eq!(monitor.text("/spec/endpoints/0/port"), service.text("/spec/ports/0/name"));
    assert_eq!(service["spec"]["selector"], pod["metadata"]["labels"]);
    assert_eq!(service.text("/spec/ports/0/targetPort"), pod.text("/spec/containers/0/ports/0/name"));
    Ok(())
}

async fn every_query_finds_data_in_a_real_scrape() -> Result<()> {
    let site = Site::start("monitoring").await?;
    site.apply("deploy/overlays/longhorn-direct")?;
    let sandbox = Sandbox::new(&site.cluster.api, "shop", &site.longhorn).await;
    let (healthy, broken) = (sandbox.volume("healthy").await, sandbox.volume("broken").await);
    let _refusal = site.longhorn.on(Rpc::Create, &broken.handle, Act::Fail(Code::Internal, "the disk is full".into()));
    backdate(&site, &sandbox.snapshot("stuck", &broken).await).await?;
    let controller = site.controller(&Image::ours("snapshot-controller")?, &site.longhorn).await?;
    sandbox.snapshot("fine", &healthy).await.ready().await;
    let prometheus = Prometheus::scraping(&site, &controller)?;

    let dashboard: Value = serde_json::from_str(DASHBOARD)?;
    for target in dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel.items("/targets")) {
        let series = prometheus.first(&target.text("/expr").replace("$__rate_interval", "1m")).await;
        for (label, _) in target.text("/legendFormat").split("{{").filter_map(|rest| rest.split_once("}}")) {
            assert!(series["metric"][label].is_string(), "no label {label} in {series} for {target}");
        }
    }
    for rule in rule_file()?.items("/groups/0/rules") {
        let words = rule.text("/expr").split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
        let metrics: Vec<_> =
            words.filter(|word| word.contains('_') && MANUAL.contains(&format!("\n| `{word}`"))).collect();
        assert!(!metrics.is_empty(), "{rule} uses no documented metric");
        for metric in metrics {
            prometheus.first(metric).await;
        }
    }
    prometheus
        .first(r#"ALERTS{alertname="VolumeSnapshotStuck",snapshot_namespace="shop",snapshot_name="stuck"}"#)
        .await;
    prometheus.first(r#"ALERTS{alertname="VolumeSnapshotsFailing",driver_name="driver.longhorn.io"}"#).await;
    prometheus.first(r#"ALERTS{alertname="VolumeSnapshotOverdue"}"#).await;
    prometheus.first(r#"absent(ALERTS{alertname=~"SnapshotControllerHasNoLeader|SnapshotDriverUnreachable"})"#).await;
    Ok(())
}

/// Makes a snapshot years old. The API server would not allow that, so this rewrites it in the test's own etcd.
async fn backdate(site: &Site, snapshot: &Handle) -> Result<()> {
    let changes = json!({"metadata": {"creationTimestamp": "2020-01-01T00:00:00Z", "resourceVersion": null}});
    let value = merged(snapshot.get().await, changes).to_string();
    let key = format!("/registry/snapshot.storage.k8s.io/volumesnapshots/{}/{}", snapshot.namespace, snapshot.name);
    let put = json!({"key": STANDARD.encode(key), "value": STANDARD.encode(value)});
    http(site.cluster.etcd_port, Method::POST, "/v3/kv/put", &put.to_string()).await.map(drop)
}

struct Prometheus {
    port: u16,
    _process: Process,
}

impl Prometheus {
    fn scraping(site: &Site, pod: &Pod) -> Result<Self> {
        let targets = json!([{"targets": [format!("127.0.0.1:{}", pod.port)]}]);
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [site.write("rules.json", &rule_file()?.to_string())?],
            "scrape_configs": [{"job_name": "snapshot-controller", "static_configs": targets}],
        });
        let port = free_port();
        let args = [
            format!("--config.file={}", site.write("prometheus.json", &config.to_string())?.display()),
            format!("--storage.tsdb.path={}", site.cluster.file("prometheus").display()),
            format!("--web.listen-address=127.0.0.1:{port}"),
        ];
        let program = tools::installed("prometheus").expect("the case needs it");
        let process = Process::new(program, args, site.cluster.logs.join("prometheus.log"));
        process.start()?;
        Ok(Self { port, _process: process })
    }

    /// Waits until the query has a result, and returns its first series.
    async fn first(&self, query: &str) -> Value {
        let path =
            format!("/api/v1/query?query={}", String::from_iter(query.bytes().map(|byte| format!("%{byte:02x}"))));
        eventually(&format!("a result for {query}"), async || {
            let mut answer: Value = serde_json::from_str(&http(self.port, Method::GET, &path, "").await?)?;
            ensure!(!answer.items("/data/result").is_empty(), "{answer}");
            Ok(answer["data"]["result"][0].take())
        })
        .await
    }
}
