//! A key's way from being woken, through the queues, to a step and its outcome. No I/O, so the simulation runs this
//! very code.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use connection::EventRecord;
use snapshot_core::api::{Content, Id, Text, Time, time};
use snapshot_core::plan::wake::Wakes;
use snapshot_core::plan::{
    Action, Answer, Event, Key, Listing, Now, Outcome, Plan, Priority, Reason, Reconciler, Settings, Step,
    WRITE_TIMEOUT, Wait,
};
use snapshot_core::state::{Role, RunningStep, State};

use super::leadership::Leadership;
use super::report;
use crate::csi::Secrets;
use crate::executor::event_record;
use crate::metrics::{KeptSnapshots, Metrics, Operations, StateMetrics, Workqueue};
use crate::queue::{Ending, Lane, Pace, Permit, Requests, Sender, Waits};

pub struct Dispatcher {
    pub state: State,
    pub leaderships: HashMap<Role, Leadership>,
    /// The keys to plan again.
    pub woken: Wakes,
    /// What has been started, for the caller to take and carry out.
    pub jobs: Vec<(Role, Job)>,
    requests: Requests<(Role, EventRecord)>,
    waits: Waits,
    /// The contents in the recycle bin, by their end on the API server's clock. Some may have left it since.
    expiries: BTreeSet<(Time, Id)>,
    running: HashMap<Key, Running>,
    /// What running steps occupy, each with the keys that wait for it.
    occupied: HashMap<Occupied, Vec<Key>>,
    /// What a key has read for its next call.
    secrets: HashMap<Key, Secrets>,
    workqueue: Workqueue,
    kept: KeptSnapshots,
    /// None in a sidecar.
    snapshot_metrics: Option<(Operations, StateMetrics)>,
}

pub enum Job {
    /// Its end goes to [`Dispatcher::finish`].
    Step(Box<RunningStep>, Secrets),
    /// Its end goes to [`Dispatcher::finish_event`].
    Event(Box<EventRecord>, Permit),
}

struct Running {
    role: Role,
    is_write: bool,
    /// None for a call.
    permit: Option<Permit>,
    events: Vec<Event>,
    /// For the log. The step may take the content that names it out of the cache.
    snapshot: Option<Id>,
}

/// What other keys must leave alone while a step runs: they would conflict with it, or list the same again.
#[derive(PartialEq, Eq, Hash)]
enum Occupied {
    Object(Id),
    Listing(Listing),
}

impl Occupied {
    fn by(step: &Step) -> Option<Occupied> {
        match step {
            Step::Write(write) => Some(Occupied::Object(write.meta().id.clone())),
            _ => step.listing().map(Occupied::Listing),
        }
    }
}

impl Dispatcher {
    pub fn new(settings: Settings, is_controller: bool, pace: Pace, metrics: &Metrics) -> anyhow::Result<Dispatcher> {
        let snapshot_metrics =
            if is_controller { Some((Operations::new(metrics)?, StateMetrics::new(metrics)?)) } else { None };
        let (leaderships, woken, jobs, waits, running, occupied, secrets) = Default::default();
        Ok(Dispatcher {
            state: State { settings: Arc::new(settings), ..State::default() },
            leaderships,
            woken,
            jobs,
            requests: Requests::new(pace),
            waits,
            expiries: BTreeSet::new(),
            running,
            occupied,
            secrets,
            workqueue: Workqueue::new(metrics)?,
            kept: KeptSnapshots::new(metrics)?,
            snapshot_metrics,
        })
    }

    /// When to dispatch again, if nothing happens before.
    pub fn next_timer(&self, now: Duration) -> Option<Duration> {
        let ends = self.leaderships.values().filter_map(|leadership| leadership.next_deadline(now));
        ends.chain(self.waits.next_timer()).chain(self.requests.next_due()).chain(self.next_expiry(now)).min()
    }

    pub fn requests_in_flight(&self) -> usize {
        self.requests.in_flight()
    }

