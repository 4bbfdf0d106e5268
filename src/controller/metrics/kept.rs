//! The backend snapshots that outlast their objects. The event that says so expires in an hour.

use prometheus::{IntCounter, IntCounterVec, Opts, Result};

use super::{Metrics, add};
use snapshot_core::plan::{Event, Severity};

pub struct KeptSnapshots {
    normal: IntCounter,
    warning: IntCounter,
}

impl KeptSnapshots {
    /// Both series start at zero, or Prometheus would not see the first increase.
    pub fn new(metrics: &Metrics) -> Result<KeptSnapshots> {
        let opts = Opts::new(
            "snapshot_controller_backend_snapshots_kept_total",
            "Announcements of a snapshot left on the backend, by the type of the event BackendSnapshotKept.",
        );
        let kept = add(&metrics.registry, IntCounterVec::new(opts, &["type"]))?;
        Ok(KeptSnapshots { normal: kept.with_label_values(&["Normal"]), warning: kept.with_label_values(&["Warning"]) })
    }

    pub fn count(&self, event: &Event) {
        if event.reason == "BackendSnapshotKept" {
            let counter = if event.severity == Severity::Warning { &self.warning } else { &self.normal };
            counter.inc();
        }
    }
}
