//! The state of all snapshots, counted at each scrape.

use prometheus::{IntGaugeVec, Opts, Result};

use super::{Metrics, add, driver_of};
use snapshot_core::api::{Content, Family, Id, Kind, Snapshot, Timestamp};
use snapshot_core::cache::Cache;
use snapshot_core::plan::Reason;

const STUCK_AFTER_SECONDS: i64 = 600;
/// Names are unbounded, so only the oldest get a series.
const STUCK_NAMED: usize = 20;

pub struct StateMetrics {
    snapshots: IntGaugeVec,
    waits: IntGaugeVec,
    oldest_unready: IntGaugeVec,
    oldest_terminating: IntGaugeVec,
    stuck: IntGaugeVec,
    binned: IntGaugeVec,
    binned_bytes: IntGaugeVec,
}

impl StateMetrics {
    pub fn new(metrics: &Metrics) -> Result<StateMetrics> {
        let gauge = |name: &str, help: &str, labels: &[&str]| {
            add(&metrics.registry, IntGaugeVec::new(Opts::new(format!("snapshot_controller_{name}"), help), labels))
        };
        Ok(StateMetrics {
            snapshots: gauge("snapshots", "Snapshots by driver and state.", &["kind", "driver_name", "state"])?,
            waits: gauge("waits", "Snapshots that are waiting, by reason.", &["reason"])?,
            oldest_unready: gauge("oldest_unready_seconds", "Age of the oldest snapshot that is not ready.", &[])?,
            oldest_terminating: gauge(
                "oldest_terminating_seconds",
                "Time since the oldest pending deletion began.",
                &[],
            )?,
            binned: gauge("recycle_bin_snapshots", "Deleted snapshots that can be undeleted.", &["driver_name"])?,
            binned_bytes: gauge("recycle_bin_bytes", "Their restore sizes, added up.", &["driver_name"])?,
            stuck: gauge(
                "stuck_seconds",
                "For how long the snapshots that have been unready or terminating longest, and for over 10 minutes, have been so.",
                &["kind", "snapshot_namespace", "snapshot_name", "reason"],
            )?,
        })
    }

    /// Leaves no series, as befits a standby.
    pub fn clear(&self) {
        let StateMetrics { snapshots, waits, oldest_unready, oldest_terminating, stuck, binned, binned_bytes } = self;
        for gauge in [snapshots, waits, oldest_unready, oldest_terminating, stuck, binned, binned_bytes] {
            gauge.reset();
        }
    }

    pub fn take<'a>(&self, cache: &Cache, reason_of: impl Fn(&Id) -> Option<&'a Reason>, now: Timestamp) {
        // A group counts by its members.
        for content in cache.all::<Content>(Kind::Content(Family::Single).everywhere()).filter(|it| it.is_in_bin()) {
            self.binned.with_label_values(&[&content.driver]).inc();
            let bytes = self.binned_bytes.with_label_values(&[&content.driver]);
            bytes.set(bytes.get().saturating_add(content.status.size.unwrap_or_default()));
        }
        let (mut oldest_unready, mut oldest_terminating, mut stuck) = (0, 0, Vec::new());
        for snapshot in
            Family::ALL.into_iter().flat_map(|family| cache.all::<Snapshot>(Kind::Snapshot(family).everywhere()))
        {
            let (meta, kind) = (&snapshot.meta, snapshot.meta.family().pick("snapshot", "group"));
            let state = match snapshot {
                _ if meta.is_terminating() => "terminating",
                _ if snapshot.is_ready() => "ready",
                _ if snapshot.status.error.is_some() => "failed",
                _ => "pending",
            };
            self.snapshots
                .with_label_values(&[kind, driver_of(cache, snapshot).map_or("unknown", |driver| driver), state])
                .inc();
            if state == "ready" {
                continue;
            }
            let seconds = now.as_second() - Timestamp::from(meta.deleted.unwrap_or(meta.created)).as_second();
            let oldest = if meta.is_terminating() { &mut oldest_terminating } else { &mut oldest_unready };
            *oldest = seconds.max(*oldest);
            let reason = reason_of(&meta.id).map(Reason::label);
            reason.iter().for_each(|reason| self.waits.with_label_values(&[reason]).inc());
            if seconds > STUCK_AFTER_SECONDS {
                stuck.push((seconds, [kind, &meta.id.namespace, &meta.id.name, reason.unwrap_or("other")]));
            }
        }
        self.oldest_unready.with_label_values::<&str>(&[]).set(oldest_unready);
        self.oldest_terminating.with_label_values::<&str>(&[]).set(oldest_terminating);
        stuck.sort_by_key(|(seconds, _)| -seconds);
        for (seconds, labels) in stuck.iter().take(STUCK_NAMED) {
            self.stuck.with_label_values(labels).set(*seconds);
        }
    }
}
