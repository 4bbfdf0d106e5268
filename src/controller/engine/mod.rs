//! The loop that joins the boxes: news in, plans made, steps out.
//!
//! One task owns all the state, so a plan and the start of its step are one moment and nothing needs a lock. Steps
//! run as tasks of their own and hold no worker. A key that had to queue is planned afresh when its place comes.

mod handle;
mod leadership;
mod report;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

pub use self::handle::Handle;
use self::handle::Input;
use self::leadership::Leadership;
use crate::csi::Secrets;
use crate::executor::event_record;
use crate::metrics::{KeptSnapshots, Metrics, Operations, StateMetrics, Workqueue};
use crate::queue::{Admitted, Requests, Waits};
use connection::EventRecord;
use snapshot_core::api::{Content, Id, Text, Timestamp};
use snapshot_core::plan::wake::Wakes;
use snapshot_core::plan::{self, Action, Event, Key, Now, Outcome, Plan, Priority, Reconciler, Settings, Step};
use snapshot_core::state::{Role, RunningStep, State};

/// How many inputs may wait before a watch has to.
const INPUT_BUFFER: usize = 8;

pub struct Engine {
    state: State,
    leaderships: HashMap<Role, Leadership>,
    /// The keys to plan again.
    woken: Wakes,
    requests: Requests<(Role, EventRecord)>,
    waits: Waits,
    running: HashMap<Key, Running>,
    /// What running steps occupy, each with the keys that wait for it.
    occupied: HashMap<Id, Vec<Key>>,
    /// What a key has read for its next call.
    secrets: HashMap<Key, Secrets>,
    tasks: JoinSet<Done>,
    max_calls: usize,
    workqueue: Workqueue,
    kept: KeptSnapshots,
    /// None in a sidecar.
    snapshot_metrics: Option<(Operations, StateMetrics)>,
    started: Instant,
}

struct Running {
    role: Role,
    is_write: bool,
    /// The place that it has at the API server. None for a call.
    place: Option<Priority>,
    events: Vec<Event>,
    /// For the log. The step may take the content that names it out of the cache.
    snapshot: Option<Id>,
}

enum Trigger {
    Done(Done),
    Input(Input),
    Timer,
}

enum Done {
    Step(Box<RunningStep>, Outcome, Secrets),
    Event,
}

impl Engine {
    pub fn new(settings: Settings, is_controller: bool, max_calls: usize, metrics: &Metrics) -> anyhow::Result<Engine> {
        let snapshot_metrics =
            if is_controller { Some((Operations::new(metrics)?, StateMetrics::new(metrics)?)) } else { None };
        let (leaderships, woken, requests, waits, running, occupied, secrets, tasks) = Default::default();
        let (state, started) = (State { settings: Arc::new(settings), ..State::default() }, Instant::now());
        Ok(Engine {
            state,
            leaderships,
            woken,
            requests,
            waits,
            running,
            occupied,
            secrets,
            tasks,
            max_calls,
            workqueue: Workqueue::new(metrics)?,
            kept: KeptSnapshots::new(metrics)?,
            snapshot_metrics,
            started,
        })
    }

    /// The future ends with an error if a step panics, or once every handle is dropped.
    pub fn start(mut self) -> (Handle, impl Future<Output = anyhow::Result<()>>) {
        let (sender, mut inputs) = mpsc::channel(INPUT_BUFFER);
        let run = async move {
            loop {
                let now = self.now().tick;
                let ends = self.leaderships.values().filter_map(|leadership| leadership.next_deadline(now));
                let timer = ends.chain(self.waits.next_timer()).chain(self.requests.background_due()).min();
                let trigger = tokio::select! {
                    biased;
                    Some(done) = self.tasks.join_next() => Trigger::Done(done?),
                    input = inputs.recv() => Trigger::Input(input.context("the engine has no input left")?),
                    () = sleep_until(self.started + timer.unwrap_or_default()), if timer.is_some() => Trigger::Timer,
                };
                // One reading of the clock, so that a reply is still fresh for the call that follows from it.
                let now = self.now();
                match trigger {
                    Trigger::Done(Done::Step(running_step, outcome, secrets)) => {
                        self.finish(*running_step, outcome, secrets, now)
                    }
                    Trigger::Done(Done::Event) => self.requests.end(Priority::Background),
                    Trigger::Input(input) => self.take(input, now),
                    Trigger::Timer => {}
                }
                self.dispatch(now);
                self.end_leaderships(now);
            }
        };
        (Handle(sender), run)
    }

    fn now(&self) -> Now {
        Now { tick: self.started.elapsed(), wall: Timestamp::now() }
    }

