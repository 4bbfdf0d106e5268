//! What a key remembers between steps. Losing that costs a read or a repeated call, never a promise.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::answer::{Answer, Failure};
use super::key::Key;
use super::listing::Wanted;
use super::pending_write::{self, PendingWrite, WRITE_TIMEOUT};
use super::settings::{Now, Settings};
use super::step::{Rpc, Step, Verb, Write};
use super::wait::Reason;
use crate::api::{Content, Id, Kind, Meta, Object, Scope, SecretName, Text, Version, names};
use crate::cache::Cache;
use crate::drivers::Copies;

/// A conflict means that someone else got through, so the retry is immediate until it looks like a fight.
const CONFLICTS_WITHOUT_PAUSE: u32 = 20;
const CONFLICT_PAUSE: Duration = Duration::from_millis(50);
/// Nothing tells us when an API server that gave no answer is back, so we ask at least this often.
const LONGEST_PAUSE_WITHOUT_ANSWER: Duration = Duration::from_secs(10);

pub(super) static NO_STATE: KeyState = KeyState::NEW;

/// A pass is the steps that a key takes in a row. It ends when the key waits, or calls its driver.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KeyState {
    /// The objects that replies have shown to this key, or shown to be absent.
    pub seen: BTreeMap<Id, Observation>,
    /// What this pass has listed.
    pub listed: BTreeSet<Scope>,
    /// What this pass has seen of the copies of its content's driver.
    pub copies: Option<Copies>,
    /// The same, of the last pass that looked.
    pub last_copies: Option<Copies>,
    pub wanted: Option<Wanted>,
    /// An object to read again, because a request about it failed in a way that leaves our copy in doubt.
    pub outdated: Option<Id>,
    /// The write that made it so, if that got a 409.
    pub conflict: Option<Conflict>,
    /// In a row.
    pub conflicts: u32,
    pub in_flight: Option<PendingWrite>,
    pub pending: Option<PendingWrite>,
    /// A write of this key's has shown that the last leader has none under way for it.
    pub fenced: bool,
    /// This key itself put the finalizer on its claim, so that no group from before our time relies on it. The
    /// claim's labels have not changed since.
    pub protects_claim: bool,
    pub backoff: Option<Backoff>,
    /// The secret that the engine holds for the next call.
    pub secret: Option<SecretName>,
    pub call: Option<LastCall>,
    /// The handles that calls have deleted.
    pub deleted: Vec<Text>,
    /// What `Step::ReadHistory` found, once it has run.
    pub history: Option<Option<Meta>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Observation {
    pub asked: Duration,
    pub answered: Duration,
    /// The object as it arrived, or that there was none. It is kept until the pass ends.
    pub reply: Option<Option<Object>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conflict {
    /// The version that the write named. None for a create.
    expected: Option<Version>,
    failure: Reason,
}

/// The pause after a failed API request.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Backoff {
    pub failures: u32,
    pub retry_at: Duration,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LastCall {
    pub verb: Verb,
    /// Whether the content was being deleted. A deletion need not sit out the pause after an earlier call.
    pub leaving: bool,
    pub at: Now,
    pub answer: Answer,
    /// In a row, this one included.
    pub failures: u32,
    /// Since when every answer has been `Aborted`.
    pub aborted_since: Option<Duration>,
    /// Whether the content's status has been written since.
    pub recorded: bool,
    /// A final answer to a create, with no new try begun: nothing is being created.
    pub refused: bool,
}

/// How a step ended.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The object as it is now.
    Object(Object),
    /// The object does not exist, or no longer does.
    Gone,
    Listed(Version, Vec<Object>),
    Copies(Copies),
    /// The snapshot as it last was. None if history no longer reaches back to it.
    History(Option<Meta>),
    SecretRead,
    /// The driver's answer or, if the secret could not be had, why there is none.
    Answer(Answer),
    /// A 409: the object had changed or already existed, or a webhook chose that code.
    Conflict(Text),
    /// The request had no effect.
    Refused(Text),
    /// The request may have had an effect, or may yet.
    InDoubt(Text),
    /// The lease was not renewed in time, so the request never left.
    NotSent,
}

impl Outcome {
    pub fn failure(&self) -> Option<&Text> {
        match self {
            Outcome::Refused(why) | Outcome::InDoubt(why) | Outcome::Answer(Answer::Failed(_, why)) => Some(why),
            _ => None,
        }
    }
}

