//! The steps of quiescing one set of snapshots, and the rule for finishing someone else's. Nothing here does I/O or
//! reads a clock: the verdict goes by the order of events.
//!
//! A pod's record is written before its freeze is sent. It is removed only after a thaw has succeeded that began when
//! the freeze could no longer land.

use std::time::Duration;

/// How long after its deadline a holder may be at its thaw before others step in.
pub const THAW_TIME: Duration = Duration::from_secs(10);
/// How long after its deadline a freeze that nobody saw end may still land.
pub const SETTLING_TIME: Duration = Duration::from_secs(60);
/// After so many failures in a row the record is left to whoever comes next.
const THAW_TRIES: u8 = 3;

/// Each number is the index of a pod, or of a snapshot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    Record(usize),
    Freeze(usize),
    /// Creates the snapshot, and waits for its cut.
    Create(usize),
    /// A thaw that is out of turn may end someone else's freeze, so it first changes the record, which tells them.
    Thaw {
        pod: usize,
        is_out_of_turn: bool,
        is_retry: bool,
    },
    /// Removes the record, and fails if anyone else has changed it.
    Release(usize),
    /// Checks that the same containers run as before the freeze, and no others.
    Inspect,
    /// Writes the verdict.
    Judge(Result<(), String>),
}

#[derive(Clone, Debug)]
pub enum Event {
    Recorded(usize, Result<(), String>),
    Frozen(usize, Result<(), HookFailure>),
    Created(usize, Result<(), String>),
    Cut(usize),
    Thawed(usize, Result<(), String>),
    Released(usize, Result<(), String>),
    Inspected(Result<(), String>),
    /// Of something that may go on all the same, such as a hook that has timed out.
    Failed(String),
    /// No more snapshots are to be made.
    Abandoned(String),
    Deadline,
    /// [`SETTLING_TIME`] after the deadline.
    Settled,
}

