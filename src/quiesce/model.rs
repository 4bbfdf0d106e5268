//! Runs the plan in every order of events, with a few faults, against an application that is either frozen or writing.
//!
//! The oracle asks two things. Once all is at rest, is an application frozen? And was one writing at a cut that is
//! called quiesced? The world assumes that a freeze lands before it has settled, and that faults end.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use crate::plan::{Event, HookFailure, Plan, Recovery, SETTLING_TIME, Step, THAW_TIME};

/// The times that matter, as the time since the deadline. The first is before it.
const TIMES: [Duration; 4] = [Duration::ZERO, Duration::ZERO, THAW_TIME, SETTLING_TIME];

/// What is under way. A hook takes effect in one move, and its answer arrives in another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Work {
    Request(Step),
    Answer(Step),
    /// Nobody waits for it any more.
    StrayFreeze(usize),
    Cutting(usize),
    CutSeen(usize),
    /// The successor has changed the record, and is about to thaw. It may then release it.
    Rescue(usize, bool),
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Application {
    is_frozen: bool,
    has_restarted: bool,
    /// Whether the successor has changed it.
    record: Option<bool>,
    /// The time at which the successor last thawed it.
    rescued_at: Option<usize>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct World {
    /// None once its holder has crashed.
    plan: Option<Plan>,
    work: BTreeSet<Work>,
    applications: Vec<Application>,
    time: usize,
    faults_left: u8,
    was_writing_at_a_cut: bool,
    cuts_to_come: usize,
    is_called_quiesced: bool,
}

/// A way to break the plan, which the oracle must notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sabotage {
    NoRecord,
    NoInspection,
    ReleaseIgnoresChanges,
    LostFreezeCountsAsEnded,
    SuccessorReleasesAtOnce,
    CreationCountsAsCut,
}

impl World {
    fn tell(&mut self, event: Event) {
        let steps = self.plan.as_mut().map(|plan| plan.handle(event)).unwrap_or_default();
        self.work.extend(steps.into_iter().map(Work::Request));
    }

    fn with(&self, change: impl FnOnce(&mut World)) -> World {
        let mut next = self.clone();
        change(&mut next);
        next
    }

    fn perform(&mut self, work: &Work, sabotage: Option<Sabotage>) {
        self.work.remove(work);
        match *work {
            Work::Request(ref step) => {
                let has_worked = self.take_effect(step, sabotage);
                match step {
                    Step::Freeze(_) | Step::Thaw { .. } => {
                        self.work.extend(self.plan.is_some().then(|| Work::Answer(step.clone())))
                    }
                    _ => self.answer(step, has_worked, sabotage),
                }
            }
            Work::Answer(ref step) => self.answer(step, true, sabotage),
            Work::StrayFreeze(pod) => self.applications[pod].is_frozen = true,
            Work::Cutting(snapshot) => {
                self.was_writing_at_a_cut |= self.applications.iter().any(|it| !it.is_frozen);
                self.cuts_to_come -= 1;
                self.work.extend(self.plan.is_some().then_some(Work::CutSeen(snapshot)));
            }
            Work::CutSeen(snapshot) => self.tell(Event::Cut(snapshot)),
            Work::Rescue(pod, releases) => {
                self.applications[pod].is_frozen = false;
                self.applications[pod].record.take_if(|_| releases);
            }
        }
    }

    fn take_effect(&mut self, step: &Step, sabotage: Option<Sabotage>) -> bool {
        match *step {
            Step::Record(pod) => {
                self.applications[pod].record = (sabotage != Some(Sabotage::NoRecord)).then_some(false)
            }
            Step::Freeze(pod) => self.applications[pod].is_frozen = true,
            Step::Create(_) => {}
            Step::Thaw { pod, .. } => self.applications[pod].is_frozen = false,
            Step::Release(pod) => {
                let is_unchanged =
                    |is_changed: &mut bool| !*is_changed || sabotage == Some(Sabotage::ReleaseIgnoresChanges);
                return self.applications[pod].record.take_if(is_unchanged).is_some();
            }
            Step::Inspect => {
                return sabotage == Some(Sabotage::NoInspection)
                    || self.applications.iter().all(|it| !it.has_restarted);
            }
            Step::Judge(ref verdict) => self.is_called_quiesced = verdict.is_ok(),
        }
        true
    }