    fn next_expiry(&self, now: Duration) -> Option<Duration> {
        let (until, _) = self.expiries.first()?;
        Some(now + time::age(self.state.server_time(now), (*until).into()))
    }

    fn pop_expired(&mut self, now: Duration) -> Option<Key> {
        self.next_expiry(now).filter(|due| *due <= now)?;
        self.expiries.pop_first().map(|(_, content)| Reconciler::Content.of(content))
    }

    /// Goes on until every key that can do something has begun to.
    pub fn dispatch(&mut self, now: Now) {
        loop {
            let next =
                self.woken.pop_first().or_else(|| self.waits.pop_due(now.tick)).or_else(|| self.pop_expired(now.tick));
            match next.or_else(|| self.leaderships.values_mut().find_map(|leadership| leadership.call_limiter.grant()))
            {
                Some(key) => self.advance(key, None, now),
                None => match self.requests.admit(now.tick) {
                    Some((Sender::Key(key), permit)) => self.advance(key, Some(permit), now),
                    Some((Sender::Event((role, record)), permit)) => self.send_event(role, record, permit, now),
                    None => return,
                },
            }
        }
    }

    /// Plans the key and takes it as far as it can go.
    fn advance(&mut self, key: Key, permit: Option<Permit>, now: Now) {
        if let Some((operations, _)) = &mut self.snapshot_metrics
            && key.reconciler == Reconciler::Snapshot
            && self.state.is_controller()
        {
            operations.observe(&self.state.cache, &key.id, now.tick);
        }
        if self.running.contains_key(&key) {
            return;
        }
        for (name, driver) in &mut self.state.drivers {
            driver.busy = self.leaderships.get(&Role::Driver(name.clone())).is_none_or(Leadership::is_busy);
        }
        let (action, role) = match (self.state.plan(&key, now), self.state.role_of(&key)) {
            (Plan::Do(action), Some(role)) => (*action, role),
            (plan, role) => return self.rest(&key, role, plan, now),
        };
        self.workqueue.queue(&key, now.tick);
        self.state.want(&key, &action.step);
        if !self.may_act(&key, &role, &action, now) || self.waits_for_another_step(&key, &action.step) {
            return;
        }
        match (self.lane_for(&key, &action), permit) {
            (None, _) => self.start_step(key, role, action, None, now),
            // The plan may have changed while the key queued. Any permit serves, unless the lane has a limit of its own.
            (Some(lane), Some(permit)) if lane == permit.lane || !matches!(lane, Lane::Retry | Lane::History) => {
                self.start_step(key, role, action, Some(permit), now)
            }
            (Some(lane), _) => self.queue_request(key, &role, lane, now),
        }
    }

    /// The key is settled, or waits.
    fn rest(&mut self, key: &Key, role: Option<Role>, plan: Plan, now: Now) {
        self.state.rest(key, &plan, now);
        self.secrets.remove(key);
        self.workqueue.leave(key);
        self.leaderships.values_mut().for_each(|leadership| leadership.call_limiter.leave(key));
        match (plan, role) {
            (Plan::Wait(wait), _) if wait.reason.is_in_bin() => {
                self.waits.end(key);
                if let Reason::InBin { until } = wait.reason {
                    self.expiries.insert((until, key.id.clone()));
                }
            }
            (Plan::Wait(wait), Some(role)) => self.note_wait(key, &role, *wait, now),
            _ => self.waits.end(key),
        }
    }

    /// Sets the wait's timer, and tells the object's owner of it when that is due.
    fn note_wait(&mut self, key: &Key, role: &Role, wait: Wait, now: Now) {
        if self.waits.reason(key) != Some(&wait.reason) {
            report::log_wait(&self.state.cache, &key.id, &wait.reason);
        }
        if self.waits.until(key) != wait.until
            && let Some(event) = report::retry_event(&self.state.cache, key, &wait, now.tick)
        {
            self.queue_event(role, event, 1, None, now);
        }
        let notice = wait.reason.notice(key, &self.state.cache);
        if let Some((events, count)) = self.waits.wait(key, wait, notice, now.tick) {
            let snapshot = report::snapshot_of(&self.state.cache, &key.id).cloned();
            events.into_iter().for_each(|event| self.queue_event(role, event, count, snapshot.as_ref(), now));
        }
    }

