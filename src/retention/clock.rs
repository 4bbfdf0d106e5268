//! Time by several clocks, any one of which may be wrong.

use jiff::{SignedDuration, Timestamp};

/// Clocks that differ by no more than this agree.
pub const SKEW: SignedDuration = SignedDuration::from_mins(1);
/// A snapshot that starts so late still stands for its slot, and not for the next day.
const LATE: SignedDuration = SignedDuration::from_hours(24);

/// The present, by our clock and the API server's. What is due goes by the later, and what has expired by the earlier.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub earliest: Timestamp,
    pub latest: Timestamp,
}

impl Now {
    pub fn by(one: Timestamp, other: Timestamp) -> Now {
        Now { earliest: one.min(other), latest: one.max(other) }
    }

    /// Whether both clocks say that `time` is yet to come. On something that has happened, a wrong clock wrote it.
    pub fn is_before(self, time: Timestamp) -> bool {
        time.duration_since(self.latest) > SKEW
    }

    pub fn disagreement(self) -> Option<SignedDuration> {
        Some(self.latest.duration_since(self.earliest)).filter(|gap| *gap > SKEW)
    }
}

/// When a snapshot was taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Times {
    /// By the scheduler's clock.
    pub slot: Option<Timestamp>,
    /// By the API server's.
    pub created: Timestamp,
    /// By the driver's.
    pub cut: Option<Timestamp>,
}

impl Times {
    /// The best single answer: its slot, or else its cut, unless that is plainly wrong.
    pub fn nominal(self, now: Now) -> Timestamp {
        let all = [self.slot, self.cut, Some(self.created)];
        all.into_iter().flatten().find(|time| !now.is_before(*time)).unwrap_or(self.created)
    }

    /// Its time by each clock. Those that agree with the nominal time give exactly that.
    pub(crate) fn readings(self, now: Now) -> [Timestamp; 3] {
        let nominal = self.nominal(now);
        let late = if self.slot == Some(nominal) { LATE } else { SKEW };
        let differs = |time: &Timestamp| !(-SKEW..=late).contains(&time.duration_since(nominal));
        let reading = |time: Option<Timestamp>| time.filter(differs).unwrap_or(nominal);
        [nominal, reading(Some(self.created)), reading(self.cut)]
    }

    /// The time up to which it covers its PVC. One that a clock took early holds no data of its slot, which shows once
    /// that clock is right again.
    pub fn covered(self, now: Now) -> Timestamp {
        let was_early = self.slot.is_some_and(|slot| slot.duration_since(self.created) > SKEW);
        if was_early && now.disagreement().is_none() { self.created } else { self.nominal(now) }
    }

    /// Whether it was asked for between the slots, which are whole minutes, or may have been taken before its own.
    pub(crate) fn is_out_of_turn(self, now: Now) -> bool {
        let is_early = |slot: Timestamp| slot.duration_since(self.created.min(now.earliest)) > SKEW;
        self.slot.is_some_and(|slot| slot.as_second() % 60 != 0 || is_early(slot))
    }
}
