//! A schedule's status. It is also the schedule's memory: of the slot that was last run, of its last edit, and of when
//! PVCs were deleted.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::ledger::{Entry, Ledger};
use super::run::{NotReady, Run, View};
use super::series::Take;
use crate::cache::{SeriesKey, Watched};
use crate::records::Schedule;
use api::schedule::{Condition, DeletedClaim, Failure, Status};
use snapshot_core::api::Text;
use snapshot_core::api::time::span;
use snapshot_core::api::time::whole_seconds;

const FAILURES_SHOWN: usize = 10;
/// Keeps the object small. The time of any more starts to count when there is room.
const DELETED_CLAIMS_TRACKED: usize = 2000;
/// A status is written at least so often, to show that a scheduler is at work.
const HEARTBEAT: SignedDuration = SignedDuration::from_mins(1);
/// A status that is so much older than its heartbeat allows shows an outage, or that every clock has jumped.
const LONGEST_SILENCE: SignedDuration = SignedDuration::from_hours(1);

/// What a schedule's series add up to.
#[derive(Default)]
struct Tally<'a> {
    matched: u32,
    waiting: u32,
    failed: u32,
    failures: Vec<Failure>,
    overdue: u32,
    first_overdue: Option<(&'a Text, &'a Text)>,
    /// The cut of the oldest among the newest ready snapshots. The inner None is for a PVC that lacks one.
    success: Option<Option<Timestamp>>,
    deleted_claims: BTreeSet<&'a Text>,
}

/// An event on a schedule.
pub struct News {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl<'a> Tally<'a> {
    fn add(&mut self, key: &'a SeriesKey, entry: &'a Entry, run: &Run) {
        let (claims, now) = (entry.covers.len() as u32, run.view.now.latest);
        self.matched += claims;
        if run.is_open && entry.take != Take::NotDue {
            self.waiting += claims;
        }
        let refusal =
            [&entry.taking].into_iter().chain(entry.expired.values()).filter_map(|job| job.error.as_ref()).min();
        let failure = entry.memory.failure.as_ref().map(|(slot, message)| (Some(*slot), message));
        let failure = failure.or(refusal.map(|message| (None, message)));
        if let Some((slot, message)) = failure {
            self.fail(claims.max(1), key, key.claim.as_ref(), slot, message);
        }
        for cover in &entry.covers {
            let Some(due) = cover.due else { continue };
            if let Some(obstacle) = cover.obstacle.filter(|_| due.slot <= now && failure.is_none()) {
                self.fail(1, key, Some(&cover.claim), None, obstacle);
            }
            if due.deadline <= now {
                self.overdue += 1;
                self.first_overdue.get_or_insert((&key.namespace, &cover.claim));
            }
            if cover.last_ready.is_some() || due.slot <= now {
                let cut = cover.last_ready.map(|(_, cut)| cut);
                self.success = Some(self.success.map_or(cut, |oldest| oldest.min(cut)));
            }
        }
        self.deleted_claims.extend(&entry.deleted_claims);
    }

