//! Upstream's timing of whole operations, from when this leader first saw one to its end.

use std::collections::HashMap;
use std::time::Duration;

use prometheus::{HistogramOpts, HistogramVec, IntGauge, Result};

use super::{Metrics, add, driver_of};
use snapshot_core::api::{Id, Snapshot, Text, Uid};
use snapshot_core::cache::Cache;

const BUCKETS: [f64; 13] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0];
/// For single snapshots and for groups: until cut, until ready, until gone.
const NAMES: [(&str, &str); 3] = [
    ("CreateSnapshot", "CreateGroupSnapshot"),
    ("CreateSnapshotAndReady", "CreateGroupSnapshotAndReady"),
    ("DeleteSnapshot", "DeleteGroupSnapshot"),
];

pub struct Operations {
    seconds: HistogramVec,
    in_flight: IntGauge,
    open: HashMap<Id, Open>,
}

struct Open {
    uid: Uid,
    driver: Option<Text>,
    is_import: bool,
    /// In the order of `NAMES`.
    since: [Option<Duration>; 3],
}

impl Operations {
    pub fn new(metrics: &Metrics) -> Result<Operations> {
        let seconds =
            HistogramOpts::new("snapshot_controller_operation_total_seconds", "How long operations on snapshots took.");
        let labels = ["driver_name", "operation_name", "snapshot_type", "operation_status"];
        let in_flight =
            IntGauge::new("snapshot_controller_operations_in_flight", "Operations on snapshots that have not ended.");
        Ok(Operations {
            seconds: add(&metrics.registry, HistogramVec::new(seconds.buckets(BUCKETS.into()), &labels))?,
            in_flight: add(&metrics.registry, in_flight)?,
            open: HashMap::new(),
        })
    }

    /// Call it whenever the snapshot may have changed.
    pub fn observe(&mut self, cache: &Cache, id: &Id, now: Duration) {
        let snapshot = cache.readable::<Snapshot>(id);
        let mut open = self.open.remove(id);
        if let Some(mut gone) = open.take_if(|open| snapshot.is_none_or(|snapshot| snapshot.meta.uid != open.uid)) {
            self.advance(id, &mut gone, [false; 3], ["cancel", "cancel", "success"], now);
        }
        let Some(snapshot) = snapshot else { return };
        let (is_cut, is_ready, is_deleted) =
            (snapshot.status.cut_at.is_some(), snapshot.is_ready(), snapshot.meta.is_terminating());
        let running = [!is_cut && !is_ready && !is_deleted, !is_ready && !is_deleted, is_deleted];
        let mut open = open.unwrap_or(Open {
            uid: snapshot.meta.uid.clone(),
            driver: None,
            is_import: snapshot.is_import(),
            since: [None; 3],
        });
        open.driver = driver_of(cache, snapshot).cloned().or(open.driver);
        self.advance(
            id,
            &mut open,
            running,
            [is_cut, is_ready, true].map(|done| if done { "success" } else { "cancel" }),
            now,
        );
        if running.contains(&true) {
            self.open.insert(id.clone(), open);
        }
    }

    /// Starts the operations that are newly running, and ends, with its status, each that no longer is.
    fn advance(&self, id: &Id, open: &mut Open, running: [bool; 3], statuses: [&str; 3], now: Duration) {
        let (driver, kind) =
            (open.driver.as_deref().unwrap_or("unknown"), if open.is_import { "pre-provisioned" } else { "dynamic" });
        for (index, since) in open.since.iter_mut().enumerate() {
            if running[index] && since.is_none() {
                *since = Some(now);
                self.in_flight.inc();
            } else if let Some(since) = since.take_if(|_| !running[index]) {
                let name = id.kind.family().pick(NAMES[index].0, NAMES[index].1);
                self.seconds
                    .with_label_values(&[driver, name, kind, statuses[index]])
                    .observe((now - since).as_secs_f64());
                self.in_flight.dec();
            }
        }
    }
}