    /// Whether the role still acts, and the key has any slot at the driver that the action needs. If it lacks that, it
    /// is now in the queue for it.
    fn may_act(&mut self, key: &Key, role: &Role, action: &Action, now: Now) -> bool {
        let namespace = self.namespace_of(key);
        for (_, leadership) in self.leaderships.iter_mut().filter(|(of, _)| *of != role || action.slot.is_none()) {
            leadership.call_limiter.leave(key);
        }
        self.leaderships.get_mut(role).is_some_and(|leadership| {
            leadership.allows(key, action, now.tick)
                && action.slot.as_ref().is_none_or(|slot| leadership.call_limiter.ask(key, &namespace, slot))
        })
    }

    /// Whether another key is writing the object that this step is about. A second write would conflict with it, and
    /// a read or a call would rest on a version that is about to change. The key is woken when that write ends.
    fn waits_for_another_step(&mut self, key: &Key, step: &Step) -> bool {
        let content = matches!(step, Step::Call(_)).then_some(&key.id);
        let subject = Occupied::by(step).or_else(|| step.target().or(content).cloned().map(Occupied::Object));
        subject.and_then(|subject| self.occupied.get_mut(&subject)).map(|waiting| waiting.push(key.clone())).is_some()
    }

    /// None for a call, which is no request to the API server.
    fn lane_for(&self, key: &Key, action: &Action) -> Option<Lane> {
        Some(match (&action.step, action.priority) {
            (Step::Call(_), _) => return None,
            (Step::ReadHistory(_), _) => Lane::History,
            _ if self.state.last_failure(key).is_some() => Lane::Retry,
            _ if action.slot.is_some() => Lane::BeforeCall,
            (_, Priority::InProgress) => Lane::InProgress,
            (_, Priority::New) => Lane::New,
            (_, Priority::Background) => Lane::Background,
        })
    }

    fn queue_request(&mut self, key: Key, role: &Role, lane: Lane, now: Now) {
        // Among many failing keys a retry can queue for minutes, and its owner must not wait that long to hear why.
        if let Some(reason) = self.state.last_failure(&key).cloned() {
            self.note_wait(&key, role, Wait { reason, until: None }, now);
        }
        let namespace = self.namespace_of(&key);
        self.requests.queue(key, &namespace, lane, now.tick);
    }

    fn start_step(
        &mut self,
        key: Key,
        role: Role,
        Action { step, events, .. }: Action,
        mut permit: Option<Permit>,
        now: Now,
    ) {
        permit.iter_mut().for_each(|permit| self.requests.begin(permit, now.tick));
        self.occupied.extend(Occupied::by(&step).map(|subject| (subject, Vec::new())));
        self.workqueue.begin(&key, now.tick);
        let (is_write, snapshot) =
            (matches!(step, Step::Write(_)), report::snapshot_of(&self.state.cache, &key.id).cloned());
        self.running.insert(key.clone(), Running { role: role.clone(), is_write, permit, events, snapshot });
        let secrets = self.secrets.remove(&key).unwrap_or_default();
        self.jobs.push((role, Job::Step(Box::new(self.state.begin(key, step, now)), secrets)));
    }