impl KeyState {
    pub const NEW: KeyState = KeyState {
        seen: BTreeMap::new(),
        listed: BTreeSet::new(),
        copies: None,
        last_copies: None,
        wanted: None,
        outdated: None,
        conflict: None,
        conflicts: 0,
        in_flight: None,
        pending: None,
        fenced: false,
        protects_claim: false,
        backoff: None,
        secret: None,
        call: None,
        deleted: Vec::new(),
        history: None,
    };

    /// Until when a write of this key's can still land.
    pub(super) fn pending_until(&self, cache: &Cache) -> Option<Duration> {
        self.pending.iter().chain(&self.in_flight).filter(|write| write.can_land(cache)).map(|write| write.until).max()
    }

    pub fn begin(&mut self, step: &Step) {
        let Step::Write(write) = step else { return };
        self.in_flight = PendingWrite::about(write);
        if let (Write::Update { to: Object::Content(content), .. }, Some(call)) = (write, &mut self.call) {
            call.refused &= !content.being_created;
        }
    }

    pub fn end_pass(&mut self) {
        self.seen.values_mut().for_each(|seen| seen.reply = None);
        self.forget_lists();
        self.secret = None;
    }

    pub fn forget_lists(&mut self) {
        (self.listed, self.copies, self.wanted) = Default::default();
    }

    /// Notes what a list showed, whichever key asked for it.
    pub fn see_list(&mut self, step: &Step, outcome: &Outcome) {
        match (step, outcome) {
            (Step::ListCopies(_), Outcome::Copies(copies)) => {
                (self.copies, self.last_copies) = (Some(copies.clone()), Some(copies.clone()))
            }
            (Step::List(scope), Outcome::Listed(..)) => {
                // A claim that is bound by now may have begun a copy since we looked for those.
                self.copies.take_if(|_| scope.kind == Kind::Claim);
                self.listed.insert(scope.clone());
            }
            _ => {}
        }
    }

    /// Forgets what the API server has said, as it may have gone back in time since.
    pub fn forget_replies(&mut self) {
        self.end_pass();
        self.seen.clear();
        (self.conflict, self.history) = (None, None);
    }

    pub fn see(&mut self, id: &Id, outcome: &Outcome, asked: Duration, now: Now) {
        let object = if let Outcome::Object(object) = outcome { Some(object.clone()) } else { None };
        self.seen.insert(id.clone(), Observation { asked, answered: now.tick, reply: Some(object) });
    }

    /// Notes that a request was answered, but in a way that cannot be trusted.
    pub fn discard(&mut self, step: &Step) {
        (self.in_flight, self.outdated) = (None, step.target().cloned());
    }

    /// Notes how an API request ended.
    pub fn finish(
        &mut self,
        key: &Key,
        step: &Step,
        outcome: &Outcome,
        asked: Duration,
        now: Now,
        settings: &Settings,
    ) {
        let in_flight = self.in_flight.take();
        let failure = |why: &Text| Reason::ApiFailed { event: event_of(step), why: why.clone() };
        match (outcome, step) {
            (Outcome::NotSent, _) => self.end_pass(),
            (Outcome::Conflict(why), Step::Write(write)) => self.note_conflict(write, failure(why), now),
            (Outcome::Refused(why) | Outcome::Conflict(why), _) => {
                self.back_off(failure(why), now, settings, Duration::MAX)
            }
            (Outcome::InDoubt(why), _) => {
                self.outdated = step.target().cloned();
                if let Some(write) = in_flight {
                    // A pending create names no version, so no change to an object shows that it is over.
                    let joins_a_create =
                        self.pending.as_ref().is_some_and(|old| old.applies_to.is_none() && old.until > now.tick);
                    let applies_to = write.applies_to.filter(|_| !joins_a_create);
                    self.pending = Some(PendingWrite { until: now.tick + WRITE_TIMEOUT, applies_to });
                }
                self.back_off(failure(why), now, settings, LONGEST_PAUSE_WITHOUT_ANSWER);
            }
            (Outcome::History(last), _) => self.history = Some(last.clone()),
            (_, Step::Read(id)) => {
                self.see(id, outcome, asked, now);
                self.outdated = None;
                // If the object is just as the write expected, its 409 was a refusal, and a repeat would get another.
                let found = if let Outcome::Object(object) = outcome { Some(object.meta().version) } else { None };
                if let Some(conflict) = self.conflict.take().filter(|conflict| conflict.expected == found) {
                    self.conflicts = 0;
                    self.back_off(conflict.failure, now, settings, Duration::MAX);
                }
            }
            (_, Step::Write(write)) => {
                self.see(&write.meta().id, outcome, asked, now);
                (self.backoff, self.conflicts) = (None, 0);
                self.fenced |= pending_write::fences(key, write);
                if let Write::Update { from: Object::Claim(from), .. } = write {
                    self.protects_claim |= !from.meta.has(names::CLAIM_AS_SOURCE);
                }
                if let (Write::Status { .. }, Some(call)) = (write, &mut self.call) {
                    call.recorded = true;
                }
            }
            (_, Step::List(_) | Step::ListCopies(_)) => self.see_list(step, outcome),
            (_, Step::ReadSecret(call)) => {
                // The read took time, so the content must be seen again before the call.
                self.end_pass();
                self.secret.clone_from(&call.secret);
            }
            (_, Step::ReadHistory(_) | Step::Call(_)) => {}
        }
    }

