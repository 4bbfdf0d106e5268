//! A schedule's status. It is also the schedule's memory: of the slot that was last run, and of when PVCs were deleted.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::run::{NotReady, Run, View};
use super::series::{Plan, Series, Take};
use crate::records::Schedule;
use operations::schedule::api::{Condition, DeletedClaim, Failure, Status};
use snapshot_core::api::Text;
use snapshot_core::api::time::whole_seconds;

const FAILURES_SHOWN: usize = 10;
/// Keeps the object small. The time of any more starts to count when there is room.
const DELETED_CLAIMS_TRACKED: usize = 2000;

/// What the plans of a schedule's series add up to.
#[derive(Default)]
pub struct Tally {
    matched: u32,
    waiting: u32,
    failed: u32,
    failures: Vec<Failure>,
    deleted_claims: BTreeSet<Text>,
}

impl Tally {
    pub fn add(&mut self, series: &Series, plan: Plan) {
        let claims = series.claims.len() as u32;
        self.matched += claims;
        if plan.take != Take::NotDue {
            // A PVC in a rollback is waited for, though it is not counted as matched.
            self.waiting += claims.max(1);
        }
        if let Some(message) = plan.failure {
            self.failed += claims;
            if self.failures.len() < FAILURES_SHOWN {
                let (namespace, claim) =
                    (series.key.namespace.to_string(), series.key.claim.as_deref().map(Into::into));
                self.failures.push(Failure { namespace, claim, message: message.to_string() });
            }
        }
        self.deleted_claims.extend(plan.deleted_claims);
    }
}

impl Run<'_> {
    pub fn status(&self, tally: Tally) -> Status {
        let (old, now) = (&self.schedule.status, self.view.now);
        let (reason, message) = match tally.matched {
            _ if self.rules.is_suspended() => ("Suspended", "Nothing is taken or deleted while spec.suspend is true."),
            0 => ("NoClaims", "No PVC matches."),
            _ => ("Scheduled", ""),
        };
        Status {
            observed_generation: Some(self.schedule.id.generation),
            last_schedule_time: self.open_slot.or(old.last_schedule_time),
            next_schedule_time: self.rules.timetable.after(now).filter(|_| !self.rules.is_suspended()),
            matched_claims: Some(tally.matched),
            // A slot that was interrupted is taken up again when the schedule resumes.
            waiting_claims: if self.rules.is_suspended() { old.waiting_claims } else { Some(tally.waiting) },
            failed_claims: Some(tally.failed),
            failures: Some(tally.failures).filter(|failures| !failures.is_empty()),
            deleted_claims: self.rules.after_claim_deleted.and_then(|_| self.deleted_claims(&tally.deleted_claims)),
            conditions: ready(self.schedule, "True", reason, message, now),
        }
    }

    fn deleted_claims(&self, uids: &BTreeSet<Text>) -> Option<Vec<DeletedClaim>> {
        // Rounded up, so that no snapshot goes early.
        let now = whole_seconds(self.view.now.checked_add(SignedDuration::from_secs(1)).ok()?);
        let since = |uid: &Text| self.deleted_since.get(&**uid).copied().unwrap_or(now);
        let mut claims: Vec<_> =
            uids.iter().map(|uid| DeletedClaim { uid: uid.to_string(), since: since(uid) }).collect();
        claims.sort_by_key(|claim| claim.since);
        claims.truncate(DELETED_CLAIMS_TRACKED);
        Some(claims).filter(|claims| !claims.is_empty())
    }
}

impl NotReady {
    pub fn status(&self, view: &View, schedule: &Schedule) -> Status {
        Status {
            observed_generation: Some(schedule.id.generation),
            next_schedule_time: None,
            conditions: ready(schedule, "False", self.reason, &self.message, view.now),
            ..schedule.status.clone()
        }
    }
}

fn ready(schedule: &Schedule, status: &str, reason: &str, message: &str, now: Timestamp) -> Option<Vec<Condition>> {
    let unchanged =
        schedule.status.conditions.iter().flatten().find(|old| old.r#type == "Ready" && old.status == status);
    Some(vec![Condition {
        r#type: "Ready".into(),
        status: status.into(),
        reason: reason.into(),
        message: message.into(),
        observed_generation: Some(schedule.id.generation),
        last_transition_time: unchanged.map_or(whole_seconds(now), |old| old.last_transition_time),
    }])
}
