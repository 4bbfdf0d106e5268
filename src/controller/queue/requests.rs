//! The cap on API requests in flight, and their order: what someone waits for, then tidying and events.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use super::fair_queue::FairQueue;
use snapshot_core::api::Text;
use snapshot_core::plan::{Key, Priority};

const PLACES: usize = 16;
/// Background work leaves the other places to urgent work.
const BACKGROUND_PLACES: usize = PLACES / 2;
/// It lets the short gaps between one snapshot's urgent steps go by...
const LINGER: Duration = Duration::from_millis(50);
/// ...and gives way to urgent work for this long, but no longer.
const PATIENCE: Duration = Duration::from_secs(5);
/// Beyond this the API server has long been away, and more events would only use up memory.
const BACKGROUND_LIMIT: usize = 100_000;

pub enum Admitted<Event> {
    Key(Key, Priority),
    Event(Event),
}

pub struct Requests<Event> {
    urgent: FairQueue<(Key, Priority)>,
    /// Each with the tick at which it came.
    background: VecDeque<(Duration, Admitted<Event>)>,
    queued: HashSet<(Key, Priority)>,
    urgent_in_flight: usize,
    background_in_flight: usize,
}

impl<Event> Default for Requests<Event> {
    fn default() -> Self {
        let (urgent, background, queued) = Default::default();
        Requests { urgent, background, queued, urgent_in_flight: 0, background_in_flight: 0 }
    }
}

impl<Event> Requests<Event> {
    pub fn queue(&mut self, key: &Key, namespace: &Text, priority: Priority, now: Duration) {
        if self.queued.insert((key.clone(), priority)) {
            match priority {
                // In plain order of arrival, a burst's snapshots would all be cut, and be ready, only near its end.
                Priority::InProgress => self.urgent.push_ahead(namespace, (key.clone(), priority)),
                Priority::New => self.urgent.push(namespace, (key.clone(), priority)),
                Priority::Background => self.background.push_back((now, Admitted::Key(key.clone(), priority))),
            }
        }
    }

    pub fn queue_event(&mut self, event: Event, now: Duration) {
        if self.background.len() < BACKGROUND_LIMIT {
            self.background.push_back((now, Admitted::Event(event)));
        }
    }

    /// Who may send now. The place is taken only by `begin`, as the key's plan may have changed meanwhile.
    pub fn admit(&mut self, now: Duration) -> Option<Admitted<Event>> {
        let admitted = match self.background_due() {
            Some(due) if due <= now => self.background.pop_front()?.1,
            _ if self.has_room() => self.urgent.pop().map(|(key, priority)| Admitted::Key(key, priority))?,
            _ => return None,
        };
        if let Admitted::Key(key, priority) = &admitted {
            self.queued.remove(&(key.clone(), *priority));
        }
        Some(admitted)
    }

    /// When the next background work can go, if nothing else changes.
    pub fn background_due(&self) -> Option<Duration> {
        let (since, _) =
            self.background.front().filter(|_| self.has_room() && self.background_in_flight < BACKGROUND_PLACES)?;
        Some(*since + if self.urgent.is_empty() && self.urgent_in_flight == 0 { LINGER } else { PATIENCE })
    }

    pub fn begin(&mut self, priority: Priority) {
        *self.in_flight(priority) += 1;
    }

    pub fn end(&mut self, priority: Priority) {
        *self.in_flight(priority) -= 1;
    }

    pub fn is_idle(&self) -> bool {
        self.urgent.is_empty() && self.background.is_empty() && self.urgent_in_flight + self.background_in_flight == 0
    }

    fn has_room(&self) -> bool {
        self.urgent_in_flight + self.background_in_flight < PLACES
    }

    fn in_flight(&mut self, priority: Priority) -> &mut usize {
        match priority {
            Priority::InProgress | Priority::New => &mut self.urgent_in_flight,
            Priority::Background => &mut self.background_in_flight,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use snapshot_core::api::Kind;
    use snapshot_core::plan::Reconciler;

    #[test]
    fn events_give_way_to_urgent_work_but_not_for_ever() {
        let mut requests = Requests::default();
        requests.queue_event("event", Duration::ZERO);
        requests.queue(
            &Reconciler::Claim.of(Kind::Claim.named("a")),
            &Text::default(),
            Priority::InProgress,
            Duration::ZERO,
        );
        assert!(matches!(requests.admit(LINGER), Some(Admitted::Key(..))));
        requests.begin(Priority::InProgress);
        assert!(requests.admit(PATIENCE - LINGER).is_none());
        assert!(matches!(requests.admit(PATIENCE), Some(Admitted::Event("event"))));
    }

    #[test]
    fn work_that_has_begun_goes_before_new_work() {
        let (mut requests, key) = (Requests::<()>::default(), |name| Reconciler::Claim.of(Kind::Claim.named(name)));
        requests.queue(&key("new"), &Text::default(), Priority::New, Duration::ZERO);
        requests.queue(&key("begun"), &Text::default(), Priority::InProgress, Duration::ZERO);
        for name in ["begun", "new"] {
            assert!(matches!(requests.admit(Duration::ZERO), Some(Admitted::Key(next, _)) if next == key(name)));
        }
    }

    #[test]
    fn no_more_go_than_there_are_places() {
        let mut requests = Requests::<()>::default();
        for name in 0..2 * PLACES {
            requests.queue(
                &Reconciler::Claim.of(Kind::Claim.named(name.to_string())),
                &Text::default(),
                Priority::InProgress,
                Duration::ZERO,
            );
        }
        let admitted =
            std::iter::from_fn(|| requests.admit(Duration::ZERO).map(|_| requests.begin(Priority::InProgress)));
        assert_eq!(admitted.count(), PLACES);
    }
}
