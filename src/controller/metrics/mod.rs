//! What `/metrics` shows: upstream's families under upstream's names, and ours beside them.

mod kept;
mod operations;
mod state;
mod workqueue;

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry, Result, TextEncoder,
};

pub use self::kept::KeptSnapshots;
pub use self::operations::Operations;
pub use self::state::StateMetrics;
pub use self::workqueue::Workqueue;
use crate::clock::ServerClock;
use snapshot_core::api::{Class, Content, Snapshot, Text, Timestamp};
use snapshot_core::cache::Cache;

const CALL_BUCKETS: [f64; 13] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 15.0, 25.0, 50.0, 120.0, 300.0, 600.0];

pub struct Metrics {
    /// Here as this is what hears of each reply.
    pub server_clock: Arc<ServerClock>,
    registry: Registry,
    calls: HistogramVec,
    requests: IntCounterVec,
    leading: IntGaugeVec,
    reachable: IntGaugeVec,
    dropped_lines: IntCounter,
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
            server_clock: Arc::default(),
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
            dropped_lines: add(
                &registry,
                IntCounter::new("snapshot_controller_log_lines_dropped_total", "Log lines that stderr did not take."),
            )?,
            registry,
        })
    }

    pub fn render(&self) -> Result<String> {
        self.dropped_lines.inc_by(logging::dropped_lines() - self.dropped_lines.get());
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }

    pub fn time_call(&self, driver: &str, method: &str, code: &str, took: Duration) {
        self.calls.with_label_values(&[driver, method, code]).observe(took.as_secs_f64());
    }

    pub fn set_reachable(&self, address: &str, is_reachable: bool) {
        self.reachable.with_label_values(&[address]).set(is_reachable.into());
    }
}

impl connection::Observer for Metrics {
    fn count_request(&self, verb: &str, resource: &str, code: Option<StatusCode>) {
        self.requests.with_label_values(&[verb, resource, code.as_ref().map_or("none", StatusCode::as_str)]).inc();
    }

    fn set_server_time(&self, date: Timestamp) {
        self.server_clock.set(date);
    }

    fn set_leading(&self, lease: &str, is_leading: bool) {
        self.leading.with_label_values(&[lease]).set(is_leading.into());
    }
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