    pub fn finish(&mut self, running: RunningStep, outcome: Outcome, secrets: Secrets, now: Now) {
        let key = running.key.clone();
        let Some(Running { role, is_write, permit, events, snapshot }) = self.running.remove(&key) else { return };
        let ending = match outcome {
            Outcome::Conflict(_) | Outcome::Refused(_) | Outcome::InDoubt(_) => Ending::Failed,
            _ if is_write => Ending::Written,
            _ => Ending::Read,
        };
        let was_read = matches!((&running.step, ending), (Step::Read(_), Ending::Read));
        match &permit {
            Some(permit) => self.requests.end(permit, ending, now.tick),
            None => self.leaderships.values_mut().for_each(|leadership| leadership.call_limiter.leave(&key)),
        }
        self.woken.extend(Occupied::by(&running.step).and_then(|it| self.occupied.remove(&it)).into_iter().flatten());
        self.secrets.insert(key.clone(), secrets);

        report::log_step(&key.id, snapshot.as_ref(), &running.step, &outcome);
        self.workqueue.end(&key, outcome.failure().is_some(), now.tick);
        if matches!(outcome, Outcome::Object(_) | Outcome::Gone | Outcome::Answer(Answer::Deleted)) {
            for event in events {
                self.kept.count(&event);
                self.queue_event(&role, event, 1, snapshot.as_ref(), now);
            }
        }
        self.woken.extend(self.state.finish(running, outcome, now));

        // The write that a read licenses goes with it. In a queue the read could go stale, time after time.
        if was_read
            && let Plan::Do(action) = self.state.plan(&key, now)
            && let Step::Write(_) = action.step
        {
            self.woken.remove(&key);
            self.advance(key, permit, now);
        }
    }

    pub fn finish_event(&mut self, permit: &Permit, now: Now) {
        self.requests.end(permit, Ending::Written, now.tick);
    }

    /// Drops the roles that have wound down, and says of each for how long its writes can still land.
    pub fn end_leaderships(&mut self, now: Now) -> Vec<(Role, Duration)> {
        let (running, is_idle) = (&self.running, self.requests.is_idle());
        let steps = |role: &Role| {
            running.values().filter(|step| step.role == *role).map(|step| step.is_write).collect::<Vec<_>>()
        };
        let over =
            self.leaderships.extract_if(|role, leadership| leadership.is_over(|| steps(role), is_idle, now.tick));
        let end = |(role, _)| {
            let in_flight = if steps(&role).contains(&true) { WRITE_TIMEOUT } else { Duration::ZERO };
            self.workqueue.leave_all(|key| self.state.role_of(key).as_ref() == Some(&role));
            let pending = self.state.resign(&role, now).max(in_flight);
            (role, pending)
        };
        over.map(end).collect()
    }

    /// Brings the gauges up to date.
    pub fn count(&self, now: Now) {
        self.workqueue.count(now.tick);
        self.kept.count_orphans(self.waits.reasons());
        let Some((_, state_metrics)) = &self.snapshot_metrics else { return };
        state_metrics.clear();
        if self.state.is_controller() {
            state_metrics.take(
                &self.state.cache,
                |id| self.waits.reason(&Reconciler::Snapshot.of(id.clone())),
                now.wall,
            );
        }
    }

    /// `snapshot` is the one whose work gave rise to the event.
    fn queue_event(&mut self, role: &Role, event: Event, count: u32, snapshot: Option<&Id>, now: Now) {
        report::log_event(&event, report::snapshot_of(&self.state.cache, &event.about).or(snapshot));
        let namespace = event.about.namespace.clone();
        let record = event_record(event, count, role.component(), self.state.groups.version());
        self.requests.queue_event((role.clone(), record), &namespace, now.tick);
    }

    fn send_event(&mut self, role: Role, record: EventRecord, mut permit: Permit, now: Now) {
        if self.leaderships.contains_key(&role) {
            self.requests.begin(&mut permit, now.tick);
            self.jobs.push((role, Job::Event(Box::new(record), permit)));
        }
    }

    /// Whose turn the key uses up: a content's work is its snapshot's namespace's.
    fn namespace_of(&self, key: &Key) -> Text {
        self.state.cache.readable::<Content>(&key.id).map_or(&key.id, |content| &content.snapshot.id).namespace.clone()
    }
}
