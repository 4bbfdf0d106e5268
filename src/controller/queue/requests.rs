//! Who may send the next request to the API server.

use std::collections::HashSet;
use std::time::Duration;

use snapshot_core::api::Text;
use snapshot_core::plan::Key;

use super::fair_queue::FairQueue;
use super::in_flight::InFlight;
use super::pace::Pace;
use super::retry_budget::RetryBudget;

/// Background work lets the short gaps between one snapshot's urgent steps go by...
const LINGER: Duration = Duration::from_millis(50);
/// ...and gives way to urgent work for this long, but no longer.
const PATIENCE: Duration = Duration::from_secs(5);
/// After so many requests for work that has begun, new work gets a turn. That is more than a small group takes, so a
/// backlog over many namespaces ends piece by piece, and not all at once near its end.
const LONGEST_STREAK: u32 = 32;
/// Beyond this the API server has long been away, and more events would only use up memory.
const MOST_EVENTS: usize = 100_000;

/// The first three are urgent, and go in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    /// The tick at which its request left.
    sent: Duration,
}

pub enum Sender<Event> {
    Key(Key),
    Event(Event),
}

pub struct Requests<Event> {
    before_call: FairQueue<Key>,
    in_progress: FairQueue<Key>,
    new: FairQueue<Key>,
    /// Each with the tick at which it came.
    background: FairQueue<(Duration, Sender<Event>)>,
    retries: FairQueue<Key>,
    history: FairQueue<Key>,
    queued: HashSet<(Key, Lane)>,
    queued_events: usize,
    in_flight: InFlight,
    retry_budget: RetryBudget,
    pace: Pace,
    /// The requests in lane `InProgress` since the last in lane `New`.
    streak: u32,
    /// Whether the last request was urgent. The other lanes get every second turn at most while urgent work waits, or
    /// they could use up a low rate limit.
    was_urgent: bool,
}

impl<Event> Requests<Event> {
    pub fn new(pace: Pace) -> Self {
        let (before_call, in_progress, new, background, retries, history) = Default::default();
        let (queued, queued_events, in_flight, retry_budget, streak) = Default::default();
        Requests {
            before_call,
            in_progress,
            new,
            background,
            retries,
            history,
            queued,
            queued_events,
            in_flight,
            retry_budget,
            pace,
            streak,
            was_urgent: true,
        }
    }

    pub fn queue(&mut self, key: Key, namespace: &Text, lane: Lane, now: Duration) {
        if self.queued.insert((key.clone(), lane)) {
            match lane {
                Lane::BeforeCall => self.before_call.push(namespace, key),
                Lane::InProgress => self.in_progress.push(namespace, key),
                Lane::New => self.new.push(namespace, key),
                Lane::Background => self.background.push(namespace, (now, Sender::Key(key))),
                Lane::Retry => self.retries.push(namespace, key),
                Lane::History => self.history.push(namespace, key),
            }
        }
    }

    pub fn queue_event(&mut self, event: Event, namespace: &Text, now: Duration) {
        if self.queued_events < MOST_EVENTS {
            self.queued_events += 1;
            self.background.push(namespace, (now, Sender::Event(event)));
        }
    }

    /// Who may send now. The permit counts only from `begin`, as the key's plan may have changed while it queued.
    pub fn admit(&mut self, now: Duration) -> Option<(Sender<Event>, Permit)> {
        if self.pace.due() > now {
            return None;
        }
        let lanes = match self.was_urgent {
            true => self.other_lane(now).or_else(|| self.urgent_lane()),
            false => self.urgent_lane().or_else(|| self.other_lane(now)),
        };
        let (lane, in_flight) = (lanes?, &self.in_flight);
        let has_room = |namespace: &Text, _: &Key| in_flight.has_room(namespace);
        let of_key = |(namespace, key)| (namespace, Sender::Key(key));
        let (namespace, sender) = match lane {
            Lane::BeforeCall => self.before_call.pop(has_room).map(of_key),
            Lane::InProgress => self.in_progress.pop(has_room).map(of_key),
            Lane::New => self.new.pop(|at, key| has_room(at, key) && !self.in_progress.has(at)).map(of_key),
            Lane::Retry => self.retries.pop(has_room).map(of_key),
            Lane::History => self.history.pop(|_, _| true).map(of_key),
            Lane::Background => {
                self.background.pop(|at, _| in_flight.has_background_room(at)).map(|(at, (_, sender))| (at, sender))
            }
        }?;
        match &sender {
            Sender::Key(key) => drop(self.queued.remove(&(key.clone(), lane))),
            Sender::Event(_) => self.queued_events -= 1,
        }
        Some((sender, Permit { lane, namespace, sent: now }))
    }

