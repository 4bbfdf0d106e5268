//! All that the engine knows, and how each event and reply changes it. No I/O, so the model check runs this very code.

#[cfg(test)]
mod tests;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::api::{Content, Family, Id, Kind, List, Meta, Object, Record, Snapshot, Text, Timestamp, Version, names};
use crate::cache::{Cache, Change, Known, WatchEvent};
use crate::plan::wake::{self, Wakes};
use crate::plan::{
    self, Driver, Groups, Key, KeyState, Leader, Listing, Now, Outcome, Plan, Reason, Reconciler, Settings, Step,
    Takeover, View, Wait, Wanted, Write,
};

/// What one lease lets a process do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    Controller,
    Driver(Text),
}

impl Role {
    /// The source of its events.
    pub fn component(&self) -> String {
        match self {
            Role::Controller => "snapshot-controller".into(),
            Role::Driver(name) => format!("csi-snapshotter {name}"),
        }
    }
}

/// Whether plans may rely on the cache. The API server goes back in time when etcd is restored, and we cannot tell
/// that from any other outage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Trust {
    /// Everything is being listed, for the first time or after contact was lost.
    #[default]
    Listing,
    Trusted,
    /// The API server has said something that cannot follow from what the cache holds. Everything must be listed again.
    Contradicted,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    pub cache: Cache,
    pub trust: Trust,
    /// How often listing has begun. A reply to a request from an earlier epoch may be from an undone future.
    pub epoch: u32,
    pub groups: Groups,
    pub settings: Arc<Settings>,
    /// The roles that we act in.
    pub takeovers: BTreeMap<Role, Takeover>,
    /// The drivers among them.
    pub drivers: BTreeMap<Text, Driver>,
    /// See [`Leader::connected`].
    pub connected: BTreeSet<Text>,
    pub key_states: BTreeMap<Key, KeyState>,
    /// Keys, each after an object whose change ends its wait.
    pub blocked: BTreeSet<(Id, Key)>,
    /// Keys that wait for another key's write to be answered.
    pub awaiting_a_write: BTreeSet<Key>,
    /// Keys that have come to want a list since it was last asked for. Some may want it no longer.
    pub wanting: BTreeMap<Listing, BTreeSet<Key>>,
    /// See [`Leader::restored`].
    pub restored: BTreeSet<Id>,
    /// See [`Leader::creating`].
    pub creating: BTreeMap<Key, List<Text>>,
    /// What the API server's clock showed at tick zero, going by its last reply. Until there is one, it is 1970.
    pub server_start: Timestamp,
}

/// A step that has begun, and what we knew then.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RunningStep {
    pub key: Key,
    pub step: Step,
    pub began: Duration,
    epoch: u32,
    /// Of the step's target.
    known: Option<Known>,
    /// Of the watch of the kind that the step lists.
    position: Option<Version>,
    /// The other keys that wanted this list when it was asked for.
    sharers: Vec<Key>,
}

/// Plans and their steps.
impl State {
    /// The role that `key` belongs to, if we act in that.
    pub fn role_of(&self, key: &Key) -> Option<Role> {
        let role = match key.reconciler {
            Reconciler::Backend => Role::Driver(self.cache.readable::<Content>(&key.id)?.driver.clone()),
            _ => Role::Controller,
        };
        self.takeovers.contains_key(&role).then_some(role)
    }

    pub fn is_controller(&self) -> bool {
        self.takeovers.contains_key(&Role::Controller)
    }

    /// Why the key's last request failed, unless a write of its has succeeded since.
    pub fn last_failure(&self, key: &Key) -> Option<&Reason> {
        self.key_states.get(key)?.backoff.as_ref().filter(|backoff| backoff.failures > 0).map(|backoff| &backoff.reason)
    }

    pub fn server_time(&self, tick: Duration) -> Timestamp {
        self.server_start.checked_add(tick).unwrap_or(Timestamp::MAX)
    }