    /// Notes a driver's answer, or why it could not be asked.
    pub fn note_answer(&mut self, rpc: &Rpc, content: &Content, answer: Answer, now: Now) {
        let (verb, leaving) = (rpc.verb(), content.is_leaving());
        let earlier = self.call.as_ref().filter(|last| last.verb == verb);
        let earlier_failures = earlier.filter(|last| last.leaving == leaving).map_or(0, |last| last.failures);
        if let (Rpc::Delete { handle, .. }, Answer::Deleted) = (rpc, &answer) {
            self.deleted.push(handle.clone());
        }
        let is_failure = |kind| matches!(answer, Answer::Failed(failure, _) if failure == kind);
        self.call = Some(LastCall {
            verb,
            leaving,
            at: now,
            failures: if answer.problem(content).is_some() { earlier_failures + 1 } else { 0 },
            aborted_since: is_failure(Failure::Aborted)
                .then(|| earlier.and_then(|last| last.aborted_since).unwrap_or(now.tick)),
            recorded: false,
            refused: verb == Verb::Create && is_failure(Failure::Final),
            answer,
        });
        self.backoff = None;
        self.end_pass();
    }

    fn note_conflict(&mut self, write: &Write, failure: Reason, now: Now) {
        let expected = (!matches!(write, Write::Create(_))).then_some(write.meta().version);
        (self.outdated, self.conflict) = (Some(write.meta().id.clone()), Some(Conflict { expected, failure }));
        self.conflicts += 1;
        if self.conflicts > CONFLICTS_WITHOUT_PAUSE {
            self.backoff =
                Some(Backoff { failures: 0, retry_at: now.tick + CONFLICT_PAUSE, reason: Reason::Contended });
        }
    }

    fn back_off(&mut self, reason: Reason, now: Now, settings: &Settings, longest_pause: Duration) {
        let failures = self.backoff.as_ref().map_or(0, |backoff| backoff.failures) + 1;
        let retry_at = now.tick + settings.backoff(failures).min(longest_pause);
        self.backoff = Some(Backoff { failures, retry_at, reason });
    }
}

/// Upstream's event reason for this step failing.
fn event_of(step: &Step) -> &'static str {
    let Step::Write(write) = step else { return "APIRequestFailed" };
    match (write, write.meta().id.kind) {
        (_, Kind::Claim) => "ErrorPVCFinalizer",
        (Write::Create(_), Kind::Content(family)) => {
            family.pick("CreateSnapshotContentFailed", "CreateGroupSnapshotContentFailed")
        }
        (Write::Delete(_), Kind::Content(family)) => {
            family.pick("SnapshotContentObjectDeleteError", "GroupSnapshotContentObjectDeleteError")
        }
        (Write::Delete(_), _) => "SnapshotDeleteError",
        (Write::Status { .. }, kind) => {
            kind.family().pick("SnapshotStatusUpdateFailed", "GroupSnapshotStatusUpdateFailed")
        }
        (Write::Update { .. }, Kind::Snapshot(family)) => {
            family.pick("SnapshotFinalizerError", "GroupSnapshotFinalizerError")
        }
        _ => "APIRequestFailed",
    }
}
