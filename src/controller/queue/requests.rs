//! Who may send the next request to the API server.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use snapshot_core::api::Text;
use snapshot_core::plan::Key;

use super::fair_queue::FairQueue;
use super::retry_budget::RetryBudget;

/// The requests in flight that all namespaces share.
const SHARED: usize = 16;
/// Background work leaves the rest of those to urgent work.
const SHARED_BY_BACKGROUND: usize = SHARED / 2;
/// A webhook that is slow for one namespace can take every shared slot, so each may have this many in any case...
const GUARANTEED: usize = 2;
/// ...up to this many in all. An API server allows as few as 100 streams on a connection, and watches need some.
const MOST: usize = 64;
const MOST_HISTORY_READS: usize = 8;
/// Background work lets the short gaps between one snapshot's urgent steps go by...
const LINGER: Duration = Duration::from_millis(50);
/// ...and gives way to urgent work for this long, but no longer.
const PATIENCE: Duration = Duration::from_secs(5);
/// Beyond this the API server has long been away, and more events would only use up memory.
const MOST_EVENTS: usize = 100_000;

/// The first three are urgent, and go in this order within a namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    /// The key holds a slot at its driver, which nobody else can use meanwhile.
    BeforeCall,
    /// In plain order of arrival, a burst's snapshots would all be cut, and be ready, only near its end.
    InProgress,
    New,
    /// Tidying and events.
    Background,
    /// The key's last request failed.
    Retry,
    /// A replay of history, which lasts for seconds if it finds nothing. These take no slot from the others.
    History,
}

/// The right to send one request.
#[derive(Clone, Debug)]
pub struct Permit {
    pub lane: Lane,
    namespace: Text,
}

pub enum Sender<Event> {
    Key(Key),
    Event(Event),
}

pub struct Requests<Event> {
    urgent: FairQueue<(Key, Lane), Lane>,
    /// Each with the tick at which it came.
    background: FairQueue<(Duration, Sender<Event>)>,
    retries: FairQueue<Key>,
    history: FairQueue<Key>,
    queued: HashSet<(Key, Lane)>,
    queued_events: usize,
    in_flight: InFlight,
    retry_budget: RetryBudget,
}

#[derive(Default)]
struct InFlight {
    /// All but history reads.
    total: usize,
    background: usize,
    history: usize,
    by_namespace: HashMap<Text, usize>,
}

impl InFlight {
    fn has_room(&self, namespace: &Text) -> bool {
        self.total < SHARED || self.is_guaranteed(namespace)
    }

    fn has_background_room(&self, namespace: &Text) -> bool {
        (self.total < SHARED && self.background < SHARED_BY_BACKGROUND) || self.is_guaranteed(namespace)
    }

    fn is_guaranteed(&self, namespace: &Text) -> bool {
        self.total < MOST && self.by_namespace.get(namespace).is_none_or(|count| *count < GUARANTEED)
    }

