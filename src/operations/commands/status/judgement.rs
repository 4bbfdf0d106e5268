//! One word for how a PVC stands, and the reasons for it.

use std::collections::BTreeSet;

use api::keys::is_exempt;
use api::quiesce;
use api::schedule::ScheduleKind;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde::Serialize;

use super::Item;
use super::snapshots::Snapshot;
use crate::cluster::ObjectExt;
use crate::commands::schedule::stored::{Health, Schedule, Visible};
use crate::support::age::age;
use retention::cadence::Edit;
use retention::clock::Now;
use retention::evidence::Phase;
use retention::verification::Outcome;
use snapshot_core::api::Family;

/// The worst first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum State {
    /// A snapshot or a verification failed, or none can be taken.
    Failed,
    Overdue,
    /// No schedule selects it, or none that is running.
    Uncovered,
    /// Its last drill is too old, or could not be tried.
    Unverified,
    /// The user cannot see enough to tell.
    #[default]
    Unknown,
    /// A snapshot is on its way, or the first is not due yet.
    Waiting,
    #[serde(rename = "OK")]
    Ok,
    /// Marked as unprotected on purpose.
    Exempt,
    /// It has no volume yet.
    Unbound,
    Kept,
    Scratch,
}

impl State {
    pub fn needs_attention(self) -> bool {
        self <= State::Unknown
    }
}

type Finding = (State, String);

/// Fills in the state, the reasons, the schedules and whether it is overdue.
pub fn judge(
    item: &mut Item,
    claim: &PersistentVolumeClaim,
    snapshots: &[&Snapshot],
    visible: &Visible,
    now: Timestamp,
) {
    let selecting = Vec::from_iter(visible.schedules.iter().filter(|it| it.selects(claim) == Some(true)));
    item.schedules = selecting.iter().map(|schedule| schedule.short_name()).collect();
    if Phase::of(claim) == Phase::Pending {
        item.state = State::Unbound;
        return;
    }
    let mut findings = Vec::from_iter(Phase::of(claim).obstacle().map(|why| (State::Failed, why.to_owned())));
    if selecting.is_empty() {
        if is_exempt(&claim.metadata) {
            item.state = State::Exempt;
            return;
        }
        findings.push(unscheduled(item, claim, snapshots, visible));
    }
    // One schedule that runs is enough.
    let is_running = |it: &&Schedule| it.rules.as_ref().is_ok_and(|rules| !rules.is_suspended());
    for schedule in selecting.iter().filter(|it| is_running(it) || !selecting.iter().any(is_running)) {
        let found = by_schedule(schedule, claim, snapshots, now);
        item.overdue = item.overdue.max(Some(found.iter().any(|(state, _)| *state == State::Overdue)));
        findings.extend(found);
    }
    findings.extend(item.verification.iter().filter_map(|record| {
        let (when, why) = (age(record.time, now), record.message.as_deref().unwrap_or_default());
        let of = record.snapshot.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
        match record.result {
            Outcome::Failed => Some((State::Failed, format!("the verification{of} failed {when} ago: {why}"))),
            Outcome::Untried => {
                Some((State::Unverified, format!("the drill{of} could not be tried {when} ago: {why}")))
            }
            Outcome::Passed => {
                record.is_stale(now).then(|| (State::Unverified, format!("its last drill was {when} ago")))
            }
        }
    }));
    findings.sort();
    item.state = findings.first().map_or(State::Ok, |(state, _)| *state);
    item.reasons = findings.into_iter().map(|(_, reason)| reason).collect();
}