    fn answer(&mut self, step: &Step, has_worked: bool, sabotage: Option<Sabotage>) {
        let result = if has_worked { Ok(()) } else { Err(String::new()) };
        match *step {
            Step::Record(pod) => self.tell(Event::Recorded(pod, result)),
            Step::Freeze(pod) => self.tell(Event::Frozen(pod, result.map_err(HookFailure::Exited))),
            Step::Create(snapshot) => {
                self.tell(Event::Created(snapshot, result));
                self.work.extend(has_worked.then_some(Work::Cutting(snapshot)));
                if sabotage == Some(Sabotage::CreationCountsAsCut) {
                    self.tell(Event::Cut(snapshot));
                }
            }
            Step::Thaw { pod, .. } => self.tell(Event::Thawed(pod, result)),
            Step::Release(pod) => self.tell(Event::Released(pod, result)),
            Step::Inspect => self.tell(Event::Inspected(result)),
            Step::Judge(_) => {}
        }
    }

    /// What happens by itself. With none of these left, the world is at rest.
    fn moves(&self, sabotage: Option<Sabotage>) -> Vec<World> {
        let mut moves = Vec::from_iter(self.work.iter().map(|work| self.with(|it| it.perform(work, sabotage))));
        let may_freeze = |work: &Work| matches!(work, Work::Request(Step::Freeze(_)) | Work::StrayFreeze(_));
        match self.time {
            0 => moves.push(self.with(|it| (it.time = 1, it.tell(Event::Deadline)).1)),
            1 => moves.push(self.with(|it| it.time = 2)),
            2 if !self.work.iter().any(may_freeze) => {
                moves.push(self.with(|it| (it.time = 3, it.tell(Event::Settled)).1))
            }
            _ => {}
        }
        if self.plan.as_ref().is_none_or(Plan::is_done) {
            moves.extend((0..self.applications.len()).find_map(|pod| self.rescue(pod, self.plan.is_none(), sabotage)));
        }
        moves
    }

    fn rescue(&self, pod: usize, is_holder_gone: bool, sabotage: Option<Sabotage>) -> Option<World> {
        let (application, recovery) = (&self.applications[pod], Recovery::at(TIMES[self.time], is_holder_gone));
        let is_at_it = [true, false].iter().any(|releases| self.work.contains(&Work::Rescue(pod, *releases)));
        let is_due = recovery != Recovery::Wait && application.rescued_at != Some(self.time) && !is_at_it;
        (application.record.is_some() && is_due).then(|| {
            self.with(|it| {
                (it.applications[pod].record, it.applications[pod].rescued_at) = (Some(true), Some(self.time));
                let releases =
                    recovery == Recovery::ThawAndRelease || sabotage == Some(Sabotage::SuccessorReleasesAtOnce);
                it.work.insert(Work::Rescue(pod, releases));
            })
        })
    }

