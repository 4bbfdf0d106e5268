//! The Prometheus metrics. The gauges are worked out from the cache for each scrape, so no series outlives its PVC.
//!
//! Every label value is the name of an object, and so needs no escaping.

use std::collections::HashSet;
use std::time::Duration;

use crate::cache::Cache;
use crate::clock::Reading;
use crate::plan::View;
use retention::evidence::Phase;

/// In seconds.
const FREEZE_BUCKETS: [f64; 10] = [0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, f64::INFINITY];

/// A histogram of how long pods were frozen.
#[derive(Default)]
pub struct Freezes {
    counts: [u64; FREEZE_BUCKETS.len()],
    sum: Duration,
}

impl Freezes {
    pub fn add(&mut self, length: Duration) {
        self.sum += length;
        for (count, bound) in self.counts.iter_mut().zip(FREEZE_BUCKETS) {
            *count += u64::from(length.as_secs_f64() <= bound);
        }
    }

    pub fn render(&self) -> String {
        const NAME: &str = "snapshot_scheduler_freeze_seconds";
        let mut text = format!("# HELP {NAME} From a set's first freeze to its last thaw.\n# TYPE {NAME} histogram\n");
        for (count, bound) in self.counts.iter().zip(FREEZE_BUCKETS) {
            text += &format!("{NAME}_bucket{{le=\"{}\"}} {count}\n", bound.to_string().replace("inf", "+Inf"));
        }
        let [.., count] = self.counts;
        text + &format!("{NAME}_sum {}\n{NAME}_count {count}\n", self.sum.as_secs_f64())
    }
}

struct Gauge {
    name: &'static str,
    text: String,
}

impl Gauge {
    fn new(name: &'static str, help: &str) -> Gauge {
        Gauge {
            name,
            text: format!("# HELP snapshot_scheduler_{name} {help}\n# TYPE snapshot_scheduler_{name} gauge\n"),
        }
    }

    fn set(&mut self, labels: &str, value: impl Into<i64>) {
        self.text += &format!("snapshot_scheduler_{}{labels} {}\n", self.name, value.into());
    }
}

pub fn render(cache: &Cache, clocks: Option<Reading>) -> String {
    let mut active = Gauge::new("active", "1 if this replica leads and has listed the cluster.");
    let mut ready = Gauge::new("schedule_ready", "0 if the schedule cannot run.");
    let mut matched = Gauge::new("schedule_matched_claims", "How many PVCs the schedule selects.");
    let mut failed =
        Gauge::new("schedule_failed_claims", "For how many of them its latest snapshot or request failed.");
    let mut overdue = Gauge::new("schedule_overdue_claims", "How many of them lack a snapshot that should be ready.");
    let mut last =
        Gauge::new("claim_last_ready_timestamp_seconds", "The slot of the PVC's newest ready snapshot, or 0.");
    let mut due = Gauge::new("claim_due_timestamp_seconds", "The PVC's first start after its newest ready snapshot.");
    let mut unscheduled = Gauge::new("claim_unscheduled", "1 for each PVC with data that no schedule selects.");
    let mut verified = Gauge::new("claim_verification_timestamp_seconds", "When the PVC was last verified, by result.");
    let mut stale = Gauge::new("claim_verification_stale_timestamp_seconds", "When the PVC's next drill is overdue.");
    let mut thaws = Gauge::new("thaw_overdue", "1 for each pod whose thaw is overdue.");

    let view = View::new(cache, clocks);
    active.set("", view.is_some());
    let Some(view) = view else { return active.text };
    for record in cache.thaws.values().filter(|record| clocks.is_some_and(|it| record.is_overdue(it.server))) {
        thaws.set(&format!(r#"{{pod_namespace="{}",frozen_pod="{}"}}"#, record.namespace, record.pod), 1);
    }
    let mut scheduled = HashSet::new();
    for schedule in cache.schedules.values() {
        let (id, run) = (&schedule.id, view.run(schedule, view.now.latest));
        let of_schedule = format!(r#"schedule_kind="{}",schedule="{}""#, id.kind.name(), id.name);
        let labels = format!(r#"{{{of_schedule},schedule_namespace="{}"}}"#, id.namespace);
        ready.set(&labels, run.is_ok());
        let Ok(run) = run else { continue };
        matched.set(&labels, schedule.status.matched_claims.unwrap_or(0));
        failed.set(&labels, schedule.status.failed_claims.unwrap_or(0));
        overdue.set(&labels, schedule.status.overdue_claims.unwrap_or(0));
        for series in run.all_keys().iter().filter_map(|key| run.series(key)) {
            for cover in series.covers() {
                let (namespace, name) = (&series.key.namespace, &cover.claim);
                scheduled.insert((namespace.clone(), name.clone()));
                let Some(next) = cover.due else { continue };
                let labels = format!(r#"{{claim_namespace="{namespace}",claim="{name}",{of_schedule}}}"#);
                last.set(&labels, cover.last_ready.map_or(0, |(time, _)| time.as_second()));
                due.set(
                    &labels,
                    run.rules.cadence.start(next.slot, namespace, series.key.claim.as_deref()).as_second(),
                );
            }
        }
    }
    for (key @ (namespace, name), claim) in cache.claims.iter().filter(|(_, claim)| claim.is_users()) {
        let labels = format!(r#"claim_namespace="{namespace}",claim="{name}""#);
        if claim.phase != Phase::Pending && !claim.is_exempt && !scheduled.contains(key) {
            unscheduled.set(&format!("{{{labels}}}"), 1);
        }
        if let Some(it) = &claim.verification {
            verified.set(&format!(r#"{{{labels},result="{}"}}"#, it.result.word()), it.time.as_second());
            it.stale_time.into_iter().for_each(|time| stale.set(&format!("{{{labels}}}"), time.as_second()));
        }
    }
    [active, ready, matched, failed, overdue, last, due, unscheduled, verified, stale, thaws]
        .map(|gauge| gauge.text)
        .concat()
}
