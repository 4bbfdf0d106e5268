//! A cluster, a backend and our processes, and what each move does to them.

use std::mem;
use std::time::Duration;

use super::backend::{self, Backend};
use super::cluster::Cluster;
use super::deeds::Deed;
use super::moves::{Mishap, Move};
use super::process::{Process, Role};
use super::promises::{Notes, Promise, Verdict, is_doomed};
use super::sabotage::Sabotage;
use super::shared::Shared;
use crate::api::{Meta, Object, Timestamp};
use crate::engine::state::Flight;
use crate::plan::{Driver, Failure, Key, Now, Outcome, Plan, Step, WRITE_TIMEOUT, Write};

/// Versions and the clock only rise, so a cycle of writes or retries shows as a history that grows past this.
pub const LONGEST_HISTORY: usize = 500;

/// What stays the same throughout a world.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Rules {
    pub roles: &'static [Role],
    pub driver: Driver,
    /// The driver's first answer is "not ready".
    pub uploads: bool,
    /// Moves that only tidy up happen at once: a watch event that a reply has already shown, and a pass that finds
    /// nothing to do. Trying every order of those would multiply the states many times over.
    pub tidy: bool,
    pub sabotage: Option<Sabotage>,
}

pub const DIRECT: &[Role] = &[Role::Direct];
pub const PAIR: &[Role] = &[Role::Controller, Role::Sidecar];
pub const SPLIT: &[Role] = &[Role::Controller, Role::Caller];

#[derive(Clone, Hash)]
pub struct World {
    pub rules: Rules,
    pub tick: Duration,
    pub cluster: Shared<Cluster>,
    pub backend: Shared<Backend>,
    pub processes: Vec<Shared<Process>>,
    pub standby: Option<Shared<Process>>,
    /// Writes that nobody waits for any more, each with the tick before which it may land.
    pub late: Vec<(Write, Duration)>,
    pub notes: Shared<Notes>,
}

impl World {
    /// A world in which these deeds were done long ago, one by one, with nothing going wrong.
    pub fn given(rules: Rules, deeds: &[Deed]) -> World {
        let mut world = World {
            rules: Rules { sabotage: None, ..rules },
            tick: Duration::ZERO,
            cluster: Shared::default(),
            backend: Shared::default(),
            processes: Vec::new(),
            standby: None,
            late: Vec::new(),
            notes: Shared::default(),
        };
        for &role in rules.roles {
            let mut process = Process::start(role, &world.cluster, world.now());
            role.halves().for_each(|half| process.take_over(half, rules.driver, Duration::ZERO, world.now()));
            world.processes.push(process.into());
        }
        for deed in deeds {
            let settled = world.play(&Move::Deed(*deed)).and_then(|()| world.settle(&mut Vec::new()));
            settled.unwrap_or_else(|broken| panic!("after the given {deed:?}: {broken:?}"));
        }
        world.pass_time(world.tick + 2 * WRITE_TIMEOUT);
        World { rules, ..world }
    }

    pub fn now(&self) -> Now {
        Now { tick: self.tick, wall: Timestamp::from_second(1_800_000_000).unwrap() + self.tick }
    }

    pub fn process(&self, role: Role) -> &Process {
        self.processes.iter().find(|process| process.role == role).unwrap()
    }

    fn process_mut(&mut self, role: Role) -> &mut Process {
        self.processes.iter_mut().find(|process| process.role == role).unwrap()
    }

    pub fn allows(&self, deed: Deed) -> bool {
        self.clone().perform(deed).is_some()
    }

    /// Plays fair moves until none is left, and checks the end state.
    pub fn settle(&mut self, trace: &mut Vec<Move>) -> Verdict {
        self.rules.tidy = true;
        for _ in 0..LONGEST_HISTORY {
            let Some(next) = self.fair_moves().into_iter().next() else { return self.check_end_state() };
            self.record(&next, trace)?;
        }
        Promise::Settles.broken("the steps never end")
    }