    fn take(&mut self, input: Input, now: Now) {
        let wakes = match input {
            Input::WatchEvent(kind, event) => self.state.apply_event(kind, event),
            Input::Groups(version) => self.state.start_groups(version, now),
            Input::Lead(executor, doubt) => {
                let wakes = match &executor.driver {
                    None => self.state.lead(doubt, now),
                    Some(driver) => self.state.serve(
                        driver.name.clone(),
                        plan::Driver { lists: driver.lists, busy: false },
                        doubt,
                        now,
                    ),
                };
                self.leaderships.insert(executor.role(), Leadership::new(executor, self.max_calls));
                wakes
            }
            Input::Resign(role, reply) => {
                if let Some(leadership) = self.leaderships.get_mut(&role) {
                    leadership.wind_down(reply, now.tick);
                }
                return;
            }
            Input::Count(done) => {
                self.count(now);
                return drop(done);
            }
        };
        self.woken.extend(wakes);
    }

    fn dispatch(&mut self, now: Now) {
        loop {
            if let Some(key) = self.woken.pop_first().or_else(|| self.waits.pop_due(now.tick)) {
                self.advance(key, None, now);
            } else if let Some(key) =
                self.leaderships.values_mut().find_map(|leadership| leadership.call_limiter.grant())
            {
                self.advance(key, None, now);
            } else {
                match self.requests.admit(now.tick) {
                    Some(Admitted::Key(key, place)) => self.advance(key, Some(place), now),
                    Some(Admitted::Event((role, report))) => self.send_event(&role, report),
                    None => return,
                }
            }
        }
    }

    /// Plans the key and takes it as far as it can go. `place` is one at the API server that is the key's to use.
    fn advance(&mut self, key: Key, place: Option<Priority>, now: Now) {
        if let Some((operations, _)) =
            self.snapshot_metrics.as_mut().filter(|_| key.reconciler == Reconciler::Snapshot && self.state.controller)
        {
            operations.observe(&self.state.cache, &key.id, now.tick);
        }
        if self.running.contains_key(&key) {
            return;
        }
        for (name, driver) in &mut self.state.drivers {
            driver.busy = self.leaderships.get(&Role::Driver(name.clone())).is_none_or(Leadership::is_busy);
        }
        match (self.state.plan(&key, now), self.state.role_of(&key)) {
            (Plan::Do(action), Some(role)) => self.pursue(key, role, *action, place, now),
            (plan, role) => self.rest(key, role, plan, now),
        }
    }

    fn rest(&mut self, key: Key, role: Option<Role>, plan: Plan, now: Now) {
        self.state.rest(&key, &plan, now);
        self.secrets.remove(&key);
        self.workqueue.leave(&key);
        self.leaderships.values_mut().for_each(|leadership| leadership.call_limiter.leave(&key));
        let (Plan::Wait(wait), Some(role)) = (plan, role) else { return self.waits.end(&key) };
        if self.waits.reason(&key) != Some(&wait.reason) {
            report::log_wait(&self.state.cache, &key.id, &wait.reason);
        }
        if self.waits.until(&key) != wait.until
            && let Some(event) = report::retry_event(&self.state.cache, &key, &wait, now.tick)
        {
            self.queue_event(&role, event, 1, None, now);
        }
        let notice = wait.reason.notice(&key, &self.state.cache);
        if let Some((event, count)) = self.waits.wait(&key, *wait, notice, now.tick) {
            self.queue_event(&role, event, count, report::snapshot_of(&self.state.cache, &key.id).cloned(), now);
        }
    }

