//! What a plan sees, and how it makes sure that the cache is not behind where that would do harm.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow::Continue;
use std::time::Duration;

use super::flow::{DONE, Flow, run, wait, wait_until};
use super::key::{Key, Reconciler};
use super::key_state::{KeyState, NO_STATE, Observation};
use super::pending_write::{PendingWrite, Takeover};
use super::settings::{Driver, Groups, Now, Settings};
use super::step::Step;
use super::wait::Reason;
use crate::api::{Content, Family, Id, List, Meta, Record, Scope, Text, Timestamp};
use crate::cache::Cache;
use crate::drivers::Copies;

/// How long a reply counts as what a call "directly follows".
const DIRECTLY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub key: &'a Key,
    pub now: Now,
    pub cache: &'a Cache,
    pub settings: &'a Settings,
    /// The drivers that this process is connected to and may call.
    pub drivers: &'a BTreeMap<Text, Driver>,
    pub groups: Groups,
    /// Those that the key has listed in this pass or, in a dry run, all that are known.
    pub copies: Option<&'a Copies>,
    /// None in a dry run, such as `explain`'s. That has just fetched all that is in its cache, and takes no step.
    pub leader: Option<Leader<'a>>,
}

/// What the process that acts for the key remembers, besides its cache.
#[derive(Clone, Copy)]
pub struct Leader<'a> {
    pub key_states: &'a BTreeMap<Key, KeyState>,
    pub takeover: &'a Takeover,
    /// The snapshots from which a restore has begun, or may have without our seeing it.
    pub restored: &'a BTreeSet<Id>,
    /// The backend volumes of each content that a key is creating, and that the cache may not have yet.
    pub creating: &'a BTreeMap<Key, List<Text>>,
    /// The drivers that the process is connected to. It calls each, or else another holds that lease and does.
    pub connected: &'a BTreeSet<Text>,
    /// By the API server's clock.
    pub server_time: Timestamp,
}

impl<'a> View<'a> {
    /// Waits if the object cannot be decoded, so that no rule takes it for deleted.
    pub(super) fn get<T: Record>(&self, id: &Id) -> Flow<Option<&'a T>> {
        match self.cache.get(id) {
            Ok(found) => Continue(found),
            Err(unreadable) => wait(Reason::Unreadable { id: id.clone(), why: unreadable.why.clone() }),
        }
    }

    pub(super) fn server_time(&self) -> Timestamp {
        self.leader.map_or(self.now.wall, |leader| leader.server_time)
    }

    pub(super) fn is_dry_run(&self) -> bool {
        self.leader.is_none()
    }

    pub(super) fn key_state(&self) -> &'a KeyState {
        self.key_state_of(self.key)
    }

    pub(super) fn key_state_of(&self, key: &Key) -> &'a KeyState {
        self.leader.and_then(|leader| leader.key_states.get(key)).unwrap_or(&NO_STATE)
    }

    pub(super) fn was_restored_from(&self, snapshot: &Id) -> bool {
        self.leader.is_some_and(|leader| leader.restored.contains(snapshot))
    }

    /// Whether this process holds a driver's answer that it is about to write into the content.
    pub(super) fn is_recording(&self, content: &Content) -> bool {
        let state = self.key_state_of(&Reconciler::Backend.of(content.meta.id.clone()));
        state.backoff.is_none()
            && state.call.as_ref().is_some_and(|call| !call.recorded && call.aborted_since.is_none())
    }
}

/// How recent a reply must be to spare a read.
#[derive(Clone, Copy)]
pub enum Since {
    /// For what the watch may not have brought yet.
    Ever,
    /// For what we tell users, and what cannot be undone.
    LastWait,
    /// The same, and no older than this: a process can stand still between two steps. Put it last before the write.
    /// The engine sends a write that follows a read at once, so no queue can outlast it.
    Within(Duration),
}

/// Live reads.
impl<'a> View<'a> {
    /// Reads the object, unless a reply has shown it to this key recently enough.
    pub(super) fn read(&self, id: &Id, since: Since) -> Flow {
        self.read_unless(id, |seen| match since {
            Since::Ever => true,
            Since::LastWait => seen.reply.is_some(),
            Since::Within(age) => seen.reply.is_some() && self.now.tick <= seen.answered + age,
        })
    }

    /// Lists the scope, unless the key has since it last waited.
    pub(super) fn list(&self, scope: Scope) -> Flow {
        if self.is_dry_run() || self.key_state().listed.contains(&scope) { DONE } else { run(Step::List(scope)) }
    }

