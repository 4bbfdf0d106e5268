//! Guards broken one at a time, to show that the checks can fail. Each is broken from the model's side, so the product
//! carries no switch for it.

use std::sync::Arc;
use std::time::Duration;

use super::exhaustive::*;
use super::explorer::{Faults, NO_FAULT, ONE_CRASH, Script};
use super::moves::{Move, StepFault};
use super::process::Program;
use super::verdict::Promise::{self, *};
use super::world::Sabotage::{self, *};
use super::world::{PAIR, World};
use crate::api::{Content, Kind, Object, names};
use crate::cache::WatchEvent;
use crate::fakes::backend::failure;
use crate::fakes::cluster::meta_mut;
use crate::plan::{Answer, Failure, Outcome, Step, Write};

impl World {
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
            (Some(ForgedLists), Step::List(scope), Outcome::Listed(version, _)) => {
                Outcome::Listed(version, self.process(program).state.cache.objects_in(scope.clone()).cloned().collect())
            }
            (Some(CacheOnlyMovesForward), Step::Read(id), Outcome::Object(reply)) => {
                let held = self
                    .process(program)
                    .state
                    .cache
                    .object(id)
                    .filter(|held| held.meta().version > reply.meta().version);
                Outcome::Object(held.cloned().unwrap_or(reply))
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
            (.., Outcome::Listed(version, objects)) => {
                Outcome::Listed(version, objects.into_iter().map(|object| self.blind(object)).collect())
            }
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

    pub fn sabotage_orphans(&mut self) {
        let is_ours = |content: &&Content| {
            content.meta.is_terminating() && !content.is_import() && self.cluster.snapshot_of(content).is_none()
        };
        let orphan = self.cluster.all().find(is_ours).map(|content| content.meta.id.clone());
        if let Some(id) = orphan.filter(|_| self.is_sabotaged(OrphansAreOurs)) {
            self.cluster.edit(&id, |content: &mut Content| content.being_deleted = true);
        }
    }

    pub fn sabotage_clocks(&mut self) {
        let (start, is_sabotaged) = (self.now().wall - self.tick, self.is_sabotaged(OwnClock));
        self.processes.iter_mut().filter(|_| is_sabotaged).for_each(|process| process.state.server_start = start);
    }

    fn blind(&self, mut object: Object) -> Object {
        match (self.rules.sabotage, &mut object) {
            (Some(BlindToRestores), object) => meta_mut(object).remove(names::PROVISIONER_RESTORING),
            (Some(LateClaimsNeverBind), Object::Claim(claim)) => {
                let deleted = claim.restores().and_then(|snapshot| self.cluster.object(snapshot)?.meta().deleted);
                if deleted.is_some_and(|deleted| claim.meta.created > deleted) {
                    Arc::make_mut(claim).restores = None;
                }
            }
            (Some(BlindToUids), Object::Content(content)) => Arc::make_mut(content).snapshot.uid = None,
            (Some(AnyRecordCounts), Object::Content(content)) => {
                let Content { meta, bin_record, .. } = Arc::make_mut(content);
                bin_record.iter_mut().for_each(|record| record.uid = meta.uid.clone());
            }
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
    is_caught(BlindToRestores, restore(), NO_FAULT, NoLoss);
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
    is_caught(BoundWithoutReadiness, slow_upload(), NO_FAULT, SaysWhy);
}

/// The search must find the loss itself, in these words, and not merely something else that is amiss.
fn loses_data(sabotage: Sabotage, mut script: Script, faults: Faults, how: &str) {
    (script.rules.sabotage, script.looking_for) = (Some(sabotage), Some(NoLoss));
    let Err(counterexample) = script.explore(faults) else { panic!("{sabotage:?} lost nothing") };
    assert!(counterexample.broken.how.contains(how), "{counterexample}");
}

#[test]
fn ignoring_a_late_claim_deletes_the_source_of_a_second_restore() {
    let faults = Faults { most: 1, admits: |fault| *fault == Move::Pause };
    loses_data(LateClaimsNeverBind, second_restore(), faults, "a copy was running and its source was deleted");
}

#[test]
fn trusting_the_watch_of_claims_deletes_the_source_of_a_second_restore() {
    loses_data(ForgedLists, overlapping_restores(), NO_FAULT, "a copy was running and its source was deleted");
}

#[test]
fn taking_a_bound_claim_for_a_finished_copy_deletes_its_source() {
    loses_data(BoundMeansCopied, copy_after_binding(), NO_FAULT, "the backend was copying and its source was deleted");
}

#[test]
fn taking_a_missing_snapshot_for_consent_deletes_another_clusters() {
    loses_data(OrphansAreOurs, copied_content(), NO_FAULT, "another cluster's snapshot is gone");
}

#[test]
fn a_cache_that_only_moves_forward_carries_out_an_undone_deletion() {
    loses_data(CacheOnlyMovesForward, etcd_restored(), NO_FAULT, "ever since the caller last asked");
}

#[test]
fn taking_unknown_groups_for_none_releases_their_sources() {
    is_caught(UnknownMeansOff, groups_not_known_yet(), ONE_CRASH, SourceHeld);
}

#[test]
fn expiring_by_our_own_clock_empties_the_bin_early() {
    loses_data(OwnClock, bin_with_a_fast_clock(), NO_FAULT, "gone before its time in the bin was over");
}

#[test]
fn taking_a_copied_record_for_consent_deletes_another_clusters() {
    loses_data(AnyRecordCounts, copied_content(), NO_FAULT, "another cluster's snapshot is gone");
}