    fn fail(&mut self, claims: u32, key: &SeriesKey, claim: Option<&Text>, slot: Option<Timestamp>, message: &str) {
        self.failed += claims;
        if self.failures.len() < FAILURES_SHOWN {
            let (namespace, claim) = (key.namespace.to_string(), claim.map(ToString::to_string));
            self.failures.push(Failure { namespace, claim, slot, message: message.into() });
        }
    }
}

impl Run<'_> {
    pub fn status(&self, ledger: &Ledger) -> Status {
        let mut tally = Tally::default();
        ledger.entries.iter().for_each(|(key, entry)| tally.add(key, entry, self));
        let (old, is_suspended) = (&self.schedule.status, self.rules.is_suspended());
        let (is_ready, reason, message) = self.readiness(&tally);
        let status = Status {
            observed_generation: Some(self.schedule.id.generation),
            last_schedule_time: self.slot.or(old.last_schedule_time),
            last_successful_time: tally.success.flatten(),
            timetable: Some(self.timetable.clone()),
            next_schedule_time: self.rules.timetable().after(self.view.now.latest).filter(|_| !is_suspended),
            matched_claims: Some(tally.matched),
            // A slot that was interrupted is taken up again when the schedule resumes.
            waiting_claims: if is_suspended { old.waiting_claims } else { Some(tally.waiting) },
            overdue_claims: Some(tally.overdue),
            failed_claims: Some(tally.failed),
            failures: Some(tally.failures).filter(|failures| !failures.is_empty()),
            deleted_claims: self.rules.after_claim_deleted.and_then(|_| self.deleted_claims(&tally.deleted_claims)),
            conditions: Some(vec![self.view.condition(self.schedule, "Ready", is_ready, reason, &message)]),
            last_check_time: old.last_check_time,
            next_check_time: old.next_check_time,
        };
        self.view.stamped(status, old)
    }

    fn readiness(&self, tally: &Tally) -> (bool, &'static str, String) {
        let (is_ready, reason, message) = match (tally.failures.first(), tally.first_overdue) {
            _ if self.rules.is_suspended() => {
                (true, "Suspended", "Nothing is taken or deleted while spec.suspend is true.".into())
            }
            (Some(first), _) => (false, "Failing", format!("Failing PVCs: {}. {first}.", tally.failed)),
            (_, Some((namespace, claim))) => {
                let count = tally.overdue;
                (false, "Overdue", format!("Overdue PVCs: {count}. {namespace}/{claim} lacks a ready snapshot."))
            }
            _ if self.view.cache.is_forbidden(Watched::Contents(self.rules.family())) => {
                let message = "No snapshot expires, as the scheduler may not list contents. Update its ClusterRole.";
                (false, "RoleOutdated", message.into())
            }
            _ if tally.matched == 0 => (true, "NoClaims", "No PVC matches.".into()),
            _ => (true, "Scheduled", String::new()),
        };
        let surprise = self.rules.timetable().surprise.as_ref().map(|what| format!("In spec.schedule, {what}."));
        let clocks = self.view.now.disagreement().map(|gap| {
            // In whole minutes, or the status would change with every reading.
            let gap = span(SignedDuration::from_mins((gap.as_secs() + 30) / 60).unsigned_abs());
            format!("The scheduler's clock and the API server's differ by {gap}, so more snapshots stay.")
        });
        let sentences = [Some(message).filter(|message| !message.is_empty()), surprise, clocks];
        (is_ready, reason, Vec::from_iter(sentences.into_iter().flatten()).join(" "))
    }

    fn deleted_claims(&self, uids: &BTreeSet<&Text>) -> Option<Vec<DeletedClaim>> {
        // By the later clock and rounded up, so that no snapshot goes early.
        let now = whole_seconds(self.view.now.latest.checked_add(SignedDuration::from_secs(1)).ok()?);
        let since = |uid: &str| self.schedule.deleted_since.get(uid).and_then(|it| self.view.past(*it)).unwrap_or(now);
        let mut claims: Vec<_> =
            uids.iter().map(|uid| DeletedClaim { uid: uid.to_string(), since: since(uid) }).collect();
        claims.sort_by_key(|claim| claim.since);
        claims.truncate(DELETED_CLAIMS_TRACKED);
        Some(claims).filter(|claims| !claims.is_empty())
    }
}

impl NotReady {
    pub fn status(&self, view: &View, schedule: &Schedule) -> Status {
        let condition = |kind, holds| view.condition(schedule, kind, holds, self.reason, &self.message);
        let status = Status {
            observed_generation: Some(schedule.id.generation),
            next_schedule_time: None,
            // Nothing is counted, so a zero would be no news but would look like good news.
            overdue_claims: None,
            // Flux takes Stalled to mean that waiting will not help.
            conditions: Some(vec![condition("Ready", false), condition("Stalled", true)]),
            ..schedule.status.clone()
        };
        view.stamped(status, &schedule.status)
    }
}

