//! The loop that joins the parts: watch events in, plans made, steps out.
//!
//! One task owns all the state, so nothing changes between a plan and the start of its step, and nothing needs a lock.
//! Steps run as tasks of their own. A key that had to queue is planned afresh when its turn comes.

mod dispatch;
mod handle;
mod leadership;
mod report;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use connection::EventRecord;
use snapshot_core::api::{Id, Timestamp};
use snapshot_core::plan::wake::Wakes;
use snapshot_core::plan::{self, Event, Key, Now, Outcome, Reconciler, Settings};
use snapshot_core::state::{Role, RunningStep, State, Trust};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

pub use self::handle::Handle;
use self::handle::Input;
use self::leadership::Leadership;
use crate::csi::Secrets;
use crate::metrics::{KeptSnapshots, Metrics, Operations, StateMetrics, Workqueue};
use crate::queue::{Ending, Permit, Requests, Waits};

// The plans wait for as long as the connection lets a write take.
const _: () = assert!(plan::WRITE_TIMEOUT.as_millis() == connection::WRITE_TIMEOUT.as_millis());

/// How many inputs may wait before a watch has to.
const INPUT_BUFFER: usize = 8;

pub struct Engine {
    state: State,
    /// Dropping it has the watches list everything again.
    trust: Option<oneshot::Sender<()>>,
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
    /// None for a call.
    permit: Option<Permit>,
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
    Event(Permit),
}

impl Engine {
    pub fn new(settings: Settings, is_controller: bool, max_calls: usize, metrics: &Metrics) -> anyhow::Result<Engine> {
        let snapshot_metrics =
            if is_controller { Some((Operations::new(metrics)?, StateMetrics::new(metrics)?)) } else { None };
        let (leaderships, woken, requests, waits, running, occupied, secrets, tasks) = Default::default();
        let (state, started) = (State { settings: Arc::new(settings), ..State::default() }, Instant::now());
        Ok(Engine {
            state,
            trust: None,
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
                let timer = ends.chain(self.waits.next_timer()).chain(self.requests.next_due()).min();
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
                    Trigger::Done(Done::Event(permit)) => self.requests.end(&permit, Ending::Written),
                    Trigger::Input(input) => self.take(input, now),
                    Trigger::Timer => {}
                }
                self.trust.take_if(|_| self.state.trust == Trust::Contradicted);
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
            Input::BeginListing(trust) => {
                self.trust = Some(trust);
                return self.state.begin_listing();
            }
            Input::EndListing => self.state.end_listing(now),
            Input::Groups(groups) => self.state.set_groups(groups, now),
            Input::Lead(executor, pending) => {
                let wakes = match &executor.driver {
                    None => self.state.lead(pending, now),
                    Some(driver) => self.state.serve(
                        driver.name.clone(),
                        plan::Driver { lists: driver.lists, busy: false },
                        pending,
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

    fn count(&self, now: Now) {
        self.workqueue.count(now.tick);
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
}