    pub fn plan(&self, key: &Key, now: Now) -> Plan {
        let State { cache, key_states, settings, drivers, restored, creating, connected, groups, .. } = self;
        let Some(takeover) = self.role_of(key).and_then(|role| self.takeovers.get(&role)) else { return Plan::Settled };
        if self.trust != Trust::Trusted || (key.id.kind.family() == Family::Group && *groups == Groups::Unknown) {
            return Plan::Wait(Box::new(Wait { reason: Reason::Relisting, until: None }));
        }
        let leader = Some(Leader {
            key_states,
            takeover,
            restored,
            creating,
            connected,
            server_time: self.server_time(now.tick),
        });
        let copies = key_states.get(key).and_then(|state| state.copies.as_ref());
        plan::plan(&View { key, now, cache, settings, drivers, groups: *groups, copies, leader })
    }

    /// Call it when the key has planned a step, and has to queue. If that is a list, another key's will do.
    pub fn want(&mut self, key: &Key, step: &Step) {
        let Some(listing) = step.listing() else { return self.stop_wanting(key) };
        if self.key_state(key).wanted.as_ref().is_none_or(|wanted| wanted.listing != listing) {
            self.stop_wanting(key);
            self.wanting.entry(listing.clone()).or_default().insert(key.clone());
            self.key_state(key).wanted = Some(Wanted { listing, asked_by: None });
        }
    }

    fn stop_wanting(&mut self, key: &Key) {
        if let Some(wanted) = self.key_states.get_mut(key).and_then(|state| state.wanted.take())
            && let Entry::Occupied(mut keys) = self.wanting.entry(wanted.listing)
        {
            keys.get_mut().remove(key);
            if keys.get().is_empty() {
                keys.remove();
            }
        }
    }

    /// Call it when the plan is to wait or is settled.
    pub fn rest(&mut self, key: &Key, plan: &Plan, now: Now) {
        self.stop_wanting(key);
        let wait = match plan {
            Plan::Wait(wait) if !wait.reason.is_in_bin() => wait,
            _ => return drop(self.key_states.remove(key)),
        };
        self.blocked.extend(wait.reason.blocker().map(|blocker| (blocker.clone(), key.clone())));
        if (&wait.reason, wait.until) == (&Reason::WriteInDoubt, None) {
            self.awaiting_a_write.insert(key.clone());
        }
        if matches!(wait.reason, Reason::Relisting | Reason::GroupsUnknown) {
            // Every key that has a state is woken when these end.
            self.key_state(key);
        }
        if let Some(state) = self.key_states.get_mut(key) {
            state.end_pass();
            state.backoff.take_if(|backoff| backoff.retry_at <= now.tick);
        }
    }

    pub fn begin(&mut self, key: Key, step: Step, now: Now) -> RunningStep {
        self.stop_wanting(&key);
        self.key_state(&key).begin(&step);
        if let Step::Write(Write::Create(Object::Content(content))) = &step {
            self.creating.insert(key.clone(), content.volumes().into());
        }
        let sharers = step.listing().map(|listing| self.share(&key, listing)).unwrap_or_default();
        let known = step.target().map(|id| self.cache.known(id));
        let position = if let Step::List(scope) = &step { self.cache.position(scope.kind) } else { None };
        RunningStep { key, step, began: now.tick, epoch: self.epoch, known, position, sharers }
    }

    /// The keys that the list which `asker` is about to request will serve too.
    fn share(&mut self, asker: &Key, listing: Listing) -> Vec<Key> {
        let keys = self.wanting.remove(&listing).unwrap_or_default();
        let still_wants = |key: &Key| {
            let wanted = self.key_states.get_mut(key).and_then(|state| state.wanted.as_mut());
            wanted
                .filter(|wanted| wanted.listing == listing)
                .map(|wanted| wanted.asked_by = Some(asker.clone()))
                .is_some()
        };
        keys.into_iter().filter(still_wants).collect()
    }

