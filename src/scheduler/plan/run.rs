//! Whether a schedule can run, and which slot it is at.

use jiff::Timestamp;

use crate::cache::{Cache, Watched};
use crate::clock::Reading;
use crate::records::Schedule;
use api::schedule::{ObservedTimetable, Status};
use retention::clock::Now;
use retention::rules::Rules;
use retention::timetable::{self, Timetable};
use snapshot_core::api::time::whole_seconds;

/// The cluster at one instant.
pub struct View<'a> {
    pub cache: &'a Cache,
    pub now: Now,
    /// By the API server's clock alone, which is the one that readers of a status have.
    pub(super) server_time: Timestamp,
}

/// A schedule that can run, at one instant.
pub struct Run<'a> {
    pub(super) view: &'a View<'a>,
    pub(super) schedule: &'a Schedule,
    pub rules: &'a Rules,
    pub(super) timetable: ObservedTimetable,
    /// The latest slot. Those that were missed before it are not made up for.
    pub(super) slot: Option<Timestamp>,
    /// Whether some PVC may have yet to get its snapshot of that slot.
    pub(super) is_open: bool,
}

/// Why a schedule cannot run.
#[derive(Debug)]
pub struct NotReady {
    pub reason: &'static str,
    pub message: String,
}

impl<'a> View<'a> {
    /// None while the cache is being filled.
    pub fn new(cache: &'a Cache, clocks: Option<Reading>) -> Option<View<'a>> {
        let Reading { own, server } = clocks.filter(|_| cache.is_filled())?;
        Some(View { cache, now: Now::by(own, server), server_time: whole_seconds(server) })
    }

    /// `first_seen` is when this generation of the schedule was.
    pub fn run(&'a self, schedule: &'a Schedule, first_seen: Timestamp) -> Result<Run<'a>, NotReady> {
        let rules =
            schedule.rules.as_ref().map_err(|cause| NotReady { reason: "InvalidSpec", message: cause.clone() })?;
        if !self.cache.is_listed(Watched::Snapshots(rules.family())) {
            let message = "The scheduler cannot list VolumeGroupSnapshots. Install their CRDs, or see its log.".into();
            return Err(NotReady { reason: "GroupsUnavailable", message });
        }
        let timetable = self.observe(schedule, rules, whole_seconds(first_seen));
        let (created, last) =
            (self.past(schedule.created), schedule.status.last_schedule_time.and_then(|it| self.past(it)));
        let since = created.max(timetable.edit_time.and_then(|it| self.past(it)));
        let by_line = rules.timetable().latest(self.now.latest).filter(|slot| Some(*slot) >= since);
        let by_request = schedule.run_at.filter(|time| *time <= self.now.latest && Some(*time) >= created);
        let slot = by_line.max(by_request).max(last).filter(|_| !rules.is_suspended());
        let is_open = slot != last || schedule.status.waiting_claims.unwrap_or(0) > 0;
        Ok(Run { view: self, schedule, rules, timetable, slot, is_open })
    }

    /// None for a time that a wrong clock wrote. To heed it would stop the schedule until then.
    pub(super) fn past(&self, time: Timestamp) -> Option<Timestamp> {
        Some(time).filter(|time| !self.now.is_before(*time))
    }

    /// An edit starts nothing, but neither does it call off a run that was owed by then.
    fn observe(&self, schedule: &Schedule, rules: &Rules, first_seen: Timestamp) -> ObservedTimetable {
        let Status { timetable: old, last_schedule_time: last, next_schedule_time: next, .. } = &schedule.status;
        let (line, time_zone) = (rules.spec.schedule.clone(), rules.spec.time_zone.as_deref().unwrap_or("UTC").into());
        let (edit_time, slot_before_edit) =
            old.as_ref().map_or((None, None), |old| (old.edit_time, old.slot_before_edit));
        let unchanged = ObservedTimetable { schedule: line, time_zone, edit_time, slot_before_edit };
        let is_edit = match old {
            Some(old) if *old == unchanged => false,
            Some(old) => {
                let line = timetable::zone(&old.time_zone).and_then(|zone| Timetable::new(&old.schedule, zone));
                let owed = line.ok().and_then(|line| line.latest(first_seen));
                owed <= Some(schedule.created).max(*last).max(edit_time)
            }
            // The first release stored no line.
            None => {
                schedule.status.observed_generation != Some(schedule.id.generation)
                    && next.is_some_and(|next| next > first_seen)
            }
        };
        if is_edit {
            ObservedTimetable { edit_time: Some(first_seen), slot_before_edit: *last, ..unchanged }
        } else {
            unchanged
        }
    }
}
