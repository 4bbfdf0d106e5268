//! When one PVC's snapshot starts, and when it is overdue.

use jiff::{SignedDuration, Timestamp};
use sha2::{Digest, Sha256};

use crate::timetable::Timetable;

/// How long after its start a snapshot must be ready, unless the next is due sooner.
const GRACE: SignedDuration = SignedDuration::from_hours(2);
/// A start leaves so much time before the next slot, which would take its place.
const MARGIN: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Cadence {
    pub timetable: Timetable,
    /// The window after each slot over which the PVCs start.
    pub spread: SignedDuration,
    /// All PVCs of a namespace start at once, so that those of one pod can be cut together.
    pub is_by_namespace: bool,
}

/// The last change of a timetable. Its slots before that never were.
#[derive(Clone, Copy, Debug)]
pub struct Edit {
    pub at: Timestamp,
    /// The last slot that was begun before it.
    pub last_slot: Option<Timestamp>,
}

/// The first snapshot that a PVC lacks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Due {
    pub slot: Timestamp,
    /// From when it is overdue.
    pub deadline: Timestamp,
}

impl Edit {
    pub fn of(timetable: &api::schedule::ObservedTimetable) -> Option<Edit> {
        Some(Edit { at: timetable.edit_time?, last_slot: timetable.slot_before_edit })
    }
}

impl Cadence {
    /// Each PVC has its own steady place in the window, by its names. A group has no PVC's name.
    pub fn start(&self, slot: Timestamp, namespace: &str, claim: Option<&str>) -> Timestamp {
        if self.spread.is_zero() {
            return slot;
        }
        let hash =
            Sha256::digest(format!("{namespace}/{}", claim.filter(|_| !self.is_by_namespace).unwrap_or_default()));
        let share = f64::from(u16::from_be_bytes([hash[0], hash[1]])) / 65536.0;
        let window = self.spread.min(self.gap_after(slot) - MARGIN).as_secs();
        slot.checked_add(SignedDuration::from_secs((window as f64 * share) as i64)).unwrap_or(slot)
    }

    /// For a PVC that needed no snapshot up to the time `covered`, or has one of that time.
    pub fn due(&self, covered: Timestamp, edit: Option<Edit>, namespace: &str, claim: Option<&str>) -> Option<Due> {
        let slot = match edit {
            // What was missed before an edit stays missed.
            Some(Edit { last_slot: Some(missed), .. }) if missed > covered => {
                self.timetable.after(covered)?.min(missed)
            }
            Some(Edit { at, .. }) => self.timetable.after(covered.max(at))?,
            None => self.timetable.after(covered)?,
        };
        let deadline = self.start(slot, namespace, claim).checked_add(GRACE.min(self.gap_after(slot))).ok()?;
        Some(Due { slot, deadline })
    }

    fn gap_after(&self, slot: Timestamp) -> SignedDuration {
        self.timetable.after(slot).map_or(GRACE, |next| next.duration_since(slot)).max(MARGIN)
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    #[test]
    fn starts_are_steady_even_and_before_the_next_slot() {
        let slot: Timestamp = "2026-03-01T02:00Z".parse().unwrap();
        for (line, minutes) in [("0 2 * * *", 120), ("@hourly", 60)] {
            let timetable = Timetable::new(line, TimeZone::UTC).unwrap();
            let cadence = Cadence { timetable, spread: SignedDuration::from_hours(2), is_by_namespace: false };
            let offset = |slot, claim: &str| cadence.start(slot, "shop", Some(claim)).duration_since(slot);
            let mut quarters = [0; 4];
            for claim in (0..1000).map(|number| format!("data-{number}")) {
                assert_eq!(offset(slot, &claim), offset(slot + SignedDuration::from_hours(24), &claim));
                quarters[(offset(slot, &claim).as_mins() * 4 / minutes) as usize] += 1;
            }
            assert!(quarters.iter().all(|count| (200..300).contains(count)), "{line}: {quarters:?}");
        }
    }
}