    fn pursue(&mut self, key: Key, role: Role, action: Action, place: Option<Priority>, now: Now) {
        let namespace = self.namespace_of(&key);
        self.workqueue.queue(&key, now.tick);
        for (_, other) in self.leaderships.iter_mut().filter(|(other, _)| **other != role || action.slot.is_none()) {
            other.call_limiter.leave(&key);
        }
        let Some(leadership) = self.leaderships.get_mut(&role) else { return };
        if !leadership.allows(&key, &action, now.tick)
            || action.slot.as_ref().is_some_and(|slot| !leadership.call_limiter.ask(&key, &namespace, slot))
        {
            return;
        }
        let is_call = matches!(action.step, Step::Call(_));
        // A read would be out of date at once, and a call rests on its content.
        let needs = action.step.occupies().or(action.step.target().or(is_call.then_some(&key.id)).cloned());
        if let Some(behind) = needs.and_then(|id| self.occupied.get_mut(&id)) {
            return behind.push(key);
        }
        if !is_call && place.is_none() {
            // Behind its own namespace's backlog, a key would keep its place at the driver from all the others.
            let lane = if action.slot.is_some() { Text::default() } else { namespace };
            return self.requests.queue(&key, &lane, action.priority, now.tick);
        }

        let Action { step, events, .. } = action;
        let (place, is_write) = (place.filter(|_| !is_call), matches!(step, Step::Write(_)));
        place.into_iter().for_each(|place| self.requests.begin(place));
        self.occupied.extend(step.occupies().map(|id| (id, Vec::new())));
        let (executor, ended, groups) =
            (leadership.executor.clone(), leadership.ended(), self.state.groups.unwrap_or_default());
        let mut secrets = self.secrets.remove(&key).unwrap_or_default();
        self.workqueue.begin(&key, now.tick);
        let snapshot = report::snapshot_of(&self.state.cache, &key.id).cloned();
        self.running.insert(key.clone(), Running { role, is_write, place, events, snapshot });
        let running_step = Box::new(self.state.begin(key, step, now));
        self.tasks.spawn(async move {
            let outcome = tokio::select! {
                outcome = executor.run(&running_step.step, groups, &mut secrets) => outcome,
                () = ended => Outcome::InDoubt("given up, along with the lease".into()),
            };
            Done::Step(running_step, outcome, secrets)
        });
    }

    fn finish(&mut self, running_step: RunningStep, outcome: Outcome, secrets: Secrets, now: Now) {
        let key = running_step.key.clone();
        let Some(Running { role, place, events, snapshot, .. }) = self.running.remove(&key) else { return };
        match place {
            Some(place) => self.requests.end(place),
            None => self.leaderships.values_mut().for_each(|leadership| leadership.call_limiter.leave(&key)),
        }
        self.woken.extend(running_step.step.occupies().and_then(|id| self.occupied.remove(&id)).into_iter().flatten());
        self.secrets.insert(key.clone(), secrets);

        report::log_step(&key.id, snapshot.as_ref(), &running_step.step, &outcome);
        self.workqueue.end(&key, outcome.failure().is_some(), now.tick);
        if matches!(outcome, Outcome::Object(_) | Outcome::Gone) {
            events.into_iter().for_each(|event| self.queue_event(&role, event, 1, snapshot.clone(), now));
        }
        self.woken.extend(self.state.finish(running_step, outcome, now));
    }

    /// `snapshot` is the one whose work gave rise to the event.
    fn queue_event(&mut self, role: &Role, event: Event, count: u32, snapshot: Option<Id>, now: Now) {
        report::log_event(&event, report::snapshot_of(&self.state.cache, &event.about).or(snapshot.as_ref()));
        self.kept.count(&event, count);
        let report = event_record(event, count, role.component(), self.state.groups.unwrap_or_default());
        self.requests.queue_event((role.clone(), report), now.tick);
    }

    fn send_event(&mut self, role: &Role, report: EventRecord) {
        let Some(executor) = self.leaderships.get(role).map(|leadership| leadership.executor.clone()) else { return };
        self.requests.begin(Priority::Background);
        self.tasks.spawn(async move {
            report.send(&executor.client, &executor.guard).await;
            Done::Event
        });
    }

    fn end_leaderships(&mut self, now: Now) {
        let (running, is_idle) = (&self.running, self.requests.is_idle());
        let steps = |role: &Role| {
            running.values().filter(|step| step.role == *role).map(|step| step.is_write).collect::<Vec<_>>()
        };
        for (role, leadership) in
            self.leaderships.extract_if(|role, leadership| leadership.is_over(|| steps(role), is_idle, now.tick))
        {
            let in_flight = if steps(&role).contains(&true) { plan::WRITE_TIMEOUT } else { Duration::ZERO };
            self.workqueue.leave_all(|key| self.state.role_of(key).as_ref() == Some(&role));
            leadership.end(self.state.resign(&role, now).max(in_flight));
        }
    }

    /// Whose turn it uses up: a content's work is its snapshot's namespace's.
    fn namespace_of(&self, key: &Key) -> Text {
        self.state.cache.readable::<Content>(&key.id).map_or(&key.id, |content| &content.snapshot.id).namespace.clone()
    }

    fn count(&self, now: Now) {
        self.workqueue.count(now.tick);
        let Some((_, state_metrics)) = &self.snapshot_metrics else { return };
        state_metrics.clear();
        if self.state.controller {
            state_metrics.take(
                &self.state.cache,
                |id| self.waits.reason(&Reconciler::Snapshot.of(id.clone())),
                now.wall,
            );
        }
    }
}