    fn count(&mut self, Permit { lane, namespace }: &Permit, change: isize) {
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

impl<Event> Default for Requests<Event> {
    fn default() -> Self {
        let (urgent, background, retries, history, queued, queued_events, in_flight, retry_budget) = Default::default();
        Requests { urgent, background, retries, history, queued, queued_events, in_flight, retry_budget }
    }
}

impl<Event> Requests<Event> {
    pub fn queue(&mut self, key: Key, namespace: &Text, lane: Lane, now: Duration) {
        if self.queued.insert((key.clone(), lane)) {
            match lane {
                Lane::BeforeCall | Lane::InProgress | Lane::New => self.urgent.push(namespace, lane, (key, lane)),
                Lane::Background => self.background.push(namespace, (), (now, Sender::Key(key))),
                Lane::Retry => self.retries.push(namespace, (), key),
                Lane::History => self.history.push(namespace, (), key),
            }
        }
    }

    pub fn queue_event(&mut self, event: Event, namespace: &Text, now: Duration) {
        if self.queued_events < MOST_EVENTS {
            self.queued_events += 1;
            self.background.push(namespace, (), (now, Sender::Event(event)));
        }
    }

    /// Who may send now. The permit counts only from `begin`, as the key's plan may have changed while it queued.
    pub fn admit(&mut self, now: Duration) -> Option<(Sender<Event>, Permit)> {
        let is_due = |due: Option<Duration>| due.is_some_and(|due| due <= now);
        let (background_is_due, retry_is_due) = (is_due(self.background_due()), is_due(self.retry_due()));
        let in_flight = &self.in_flight;
        let (namespace, sender, lane) = if background_is_due {
            let (namespace, (_, sender)) =
                self.background.pop(|namespace, _| in_flight.has_background_room(namespace))?;
            (namespace, sender, Lane::Background)
        } else if retry_is_due {
            let (namespace, key) = self.retries.pop(|namespace, _| in_flight.has_room(namespace))?;
            (namespace, Sender::Key(key), Lane::Retry)
        } else if in_flight.history < MOST_HISTORY_READS
            && let Some((namespace, key)) = self.history.pop(|_, _| true)
        {
            (namespace, Sender::Key(key), Lane::History)
        } else if in_flight.total < MOST {
            let (namespace, (key, lane)) = self.urgent.pop(|namespace, _| in_flight.has_room(namespace))?;
            (namespace, Sender::Key(key), lane)
        } else {
            return None;
        };
        match &sender {
            Sender::Key(key) => drop(self.queued.remove(&(key.clone(), lane))),
            Sender::Event(_) => self.queued_events -= 1,
        }
        Some((sender, Permit { lane, namespace }))
    }

    /// When `admit` will next have something, if nothing else changes.
    pub fn next_due(&self) -> Option<Duration> {
        self.background_due().into_iter().chain(self.retry_due()).min()
    }

    pub fn begin(&mut self, permit: &Permit, now: Duration) {
        self.in_flight.count(permit, 1);
        if permit.lane == Lane::Retry {
            self.retry_budget.spend(now);
        }
    }

    pub fn end(&mut self, permit: &Permit, ending: Ending) {
        self.in_flight.count(permit, -1);
        if permit.lane == Lane::Retry {
            self.retry_budget.refund(ending as u32);
        }
    }

    /// Retries do not count: they may never end.
    pub fn is_idle(&self) -> bool {
        self.urgent.is_empty() && self.background.is_empty() && self.in_flight.total == 0
    }

    fn background_due(&self) -> Option<Duration> {
        let queue = (self.in_flight.total < MOST).then_some(&self.background)?;
        let (since, _) = queue.peek(|namespace, _| self.in_flight.has_background_room(namespace))?;
        let is_quiet = self.urgent.is_empty() && self.in_flight.total == self.in_flight.background;
        Some(*since + if is_quiet { LINGER } else { PATIENCE })
    }

    fn retry_due(&self) -> Option<Duration> {
        let queue = (self.in_flight.total < MOST).then_some(&self.retries)?;
        queue.peek(|namespace, _| self.in_flight.has_room(namespace)).map(|_| self.retry_budget.due())
    }
}

/// How a request ended, and how many further retries that earns if it was one.
#[derive(Clone, Copy)]
pub enum Ending {
    Failed = 0,
    /// Reads get past admission, so this is no sign that writes will.
    Read = 1,
    Written = 2,
}

#[cfg(test)]
mod tests {
    use snapshot_core::api::Kind;
    use snapshot_core::plan::Reconciler;

    use super::*;

    const START: Duration = Duration::ZERO;

    fn queue(requests: &mut Requests<&str>, namespace: &str, lane: Lane, count: usize) {
        for number in 0..count {
            let id = Kind::Claim.within(&namespace.into(), format!("{lane:?}-{number}"));
            requests.queue(Reconciler::Claim.of(id), &namespace.into(), lane, START);
        }
    }

    /// Starts all that may go.
    fn start(requests: &mut Requests<&str>, now: Duration) -> Vec<Permit> {
        std::iter::from_fn(|| {
            requests.admit(now).map(|(_, permit)| permit).inspect(|permit| requests.begin(permit, now))
        })
        .collect()
    }

    #[test]
    fn events_give_way_to_urgent_work_but_not_for_ever() {
        let mut requests = Requests::default();
        requests.queue_event("event", &"a".into(), START);
        queue(&mut requests, "a", Lane::InProgress, 1);
        assert_eq!(start(&mut requests, LINGER).len(), 1);
        assert!(requests.admit(PATIENCE - LINGER).is_none());
        assert!(matches!(requests.admit(PATIENCE), Some((Sender::Event("event"), _))));
    }

    #[test]
    fn work_that_has_begun_goes_before_new_work() {
        let mut requests = Requests::default();
        let lanes = [Lane::BeforeCall, Lane::InProgress, Lane::New];
        lanes.iter().rev().for_each(|lane| queue(&mut requests, "a", *lane, 1));
        assert_eq!(Vec::from_iter(start(&mut requests, START).iter().map(|permit| permit.lane)), lanes);
    }

    #[test]
    fn a_namespace_that_fills_the_shared_slots_leaves_others_theirs() {
        let mut requests = Requests::default();
        queue(&mut requests, "slow", Lane::InProgress, 100);
        queue(&mut requests, "copies", Lane::History, 100);
        assert_eq!(start(&mut requests, START).len(), SHARED + MOST_HISTORY_READS);
        queue(&mut requests, "other", Lane::New, 100);
        assert_eq!(start(&mut requests, START).len(), GUARANTEED);
        (0..100).for_each(|number| queue(&mut requests, &number.to_string(), Lane::New, 2));
        assert_eq!(start(&mut requests, START).len(), MOST - SHARED - GUARANTEED);
    }

    #[test]
    fn retries_trickle_while_they_fail_and_flood_back_once_they_succeed() {
        let mut requests = Requests::default();
        queue(&mut requests, "a", Lane::Retry, 1000);
        let mut sent_in = |second: u64, ending| {
            let mut sent = 0;
            for millisecond in (0..1000).step_by(10) {
                for permit in start(&mut requests, Duration::from_millis(second * 1000 + millisecond)) {
                    requests.end(&permit, ending);
                    sent += 1;
                }
            }
            sent
        };
        assert_eq!([0, 1, 2].map(|second| sent_in(second, Ending::Failed)), [14, 5, 5]);
        assert!(sent_in(3, Ending::Written) > 900);
    }
}