    pub fn finish(&mut self, running: RunningStep, outcome: Outcome, now: Now) -> Wakes {
        self.creating.remove(&running.key);
        if running.epoch == self.epoch && running.is_contradicted_by(&outcome) {
            self.trust = Trust::Contradicted;
        }
        let is_trusted = running.epoch == self.epoch && self.trust == Trust::Trusted;
        let mut wakes = if is_trusted { self.merge_reply(&running, &outcome) } else { Wakes::new() };
        let RunningStep { key, step, began, sharers, .. } = running;
        for sharer in sharers {
            if let Some(state) = self.key_states.get_mut(&sharer)
                && state.wanted.take_if(|wanted| wanted.asked_by.as_ref() == Some(&key)).is_some()
            {
                if is_trusted {
                    state.see_list(&step, &outcome);
                }
                wakes.insert(sharer);
            }
        }
        wakes.insert(key.clone());
        wakes.append(&mut self.awaiting_a_write);
        // With its object gone or replaced, the key has lost its state, and this step says nothing about a successor.
        let Some(state) = self.key_states.get_mut(&key) else { return wakes };
        match (outcome, &step) {
            (Outcome::Answer(answer), Step::Call(call) | Step::ReadSecret(call)) => {
                let content = self.cache.readable::<Content>(&key.id);
                if let Some(content) = content.filter(|content| content.meta.uid == call.content.uid) {
                    state.note_answer(&call.rpc, content, answer, now);
                }
            }
            (outcome, _) if !is_trusted && outcome.failure().is_none() => state.discard(&step),
            (outcome, _) => {
                state.finish(&key, &step, &outcome, began, now, &self.settings);
                // Whichever key asked, the reply is a live look at the content, which spares the call a read.
                if let Outcome::Object(Object::Content(content)) = &outcome {
                    let backend = Reconciler::Backend.of(content.meta.id.clone());
                    if self.role_of(&backend).is_some() {
                        self.key_state(&backend).see(&backend.id, &outcome, began, now);
                        wakes.insert(backend);
                    }
                }
                // Likewise, a member that its group has just made need not be read to know that it lives.
                if let Step::Write(Write::Create(Object::Snapshot(member))) = &step
                    && matches!(outcome, Outcome::Object(_))
                    && self.cache.object(&member.meta.id).is_some()
                {
                    let own = Reconciler::Snapshot.of(member.meta.id.clone());
                    self.key_state(&own).see(&own.id, &outcome, began, now);
                    wakes.insert(own);
                }
            }
        }
        if let Some(claim) = self.cache.readable(&key.id) {
            wake::claim_and_takers(&self.cache, claim, &mut wakes);
        }
        wakes
    }

    fn merge_reply(&mut self, RunningStep { step, known, .. }: &RunningStep, outcome: &Outcome) -> Wakes {
        let changes = match (outcome, step, known) {
            (Outcome::Object(object), ..) => Vec::from_iter(self.cache.put(object.clone())),
            // "Not found" says nothing of an object that has been made since the request left.
            (Outcome::Gone, _, Some(Known::Present(held))) => {
                Vec::from_iter(self.cache.mark_deleted(&held.meta().id, &held.meta().uid))
            }
            (Outcome::Listed(version, objects), Step::List(scope), _) => {
                if let (Kind::Snapshot(_), Some(takeover)) = (scope.kind, self.takeovers.get_mut(&Role::Controller)) {
                    takeover.listed.insert(scope.clone());
                }
                self.cache.merge_list(scope, *version, objects)
            }
            _ => Vec::new(),
        };
        // A read skips the versions in between, and one of those may have had the provisioner's finalizer.
        for [_, new] in changes.iter().filter(|_| !matches!(step, Step::Write(_))) {
            if let Some(Object::Snapshot(snapshot)) = new
                && snapshot.is_ready()
            {
                self.restored.insert(snapshot.meta.id.clone());
            }
        }
        self.absorb(changes)
    }

