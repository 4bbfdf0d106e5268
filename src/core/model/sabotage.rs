//! Guards broken one at a time, to show that the checks can fail. Each is broken from the model's side, so the product
//! carries no switch for it.

use std::sync::Arc;
use std::time::Duration;

use super::backend::failure;
use super::cluster::meta_mut;
use super::exhaustive::*;
use super::explorer::{Faults, NO_FAULT, Script};
use super::moves::{Move, StepFault};
use super::process::Program;
use super::promises::Promise::{self, *};
use super::world::{PAIR, World};
use crate::api::{Kind, Object, names};
use crate::cache::WatchEvent;
use crate::plan::{Answer, Failure, Outcome, Step, Write};
use Sabotage::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sabotage {
    /// Writes carry no resourceVersion.
    NoPreconditions,
    /// A live read is answered from the cache.
    ForgedReads,
    /// A write that timed out counts as one that failed, and a new leader assumes none.
    NoDoubts,
    /// A call that timed out counts as refused by the driver.
    TimeoutsAreFinal,
    /// The being-created mark never reaches the API server.
    NoMark,
    /// Nor does the claim's finalizer, though the reply says so.
    NoClaimFinalizer,
    /// We do not see the provisioner's finalizer.
    BlindToRestores,
    /// A snapshot takes a content that names it, whatever the UID.
    BlindToUids,
    /// A new class wakes no snapshot.
    ClassesWakeNothing,
    /// The API server drops a snapshot's status, so that each write calls for the next.
    StatusNeverSticks,
    /// The first status names the content and says nothing of readiness, which VolSync takes for ready.
    BoundWithoutReadiness,
    /// Giving up a lease does not reach the state.
    NeverResigns,
}

impl World {
    pub fn is_sabotaged(&self, sabotage: Sabotage) -> bool {
        self.rules.sabotage == Some(sabotage)
    }

    pub fn sabotage_write(&self, write: &Write) -> Write {
        let mut write = write.clone();
        let Some(sabotage) = self.rules.sabotage else { return write };
        let stored = self.cluster.object(&write.meta().id).map(|object| object.meta().version);
        match (sabotage, &mut write, stored) {
            (NoPreconditions, Write::Update { from, .. }, Some(version)) => meta_mut(from).version = version,
            (NoPreconditions, Write::Delete(meta), Some(version)) => meta.version = version,
            (NoMark, Write::Create(Object::Content(to)), _) => Arc::make_mut(to).being_created = false,
            (NoClaimFinalizer, Write::Update { to: to @ Object::Claim(_), .. }, _) => {
                meta_mut(to).finalizers = [].into()
            }
            (StatusNeverSticks, Write::Status { from, to: to @ Object::Snapshot(_) }, _) => to.clone_from(from),
            (BoundWithoutReadiness, Write::Status { to: Object::Snapshot(to), .. }, _) => {
                Arc::make_mut(to).status.ready.take_if(|ready| !*ready);
            }
            _ => {}
        }
        write
    }

    pub fn sabotage_outcome(&self, program: Program, step: &Step, outcome: Outcome) -> Outcome {
        match (self.rules.sabotage, step, outcome) {
            (Some(ForgedReads), Step::Read(id), outcome) => {
                let state = &self.process(program).state;
                let follows_conflict =
                    state.key_states.values().any(|key_state| key_state.outdated.as_ref() == Some(id));
                if follows_conflict {
                    outcome
                } else {
                    state.cache.object(id).cloned().map_or(Outcome::Gone, Outcome::Object)
                }
            }
            (Some(NoDoubts), _, Outcome::InDoubt(why)) => Outcome::Refused(why),
            (Some(TimeoutsAreFinal), _, Outcome::Answer(Answer::Failed(..))) => {
                Outcome::Answer(failure(Failure::Final))
            }
            (
                Some(NoMark | NoClaimFinalizer),
                Step::Write(Write::Create(to) | Write::Update { to, .. }),
                Outcome::Object(stored),
            ) => {
                let mut claimed = to.clone();
                let meta = meta_mut(&mut claimed);
                (meta.uid, meta.version) = (stored.meta().uid.clone(), stored.meta().version.max(meta.version + 1));
                Outcome::Object(claimed)
            }
            (.., Outcome::Object(object)) => Outcome::Object(self.blind(object)),
            (.., outcome) => outcome,
        }
    }

