//! The loop that joins the parts: watch events in, plans made, steps out.
//!
//! One task owns all the state, so nothing changes between a plan and the start of its step, and nothing needs a lock.
//! Steps run as tasks of their own. A key that had to queue is planned afresh when its turn comes.

mod batching;
mod dispatch;
mod handle;
mod leadership;
mod report;
#[cfg(test)]
mod simulation;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use connection::{RateLimiter, prepaid};
use snapshot_core::api::Timestamp;
use snapshot_core::plan::{self, Now, Outcome, Settings};
use snapshot_core::state::{Role, RunningStep, Trust};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

pub use self::batching::Batching;
use self::dispatch::{Dispatcher, Job};
pub use self::handle::Handle;
use self::handle::Input;
use self::leadership::Leadership;
use crate::clock::ServerClock;
use crate::csi::Secrets;
use crate::executor::Executor;
use crate::metrics::Metrics;
use crate::queue::{Pace, Permit};

// The plans wait for as long as the connection lets a write take.
const _: () = assert!(plan::WRITE_TIMEOUT.as_millis() == connection::WRITE_TIMEOUT.as_millis());

/// How many inputs may wait before a watch has to.
const INPUT_BUFFER: usize = 8;

pub struct Engine {
    dispatcher: Dispatcher,
    /// Dropping it has the watches list everything again.
    trust: Option<oneshot::Sender<()>>,
    actors: HashMap<Role, Actor>,
    tasks: JoinSet<Done>,
    max_calls: usize,
    started: Instant,
    server_clock: Arc<ServerClock>,
}

/// What carries out one role's jobs.
struct Actor {
    executor: Executor,
    /// Dropping it cancels the steps that are still running.
    lasting: watch::Sender<()>,
    /// Whoever has asked for the role's end, to be told for how long its writes can still land.
    resigner: Option<oneshot::Sender<Duration>>,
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
    pub fn new(
        settings: Settings,
        is_controller: bool,
        max_calls: usize,
        limiter: Arc<RateLimiter>,
        metrics: &Metrics,
    ) -> anyhow::Result<Engine> {
        let started = Instant::now();
        let dispatcher = Dispatcher::new(settings, is_controller, Pace { limiter, started }, metrics)?;
        let (actors, tasks, server_clock) = (HashMap::new(), JoinSet::new(), metrics.server_clock.clone());
        Ok(Engine { dispatcher, trust: None, actors, tasks, max_calls, started, server_clock })
    }

    /// The future ends with an error if a step panics, or once every handle is dropped.
    pub fn start(mut self, batching: Batching) -> (Handle, impl Future<Output = anyhow::Result<()>>) {
        let (sender, mut inputs) = mpsc::channel(INPUT_BUFFER);
        let run = async move {
            loop {
                let timer = self.dispatcher.next_timer(self.now().tick);
                let trigger = tokio::select! {
                    biased;
                    Some(done) = self.tasks.join_next() => Trigger::Done(done?),
                    input = inputs.recv() => Trigger::Input(input.context("the engine has no input left")?),
                    () = sleep_until(self.started + timer.unwrap_or_default()), if timer.is_some() => Trigger::Timer,
                };
                // One reading of the clock, so that a reply is still fresh for the call that follows from it.
                let now = self.now();
                self.dispatcher.state.server_start = self.server_clock.at(self.started).unwrap_or_default();
                match trigger {
                    Trigger::Done(Done::Step(running_step, outcome, secrets)) => {
                        self.dispatcher.finish(*running_step, outcome, secrets, now)
                    }
                    Trigger::Done(Done::Event(permit)) => self.dispatcher.finish_event(&permit, now),
                    Trigger::Input(input) => self.take(input, now),
                    Trigger::Timer => {}
                }
                self.trust.take_if(|_| self.dispatcher.state.trust == Trust::Contradicted);
                self.dispatcher.dispatch(now);
                self.start_jobs();
                batching.set_requests_in_flight(self.dispatcher.requests_in_flight());
                for (role, pending) in self.dispatcher.end_leaderships(now) {
                    self.actors.remove(&role).and_then(|actor| actor.resigner?.send(pending).ok());
                }
            }
        };
        (Handle(sender), run)
    }

    fn now(&self) -> Now {
        Now { tick: self.started.elapsed(), wall: Timestamp::now() }
    }

    fn take(&mut self, input: Input, now: Now) {
        let Dispatcher { state, leaderships, .. } = &mut self.dispatcher;
        let wakes = match input {
            Input::WatchEvent(kind, event) => state.apply_event(kind, event),
            Input::BeginListing(trust) => {
                self.trust = Some(trust);
                return state.begin_listing();
            }
            Input::EndListing => state.end_listing(now),
            Input::Groups(groups) => state.set_groups(groups, now),
            Input::Connected(driver, is_connected) => state.set_connected(driver, is_connected),
            Input::Lead(executor, pending) => {
                let wakes = match &executor.driver {
                    None => state.lead(pending, now),
                    Some(driver) => state.serve(
                        driver.name.clone(),
                        plan::Driver { lists: driver.lists, busy: false },
                        pending,
                        now,
                    ),
                };
                leaderships.insert(executor.role(), Leadership::new(self.max_calls));
                self.actors
                    .insert(executor.role(), Actor { executor, lasting: watch::Sender::new(()), resigner: None });
                wakes
            }
            Input::Resign(role, reply) => {
                if let Some((leadership, actor)) = leaderships.get_mut(&role).zip(self.actors.get_mut(&role)) {
                    (leadership.winding_down, actor.resigner) = (Some(now.tick), Some(reply));
                }
                return;
            }
            Input::Count(done) => {
                self.dispatcher.count(now);
                return drop(done);
            }
        };
        self.dispatcher.woken.extend(wakes);
    }

    fn start_jobs(&mut self) {
        let groups = self.dispatcher.state.groups.version();
        for (role, job) in self.dispatcher.jobs.drain(..) {
            let Some(actor) = self.actors.get(&role) else { continue };
            let (executor, mut lasting) = (actor.executor.clone(), actor.lasting.subscribe());
            match job {
                Job::Step(running, mut secrets) => self.tasks.spawn(async move {
                    let outcome = tokio::select! {
                        outcome = prepaid(executor.run(&running.step, groups, &mut secrets)) => outcome,
                        _ = lasting.changed() => Outcome::InDoubt("given up, along with the lease".into()),
                    };
                    Done::Step(running, outcome, secrets)
                }),
                Job::Event(record, permit) => self.tasks.spawn(async move {
                    prepaid(record.send(&executor.client, &executor.guard)).await;
                    Done::Event(permit)
                }),
            };
        }
    }
}
