//! The loop that joins the boxes: news in, plans made, steps out.
//!
//! One task owns all the state, so a plan and the start of its step are one moment and nothing needs a lock. Steps
//! run as tasks of their own and hold no worker. A key that had to queue is planned afresh when its place comes.

mod handle;
pub mod state;
mod term;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

pub use self::handle::Handle;
use self::handle::Input;
pub use self::state::Half;
use self::state::{Flight, State};
use self::term::Term;
use crate::api::{Content, Id, Text, Timestamp};
use crate::csi::Secrets;
use crate::executor::events::Report;
use crate::metrics::{Census, Metrics, Operations, Workqueue};
use crate::plan::wake::Wakes;
use crate::plan::{self, Action, Answer, Event, Job, Key, Now, Outcome, Plan, Settings, Step, Urgency};
use crate::queue::{Admitted, Requests, Waits};

/// How many inputs may wait before a watch has to.
const INPUT_BUFFER: usize = 8;

pub struct Engine {
    state: State,
    terms: HashMap<Half, Term>,
    /// The keys to plan again.
    woken: Wakes,
    requests: Requests<(Half, Report)>,
    waits: Waits,
    running: HashMap<Key, Running>,
    /// What running steps occupy, each with the keys that wait for it.
    occupied: HashMap<Id, Vec<Key>>,
    /// What a key has read for its next call.
    secrets: HashMap<Key, Secrets>,
    tasks: JoinSet<Done>,
    max_calls: usize,
    workqueue: Workqueue,
    /// None in a sidecar.
    snapshot_metrics: Option<(Operations, Census)>,
    started: Instant,
}

struct Running {
    half: Half,
    is_write: bool,
    /// The place that it has at the API server. None for a call.
    place: Option<Urgency>,
    events: Vec<Event>,
}

enum Cue {
    Done(Done),
    Input(Input),
    Timer,
}

enum Done {
    Step(Box<Flight>, Outcome, Secrets),
    Event,
}

impl Engine {
    pub fn new(settings: Settings, is_controller: bool, max_calls: usize, metrics: &Metrics) -> anyhow::Result<Engine> {
        let snapshot_metrics =
            if is_controller { Some((Operations::new(metrics)?, Census::new(metrics)?)) } else { None };
        let (terms, woken, requests, waits, running, occupied, secrets, tasks) = Default::default();
        let (state, started) = (State { settings: Arc::new(settings), ..State::default() }, Instant::now());
        Ok(Engine {
            state,
            terms,
            woken,
            requests,
            waits,
            running,
            occupied,
            secrets,
            tasks,
            max_calls,
            workqueue: Workqueue::new(metrics)?,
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
                let ends = self.terms.values().filter_map(|term| term.next_deadline(now));
                let timer = ends.chain(self.waits.next_timer()).chain(self.requests.background_due()).min();
                let cue = tokio::select! {
                    biased;
                    Some(done) = self.tasks.join_next() => Cue::Done(done?),
                    input = inputs.recv() => Cue::Input(input.context("the engine has no input left")?),
                    () = sleep_until(self.started + timer.unwrap_or_default()), if timer.is_some() => Cue::Timer,
                };
                // One reading of the clock, so that a reply is still fresh for the call that follows from it.
                let now = self.now();
                match cue {
                    Cue::Done(Done::Step(flight, outcome, secrets)) => self.finish(*flight, outcome, secrets, now),
                    Cue::Done(Done::Event) => self.requests.end(Urgency::Tidying),
                    Cue::Input(input) => self.take(input, now),
                    Cue::Timer => {}
                }
                self.dispatch(now);
                self.end_terms(now);
            }
        };
        (Handle(sender), run)
    }

    fn now(&self) -> Now {
        Now { tick: self.started.elapsed(), wall: Timestamp::now() }
    }

    fn take(&mut self, input: Input, now: Now) {
        let wakes = match input {
            Input::News(kind, news) => self.state.hear(kind, news),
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
                self.terms.insert(executor.half(), Term::new(executor, self.max_calls));
                wakes
            }
            Input::Resign(half, reply) => {
                if let Some(term) = self.terms.get_mut(&half) {
                    term.wind_down(reply, now.tick);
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
            } else if let Some(key) = self.terms.values_mut().find_map(|term| term.turns.grant()) {
                self.advance(key, None, now);
            } else {
                match self.requests.admit(now.tick) {
                    Some(Admitted::Key(key, place)) => self.advance(key, Some(place), now),
                    Some(Admitted::Event((half, report))) => self.send_event(&half, report),
                    None => return,
                }
            }
        }
    }

    /// Plans the key and takes it as far as it can go. `place` is one at the API server that is the key's to use.
    fn advance(&mut self, key: Key, place: Option<Urgency>, now: Now) {
        if let Some((operations, _)) =
            self.snapshot_metrics.as_mut().filter(|_| key.job == Job::Snapshot && self.state.controller)
        {
            operations.observe(&self.state.cache, &key.id, now.tick);
        }
        if self.running.contains_key(&key) {
            return;
        }
        for (name, driver) in &mut self.state.drivers {
            driver.busy = self.terms.get(&Half::Driver(name.clone())).is_none_or(Term::is_busy);
        }
        match (self.state.plan(&key, now), self.state.half_of(&key)) {
            (Plan::Do(action), Some(half)) => self.pursue(key, half, *action, place, now),
            (plan, half) => self.rest(key, half, plan, now),
        }
    }

