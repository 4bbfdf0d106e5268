//! What each move does to a world.

use std::mem;
use std::time::Duration;

use super::actions::UserAction;
use super::losses::is_doomed;
use super::moves::{Move, StepFault};
use super::process::{Process, Program};
use super::shared::Shared;
use super::verdict::{Promise, Verdict};
use super::world::{GroupApi, LONGEST_HISTORY, Rules, Sabotage, World};
use crate::api::{Meta, Object, Text};
use crate::drivers::{Copies, CopyState, VolumeCopy};
use crate::fakes::backend;
use crate::plan::{Failure, Groups, Key, Outcome, Plan, Step, WRITE_TIMEOUT, Write};
use crate::state::RunningStep;

impl World {
    /// A world in which these actions were done long ago, one by one, with nothing going wrong.
    pub fn given(rules: Rules, actions: &[UserAction]) -> World {
        let mut world = World {
            rules: Rules { sabotage: None, groups: GroupApi::Served, ..rules },
            tick: Duration::ZERO,
            cluster: Shared::default(),
            backend: Shared::default(),
            processes: Vec::new(),
            standby: None,
            late: Vec::new(),
            copies: Default::default(),
            backend_copies: Default::default(),
            etcd_backup: None,
            notes: Shared::default(),
        };
        for &program in rules.programs {
            let mut process = world.start(program);
            program
                .roles(rules.driver_name())
                .for_each(|role| process.take_over(role, rules.driver, Duration::ZERO, world.now()));
            world.processes.push(process.into());
        }
        for action in actions {
            let settled = world.play(&Move::UserAction(*action)).and_then(|()| world.settle(&mut Vec::new()));
            settled.unwrap_or_else(|broken| panic!("after the given {action:?}: {broken:?}"));
        }
        world.pass_time(world.tick + 2 * WRITE_TIMEOUT);
        World { rules, ..world }
    }