    /// The urgent lane whose turn it is, of those that can send.
    fn urgent_lane(&self) -> Option<Lane> {
        if self.in_flight.is_full() {
            return None;
        }
        let has_room = |namespace: &Text, _: &Key| self.in_flight.has_room(namespace);
        let begun = self.in_progress.peek(has_room).map(|_| Lane::InProgress);
        let new = || self.new.peek(|at, key| has_room(at, key) && !self.in_progress.has(at)).map(|_| Lane::New);
        let before_call = self.before_call.peek(has_room).map(|_| Lane::BeforeCall);
        before_call.or(begun.filter(|_| self.streak < LONGEST_STREAK)).or_else(new).or(begun)
    }

    fn other_lane(&self, now: Duration) -> Option<Lane> {
        let dues = [
            (self.history_due(), Lane::History),
            (self.background_due(), Lane::Background),
            (self.retry_due(), Lane::Retry),
        ];
        dues.into_iter().find(|(due, _)| due.is_some_and(|due| due <= now)).map(|(_, lane)| lane)
    }

    /// When `admit` will next have something, if nothing else changes.
    pub fn next_due(&self) -> Option<Duration> {
        let dues =
            [self.urgent_lane().map(|_| Duration::ZERO), self.history_due(), self.background_due(), self.retry_due()];
        dues.into_iter().flatten().min().map(|due| due.max(self.pace.due()))
    }

    /// A write that follows a read begins with that read's permit, and takes its token on credit.
    pub fn begin(&mut self, permit: &mut Permit, now: Duration) {
        permit.sent = now;
        self.in_flight.begin(permit.lane, &permit.namespace);
        self.pace.spend(now);
        self.was_urgent = matches!(permit.lane, Lane::BeforeCall | Lane::InProgress | Lane::New);
        match permit.lane {
            Lane::InProgress => self.streak = self.streak.saturating_add(1),
            Lane::New => self.streak = 0,
            Lane::Retry => self.retry_budget.spend(now),
            Lane::BeforeCall | Lane::Background | Lane::History => {}
        }
    }

    pub fn end(&mut self, permit: &Permit, ending: Ending, now: Duration) {
        self.in_flight.end(permit.lane, &permit.namespace, now.saturating_sub(permit.sent));
        if permit.lane == Lane::Retry {
            self.retry_budget.refund(ending as u32);
        }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.total()
    }

    /// Retries do not count: they may never end.
    pub fn is_idle(&self) -> bool {
        !self.has_urgent() && self.background.is_empty() && self.in_flight.total() == 0
    }

    fn has_urgent(&self) -> bool {
        [&self.before_call, &self.in_progress, &self.new].iter().any(|lane| !lane.is_empty())
    }

    fn history_due(&self) -> Option<Duration> {
        (self.in_flight.has_history_room() && !self.history.is_empty()).then_some(Duration::ZERO)
    }

    fn background_due(&self) -> Option<Duration> {
        let queue = (!self.in_flight.is_full()).then_some(&self.background)?;
        let (since, _) = queue.peek(|namespace, _| self.in_flight.has_background_room(namespace))?;
        let is_quiet = !self.has_urgent() && self.in_flight.is_all_background();
        Some(*since + if is_quiet { LINGER } else { PATIENCE })
    }

    fn retry_due(&self) -> Option<Duration> {
        let queue = (!self.in_flight.is_full()).then_some(&self.retries)?;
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
    use std::collections::VecDeque;
    use std::sync::Arc;

    use connection::{RateLimit, RateLimiter};
    use snapshot_core::api::Kind;
    use snapshot_core::plan::Reconciler;

    use super::*;
    use crate::queue::in_flight::{GUARANTEED, MOST, MOST_HISTORY_READS, SHARED};

    const START: Duration = Duration::ZERO;

    fn limited(limit: Option<RateLimit>) -> Requests<&'static str> {
        let limiter = Arc::new(RateLimiter::new(limit.as_ref()));
        Requests::new(Pace { limiter, started: tokio::time::Instant::now() })
    }

    fn queue(requests: &mut Requests<&str>, namespace: &str, lane: Lane, count: usize) {
        for number in 0..count {
            let id = Kind::Claim.within(&namespace.into(), format!("{lane:?}-{number}"));
            requests.queue(Reconciler::Claim.of(id), &namespace.into(), lane, START);
        }
    }

    /// Starts all that may go.
    fn start(requests: &mut Requests<&str>, now: Duration) -> Vec<Permit> {
        std::iter::from_fn(|| {
            let (_, mut permit) = requests.admit(now)?;
            requests.begin(&mut permit, now);
            Some(permit)
        })
        .collect()
    }

