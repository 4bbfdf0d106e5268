//! Whether a schedule can run, and which slot it is at.

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use crate::cache::Cache;
use crate::records::Schedule;
use operations::schedule::Rules;
use snapshot_core::api::Text;

/// A slot that was run counts as run even if the clock has since stepped back, but not if it lies further ahead than
/// this. Otherwise a clock that was years ahead for a minute would stop the schedule for years.
const LONGEST_STEP_BACK: SignedDuration = SignedDuration::from_hours(24);

/// The cluster at one instant.
pub struct View<'a> {
    pub cache: &'a Cache,
    pub now: Timestamp,
    /// The namespace and name of each snapshot that a PVC is being restored from.
    pub(super) restores: HashSet<&'a (Text, Text)>,
}

/// A schedule that can run, at one instant.
pub struct Run<'a> {
    pub(super) view: &'a View<'a>,
    pub(super) schedule: &'a Schedule,
    pub rules: &'a Rules,
    /// The latest slot, unless it was finished, or passed before the schedule was made. Slots that were missed before
    /// it are not made up for.
    pub open_slot: Option<Timestamp>,
    /// Since when each PVC, by UID, is known to be gone.
    pub(super) deleted_since: HashMap<&'a str, Timestamp>,
}

/// Why a schedule cannot run.
#[derive(Debug)]
pub struct NotReady {
    pub reason: &'static str,
    pub message: String,
}

impl<'a> View<'a> {
    /// None while the cache is being filled.
    pub fn new(cache: &'a Cache, now: Timestamp) -> Option<View<'a>> {
        let restores = || cache.claims.iter().filter_map(|(_, claim)| claim.restores.as_ref()).collect();
        cache.is_filled().then(|| View { cache, now, restores: restores() })
    }

    pub fn run(&'a self, schedule: &'a Schedule) -> Result<Run<'a>, NotReady> {
        let rules =
            schedule.rules.as_ref().map_err(|cause| NotReady { reason: "InvalidSpec", message: cause.clone() })?;
        if self.cache.of_family(rules.family()).listed.is_none() {
            let message = "The scheduler cannot list VolumeGroupSnapshots. Install their CRDs, or see its log.".into();
            return Err(NotReady { reason: "GroupsUnavailable", message });
        }
        let status = &schedule.status;
        let is_finished = |slot: Timestamp| match status.last_schedule_time {
            Some(last) if last == slot => status.waiting_claims.unwrap_or(0) == 0,
            Some(last) => self.covers(last, slot),
            None => false,
        };
        let latest = rules.timetable.latest(self.now).filter(|_| !rules.is_suspended());
        Ok(Run {
            view: self,
            schedule,
            rules,
            open_slot: latest.filter(|slot| *slot >= schedule.created && !is_finished(*slot)),
            deleted_since: status.deleted_claims.iter().flatten().map(|claim| (&*claim.uid, claim.since)).collect(),
        })
    }

    /// Whether having run the slot `ran` leaves nothing to do for `slot`.
    pub(super) fn covers(&self, ran: Timestamp, slot: Timestamp) -> bool {
        ran >= slot && ran.duration_since(self.now) <= LONGEST_STEP_BACK
    }
}