    pub fn sabotage_event(&self, event: WatchEvent) -> WatchEvent {
        if let WatchEvent::Changed(object) = event { WatchEvent::Changed(self.blind(object)) } else { event }
    }

    pub fn sabotage_wakes(&mut self, heard: Kind) {
        if self.is_sabotaged(ClassesWakeNothing) && matches!(heard, Kind::Class(_)) {
            self.processes[0].queue.clear();
        }
    }

    pub fn sabotage_doubt(&self, doubt: Duration) -> Duration {
        if self.is_sabotaged(NoDoubts) { Duration::ZERO } else { doubt }
    }

    fn blind(&self, mut object: Object) -> Object {
        match (self.rules.sabotage, &mut object) {
            (Some(BlindToRestores), object) => meta_mut(object).remove(names::PROVISIONER_RESTORING),
            (Some(BlindToUids), Object::Content(content)) => Arc::make_mut(content).snapshot.uid = None,
            _ => {}
        }
        object
    }
}

fn is_caught(sabotage: Sabotage, mut script: Script, faults: Faults, promise: Promise) {
    script.rules.sabotage = Some(sabotage);
    match script.explore(faults) {
        Ok(states) => panic!("{sabotage:?} went unnoticed in {states} states"),
        Err(counterexample) => assert_eq!(counterexample.broken.promise, promise, "{counterexample}"),
    }
}

#[test]
fn deleting_by_a_cached_policy_is_a_loss() {
    let mut script = retain_at_the_last_moment();
    script.rules.programs = PAIR;
    is_caught(ForgedReads, script, NO_FAULT, NoLoss);
}

#[test]
fn ignoring_a_restore_is_a_loss() {
    is_caught(BlindToRestores, restore_with_finalizer(), NO_FAULT, NoLoss);
}

#[test]
fn taking_a_timeout_for_an_answer_is_a_leak() {
    let faults = Faults { most: 1, admits: |fault| matches!(fault, Move::Step(.., Some(StepFault::LostReply))) };
    is_caught(TimeoutsAreFinal, take_alone(), faults, NoLeak);
}

#[test]
fn calling_without_the_mark_is_a_leak() {
    is_caught(NoMark, take_and_delete(), NO_FAULT, NoLeak);
}

#[test]
fn forgetting_a_write_in_doubt_releases_the_source_too_soon() {
    let faults = Faults { most: 1, admits: |fault| matches!(fault, Move::Step(.., Some(StepFault::LostRequest))) };
    is_caught(NoDoubts, take_and_delete(), faults, SourceHeld);
}

#[test]
fn binding_by_name_alone_is_theft() {
    is_caught(BlindToUids, import_of_anothers(), NO_FAULT, NoTheft);
}

#[test]
fn cutting_without_the_claims_finalizer_is_caught() {
    is_caught(NoClaimFinalizer, take_and_delete(), NO_FAULT, SourceHeld);
}

#[test]
fn a_missed_wake_up_never_settles() {
    is_caught(ClassesWakeNothing, class_comes_late(), NO_FAULT, Settles);
}

#[test]
fn a_cycle_of_writes_never_settles() {
    is_caught(StatusNeverSticks, take_and_delete(), NO_FAULT, Settles);
}

#[test]
fn an_error_from_a_stale_cache_is_unfounded() {
    is_caught(ForgedReads, claim_comes_late(), NO_FAULT, SaysWhy);
}

#[test]
fn writing_without_a_precondition_harms_others() {
    is_caught(NoPreconditions, others_edit(), NO_FAULT, GoodGuest);
}

#[test]
fn a_status_that_neighbours_misread_is_caught() {
    is_caught(BoundWithoutReadiness, slow_upload(), NO_FAULT, Swappable);
}

#[test]
fn planning_without_a_lease_is_caught() {
    let faults = Faults { most: 1, admits: |fault| matches!(fault, Move::HandOver(_)) };
    is_caught(NeverResigns, take_alone(), faults, OneActor);
}
