//! The requests that await a reply from the API server, and whether there is room for another.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use snapshot_core::api::Text;

use super::requests::Lane;

/// The slots that all namespaces share. The fewest keep a nearby API server busy, and more would only make every
/// namespace wait longer. A distant one idles while requests travel, so it gets enough for a request every `SPACING`.
pub const SHARED: RangeInclusive<usize> = 20..=40;
const SPACING: Duration = Duration::from_micros(2500);
/// A webhook that is slow for one namespace can take every shared slot, so each may have this many in any case...
pub const GUARANTEED: usize = 2;
/// ...up to this many in all. An API server allows as few as 100 streams on a connection, and watches need some.
pub const MOST: usize = 64;
pub const MOST_HISTORY_READS: usize = 8;

#[derive(Default)]
pub struct InFlight {
    /// All but history reads.
    total: usize,
    background: usize,
    history: usize,
    by_namespace: HashMap<Text, usize>,
    /// The quickest reply since nothing was in flight. Unlike a mean, it does not grow with the queue that we cause.
    round_trip: Option<Duration>,
}

impl InFlight {
    pub fn total(&self) -> usize {
        self.total
    }

    pub fn is_full(&self) -> bool {
        self.total >= MOST
    }

    pub fn is_all_background(&self) -> bool {
        self.total == self.background
    }

    pub fn has_room(&self, namespace: &Text) -> bool {
        self.total < self.shared() || self.is_guaranteed(namespace)
    }

    /// Background work leaves half of the shared slots to urgent work.
    pub fn has_background_room(&self, namespace: &Text) -> bool {
        (self.total < self.shared() && self.background < self.shared() / 2) || self.is_guaranteed(namespace)
    }

    pub fn has_history_room(&self) -> bool {
        self.history < MOST_HISTORY_READS
    }

    pub fn begin(&mut self, lane: Lane, namespace: &Text) {
        self.count(lane, namespace, 1);
    }

    pub fn end(&mut self, lane: Lane, namespace: &Text, took: Duration) {
        self.count(lane, namespace, -1);
        if lane != Lane::History {
            self.round_trip = (self.total > 0).then(|| self.round_trip.unwrap_or(took).min(took));
        }
    }

    fn shared(&self) -> usize {
        let slots = self.round_trip.unwrap_or_default().as_micros() / SPACING.as_micros();
        (slots as usize).clamp(*SHARED.start(), *SHARED.end())
    }

    fn is_guaranteed(&self, namespace: &Text) -> bool {
        !self.is_full() && self.by_namespace.get(namespace).is_none_or(|count| *count < GUARANTEED)
    }

    fn count(&mut self, lane: Lane, namespace: &Text, change: isize) {
        let add = |count: &mut usize| *count = count.saturating_add_signed(change);
        match lane {
            Lane::History => return add(&mut self.history),
            Lane::Background => add(&mut self.background),
            _ => {}
        }
        add(&mut self.total);
        add(self.by_namespace.entry(namespace.clone()).or_default());
        self.by_namespace.retain(|_, count| *count > 0);
    }
}