fn unscheduled(item: &mut Item, claim: &PersistentVolumeClaim, snapshots: &[&Snapshot], visible: &Visible) -> Finding {
    if let Some(unsure) = visible.schedules.iter().find(|schedule| schedule.selects(claim).is_none()) {
        return match &unsure.rules {
            Err(cause) => (State::Uncovered, format!("no working schedule selects it; {unsure} cannot run: {cause}")),
            Ok(_) => (State::Unknown, format!("you may not list namespaces, so {unsure} may or may not select it")),
        };
    }
    let Some(hidden) = visible.hidden.first() else { return (State::Uncovered, "no schedule selects it".into()) };
    let marks = snapshots.iter().filter_map(|it| it.marks.as_ref()).filter(|it| visible.hidden.contains(&it.kind));
    let prefix = |kind| if kind == ScheduleKind::Cluster { "csnapsched/" } else { "" };
    item.schedules = Vec::from_iter(BTreeSet::from_iter(marks.map(|it| format!("{}{}", prefix(it.kind), it.schedule))));
    (State::Unknown, format!("no schedule that you may read selects it, and you may not read {}", hidden.plural()))
}

fn by_schedule(
    schedule: &Schedule,
    claim: &PersistentVolumeClaim,
    snapshots: &[&Snapshot],
    now: Timestamp,
) -> Vec<Finding> {
    let (name, clocks) = (schedule.short_name(), Now::by(now, now));
    let mut findings = Vec::from_iter(match schedule.health(now) {
        Health::CannotRun(cause) => Some((State::Failed, format!("schedule {name} cannot run: {cause}"))),
        Health::NoScheduler => Some((State::Uncovered, format!("schedule {name} has no scheduler"))),
        Health::Suspended => Some((State::Uncovered, format!("schedule {name} is suspended"))),
        Health::Pending => Some((State::Unknown, format!("no scheduler has reported on schedule {name} yet"))),
        _ => None,
    });
    let Ok(rules) = &schedule.rules else { return findings };
    let is_its_own = |it: &&&Snapshot| {
        it.marks.as_ref().is_some_and(|marks| marks.kind == schedule.kind && *marks.schedule == *schedule.object.name())
    };
    let (own, time) = (|| snapshots.iter().filter(is_its_own), |it: &&Snapshot| it.times.covered(clocks));
    let last = own().filter(|it| it.is_usable()).map(time).max();

    let mut failed = own().filter(|it| Some(time(it)) > last).filter_map(|it| match &it.error {
        Some(error) => Some(format!("{}: {error}", it.name)),
        None => it.is_lost.then(|| format!("{} says that it is ready, but its data is gone", it.name)),
    });
    // The status outlasts a failed snapshot, and knows of those that were refused.
    let mut reported = schedule.status.failures.iter().flatten().filter(|it| {
        it.namespace == claim.namespace()
            && it.claim.as_ref().is_none_or(|name| *name == claim.name())
            && it.slot.is_none_or(|slot| Some(slot) > last)
            && Some(&*it.message) != Phase::of(claim).obstacle()
    });
    let failure = failed.next_back().or_else(|| reported.next().map(|it| it.message.clone()));
    let newest = own().filter(|it| it.is_usable()).max_by_key(|it| it.order());
    let verdict =
        newest.and_then(|it| Some((&it.name, it.quiesce.as_ref().filter(|it| it.result == quiesce::Outcome::Failed)?)));
    let failure = failure.or(verdict.map(|(name, verdict)| format!("{name}: {verdict}")));
    findings.extend(failure.map(|cause| (State::Failed, cause)));

    let began = schedule.object.created().max(claim.created()).min(now);
    let edit = schedule.status.timetable.as_ref().and_then(Edit::of).filter(|edit| !clocks.is_before(edit.at));
    let series = (rules.family() == Family::Single).then_some(claim.name());
    findings.extend(match rules.cadence.due(last.unwrap_or(began), edit, claim.namespace(), series) {
        Some(due) if due.deadline <= now => {
            Some((State::Overdue, format!("schedule {name} had a snapshot due {} ago", age(due.slot, now))))
        }
        Some(due) if due.slot <= now => Some((State::Waiting, format!("a snapshot of schedule {name} is due"))),
        _ => (!snapshots.iter().any(|it| it.is_usable())).then(|| (State::Waiting, "it has no snapshot yet".into())),
    });
    findings
}
