//! client-go's workqueue families. An item of work is one step.

use std::collections::HashMap;
use std::time::Duration;

use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Result, exponential_buckets};

use super::{Metrics, add};
use snapshot_core::api::Family;
use snapshot_core::plan::{Key, Reconciler};

/// For single snapshots and for groups. The last two are the names in upstream's sidecar.
const NAMES: [[&str; 2]; 3] = [
    ["snapshot-controller-snapshot", "snapshot-controller-groupsnapshot"],
    ["snapshot-controller-content", "snapshot-controller-groupsnapshotcontent"],
    ["csi-snapshotter-content", "csi-snapshotter-groupsnapshotcontent"],
];

pub struct Workqueue {
    depth: GaugeVec,
    unfinished: GaugeVec,
    longest: GaugeVec,
    adds: IntCounterVec,
    retries: IntCounterVec,
    queue_seconds: HistogramVec,
    work_seconds: HistogramVec,
    queued_since: HashMap<Key, Duration>,
    running_since: HashMap<Key, Duration>,
}

impl Workqueue {
    pub fn new(Metrics { registry, .. }: &Metrics) -> Result<Workqueue> {
        let opts = |name: &str, help: &str| Opts::new(name, help).subsystem("workqueue");
        let gauge = |name, help| add(registry, GaugeVec::new(opts(name, help), &["name"]));
        let counter = |name, help| add(registry, IntCounterVec::new(opts(name, help), &["name"]));
        let histogram = |name, help| {
            let opts = HistogramOpts::from(opts(name, help)).buckets(exponential_buckets(1e-8, 10.0, 10)?);
            add(registry, HistogramVec::new(opts, &["name"]))
        };
        Ok(Workqueue {
            depth: gauge("depth", "Objects whose next step is waiting for a place.")?,
            unfinished: gauge("unfinished_work_seconds", "For how long the running steps have run, in sum.")?,
            longest: gauge("longest_running_processor_seconds", "For how long the oldest running step has run.")?,
            adds: counter("adds_total", "Steps begun.")?,
            retries: counter("retries_total", "Steps that failed.")?,
            queue_seconds: histogram("queue_duration_seconds", "How long steps waited for a place.")?,
            work_seconds: histogram("work_duration_seconds", "How long steps took.")?,
            queued_since: HashMap::new(),
            running_since: HashMap::new(),
        })
    }

    pub fn queue(&mut self, key: &Key, now: Duration) {
        self.queued_since.entry(key.clone()).or_insert(now);
    }

    pub fn leave(&mut self, key: &Key) {
        self.queued_since.remove(key);
    }

    pub fn leave_all(&mut self, which: impl Fn(&Key) -> bool) {
        self.queued_since.retain(|key, _| !which(key));
    }

    pub fn begin(&mut self, key: &Key, now: Duration) {
        let waited = now - self.queued_since.remove(key).unwrap_or(now);
        self.queue_seconds.with_label_values(&name(key)).observe(waited.as_secs_f64());
        self.adds.with_label_values(&name(key)).inc();
        self.running_since.insert(key.clone(), now);
    }

    pub fn end(&mut self, key: &Key, failed: bool, now: Duration) {
        let took = now - self.running_since.remove(key).unwrap_or(now);
        self.work_seconds.with_label_values(&name(key)).observe(took.as_secs_f64());
        self.retries.with_label_values(&name(key)).inc_by(failed.into());
    }

    /// Brings the gauges up to date.
    pub fn count(&self, now: Duration) {
        for gauge in [&self.depth, &self.unfinished, &self.longest] {
            NAMES.as_flattened().iter().for_each(|name| gauge.with_label_values(&[name]).set(0.0));
        }
        self.queued_since.keys().for_each(|key| self.depth.with_label_values(&name(key)).inc());
        for (key, since) in &self.running_since {
            let (seconds, longest) = ((now - *since).as_secs_f64(), self.longest.with_label_values(&name(key)));
            self.unfinished.with_label_values(&name(key)).add(seconds);
            longest.set(longest.get().max(seconds));
        }
    }
}

fn name(key: &Key) -> [&'static str; 1] {
    let names = match key.reconciler {
        Reconciler::Snapshot | Reconciler::Claim => NAMES[0],
        Reconciler::Content => NAMES[1],
        Reconciler::Backend => NAMES[2],
    };
    [names[usize::from(key.id.kind.family() == Family::Group)]]
}

#[cfg(test)]
mod tests {
    use super::*;
    use snapshot_core::api::Kind;

    #[test]
    fn a_step_is_timed_in_the_queue_and_at_work() {
        let metrics = Metrics::new().unwrap();
        let mut queue = Workqueue::new(&metrics).unwrap();
        let [ended, running, queued] =
            ["a", "b", "c"].map(|name| Reconciler::Backend.of(Kind::Content(Family::Single).named(name)));
        let at = Duration::from_secs;
        queue.queue(&ended, at(0));
        queue.begin(&ended, at(2));
        queue.end(&ended, true, at(5));
        queue.begin(&running, at(5));
        queue.queue(&queued, at(5));
        queue.count(at(9));
        let text = metrics.render().unwrap();
        for (family, value) in [
            ("depth", 1),
            ("adds_total", 2),
            ("retries_total", 1),
            ("queue_duration_seconds_sum", 2),
            ("work_duration_seconds_sum", 3),
            ("unfinished_work_seconds", 4),
            ("longest_running_processor_seconds", 4),
        ] {
            assert!(
                text.contains(&format!("workqueue_{family}{{name=\"csi-snapshotter-content\"}} {value}\n")),
                "{family}: {text}"
            );
        }
    }
}