    #[test]
    fn events_give_way_to_urgent_work_but_not_for_ever() {
        let mut requests = limited(None);
        requests.queue_event("event", &"a".into(), START);
        queue(&mut requests, "a", Lane::InProgress, 1);
        assert_eq!(start(&mut requests, LINGER).len(), 1);
        assert!(requests.admit(PATIENCE - LINGER).is_none());
        assert!(matches!(requests.admit(PATIENCE), Some((Sender::Event("event"), _))));
    }

    #[test]
    fn work_that_has_begun_goes_before_new_work() {
        let mut requests = limited(None);
        let lanes = [Lane::BeforeCall, Lane::InProgress, Lane::New];
        lanes.iter().rev().for_each(|lane| queue(&mut requests, "a", *lane, 1));
        assert_eq!(Vec::from_iter(start(&mut requests, START).iter().map(|permit| permit.lane)), lanes);
    }

    #[test]
    fn new_work_of_another_namespace_gets_a_turn_in_a_flood_of_work_that_has_begun() {
        let mut requests = limited(None);
        (0..100).for_each(|number| queue(&mut requests, &number.to_string(), Lane::InProgress, 1));
        queue(&mut requests, "other", Lane::New, 1);
        let first_new = start(&mut requests, START).iter().position(|permit| permit.lane == Lane::New);
        assert_eq!(first_new, Some(LONGEST_STREAK as usize));
    }

    #[test]
    fn retries_leave_half_of_a_low_rate_limit_to_urgent_work() {
        let mut requests = limited(Some(RateLimit { qps: 1.0, burst: 1 }));
        queue(&mut requests, "a", Lane::Retry, 100);
        queue(&mut requests, "a", Lane::New, 100);
        let sent =
            (0..4).flat_map(|second| start(&mut requests, Duration::from_secs(second))).map(|permit| permit.lane);
        assert_eq!(Vec::from_iter(sent), [Lane::Retry, Lane::New, Lane::Retry, Lane::New]);
    }

    #[test]
    fn a_namespace_that_fills_the_shared_slots_leaves_others_theirs() {
        let mut requests = limited(None);
        queue(&mut requests, "slow", Lane::InProgress, 100);
        queue(&mut requests, "copies", Lane::History, 100);
        assert_eq!(start(&mut requests, START).len(), SHARED.start() + MOST_HISTORY_READS);
        queue(&mut requests, "other", Lane::New, 100);
        assert_eq!(start(&mut requests, START).len(), GUARANTEED);
        (0..100).for_each(|number| queue(&mut requests, &number.to_string(), Lane::New, 2));
        assert_eq!(start(&mut requests, START).len(), MOST - SHARED.start() - GUARANTEED);
    }

    /// Sends a backlog of one namespace, and returns the most that was in flight. A reply takes `round_trip` on the
    /// way, and `work` in a server that does one request at a time.
    fn most_in_flight(requests: &mut Requests<&str>, round_trip: u64, work: u64) -> usize {
        queue(requests, "a", Lane::New, 1000);
        let [round_trip, work] = [round_trip, work].map(Duration::from_millis);
        let (mut now, mut busy_until, mut replies, mut most) = (START, START, VecDeque::new(), 0);
        loop {
            for permit in start(requests, now) {
                busy_until = busy_until.max(now) + work;
                replies.push_back((busy_until + round_trip, permit));
            }
            most = most.max(replies.len());
            let Some((arrival, permit)) = replies.pop_front() else { return most };
            now = arrival;
            requests.end(&permit, Ending::Written, now);
        }
    }

    #[test]
    fn a_distant_server_gets_more_requests_at_once_and_one_that_we_keep_busy_does_not() {
        let mut requests = limited(None);
        assert_eq!(most_in_flight(&mut requests, 1, 10), 20);
        assert_eq!(most_in_flight(&mut requests, 75, 0), 30);
        assert_eq!(most_in_flight(&mut requests, 5000, 1), 40);
        assert_eq!(most_in_flight(&mut requests, 1, 1), 20);
    }

    #[test]
    fn retries_trickle_while_they_fail_and_flood_back_once_they_succeed() {
        let mut requests = limited(None);
        queue(&mut requests, "a", Lane::Retry, 1000);
        let mut sent_in = |second: u64, ending| {
            let mut sent = 0;
            for millisecond in (0..1000).step_by(10) {
                let now = Duration::from_millis(second * 1000 + millisecond);
                for permit in start(&mut requests, now) {
                    requests.end(&permit, ending, now);
                    sent += 1;
                }
            }
            sent
        };
        assert_eq!([0, 1, 2].map(|second| sent_in(second, Ending::Failed)), [14, 5, 5]);
        assert!(sent_in(3, Ending::Written) > 900);
    }
}