    /// Lists the object's kind if the watch has not reached it. The replies to our own writes run ahead of the watch,
    /// so the cache may lack an object that is older than this one.
    pub(super) fn list_if_watch_lags(&self, object: &Meta) -> Flow {
        let kind = object.id.kind;
        if self.cache.position(kind) >= Some(object.version) { DONE } else { self.list(object.id.neighbours(kind)) }
    }

    /// Lists the driver's copies, unless the key has since it last waited. None only in a dry run.
    pub(super) fn list_copies(&self, driver: &Text) -> Flow<Option<&'a Copies>> {
        if self.is_dry_run() || self.copies.is_some() {
            Continue(self.copies)
        } else {
            run(Step::ListCopies(driver.clone()))
        }
    }

    /// Reads the content, unless a reply has only just shown exactly this. The reply is compared as it arrived: the
    /// cache drops one that is older than what it holds, and after a restore of etcd the older one is the truth.
    pub(super) fn read_before_call(&self, content: &Content) -> Flow {
        self.read_unless(&content.meta.id, |seen| {
            let reply = seen.reply.as_ref().and_then(Option::as_ref).and_then(Content::of);
            reply == Some(content) && self.now.tick <= seen.answered + DIRECTLY
        })
    }

    fn read_unless(&self, id: &Id, is_enough: impl Fn(&Observation) -> bool) -> Flow {
        if self.is_dry_run() || self.key_state().seen.get(id).is_some_and(is_enough) {
            return DONE;
        }
        run(Step::Read(id.clone()))
    }
}

/// Writes that may still land: our own that got no answer, and those of the leader before us.
impl View<'_> {
    /// Waits until no write of `writer` can still land, and then reads the object once. From then on the cache shows
    /// all that we, or a leader before us, did to it.
    pub(super) fn read_after_writes(&self, writer: &Key, id: &Id) -> Flow {
        if self.has_read_after_writes(writer, id) {
            return DONE;
        }
        self.wait_for_pending_writes(writer)?;
        self.read_unless(id, |seen| seen.asked >= self.pending_until(writer))
    }

    /// Lists the snapshots in `scope` once after a takeover. Our watches may have lagged while we stood by, and so
    /// lack one that the last leader was working on.
    pub(super) fn list_after_takeover(&self, scope: Scope) -> Flow {
        // A claim is shared. Unless we protected it ourselves, a snapshot that we have yet to see may rely on it.
        let state = self.key_state();
        let is_ours = if self.key.reconciler == Reconciler::Claim { state.protects_claim } else { state.fenced };
        let is_needed = !is_ours && (scope.kind.family() == Family::Single || self.groups.is_on());
        match self.leader {
            Some(leader) if is_needed && !leader.takeover.listed.contains(&scope) => run(Step::List(scope)),
            _ => DONE,
        }
    }

    pub(super) fn has_read_after_writes(&self, writer: &Key, id: &Id) -> bool {
        self.is_dry_run()
            || self.key_state_of(writer).seen.get(id).is_some_and(|seen| seen.asked >= self.pending_until(writer))
    }

    pub(super) fn has_pending_write(&self) -> bool {
        self.pending_until(self.key) > self.now.tick
    }

    pub(super) fn wait_for_pending_writes(&self, writer: &Key) -> Flow {
        self.wait_out(self.pending_until(writer))
    }

    /// A key that settles loses its state. It must not while that holds a write that can still land, or the proof
    /// that the last leader left none for it: a deletion in the next seconds would need either.
    pub(super) fn keep_state_while_writes_are_pending(&self) -> Flow {
        let holds_proof = self.key_state().fenced && self.key.reconciler == Reconciler::Snapshot;
        let inherited = self.leader.filter(|_| holds_proof).map(|leader| leader.takeover.pending_until);
        self.wait_out(self.key_state().pending_until(self.cache).max(inherited).unwrap_or_default())
    }

    fn wait_out(&self, until: Duration) -> Flow {
        match until {
            PendingWrite::IN_FLIGHT => wait(Reason::WriteInDoubt),
            _ if until > self.now.tick => wait_until(until, Reason::WriteInDoubt),
            _ => DONE,
        }
    }

    fn pending_until(&self, writer: &Key) -> Duration {
        let state = self.key_state_of(writer);
        let takeover = self.leader.filter(|_| !state.fenced).map(|leader| leader.takeover);
        let inherited = takeover.and_then(|takeover| takeover.pending_for(writer, self.cache, self.now));
        state.pending_until(self.cache).max(inherited).unwrap_or_default()
    }
}
