//! The backend snapshots that outlast their objects. The event that says so expires in an hour.
//!
//! Each is in the gauge while its content is there, and in the counter once that has gone. A counter of orphans would
//! rise again with each new leader.

use prometheus::{IntCounter, IntCounterVec, IntGaugeVec, Opts, Result};

use super::{Metrics, add};
use snapshot_core::api::Policy;
use snapshot_core::plan::{Event, Reason, Severity};

pub struct KeptSnapshots {
    normal: IntCounter,
    warning: IntCounter,
    orphans: IntGaugeVec,
}

impl KeptSnapshots {
    /// Both series start at zero, or Prometheus would not see the first increase.
    pub fn new(metrics: &Metrics) -> Result<KeptSnapshots> {
        let opts = Opts::new(
            "snapshot_controller_backend_snapshots_kept_total",
            "Contents that went and left their snapshot on the backend, by the type of the event BackendSnapshotKept.",
        );
        let kept = add(&metrics.registry, IntCounterVec::new(opts, &["type"]))?;
        let opts = Opts::new("snapshot_controller_orphaned_contents", "Contents whose snapshot is gone, by policy.");
        Ok(KeptSnapshots {
            normal: kept.with_label_values(&["Normal"]),
            warning: kept.with_label_values(&["Warning"]),
            orphans: add(&metrics.registry, IntGaugeVec::new(opts, &["policy"]))?,
        })
    }

    /// From what each key waits for. A standby's wait for nothing.
    pub fn count_orphans<'a>(&self, reasons: impl Iterator<Item = &'a Reason>) {
        let [delete, retain] = ["Delete", "Retain"].map(|policy| self.orphans.with_label_values(&[policy]));
        delete.set(0);
        retain.set(0);
        for reason in reasons {
            if let Reason::Orphaned(orphan) | Reason::NoConsent(orphan) = reason {
                if orphan.policy == Policy::Delete { &delete } else { &retain }.inc();
            }
        }
    }

    /// For an event that came with a write.
    pub fn count(&self, event: &Event) {
        if event.reason == "BackendSnapshotKept" {
            let counter = if event.severity == Severity::Warning { &self.warning } else { &self.normal };
            counter.inc();
        }
    }
}