impl View<'_> {
    fn condition(&self, schedule: &Schedule, kind: &str, holds: bool, reason: &str, message: &str) -> Condition {
        let status = if holds { "True" } else { "False" };
        let unchanged = schedule.status.conditions.iter().flatten().find(|it| it.r#type == kind && it.status == status);
        Condition {
            r#type: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            observed_generation: Some(schedule.id.generation),
            last_transition_time: unchanged.map_or(self.server_time, |old| old.last_transition_time),
        }
    }

    /// One write a second at most, however many schedules there are.
    fn heartbeat(&self) -> SignedDuration {
        HEARTBEAT.max(SignedDuration::from_secs(self.cache.schedules.len() as i64))
    }

    /// The time since this status, if no scheduler saw it pass. On one machine all clocks jump together, so such time
    /// does not count towards `afterClaimDeleted`.
    pub(super) fn unwatched(&self, status: &Status) -> Option<SignedDuration> {
        Some(self.server_time.duration_since(status.last_check_time?))
            .filter(|gap| *gap > LONGEST_SILENCE + self.heartbeat())
    }

    /// With new times of checking, if there is news or the old ones have run out.
    fn stamped(&self, mut status: Status, old: &Status) -> Status {
        if let Some(gap) = self.unwatched(old) {
            for claim in status.deleted_claims.iter_mut().flatten() {
                let later = claim.since.checked_add(gap).unwrap_or(claim.since);
                claim.since = later.min(self.server_time).max(claim.since);
            }
        }
        let period = self.heartbeat();
        let lasts = |next: Timestamp| next > self.server_time && next.duration_since(self.server_time) <= period * 2;
        if status == *old && old.next_check_time.is_some_and(lasts) {
            return status;
        }
        let next_check_time = self.server_time.checked_add(period).ok();
        Status { last_check_time: Some(self.server_time), next_check_time, ..status }
    }
}

/// The status that a scheduler leaves behind when it stops. A failure stays as it is.
pub fn stopped(old: &Status, now: Timestamp) -> Status {
    let mut status = Status { next_check_time: None, overdue_claims: None, ..old.clone() };
    for ready in status.conditions.iter_mut().flatten().filter(|it| it.r#type == "Ready" && it.status == "True") {
        (ready.status, ready.reason) = ("Unknown".into(), "SchedulerStopped".into());
        (ready.message, ready.last_transition_time) = ("No scheduler is at work.".into(), whole_seconds(now));
    }
    status
}

/// What a change of status is worth telling: each new failure, and the start and the end of trouble.
pub fn news(old: &Status, new: &Status) -> Vec<News> {
    let is_known = |new: &Failure| {
        old.failures
            .iter()
            .flatten()
            .any(|old| (&old.namespace, &old.claim, old.slot) == (&new.namespace, &new.claim, new.slot))
    };
    let failures = new.failures.iter().flatten().filter(|failure| !is_known(failure));
    let mut news =
        Vec::from_iter(failures.map(|it| News { is_warning: true, reason: "SnapshotFailed", message: it.to_string() }));
    match (old.trouble(), new.trouble()) {
        (Some(_), None) if new.ready().is_some_and(|ready| ready.reason == "Scheduled") => {
            news.push(News { is_warning: false, reason: "Recovered", message: "No PVC is failing or overdue.".into() });
        }
        (old, Some(new)) if new.reason != "Failing" && old.is_none_or(|old| old.reason != new.reason) => {
            let reason = if new.reason == "Overdue" { "SnapshotOverdue" } else { "CannotRun" };
            news.push(News { is_warning: true, reason, message: new.message.clone() });
        }
        _ => {}
    }
    news
}