    fn key_state(&mut self, key: &Key) -> &mut KeyState {
        self.key_states.entry(key.clone()).or_insert(KeyState::NEW)
    }
}

/// Watches.
impl State {
    /// Stops all plans until [`State::end_listing`]. In between, every watched kind must be listed anew, and the claims
    /// must be no older than the snapshots: a list skips a restore's finalizer that came and went, but not its Pending claim.
    pub fn begin_listing(&mut self) {
        (self.trust, self.groups) = (Trust::Listing, Groups::Unknown);
        self.begin_epoch();
    }

    pub fn end_listing(&mut self, now: Now) -> Wakes {
        self.trust = Trust::Trusted;
        self.wake_all(|_| true, now)
    }

    /// With `On`, the group kinds must have been listed since groups were last `Unknown`.
    pub fn set_groups(&mut self, groups: Groups, now: Now) -> Wakes {
        if std::mem::replace(&mut self.groups, groups).is_on() {
            self.begin_epoch();
        }
        let mut wakes = Wakes::new();
        for kind in Kind::of_family(Family::Group).into_iter().filter(|_| groups == Groups::Off) {
            wakes.extend(self.apply_event(kind, WatchEvent::Listed(0, Vec::new())));
        }
        wakes.extend(self.wake_all(|_| true, now));
        wakes
    }

    pub fn apply_event(&mut self, kind: Kind, event: WatchEvent) -> Wakes {
        if event == WatchEvent::Renewed && self.trust == Trust::Trusted && self.cache.misses_a_deletion(kind) {
            self.trust = Trust::Contradicted;
        }
        let changes = self.cache.apply_event(kind, event);
        self.absorb(changes)
    }

    fn begin_epoch(&mut self) {
        self.epoch = self.epoch.wrapping_add(1);
        self.key_states.values_mut().for_each(KeyState::forget_replies);
    }

    fn absorb(&mut self, changes: Vec<Change>) -> Wakes {
        let mut wakes = Wakes::new();
        for change in &changes {
            self.note_restores(change);
            if self.takeovers.is_empty() {
                continue;
            }
            if let [Some(Object::Claim(old)), Some(Object::Claim(new))] = change
                && old.labels != new.labels
                && let Some(state) = self.key_states.get_mut(&Reconciler::Claim.of(old.meta.id.clone()))
            {
                state.protects_claim = false;
            }
            if let [Some(old), new] = change {
                self.age_key_states(old.meta(), new.as_ref().map(Object::meta));
                let id = &old.meta().id;
                let first = (id.clone(), Reconciler::Snapshot.of(Kind::Snapshot(Family::Single).named("")));
                let unblocked: Vec<_> =
                    self.blocked.range(first..).take_while(|(blocker, _)| blocker == id).cloned().collect();
                for entry in unblocked {
                    self.blocked.remove(&entry);
                    wakes.insert(entry.1);
                }
                if new.is_none() {
                    self.forget_empty_namespace(id);
                }
            }
            wake::changed(&self.cache, change, &mut wakes);
        }
        wakes
    }

    /// A standby does this too: it may take over in the middle of a restore.
    fn note_restores(&mut self, change: &Change) {
        match change {
            [Some(Object::Snapshot(gone)), None] => drop(self.restored.remove(&gone.meta.id)),
            [_, Some(Object::Snapshot(snapshot))] if snapshot.meta.has(names::PROVISIONER_RESTORING) => {
                self.restored.insert(snapshot.meta.id.clone());
            }
            // While the claim is Pending, the cache itself shows the restore.
            [Some(Object::Claim(old)), _] => {
                self.restored.extend(old.restores().filter(|snapshot| self.cache.object(snapshot).is_some()).cloned());
            }
            _ => {}
        }
    }