    pub fn allows(&self, action: UserAction) -> bool {
        self.clone().perform(action).is_some()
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
            Move::UserAction(action) => self.perform(*action).expect("an action that is allowed"),
            Move::Step(program, key, step, fault) => self.step(*program, key, step, *fault)?,
            Move::Rest(program, key, plan) => self.process_mut(*program).rest(key, plan, now),
            Move::Advance(program, key) => match self.process_mut(*program).running_steps.remove(key).unwrap() {
                (running_step, Some(outcome)) => self.process_mut(*program).finish(running_step, outcome, now),
                (running_step, None) => self.serve_slowly(*program, running_step)?,
            },
            Move::Hear(program, kind) => {
                self.process_mut(*program).apply_event(*kind);
                self.sabotage_wakes(*kind);
            }
            Move::Land(index) => {
                let (write, _) = self.late.remove(*index);
                self.write(&write)?;
            }
            Move::Collect(id) => {
                let time = self.server_time();
                self.cluster.delete(id, time);
            }
            Move::Wait(tick) => self.pass_time(*tick),
            Move::Pause => self.pass_time(self.tick + 2 * WRITE_TIMEOUT),
            Move::Relist(program) | Move::Reconnect(program) => {
                let mut process = self.process(*program).clone();
                self.list(&mut process);
                *self.process_mut(*program) = process;
            }
            Move::FindGroups(program) => {
                let cluster = self.cluster.clone();
                self.process_mut(*program).list_groups(&cluster, now);
            }
            Move::Crash(program) => self.crash(*program),
            Move::HandOver(program) => self.hand_over(*program),
            Move::Standby(program) => self.standby = Some(self.start(*program).into()),
        }
        self.sabotage_orphans();
        self.sabotage_clocks();
        self.publish()?;
        let is_current =
            |meta: &Meta| self.cluster.object(&meta.id).is_some_and(|stored| stored.meta().version == meta.version);
        self.late.retain(|(write, _)| matches!(write, Write::Create(_)) || is_current(write.meta()));
        if self.rules.tidy {
            self.tidy();
        }
        for process in self.processes.iter_mut().filter(|process| !process.polls.is_empty()) {
            process.ring_polls(&self.backend_copies);
        }
        Ok(())
    }

    fn step(&mut self, program: Program, key: &Key, step: &Step, fault: Option<StepFault>) -> Verdict {
        self.check_departure(program, step)?;
        let now = self.now();
        let process = self.process_mut(program);
        process.dequeue(key);
        if step.listing().is_some() {
            process.want_lists(now);
        }
        if let Step::Call(call) = step {
            process.looked_at.remove(&call.content.id);
        }
        let running_step = process.state.begin(key.clone(), step.clone(), now);
        let timeout = || match step {
            Step::Call(_) => Outcome::Answer(backend::failure(Failure::TimedOut)),
            _ => Outcome::InDoubt("timed out".into()),
        };
        let outcome = match (fault, step) {
            (None, _) => self.serve(program, step)?,
            (Some(StepFault::SlowReply), _) => return self.serve_slowly(program, running_step),
            (Some(StepFault::SlowRequest | StepFault::Crash), _) => {
                process.running_steps.insert(key.clone(), (running_step, None));
                if fault == Some(StepFault::Crash) {
                    self.crash(program);
                }
                return Ok(());
            }
            (Some(StepFault::Refused), Step::Call(call)) => Outcome::Answer(self.backend.refuse(call)),
            (Some(StepFault::Refused), Step::ReadSecret(_)) => Outcome::Answer(backend::failure(Failure::Open)),
            (Some(StepFault::Refused), _) => Outcome::Refused("refused".into()),
            (Some(StepFault::LostReply), _) => self.serve(program, step).map(|_| timeout())?,
            (Some(StepFault::LostRequest), _) => {
                self.abandon(&running_step);
                timeout()
            }
        };
        let outcome = self.sabotage_outcome(program, step, outcome);
        self.process_mut(program).finish(running_step, outcome, now);
        Ok(())
    }

    fn serve_slowly(&mut self, program: Program, running_step: RunningStep) -> Verdict {
        let outcome = self.serve(program, &running_step.step)?;
        self.process_mut(program).running_steps.insert(running_step.key.clone(), (running_step, Some(outcome)));
        Ok(())
    }

    fn serve(&mut self, program: Program, step: &Step) -> Verdict<Outcome> {
        let outcome = match step {
            Step::Call(call) => {
                self.check_deletion(call)?;
                self.check_call(call)?;
                let answer = self.backend.serve(call, self.rules.uploads);
                self.check_standing()?;
                Outcome::Answer(answer)
            }
            Step::Write(write) => self.write(write)?,
            Step::ListCopies(_) => Outcome::Copies(self.list_copies(program)),
            _ => self.cluster.read(step),
        };
        if let Outcome::Object(Object::Content(content)) = &outcome {
            *self.process_mut(program).looked_at.entry(content.meta.id.clone()).or_default() |= is_doomed(content);
        }
        Ok(outcome)
    }

    fn list_copies(&self, program: Program) -> Copies {
        let running = |(volume, source): (&Text, &Text)| VolumeCopy {
            volume: volume.clone(),
            snapshot: Some(source.clone()),
            source_volume: None,
            state: CopyState::Running,
        };
        let shown = self.backend_copies.iter().filter(|_| !self.is_sabotaged(Sabotage::BoundMeansCopied));
        match self.rules.see_copies.contains(&program) {
            true => Copies::Seen(shown.map(running).collect()),
            false => Copies::Hidden { is_forbidden: true },
        }
    }

    fn write(&mut self, write: &Write) -> Verdict<Outcome> {
        let (write, now) = (self.sabotage_write(write), self.server_time());
        let outcome = self.cluster.write(&write, now);
        self.cluster.changes.iter().try_for_each(|(change, _)| self.check_write(change))?;
        Ok(outcome)
    }

    /// A call that nobody waits for has had its effect or never will: a driver finishes one call for a snapshot
    /// before it takes on the next. A write can land until its timeout.
    fn abandon(&mut self, running_step: &RunningStep) {
        if let Step::Write(write) = &running_step.step {
            self.late.push((write.clone(), running_step.began + WRITE_TIMEOUT));
        }
    }

    fn crash(&mut self, program: Program) {
        for (running_step, outcome) in mem::take(&mut self.process_mut(program).running_steps).into_values() {
            if outcome.is_none() {
                self.abandon(&running_step);
            }
        }
        self.succeed(program, |_| WRITE_TIMEOUT);
    }

    fn hand_over(&mut self, program: Program) {
        let now = self.now();
        let doubts: Vec<_> = program
            .roles(self.rules.driver_name())
            .map(|role| self.process_mut(program).state.resign(&role, now))
            .collect();
        self.succeed(program, |role| doubts[role]);
    }

    /// A standby that has just filled its cache.
    fn start(&self, program: Program) -> Process {
        let mut process = Process::new(program);
        process.state.server_start = self.server_time() - self.tick;
        self.list(&mut process);
        process
    }

    fn list(&self, process: &mut Process) {
        if process.is_cut_off && self.is_sabotaged(Sabotage::CacheOnlyMovesForward) {
            return process.is_cut_off = false;
        }
        process.list_singles(&self.cluster, self.now());
        match self.rules.groups {
            GroupApi::Served => process.list_groups(&self.cluster, self.now()),
            GroupApi::Slow if !self.is_sabotaged(Sabotage::UnknownMeansOff) => {}
            GroupApi::Slow | GroupApi::Forbidden => {
                process.queue.extend(process.state.set_groups(Groups::Off, self.now()))
            }
        }
    }

    fn succeed(&mut self, program: Program, doubt: impl Fn(usize) -> Duration) {
        let standby = self.standby.take_if(|standby| standby.program == program);
        let mut next = standby.map_or_else(|| self.start(program), |standby| (*standby).clone());
        for (index, role) in program.roles(self.rules.driver_name()).enumerate() {
            next.take_over(role, self.rules.driver, self.sabotage_doubt(doubt(index)), self.now());
        }
        *self.process_mut(program) = next;
    }

    /// Hands the cluster's changes to the watches.
    fn publish(&mut self) -> Verdict {
        if self.cluster.changes.is_empty() {
            return Ok(());
        }
        for (change, event) in mem::take(&mut self.cluster.changes) {
            self.note(&change);
            let (kind, event) = (change.iter().flatten().next().unwrap().meta().id.kind, self.sabotage_event(event));
            for process in self.processes.iter_mut().chain(&mut self.standby).filter(|process| process.watches(kind)) {
                process.backlog.entry(kind).or_default().push_back(event.clone());
            }
        }
        self.check_standing()
    }

    fn tidy(&mut self) {
        let now = self.now();
        for process in self.processes.iter_mut().filter(|process| process.has_changed()) {
            while let Some(kind) = process.echo() {
                process.apply_event(kind);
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
