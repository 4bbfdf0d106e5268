//! What a key remembers between steps. Losing a memo costs a read or a repeated call, never a promise.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Answer, Failure, Now, Reason, Settings, Step, Verb, Write};
use crate::api::{Content, Family, Id, Kind, Meta, Object, Scope, SecretName, Text, Version, names};
use crate::cache::Cache;

/// The API server is told to give up on a request after this long, so no write lands later.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// A conflict means that someone else got through, so the retry is immediate until it looks like a fight.
const CONFLICTS_WITHOUT_PAUSE: u32 = 20;
const CONFLICT_PAUSE: Duration = Duration::from_millis(50);

pub(super) static NO_MEMO: Memo = Memo::NEW;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Memo {
    /// The objects that replies have shown to this key, or shown to be absent.
    pub seen: BTreeMap<Id, Sighting>,
    /// What this pass has listed.
    pub listed: BTreeSet<Scope>,
    /// An object of which a failed write says that our copy may be behind.
    pub outdated: Option<Id>,
    pub in_flight: Option<Doubt>,
    pub doubt: Option<Doubt>,
    pub trouble: Option<Trouble>,
    pub conflicts: u32,
    /// The secret that the engine holds for the next call.
    pub secret: Option<SecretName>,
    pub call: Option<LastCall>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sighting {
    pub asked: Duration,
    pub answered: Duration,
    /// A pass lasts until the key next waits or calls.
    pub in_this_pass: bool,
}

/// A write that may yet land, and would do harm if we went on as though it could not.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Doubt {
    pub until: Duration,
    /// The only version that an update can apply to. None for a create.
    pub applies_to: Option<(Id, Version)>,
}

/// A failed API request.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Trouble {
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

impl Doubt {
    pub const IN_FLIGHT: Duration = Duration::MAX;

    fn about(write: &Write) -> Option<Doubt> {
        let applies_to = match write {
            Write::Create(_) => None,
            Write::Update { from: Object::Claim(claim), .. } => Some(&claim.meta),
            Write::Update { from: Object::Content(from), to: Object::Content(to) }
                if from.snapshot.uid != to.snapshot.uid
                    || (from.being_created && !to.being_created && !to.is_ready()) =>
            {
                Some(&from.meta)
            }
            // Any other write is as right late as it was on time, since its object has not changed.
            _ => return None,
        };
        Some(Doubt { until: Doubt::IN_FLIGHT, applies_to: applies_to.map(|meta| (meta.id.clone(), meta.version)) })
    }

    /// What an earlier leader, whose writes can land for `lasting` more, may have in flight for this object.
    pub fn inherited(cache: &Cache, object: &Object, lasting: Duration, now: Now) -> Option<Doubt> {
        let update = |meta: &Meta| (lasting, Some((meta.id.clone(), meta.version)));
        let (lasting, applies_to) = match object {
            Object::Claim(claim) if claim.meta.has(names::CLAIM_AS_SOURCE) => update(&claim.meta),
            Object::Content(content) if content.being_created && content.status.error.is_some() => {
                update(&content.meta)
            }
            Object::Snapshot(snapshot) if super::snapshot::is_protected(snapshot) => {
                let content = cache.readable::<Content>(&snapshot.content_id());
                if snapshot.is_import() {
                    update(&content.filter(|content| content.snapshot.uid.is_none())?.meta)
                } else {
                    // Nobody sends a create for a content that they have seen. A group goes on to create members.
                    let made = content.map(|content| content.meta.created).or(snapshot.status.cut_at);
                    let made = made.filter(|_| snapshot.meta.family() == Family::Single || snapshot.is_ready());
                    let whole_seconds = made.map_or(0, |made| now.wall.as_second() - made.as_second() - 1);
                    let age = Duration::from_secs(whole_seconds.max(0).unsigned_abs());
                    (lasting.min(WRITE_TIMEOUT.saturating_sub(age)), None)
                }
            }
            _ => return None,
        };
        (!lasting.is_zero()).then(|| Doubt { until: now.tick + lasting, applies_to })
    }
}

impl Memo {
    pub const NEW: Memo = Memo {
        seen: BTreeMap::new(),
        listed: BTreeSet::new(),
        outdated: None,
        in_flight: None,
        doubt: None,
        trouble: None,
        conflicts: 0,
        secret: None,
        call: None,
    };

    pub fn begin(&mut self, step: &Step) {
        let Step::Write(write) = step else { return };
        self.in_flight = Doubt::about(write);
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
        self.seen.insert(id.clone(), Sighting { asked, answered: now.tick, in_this_pass: true });
    }

    /// Notes how an API request ended.
    pub fn finish(&mut self, step: &Step, outcome: &Outcome, asked: Duration, now: Now, settings: &Settings) {
        let in_flight = self.in_flight.take();
        match (outcome, step) {
            (Outcome::Conflict, _) => {
                self.outdated = step.target().cloned();
                self.conflicts += 1;
                self.trouble = (self.conflicts > CONFLICTS_WITHOUT_PAUSE).then(|| Trouble {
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
                    self.doubt = Some(Doubt { until: now.tick + WRITE_TIMEOUT, applies_to });
                }
                // An API server that comes back says so to nobody, so keep asking.
                self.fail(step, why, now, settings, WRITE_TIMEOUT);
            }
            (_, Step::Read(id)) => {
                self.see(id, asked, now);
                self.outdated = None;
            }
            (_, Step::Write(write)) => {
                self.see(&write.meta().id, asked, now);
                (self.trouble, self.conflicts) = (None, 0);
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
            (_, Step::Call(_)) => {}
        }
    }

    /// Notes a driver's answer, or why it could not be asked.
    pub fn note_answer(&mut self, verb: Verb, content: &Content, answer: Answer, now: Now) {
        let leaving = super::backend::is_leaving(content);
        let earlier = self.call.as_ref().filter(|last| (last.verb, last.leaving) == (verb, leaving));
        let failures = if answer.problem(content).is_some() { earlier.map_or(0, |last| last.failures) + 1 } else { 0 };
        let refused = verb == Verb::Create && matches!(answer, Answer::Failed(Failure::Final, _));
        self.call = Some(LastCall { verb, leaving, at: now, answer, failures, recorded: false, refused });
        self.trouble = None;
        self.end_pass();
    }

    fn fail(&mut self, step: &Step, why: &Text, now: Now, settings: &Settings, longest_pause: Duration) {
        let failures = self.trouble.as_ref().map_or(0, |trouble| trouble.failures) + 1;
        let retry_at = now.tick + settings.backoff(failures).min(longest_pause);
        self.trouble =
            Some(Trouble { failures, retry_at, reason: Reason::ApiFailed { event: event_of(step), why: why.clone() } });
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
