//! What a key remembers between steps. Losing a memo costs a read or a repeated call, never a promise.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{
    Answer, Failure, Key, Now, PendingWrite, Reason, Settings, Step, Verb, WRITE_TIMEOUT, Write, pending_write,
};
use crate::api::{Content, Id, Kind, Meta, Object, Scope, SecretName, Text, Version};

/// A conflict means that someone else got through, so the retry is immediate until it looks like a fight.
const CONFLICTS_WITHOUT_PAUSE: u32 = 20;
const CONFLICT_PAUSE: Duration = Duration::from_millis(50);

pub(super) static NO_STATE: KeyState = KeyState::NEW;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KeyState {
    /// The objects that replies have shown to this key, or shown to be absent.
    pub seen: BTreeMap<Id, Observation>,
    /// What this pass has listed.
    pub listed: BTreeSet<Scope>,
    /// An object of which a failed write says that our copy may be behind.
    pub outdated: Option<Id>,
    pub in_flight: Option<PendingWrite>,
    pub doubt: Option<PendingWrite>,
    /// A write of this key's has shown that the last leader has none under way for it.
    pub fenced: bool,
    pub backoff: Option<Backoff>,
    pub conflicts: u32,
    /// The secret that the engine holds for the next call.
    pub secret: Option<SecretName>,
    pub call: Option<LastCall>,
    /// What `Step::ReadHistory` found, once it has run.
    pub history: Option<Option<Meta>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Observation {
    pub asked: Duration,
    pub answered: Duration,
    /// A pass lasts until the key next waits or calls.
    pub in_this_pass: bool,
}

/// A failed API request.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Backoff {
    pub failures: u32,
    pub retry_at: Duration,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LastCall {
    pub verb: Verb,
    /// Whether the content was on its way out. That changing is worth a call at once.
    pub leaving: bool,
    pub at: Now,
    pub answer: Answer,
    /// In a row, this one included.
    pub failures: u32,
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
    /// The snapshot as it last was. None if history no longer reaches back to it.
    History(Option<Meta>),
    SecretRead,
    /// The driver's answer or, if the secret could not be had, why there is none.
    Answer(Answer),
    /// The object had changed, or already existed.
    Conflict,
    /// The request had no effect.
    Refused(Text),
    /// The request may have had an effect, or may yet.
    InDoubt(Text),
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
        outdated: None,
        in_flight: None,
        doubt: None,
        fenced: false,
        backoff: None,
        conflicts: 0,
        secret: None,
        call: None,
        history: None,
    };

    pub fn begin(&mut self, step: &Step) {
        let Step::Write(write) = step else { return };
        self.in_flight = PendingWrite::about(write);
        if let (Write::Update { to: Object::Content(content), .. }, Some(call)) = (write, &mut self.call) {
            call.refused &= !content.being_created;
        }
    }

    pub fn end_pass(&mut self) {
        self.seen.values_mut().for_each(|seen| seen.in_this_pass = false);
        self.listed.clear();
        self.secret = None;
    }

    pub fn see(&mut self, id: &Id, asked: Duration, now: Now) {
        self.seen.insert(id.clone(), Observation { asked, answered: now.tick, in_this_pass: true });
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
        match (outcome, step) {
            (Outcome::Conflict, _) => {
                self.outdated = step.target().cloned();
                self.conflicts += 1;
                self.backoff = (self.conflicts > CONFLICTS_WITHOUT_PAUSE).then(|| Backoff {
                    failures: 0,
                    retry_at: now.tick + CONFLICT_PAUSE,
                    reason: Reason::Contended,
                });
            }
            (Outcome::Refused(why), _) => self.fail(step, why, now, settings, Duration::MAX),
            (Outcome::InDoubt(why), _) => {
                self.outdated = step.target().cloned();
                if let Some(doubt) = in_flight {
                    let joins_another =
                        self.doubt.as_ref().is_some_and(|old| old.applies_to.is_none() && old.until > now.tick);
                    let applies_to = doubt.applies_to.filter(|_| !joins_another);
                    self.doubt = Some(PendingWrite { until: now.tick + WRITE_TIMEOUT, applies_to });
                }
                // An API server that comes back says so to nobody, so keep asking.
                self.fail(step, why, now, settings, WRITE_TIMEOUT);
            }
            (Outcome::History(last), _) => self.history = Some(last.clone()),
            (_, Step::Read(id)) => {
                self.see(id, asked, now);
                self.outdated = None;
            }
            (_, Step::Write(write)) => {
                self.see(&write.meta().id, asked, now);
                (self.backoff, self.conflicts) = (None, 0);
                self.fenced |= pending_write::fences(key, write);
                if let (Write::Status { .. }, Some(call)) = (write, &mut self.call) {
                    call.recorded = true;
                }
            }
            (_, Step::List(scope)) => drop(self.listed.insert(scope.clone())),
            (_, Step::ReadSecret(call)) => {
                // The content must be seen after this, or the call would not follow it directly.
                self.end_pass();
                self.secret.clone_from(&call.secret);
            }
            (_, Step::ReadHistory(_) | Step::Call(_)) => {}
        }
    }

    /// Notes a driver's answer, or why it could not be asked.
    pub fn note_answer(&mut self, verb: Verb, content: &Content, answer: Answer, now: Now) {
        let leaving = super::backend::is_leaving(content);
        let earlier = self.call.as_ref().filter(|last| (last.verb, last.leaving) == (verb, leaving));
        let failures = if answer.problem(content).is_some() { earlier.map_or(0, |last| last.failures) + 1 } else { 0 };
        let refused = verb == Verb::Create && matches!(answer, Answer::Failed(Failure::Final, _));
        self.call = Some(LastCall { verb, leaving, at: now, answer, failures, recorded: false, refused });
        self.backoff = None;
        self.end_pass();
    }

    fn fail(&mut self, step: &Step, why: &Text, now: Now, settings: &Settings, longest_pause: Duration) {
        let failures = self.backoff.as_ref().map_or(0, |backoff| backoff.failures) + 1;
        let retry_at = now.tick + settings.backoff(failures).min(longest_pause);
        self.backoff =
            Some(Backoff { failures, retry_at, reason: Reason::ApiFailed { event: event_of(step), why: why.clone() } });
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