    pub fn record(&mut self, next: &Move, trace: &mut Vec<Move>) -> Verdict {
        trace.push(next.clone());
        self.play(next)
    }

    pub fn play(&mut self, next: &Move) -> Verdict {
        let now = self.now();
        match next {
            Move::Deed(deed) => self.perform(*deed).expect("a deed that is allowed"),
            Move::Step(role, key, step, mishap) => self.step(*role, key, step, *mishap)?,
            Move::Rest(role, key, plan) => self.process_mut(*role).rest(key, plan, now),
            Move::Advance(role, key) => match self.process_mut(*role).flights.remove(key).unwrap() {
                (flight, Some(outcome)) => self.process_mut(*role).finish(flight, outcome, now),
                (flight, None) => self.serve_slowly(*role, flight)?,
            },
            Move::Hear(role, kind) => {
                self.process_mut(*role).hear(*kind);
                self.sabotage_wakes(*kind);
            }
            Move::Land(index) => {
                let (write, _) = self.late.remove(*index);
                self.write(&write)?;
            }
            Move::Collect(id) => drop(self.cluster.delete(id, now.wall)),
            Move::Wait(tick) => self.pass_time(*tick),
            Move::Pause => self.pass_time(self.tick + 2 * WRITE_TIMEOUT),
            Move::Relist(role, kind) => {
                let cluster = self.cluster.clone();
                self.process_mut(*role).relist(*kind, &cluster);
            }
            Move::Crash(role) => self.crash(*role)?,
            Move::HandOver(role) => self.hand_over(*role)?,
            Move::Standby(role) => self.standby = Some(Process::start(*role, &self.cluster, now).into()),
        }
        self.publish()?;
        let is_current =
            |meta: &Meta| self.cluster.object(&meta.id).is_some_and(|stored| stored.meta().version == meta.version);
        self.late.retain(|(write, _)| matches!(write, Write::Create(_)) || is_current(write.meta()));
        if self.rules.tidy {
            self.tidy();
        }
        Ok(())
    }

    fn step(&mut self, role: Role, key: &Key, step: &Step, mishap: Option<Mishap>) -> Verdict {
        self.check_departure(role, step)?;
        let now = self.now();
        let process = self.process_mut(role);
        process.dequeue(key);
        if let Step::Call(call) = step {
            process.looked_at.remove(&call.content.id);
        }
        let flight = process.state.begin(key.clone(), step.clone(), now);
        let timeout = || match step {
            Step::Call(_) => Outcome::Answer(backend::failure(Failure::TimedOut)),
            _ => Outcome::InDoubt("timed out".into()),
        };
        let outcome = match (mishap, step) {
            (None, _) => self.serve(role, step)?,
            (Some(Mishap::SlowReply), _) => return self.serve_slowly(role, flight),
            (Some(Mishap::SlowRequest | Mishap::Crash), _) => {
                process.flights.insert(key.clone(), (flight, None));
                return if mishap == Some(Mishap::Crash) { self.crash(role) } else { Ok(()) };
            }
            (Some(Mishap::Refused), Step::Call(call)) => Outcome::Answer(self.backend.refuse(call)),
            (Some(Mishap::Refused), Step::ReadSecret(_)) => Outcome::Answer(backend::failure(Failure::Open)),
            (Some(Mishap::Refused), _) => Outcome::Refused("refused".into()),
            (Some(Mishap::LostReply), _) => self.serve(role, step).map(|_| timeout())?,
            (Some(Mishap::LostRequest), _) => {
                self.abandon(&flight);
                timeout()
            }
        };
        let outcome = self.sabotage_outcome(role, step, outcome);
        self.process_mut(role).finish(flight, outcome, now);
        Ok(())
    }

    fn serve_slowly(&mut self, role: Role, flight: Flight) -> Verdict {
        let outcome = self.serve(role, &flight.step)?;
        self.process_mut(role).flights.insert(flight.key.clone(), (flight, Some(outcome)));
        Ok(())
    }

