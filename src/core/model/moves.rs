//! What can happen next in a world.

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use super::actions::UserAction;
use super::process::Program;
use super::world::{GroupApi, World};
use crate::api::{Id, Kind, Snapshot, Timestamp, encode};
use crate::plan::{Key, Plan, Step, Write};
use crate::state::Trust;

#[derive(Clone, Debug, PartialEq)]
pub enum Move {
    UserAction(UserAction),
    /// A key takes the step that it planned. Without a fault, that is request, effect and reply at once.
    Step(Program, Key, Rc<Step>, Option<StepFault>),
    /// A key that was woken finds nothing to do.
    Rest(Program, Key, Plan),
    /// A slow step has its effect or, if it had that, gets its reply.
    Advance(Program, Key),
    Hear(Program, Kind),
    /// A write that its sender has given up on takes effect.
    Land(usize),
    /// The garbage collector deletes a member whose group is gone.
    Collect(Id),
    /// Time passes, up to the next timer.
    Wait(Duration),
    /// Everything stands still for longer than any doubt lasts.
    Pause,
    /// Contact is lost, and what the watches had yet to deliver is skipped.
    Relist(Program),
    /// A process notices that it has lost contact, or that the API server contradicts it, and lists everything.
    Reconnect(Program),
    /// A process learns that the group API is served, and lists its kinds.
    FindGroups(Program),
    /// The process dies. Its standby takes over or, with none, it starts afresh.
    Crash(Program),
    /// The same, but it first gives up its leases in good order.
    HandOver(Program),
    /// A standby starts, and hears nothing more until it takes over.
    Standby(Program),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepFault {
    /// Anything can happen between the plan and its effect, and again before the reply.
    SlowRequest,
    SlowReply,
    /// By the API server, or with a final error by the driver.
    Refused,
    /// It takes effect, but the sender hears only of a timeout.
    LostReply,
    /// The sender hears of a timeout first. A write may land later; a call is lost.
    LostRequest,
    /// The sender dies with a write on its way, which may land later.
    Crash,
}

impl Move {
    /// Neither a user's action nor a fault.
    pub fn is_fair(&self) -> bool {
        use Move::*;
        matches!(
            self,
            Step(.., None)
                | Rest(..)
                | Advance(..)
                | Hear(..)
                | Land(_)
                | Collect(_)
                | Wait(_)
                | Reconnect(_)
                | FindGroups(_)
        )
    }
}

impl World {
    /// The moves that are bound to happen sooner or later. With none left, the world is at rest.
    pub fn fair_moves(&self) -> Vec<Move> {
        let mut moves = Vec::new();
        for process in &self.processes {
            moves.extend(process.runnable().map(|key| match process.state.plan(key, self.now()) {
                Plan::Do(action) => Move::Step(process.program, key.clone(), action.step.into(), None),
                plan => Move::Rest(process.program, key.clone(), plan),
            }));
        }
        let is_idle = moves.is_empty();
        for process in &self.processes {
            moves.extend(process.running_steps.keys().map(|key| Move::Advance(process.program, key.clone())));
            moves.extend(process.backlog.keys().map(|kind| Move::Hear(process.program, *kind)));
            if process.is_cut_off || process.state.trust == Trust::Contradicted {
                moves.push(Move::Reconnect(process.program));
            } else if self.rules.groups == GroupApi::Slow && !process.state.groups.is_on() {
                moves.push(Move::FindGroups(process.program));
            }
        }
        moves.extend((0..self.late.len()).map(Move::Land));
        let members =
            self.cluster.all::<Snapshot>().filter(|member| !member.owners.is_empty() && !member.meta.is_terminating());
        moves.extend(
            members
                .filter(|member| self.cluster.owner_of(member).is_none())
                .map(|member| Move::Collect(member.meta.id.clone())),
        );

        let timers = self.processes.iter().flat_map(|process| &process.timers);
        let timers = timers.filter(|(key, _)| !self.has_other_volumes(&key.id)).map(|(_, tick)| tick);
        let next = timers.chain(self.late.iter().map(|(_, deadline)| deadline)).min();
        moves.extend(next.filter(|next| is_idle && self.can_wait_until(**next)).map(|next| Move::Wait(*next)));
        moves
    }

    /// The moves that need not ever happen, given the fair ones.
    pub fn faults(&self, fair: &[Move]) -> Vec<Move> {
        use StepFault::*;
        let mut faults = Vec::new();
        for next in fair {
            if let Move::Step(program, key, step, _) = next {
                let step_faults: &[StepFault] = match **step {
                    Step::Write(_) => &[SlowRequest, SlowReply, Refused, LostReply, LostRequest, Crash],
                    Step::Call(_) => &[SlowRequest, SlowReply, Refused, LostReply, LostRequest],
                    _ => &[SlowReply, Refused],
                };
                faults.extend(
                    step_faults.iter().map(|fault| Move::Step(*program, key.clone(), step.clone(), Some(*fault))),
                );
            }
        }
        for process in &self.processes {
            faults.extend((!process.backlog.is_empty()).then_some(Move::Relist(process.program)));
            faults.push(Move::Crash(process.program));
            faults.extend(process.running_steps.is_empty().then_some(Move::HandOver(process.program)));
            faults.extend(self.standby.is_none().then_some(Move::Standby(process.program)));
        }
        faults.extend(self.can_wait_until(Duration::MAX).then_some(Move::Pause));
        faults
    }
}

impl fmt::Display for Move {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Move::UserAction(action) => write!(f, "USER {action:?}"),
            Move::Step(program, key, step, fault) => {
                write!(f, "{program:?}, {:?} reconciler of {}: {step}{}", key.reconciler, key.id.name, body(step))?;
                fault.iter().try_for_each(|fault| write!(f, " FAULT {fault:?}"))
            }
            Move::Rest(program, key, _) => {
                write!(f, "{program:?} {:?} reconciler: nothing to do for {}", key.reconciler, key.id)
            }
            Move::Advance(program, key) => {
                write!(f, "{program:?} {:?} reconciler: the slow step for {} goes on", key.reconciler, key.id)
            }
            Move::Hear(program, kind) => write!(f, "{program:?} hears of {}", kind.resource()),
            Move::Collect(id) => write!(f, "the garbage collector deletes {id}"),
            Move::Land(_) | Move::Wait(_) | Move::Reconnect(_) | Move::FindGroups(_) => write!(f, "{self:?}"),
            _ => write!(f, "FAULT {self:?}"),
        }
    }
}

fn body(step: &Step) -> String {
    let patch = match step {
        Step::Write(Write::Update { from, to }) => encode::patch(from, to),
        Step::Write(Write::Status { from, to }) => encode::status_patch(from, to, Timestamp::UNIX_EPOCH),
        _ => return String::new(),
    };
    format!(" {patch}").replace("snapshot.storage.kubernetes.io/", "")
}
