//! The Prometheus metrics. They are worked out from the cache for each scrape, so no series outlives its PVC.
//!
//! Every label value is the name of an object, and so needs no escaping.

use std::collections::HashSet;

use jiff::Timestamp;

use crate::cache::Cache;
use crate::plan::View;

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

pub fn render(cache: &Cache, now: Timestamp) -> String {
    let mut active = Gauge::new("active", "1 if this replica leads and has listed the cluster.");
    let mut ready = Gauge::new("schedule_ready", "0 if the schedule cannot run.");
    let mut matched = Gauge::new("schedule_matched_claims", "How many PVCs the schedule selects.");
    let mut failed =
        Gauge::new("schedule_failed_claims", "For how many of them its latest snapshot or request failed.");
    let mut last =
        Gauge::new("claim_last_ready_timestamp_seconds", "The slot of the PVC's newest ready snapshot, or 0.");
    let mut due = Gauge::new("claim_due_timestamp_seconds", "The PVC's first slot after its newest ready snapshot.");
    let mut unscheduled = Gauge::new("claim_unscheduled", "1 for each bound PVC that no schedule selects.");

    let view = View::new(cache, now);
    active.set("", view.is_some());
    let Some(view) = view else { return active.text };
    let mut scheduled = HashSet::new();
    for schedule in cache.all_schedules() {
        let (id, run) = (&schedule.id, view.run(schedule));
        let of_schedule = format!(r#"schedule_kind="{}",schedule="{}""#, id.kind.name(), id.name);
        let labels = format!(r#"{{{of_schedule},schedule_namespace="{}"}}"#, id.namespace);
        ready.set(&labels, run.is_ok());
        let Ok(run) = run else { continue };
        matched.set(&labels, schedule.status.matched_claims.unwrap_or(0));
        failed.set(&labels, schedule.status.failed_claims.unwrap_or(0));
        for series in run.all_series() {
            for (name, claim) in series.claims.iter().filter(|(_, claim)| claim.can_be_snapshotted) {
                scheduled.insert(claim.uid.clone());
                let labels = format!(r#"{{claim_namespace="{}",claim="{name}",{of_schedule}}}"#, series.key.namespace);
                let last_ready = series.last_ready(name, claim);
                last.set(&labels, last_ready.map_or(0, Timestamp::as_second));
                if let Some(slot) = run.rules.timetable.after(last_ready.unwrap_or(schedule.created.max(claim.created)))
                {
                    due.set(&labels, slot.as_second());
                }
            }
        }
    }
    for ((namespace, name), claim) in cache.claims.iter() {
        if claim.can_be_snapshotted && !claim.has_role() && !scheduled.contains(&claim.uid) {
            unscheduled.set(&format!(r#"{{claim_namespace="{namespace}",claim="{name}"}}"#), 1);
        }
    }
    [active, ready, matched, failed, last, due, unscheduled].map(|gauge| gauge.text).concat()
}