    fn faults(&self, sabotage: Option<Sabotage>) -> Vec<World> {
        let Some(faults_left) = self.faults_left.checked_sub(1) else { return Vec::new() };
        let base = self.with(|it| it.faults_left = faults_left);
        let mut faults = vec![
            // A request that was sent may still land. One that was not is the same as one that fails.
            base.with(|it| it.plan = None),
            base.with(|it| {
                it.plan = None;
                it.work.retain(|work| !matches!(work, Work::Request(_)));
            }),
            base.with(|it| it.tell(Event::Abandoned(String::new()))),
        ];
        for pod in 0..self.applications.len() {
            // A lock in its memory goes with it. A frozen file system stays frozen.
            for keeps_freeze in [true, false] {
                faults.push(base.with(|it| {
                    it.applications[pod].has_restarted = true;
                    it.applications[pod].is_frozen &= keeps_freeze;
                }));
            }
            // A new leader takes a holder for gone that is only slow.
            faults.extend(base.rescue(pod, true, sabotage));
        }
        for work in &self.work {
            let without = base.with(|it| _ = it.work.remove(work));
            // It fails, with its effect or without.
            if let Work::Request(step) = work {
                faults.push(without.with(|it| it.answer(step, false, sabotage)));
                faults.push(without.with(|it| {
                    it.take_effect(step, sabotage);
                    it.answer(step, false, sabotage);
                }));
            }
            if let Work::Request(Step::Freeze(pod)) = *work {
                let lost = match sabotage {
                    Some(Sabotage::LostFreezeCountsAsEnded) => HookFailure::Exited(String::new()),
                    _ => HookFailure::Lost(String::new()),
                };
                faults
                    .push(without.with(|it| it.tell(Event::Frozen(pod, Err(HookFailure::NotStarted(String::new()))))));
                faults.push(without.with(|it| {
                    it.work.insert(Work::StrayFreeze(pod));
                    it.tell(Event::Frozen(pod, Err(lost)));
                }));
            }
        }
        faults
    }
}

/// The number of states, or what the oracle found.
fn explore(pods: usize, snapshots: usize, faults: u8, sabotage: Option<Sabotage>) -> Result<usize, &'static str> {
    let (plan, steps) = Plan::start(pods, snapshots);
    let first = World {
        plan: Some(plan),
        work: steps.into_iter().map(Work::Request).collect(),
        applications: vec![Application::default(); pods],
        time: 0,
        faults_left: faults,
        was_writing_at_a_cut: false,
        cuts_to_come: snapshots,
        is_called_quiesced: false,
    };
    let (mut seen, mut open, mut has_succeeded) = (HashSet::from([first.clone()]), vec![first], false);
    while let Some(world) = open.pop() {
        let moves = world.moves(sabotage);
        if world.is_called_quiesced && (world.was_writing_at_a_cut || world.cuts_to_come > 0) {
            return Err("writing at a cut that is called quiesced");
        } else if moves.is_empty() && world.applications.iter().any(|it| it.is_frozen) {
            return Err("frozen at rest");
        } else if moves.is_empty() && world.plan.as_ref().is_some_and(|plan| !plan.is_done()) {
            return Err("the plan never ends");
        }
        has_succeeded |= world.is_called_quiesced;
        open.extend(moves.into_iter().chain(world.faults(sabotage)).filter(|next| seen.insert(next.clone())));
    }
    if has_succeeded || sabotage.is_some() { Ok(seen.len()) } else { Err("nothing is ever quiesced") }
}

#[test]
fn no_application_stays_frozen_and_no_verdict_is_false() {
    for (pods, snapshots, faults) in [(1, 1, 2), (1, 2, 1), (2, 1, 1)] {
        let states = explore(pods, snapshots, faults, None).unwrap();
        println!("{pods} pods, {snapshots} snapshots, {faults} faults: {states} states");
    }
}

#[test]
fn the_oracle_notices_each_guard_that_is_taken_out() {
    for (sabotage, finding) in [
        (Sabotage::NoRecord, "frozen at rest"),
        (Sabotage::LostFreezeCountsAsEnded, "frozen at rest"),
        (Sabotage::SuccessorReleasesAtOnce, "frozen at rest"),
        (Sabotage::NoInspection, "writing at a cut that is called quiesced"),
        (Sabotage::ReleaseIgnoresChanges, "writing at a cut that is called quiesced"),
        (Sabotage::CreationCountsAsCut, "writing at a cut that is called quiesced"),
    ] {
        assert_eq!(explore(1, 1, 1, Some(sabotage)), Err(finding), "{sabotage:?}");
    }
}