    fn rest(&mut self, key: Key, half: Option<Half>, plan: Plan, now: Now) {
        self.state.rest(&key, &plan, now);
        self.secrets.remove(&key);
        self.workqueue.leave(&key);
        self.terms.values_mut().for_each(|term| term.turns.leave(&key));
        let (Plan::Wait(wait), Some(half)) = (plan, half) else { return self.waits.end(&key) };
        if self.waits.reason(&key) != Some(&wait.reason) {
            tracing::debug!(object = %key.id, reason = %wait.reason, "waiting");
        }
        let notice = wait.reason.notice(&key, &self.state.cache);
        if let Some((event, count)) = self.waits.wait(&key, *wait, notice, now.tick) {
            self.queue_event(&half, event, count, now);
        }
    }

    fn pursue(&mut self, key: Key, half: Half, action: Action, place: Option<Urgency>, now: Now) {
        let namespace = self.namespace_of(&key);
        self.workqueue.queue(&key, now.tick);
        for (_, other) in self.terms.iter_mut().filter(|(other, _)| **other != half || action.turn.is_none()) {
            other.turns.leave(&key);
        }
        let Some(term) = self.terms.get_mut(&half) else { return };
        if !term.allows(&key, &action, now.tick)
            || action.turn.as_ref().is_some_and(|turn| !term.turns.ask(&key, &namespace, turn))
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
            let lane = if action.turn.is_some() { Text::default() } else { namespace };
            return self.requests.queue(&key, &lane, action.urgency, now.tick);
        }

        let Action { step, events, .. } = action;
        let (place, is_write) = (place.filter(|_| !is_call), matches!(step, Step::Write(_)));
        place.into_iter().for_each(|place| self.requests.begin(place));
        self.occupied.extend(step.occupies().map(|id| (id, Vec::new())));
        let (executor, ended, groups) = (term.executor.clone(), term.ended(), self.state.groups.unwrap_or_default());
        let mut secrets = self.secrets.remove(&key).unwrap_or_default();
        self.workqueue.begin(&key, now.tick);
        self.running.insert(key.clone(), Running { half, is_write, place, events });
        let flight = Box::new(self.state.begin(key, step, now));
        self.tasks.spawn(async move {
            let outcome = tokio::select! {
                outcome = executor.run(&flight.step, groups, &mut secrets) => outcome,
                () = ended => Outcome::InDoubt("given up, along with the lease".into()),
            };
            Done::Step(flight, outcome, secrets)
        });
    }

    fn finish(&mut self, flight: Flight, outcome: Outcome, secrets: Secrets, now: Now) {
        let key = flight.key.clone();
        let Some(Running { half, place, events, .. }) = self.running.remove(&key) else { return };
        match place {
            Some(place) => self.requests.end(place),
            None => self.terms.values_mut().for_each(|term| term.turns.leave(&key)),
        }
        self.woken.extend(flight.step.occupies().and_then(|id| self.occupied.remove(&id)).into_iter().flatten());
        self.secrets.insert(key.clone(), secrets);

        log(&flight, &outcome);
        self.workqueue.end(&key, outcome.failure().is_some(), now.tick);
        if matches!(outcome, Outcome::Object(_) | Outcome::Gone) {
            events.into_iter().for_each(|event| self.queue_event(&half, event, 1, now));
        }
        self.woken.extend(self.state.finish(flight, outcome, now));
    }

    fn queue_event(&mut self, half: &Half, event: Event, count: u32, now: Now) {
        tracing::info!(object = %event.about, reason = event.reason, "{}", event.message);
        let report = Report::new(event, count, half.component(), self.state.groups.unwrap_or_default());
        self.requests.queue_event((half.clone(), report), now.tick);
    }

    fn send_event(&mut self, half: &Half, report: Report) {
        let Some(executor) = self.terms.get(half).map(|term| term.executor.clone()) else { return };
        self.requests.begin(Urgency::Tidying);
        self.tasks.spawn(async move {
            report.send(&executor.client, &executor.mandate).await;
            Done::Event
        });
    }

    fn end_terms(&mut self, now: Now) {
        let (running, is_idle) = (&self.running, self.requests.is_idle());
        let steps = |half: &Half| {
            running.values().filter(|step| step.half == *half).map(|step| step.is_write).collect::<Vec<_>>()
        };
        for (half, term) in self.terms.extract_if(|half, term| term.is_over(|| steps(half), is_idle, now.tick)) {
            let in_flight = if steps(&half).contains(&true) { plan::WRITE_TIMEOUT } else { Duration::ZERO };
            self.workqueue.leave_all(|key| self.state.half_of(key).as_ref() == Some(&half));
            term.end(self.state.resign(&half, now).max(in_flight));
        }
    }

    /// Whose turn it uses up: a content's work is its snapshot's namespace's.
    fn namespace_of(&self, key: &Key) -> Text {
        self.state.cache.readable::<Content>(&key.id).map_or(&key.id, |content| &content.snapshot.id).namespace.clone()
    }

    fn count(&self, now: Now) {
        self.workqueue.count(now.tick);
        let Some((_, census)) = &self.snapshot_metrics else { return };
        census.clear();
        if self.state.controller {
            census.take(&self.state.cache, |id| self.waits.reason(&Job::Snapshot.of(id.clone())), now.wall);
        }
    }
}

fn log(Flight { key: Key { id: object, .. }, step, .. }: &Flight, outcome: &Outcome) {
    match (outcome, outcome.failure()) {
        (_, Some(error)) => tracing::warn!(%object, %error, "cannot {step}"),
        (Outcome::Answer(Answer::Found(found)), _) => {
            tracing::debug!(%object, handle = %found.handle, ready = found.ready, "{step}: done")
        }
        (Outcome::Answer(_), _) => tracing::info!(%object, "{step}: done"),
        (Outcome::Conflict, _) => tracing::debug!(%object, "{step}: it had changed; reading it again"),
        _ => tracing::debug!(%object, "{step}: done"),
    }
}