    fn serve(&mut self, role: Role, step: &Step) -> Verdict<Outcome> {
        let outcome = match step {
            Step::Call(call) => {
                self.check_call(call)?;
                let answer = self.backend.serve(call, self.rules.uploads);
                self.check_standing()?;
                Outcome::Answer(answer)
            }
            Step::Write(write) => self.write(write)?,
            _ => self.cluster.read(step),
        };
        if let Outcome::Object(Object::Content(content)) = &outcome {
            *self.process_mut(role).looked_at.entry(content.meta.id.clone()).or_default() |= is_doomed(content);
        }
        Ok(outcome)
    }

    fn write(&mut self, write: &Write) -> Verdict<Outcome> {
        let (write, now) = (self.sabotage_write(write), self.now().wall);
        let outcome = self.cluster.write(&write, now);
        self.cluster.changes.iter().try_for_each(|(change, _)| self.check_write(change))?;
        Ok(outcome)
    }

    /// A call that nobody waits for has had its effect or never will: a driver finishes one call for a snapshot
    /// before it takes on the next. A write can land until its timeout.
    fn abandon(&mut self, flight: &Flight) {
        if let Step::Write(write) = &flight.step {
            self.late.push((write.clone(), flight.began + WRITE_TIMEOUT));
        }
    }

    fn crash(&mut self, role: Role) -> Verdict {
        for (flight, outcome) in mem::take(&mut self.process_mut(role).flights).into_values() {
            if outcome.is_none() {
                self.abandon(&flight);
            }
        }
        self.succeed(role, |_| WRITE_TIMEOUT);
        Ok(())
    }

    fn hand_over(&mut self, role: Role) -> Verdict {
        let now = self.now();
        let halves = role.halves().filter(|_| !self.is_sabotaged(Sabotage::NeverResigns)).collect::<Vec<_>>();
        let doubts: Vec<_> = halves.iter().map(|half| self.process_mut(role).state.resign(half, now)).collect();
        self.check_resigned(role)?;
        self.succeed(role, |half| doubts.get(half).copied().unwrap_or_default());
        Ok(())
    }

    fn succeed(&mut self, role: Role, doubt: impl Fn(usize) -> Duration) {
        let standby = self.standby.take_if(|standby| standby.role == role);
        let mut next =
            standby.map_or_else(|| Process::start(role, &self.cluster, self.now()), |standby| (*standby).clone());
        for (index, half) in role.halves().enumerate() {
            next.take_over(half, self.rules.driver, self.sabotage_doubt(doubt(index)), self.now());
        }
        *self.process_mut(role) = next;
    }

    fn pass_time(&mut self, tick: Duration) {
        self.tick = tick;
        self.late.retain(|(_, deadline)| *deadline > tick);
        let now = self.now();
        self.processes.iter_mut().for_each(|process| process.ring_timers(now));
    }

    /// Hands the cluster's changes to the watches.
    fn publish(&mut self) -> Verdict {
        if self.cluster.changes.is_empty() {
            return Ok(());
        }
        for (change, news) in mem::take(&mut self.cluster.changes) {
            self.note(&change);
            let (kind, news) = (change.iter().flatten().next().unwrap().meta().id.kind, self.sabotage_news(news));
            for process in
                self.processes.iter_mut().chain(&mut self.standby).filter(|process| process.role.watches(kind))
            {
                process.backlog.entry(kind).or_default().push_back(news.clone());
            }
        }
        self.check_standing()
    }

    fn tidy(&mut self) {
        let now = self.now();
        for process in self.processes.iter_mut().filter(|process| process.has_changed()) {
            while let Some(kind) = process.echo() {
                process.hear(kind);
            }
            for key in process.runnable().cloned().collect::<Vec<_>>() {
                match process.state.plan(&key, now) {
                    Plan::Do(_) => {}
                    plan => process.rest(&key, &plan, now),
                }
            }
        }
    }
}
