//! What `/metrics` shows: upstream's families under upstream's names, and ours beside them.

mod census;
mod operations;

use std::time::Duration;

use http::StatusCode;
use prometheus::core::Collector;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry, Result, TextEncoder};

pub use self::census::Census;
pub use self::operations::Operations;
use crate::api::{Class, Content, Family, Snapshot, Text};
use crate::cache::Cache;
use crate::plan::{Job, Key};

const CALL_BUCKETS: [f64; 13] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 15.0, 25.0, 50.0, 120.0, 300.0, 600.0];

pub struct Metrics {
    registry: Registry,
    calls: HistogramVec,
    requests: IntCounterVec,
    leading: IntGaugeVec,
    reachable: IntGaugeVec,
    queue_depth: IntGaugeVec,
    queue_adds: IntCounterVec,
    queue_retries: IntCounterVec,
}

impl Metrics {
    pub fn new() -> Result<Metrics> {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let gauge = |name, help, labels: &[&str]| add(&registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let counter = |name, help, labels: &[&str]| add(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let calls = HistogramOpts::new("csi_sidecar_operations_seconds", "How long calls to a CSI driver took.")
            .buckets(CALL_BUCKETS.into());
        Ok(Metrics {
            calls: add(&registry, HistogramVec::new(calls, &["driver_name", "method_name", "grpc_status_code"]))?,
            requests: counter(
                "snapshot_controller_api_requests_total",
                "Requests to the API server.",
                &["verb", "resource", "code"],
            )?,
            leading: gauge("leader_election_master_status", "1 while this process holds the lease.", &["name"])?,
            reachable: gauge(
                "snapshot_controller_driver_reachable",
                "1 while the driver at this socket is connected and ready.",
                &["address"],
            )?,
            queue_depth: gauge("workqueue_depth", "Objects whose next step is waiting for a place.", &["name"])?,
            queue_adds: counter("workqueue_adds_total", "Steps begun.", &["name"])?,
            queue_retries: counter("workqueue_retries_total", "Steps that failed.", &["name"])?,
            registry,
        })
    }

    pub fn render(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }

    pub fn time_call(&self, driver: &str, method: &str, code: &str, took: Duration) {
        self.calls.with_label_values(&[driver, method, code]).observe(took.as_secs_f64());
    }

    pub fn count_request(&self, verb: &str, resource: &str, code: Option<StatusCode>) {
        self.requests.with_label_values(&[verb, resource, code.as_ref().map_or("none", StatusCode::as_str)]).inc();
    }

    pub fn count_step(&self, key: &Key, failed: bool) {
        self.queue_adds.with_label_values(&[queue_name(key)]).inc();
        self.queue_retries.with_label_values(&[queue_name(key)]).inc_by(failed.into());
    }

    pub fn set_leading(&self, lease: &str, is_leading: bool) {
        self.leading.with_label_values(&[lease]).set(is_leading.into());
    }

    pub fn set_reachable(&self, address: &str, is_reachable: bool) {
        self.reachable.with_label_values(&[address]).set(is_reachable.into());
    }

    pub fn set_queued<'a>(&self, keys: impl Iterator<Item = &'a Key>) {
        for name in QUEUE_NAMES.as_flattened() {
            self.queue_depth.with_label_values(&[name]).set(0);
        }
        keys.for_each(|key| self.queue_depth.with_label_values(&[queue_name(key)]).inc());
    }
}

/// For single snapshots and for groups. The last two are the names of upstream's sidecar.
const QUEUE_NAMES: [[&str; 2]; 3] = [
    ["snapshot-controller-snapshot", "snapshot-controller-groupsnapshot"],
    ["snapshot-controller-content", "snapshot-controller-groupsnapshotcontent"],
    ["csi-snapshotter-content", "csi-snapshotter-groupsnapshotcontent"],
];

fn queue_name(key: &Key) -> &'static str {
    let names = match key.job {
        Job::Snapshot | Job::Claim => QUEUE_NAMES[0],
        Job::Content => QUEUE_NAMES[1],
        Job::Backend => QUEUE_NAMES[2],
    };
    names[usize::from(key.id.kind.family() == Family::Group)]
}

fn add<C: Collector + Clone + 'static>(registry: &Registry, collector: Result<C>) -> Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

/// The `driver_name` of a snapshot: its content's, else its class's.
fn driver_of<'a>(cache: &'a Cache, snapshot: &Snapshot) -> Option<&'a Text> {
    let of_content = cache.readable::<Content>(&snapshot.content_id()).map(|content| &content.driver);
    of_content.or_else(|| Some(&cache.readable::<Class>(&snapshot.class_id()?)?.driver))
}