    fn age_key_states(&mut self, old: &Meta, new: Option<&Meta>) {
        for key in Key::all_of(&old.id) {
            match new.filter(|new| new.uid == old.uid) {
                None => drop(self.key_states.remove(&key)),
                // A deletion is new work. It need not sit out the old back-off, nor rely on what was listed before it.
                Some(new) if new.is_terminating() && !old.is_terminating() => {
                    if let Some(state) = self.key_states.get_mut(&key) {
                        state.backoff = None;
                        state.forget_lists();
                    }
                }
                Some(_) => {}
            }
        }
    }

    /// Namespaces come and go for as long as we lead, and must not leave anything behind in memory.
    fn forget_empty_namespace(&mut self, removed: &Id) {
        let Some(takeover) = self.takeovers.get_mut(&Role::Controller) else { return };
        let scopes = [Kind::Snapshot(Family::Single), Kind::Snapshot(Family::Group), Kind::Claim]
            .map(|kind| removed.neighbours(kind));
        if scopes.iter().all(|scope| self.cache.objects_in(scope.clone()).next().is_none()) {
            scopes.iter().for_each(|scope| _ = takeover.listed.remove(scope));
        }
    }
}

/// Leadership.
impl State {
    /// Starts to act as the controller. The last leader's writes can land for `pending` more.
    pub fn lead(&mut self, pending: Duration, now: Now) -> Wakes {
        self.take_over(Role::Controller, pending, now)
    }

    /// The same for a driver.
    pub fn serve(&mut self, name: Text, driver: Driver, pending: Duration, now: Now) -> Wakes {
        self.drivers.insert(name.clone(), driver);
        self.take_over(Role::Driver(name), pending, now)
    }

    /// It changes the reason that unready snapshots wait for.
    pub fn set_connected(&mut self, driver: Text, is_connected: bool) -> Wakes {
        match is_connected {
            true => self.connected.insert(driver),
            false => self.connected.remove(&driver),
        };
        let unready = self.cache.objects().filter_map(Snapshot::of).filter(|snapshot| !snapshot.is_ready());
        unready.flat_map(|snapshot| Key::all_of(&snapshot.meta.id)).collect()
    }

    /// Stops acting in a role. Returns for how long writes that got no answer can still land.
    pub fn resign(&mut self, role: &Role, now: Now) -> Duration {
        let keys: Vec<_> =
            self.key_states.keys().filter(|key| self.role_of(key).as_ref() == Some(role)).cloned().collect();
        let own = keys.iter().filter_map(|key| Some(self.key_states.remove(key)?.pending?.until)).max();
        if let Role::Driver(name) = role {
            self.drivers.remove(name);
        }
        let inherited = self.takeovers.remove(role).map(|takeover| takeover.pending_until);
        own.max(inherited).unwrap_or_default().saturating_sub(now.tick)
    }

    fn take_over(&mut self, role: Role, pending: Duration, now: Now) -> Wakes {
        let pending_until = if pending.is_zero() { Duration::ZERO } else { now.tick + pending };
        self.takeovers.insert(role.clone(), Takeover { pending_until, ..Takeover::default() });
        self.wake_all(|key| self.role_of(key).as_ref() == Some(&role), now)
    }

    /// Every key that has something to do, or to wait for.
    fn wake_all(&self, among: impl Fn(&Key) -> bool, now: Now) -> Wakes {
        if self.trust != Trust::Trusted || self.takeovers.is_empty() {
            return Wakes::new();
        }
        let keys = self.cache.objects().flat_map(|object| Key::all_of(&object.meta().id));
        let unsettled = keys.filter(|key| among(key) && self.plan(key, now) != Plan::Settled);
        unsettled.chain(self.key_states.keys().cloned()).collect()
    }
}

impl RunningStep {
    fn is_contradicted_by(&self, outcome: &Outcome) -> bool {
        match (outcome, &self.known) {
            (Outcome::Object(reply), Some(known)) => known.is_contradicted_by(reply),
            (Outcome::Listed(version, _), _) => Some(*version) < self.position,
            _ => false,
        }
    }
}