#[derive(Clone, Debug, PartialEq)]
pub enum HookFailure {
    NotStarted(String),
    Exited(String),
    /// It may still be running.
    Lost(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Plan {
    phase: Phase,
    pods: Vec<Pod>,
    snapshots: Vec<Snapshot>,
    /// The first one.
    failure: Option<String>,
    is_abandoned: bool,
    is_settled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash)]
enum Phase {
    Recording,
    Freezing,
    Cutting,
    Thawing,
    Inspecting,
    Inspected,
    Judged,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Pod {
    record: Record,
    freeze: Freeze,
    /// A thaw has yet to begin.
    needs_thaw: bool,
    is_thawing: bool,
    failed_thaws: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Record {
    #[default]
    Writing,
    Written,
    Releasing,
    Closed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Freeze {
    #[default]
    Unsent,
    Running,
    Lost,
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Snapshot {
    Unasked,
    Asked,
    Answered,
    Cut,
}

impl Plan {
    /// For so many pods with hooks, and so many snapshots. With its first steps.
    pub fn start(pods: usize, snapshots: usize) -> (Plan, Vec<Step>) {
        let mut plan = Plan {
            phase: Phase::Recording,
            pods: vec![Pod::default(); pods],
            snapshots: vec![Snapshot::Unasked; snapshots],
            failure: None,
            is_abandoned: false,
            is_settled: false,
        };
        let steps = (0..pods).map(Step::Record).chain(plan.advance()).collect();
        (plan, steps)
    }

    pub fn handle(&mut self, event: Event) -> Vec<Step> {
        if let Err(failure) = self.note(event) {
            self.failure.get_or_insert(failure);
        }
        self.advance()
    }

    pub fn is_done(&self) -> bool {
        self.phase == Phase::Judged && self.pods.iter().all(|pod| pod.record == Record::Closed || pod.has_given_up())
    }

    /// Whether all that is left is to wait for a freeze that may yet land.
    pub fn awaits_late_freeze(&self) -> bool {
        self.phase == Phase::Judged && !self.is_done() && !self.pods.iter().any(Pod::is_at_work)
    }

    /// Whether each freeze so far has had its thaw tried.
    pub fn has_thawed(&self) -> bool {
        self.phase >= Phase::Thawing && !self.pods.iter().any(|pod| pod.is_thawing)
    }

    /// The pods that may still be frozen.
    pub fn unthawed(&self) -> impl Iterator<Item = usize> {
        self.pods.iter().enumerate().filter(|(_, pod)| pod.record == Record::Written).map(|(index, _)| index)
    }

    fn note(&mut self, event: Event) -> Result<(), String> {
        match event {
            Event::Recorded(pod, result) => {
                self.pods[pod].record = if result.is_ok() { Record::Written } else { Record::Closed };
                result
            }
            Event::Frozen(pod, result) => self.pods[pod].note_freeze(result),
            Event::Created(snapshot, result) => {
                self.snapshots[snapshot] = Snapshot::Answered;
                result
            }
            Event::Cut(snapshot) => {
                self.snapshots[snapshot] = Snapshot::Cut;
                Ok(())
            }
            Event::Thawed(pod, result) => self.pods[pod].note_thaw(result),
            Event::Released(pod, result) => {
                self.pods[pod].record = Record::Closed;
                result
            }
            Event::Inspected(result) => {
                if self.phase == Phase::Inspecting {
                    self.phase = Phase::Inspected;
                }
                result
            }
            Event::Failed(failure) => Err(failure),
            Event::Abandoned(why) => {
                self.is_abandoned = true;
                if self.phase < Phase::Thawing { Err(why) } else { Ok(()) }
            }
            Event::Deadline => match self.phase {
                Phase::Recording | Phase::Freezing => Err("the hooks had not ended at the deadline".into()),
                Phase::Cutting => Err("no cut was seen before the deadline".into()),
                _ => Ok(()),
            },
            Event::Settled => {
                self.is_settled = true;
                Ok(())
            }
        }
    }

    fn advance(&mut self) -> Vec<Step> {
        let mut steps = Vec::new();
        if self.failure.is_some() && self.phase < Phase::Thawing {
            self.phase = Phase::Thawing;
        }
        if self.phase == Phase::Recording && self.pods.iter().all(|pod| pod.record == Record::Written) {
            self.phase = Phase::Freezing;
            for (index, pod) in self.pods.iter_mut().enumerate() {
                (pod.freeze, pod.needs_thaw) = (Freeze::Running, true);
                steps.push(Step::Freeze(index));
            }
        }
        if self.phase == Phase::Freezing && self.pods.iter().all(|pod| pod.freeze == Freeze::Ended) {
            self.phase = Phase::Cutting;
        }
        if self.phase == Phase::Cutting && self.snapshots.iter().all(|snapshot| *snapshot == Snapshot::Cut) {
            self.phase = Phase::Thawing;
        }
        if self.phase >= Phase::Thawing {
            let (has_failed, is_settled) = (self.failure.is_some(), self.is_settled);
            let pods = self.pods.iter_mut().enumerate();
            steps.extend(pods.filter_map(|(index, pod)| pod.wind_up(index, has_failed, is_settled)));
        }
        // After a failure too, as a crash-consistent snapshot beats none.
        if self.phase >= Phase::Cutting && !self.is_abandoned {
            for (index, snapshot) in self.snapshots.iter_mut().enumerate().filter(|(_, it)| **it == Snapshot::Unasked) {
                *snapshot = Snapshot::Asked;
                steps.push(Step::Create(index));
            }
        }
        steps.extend(self.conclude());
        steps
    }

    fn conclude(&mut self) -> Option<Step> {
        let (phase, step) = match (self.phase, &self.failure) {
            (Phase::Judged, _) => return None,
            (_, Some(_)) if self.snapshots.contains(&Snapshot::Asked) => return None,
            (_, Some(failure)) => (Phase::Judged, Step::Judge(Err(failure.clone()))),
            (Phase::Inspected, None) => (Phase::Judged, Step::Judge(Ok(()))),
            (Phase::Thawing, None) if self.pods.iter().all(|pod| pod.record == Record::Closed) => {
                (Phase::Inspecting, Step::Inspect)
            }
            _ => return None,
        };
        self.phase = phase;
        Some(step)
    }
}

impl Pod {
    fn note_freeze(&mut self, result: Result<(), HookFailure>) -> Result<(), String> {
        match result {
            Ok(()) | Err(HookFailure::Exited(_)) => self.end_freeze(),
            Err(HookFailure::NotStarted(_)) => (self.freeze, self.needs_thaw) = (Freeze::Unsent, false),
            Err(HookFailure::Lost(_)) => self.freeze = Freeze::Lost,
        }
        result.map_err(HookFailure::into_message)
    }

    /// A thaw that began before this may have come too early.
    fn end_freeze(&mut self) {
        (self.freeze, self.needs_thaw, self.failed_thaws) = (Freeze::Ended, true, 0);
    }

    fn note_thaw(&mut self, result: Result<(), String>) -> Result<(), String> {
        self.is_thawing = false;
        self.failed_thaws = if result.is_ok() { 0 } else { self.failed_thaws + 1 };
        self.needs_thaw |= self.freeze != Freeze::Unsent && (1..THAW_TRIES).contains(&self.failed_thaws);
        result
    }

    fn wind_up(&mut self, pod: usize, has_failed: bool, is_settled: bool) -> Option<Step> {
        if self.freeze == Freeze::Lost && is_settled {
            self.end_freeze();
        }
        if self.record != Record::Written || self.is_thawing {
            return None;
        }
        if self.needs_thaw {
            (self.needs_thaw, self.is_thawing) = (false, true);
            return Some(Step::Thaw { pod, is_out_of_turn: has_failed, is_retry: self.failed_thaws > 0 });
        }
        let is_thawed = self.freeze == Freeze::Unsent || (self.freeze == Freeze::Ended && self.failed_thaws == 0);
        is_thawed.then(|| {
            self.record = Record::Releasing;
            Step::Release(pod)
        })
    }

    fn is_at_work(&self) -> bool {
        self.is_thawing || matches!(self.record, Record::Writing | Record::Releasing)
    }

    fn has_given_up(&self) -> bool {
        self.freeze == Freeze::Ended && !self.is_at_work()
    }
}

impl HookFailure {
    pub fn map(mut self, reword: impl FnOnce(&str) -> String) -> HookFailure {
        let (HookFailure::NotStarted(message) | HookFailure::Exited(message) | HookFailure::Lost(message)) = &mut self;
        *message = reword(message);
        self
    }

    pub fn into_message(self) -> String {
        let (HookFailure::NotStarted(message) | HookFailure::Exited(message) | HookFailure::Lost(message)) = self;
        message
    }
}

/// What to do about a record that someone else wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Recovery {
    /// Its holder may be at work.
    Wait,
    /// The freeze may still land after this thaw, so the record stays.
    Thaw,
    ThawAndRelease,
}

impl Recovery {
    /// `lateness` is the time since the record's deadline.
    pub fn at(lateness: Duration, is_holder_gone: bool) -> Recovery {
        if lateness >= SETTLING_TIME {
            Recovery::ThawAndRelease
        } else if is_holder_gone || lateness >= THAW_TIME {
            Recovery::Thaw
        } else {
            Recovery::Wait
        }
    }
}
