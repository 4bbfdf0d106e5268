//! All that the engine knows, and how each piece of news changes it. No I/O, so the model check runs this very code.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::api::{Content, Family, GroupApiVersion, Kind, Meta, Object, Text};
use crate::cache::{Cache, Change, WatchEvent};
use crate::plan::wake::{self, Wakes};
use crate::plan::{self, Driver, Key, KeyState, Now, Outcome, Plan, Reconciler, Settings, Step, Takeover, View};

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

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    pub cache: Cache,
    pub key_states: BTreeMap<Key, KeyState>,
    pub settings: Arc<Settings>,
    /// Whether we act as the controller.
    pub controller: bool,
    /// The drivers that we act for.
    pub drivers: BTreeMap<Text, Driver>,
    pub takeovers: BTreeMap<Role, Takeover>,
    /// Set once the cache holds the group kinds.
    pub groups: Option<GroupApiVersion>,
}

/// A step that has begun.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RunningStep {
    pub key: Key,
    pub step: Step,
    pub began: Duration,
    /// The UID that the step's target had then. "Not found" says nothing of an object made since.
    pub uid: Option<Text>,
}

impl State {
    /// The half that `key` belongs to, if we act for that.
    pub fn role_of(&self, key: &Key) -> Option<Role> {
        if key.id.kind.family() == Family::Group && self.groups.is_none() {
            return None;
        }
        if key.reconciler != Reconciler::Backend {
            return self.controller.then_some(Role::Controller);
        }
        let driver = &self.cache.readable::<Content>(&key.id)?.driver;
        self.drivers.contains_key(driver).then(|| Role::Driver(driver.clone()))
    }

    pub fn plan(&self, key: &Key, now: Now) -> Plan {
        let Some(role) = self.role_of(key) else { return Plan::Settled };
        let State { cache, key_states, settings, drivers, takeovers, groups, .. } = self;
        let (key_states, takeover) = (Some(key_states), takeovers.get(&role));
        plan::plan(&View { key, now, cache, key_states, takeover, settings, drivers, groups: *groups })
    }

    /// Call it when the plan is to wait or is settled.
    pub fn rest(&mut self, key: &Key, plan: &Plan, now: Now) {
        if *plan == Plan::Settled {
            self.key_states.remove(key);
        } else if let Some(key_state) = self.key_states.get_mut(key) {
            key_state.end_pass();
            key_state.backoff.take_if(|backoff| backoff.retry_at <= now.tick);
        }
    }

    pub fn begin(&mut self, key: Key, step: Step, now: Now) -> RunningStep {
        self.key_state(&key).begin(&step);
        let uid = step.target().and_then(|id| self.cache.object(id)).map(|object| object.meta().uid.clone());
        RunningStep { key, step, began: now.tick, uid }
    }

    pub fn finish(&mut self, RunningStep { key, step, began, uid }: RunningStep, outcome: Outcome, now: Now) -> Wakes {
        let changes = match (&outcome, step.target(), &step) {
            (Outcome::Object(object), ..) => Vec::from_iter(self.cache.put(object.clone())),
            (Outcome::Gone, Some(id), _) => Vec::from_iter(uid.and_then(|uid| self.cache.mark_deleted(id, &uid))),
            (Outcome::Listed(version, objects), _, Step::List(scope)) => {
                self.takeovers.entry(Role::Controller).and_modify(|takeover| {
                    takeover.listed.insert(scope.clone());
                });
                let present: BTreeSet<_> = objects.iter().map(|object| object.meta().id.clone()).collect();
                let mut changes = self.cache.apply_event(scope.kind, WatchEvent::Page(objects.clone()));
                changes.extend(self.cache.keep_only(scope.clone(), *version, &present));
                changes
            }
            _ => Vec::new(),
        };
        let mut wakes = self.absorb(changes);
        wakes.insert(key.clone());
        // With its object gone or replaced, the key has lost its memo, and this step says nothing about a successor.
        let Some(key_state) = self.key_states.get_mut(&key) else { return wakes };
        match (outcome, &step) {
            (Outcome::Answer(answer), Step::Call(call) | Step::ReadSecret(call)) => {
                if let Some(content) =
                    self.cache.readable::<Content>(&key.id).filter(|content| content.meta.uid == call.content.uid)
                {
                    key_state.note_answer(call.rpc.verb(), content, answer, now);
                }
            }
            (outcome, _) => {
                key_state.finish(&key, &step, &outcome, began, now, &self.settings);
                // Whichever key asked, the reply is a live look at the content, which spares the call a read.
                if let Outcome::Object(Object::Content(content)) = &outcome {
                    let backend = Reconciler::Backend.of(content.meta.id.clone());
                    if self.role_of(&backend).is_some() {
                        self.key_state(&backend).see(&backend.id, began, now);
                        wakes.insert(backend);
                    }
                }
            }
        }
        // A snapshot's plan reads its claim's memo, and the reverse.
        if let Some(object) =
            self.cache.object(&key.id).filter(|_| matches!(key.reconciler, Reconciler::Snapshot | Reconciler::Claim))
        {
            wake::readers(&self.cache, object, &mut wakes);
        }
        wakes
    }

    pub fn apply_event(&mut self, kind: Kind, event: WatchEvent) -> Wakes {
        let changes = self.cache.apply_event(kind, event);
        self.absorb(changes)
    }

    /// Starts to act as the controller. The last leader's writes can land for `doubt` more.
    pub fn lead(&mut self, doubt: Duration, now: Now) -> Wakes {
        self.controller = true;
        self.take_over(Role::Controller, doubt, now)
    }

    /// The same for a driver.
    pub fn serve(&mut self, name: Text, driver: Driver, doubt: Duration, now: Now) -> Wakes {
        self.drivers.insert(name.clone(), driver);
        self.take_over(Role::Driver(name), doubt, now)
    }

    /// Stops acting for a half. Returns for how long writes of its that got no answer can still land.
    pub fn resign(&mut self, role: &Role, now: Now) -> Duration {
        let keys: Vec<_> =
            self.key_states.keys().filter(|key| self.role_of(key).as_ref() == Some(role)).cloned().collect();
        let until = keys.iter().filter_map(|key| Some(self.key_states.remove(key)?.doubt?.until)).max();
        match role {
            Role::Controller => self.controller = false,
            Role::Driver(name) => drop(self.drivers.remove(name)),
        }
        let inherited = self.takeovers.remove(role).map(|takeover| takeover.doubt_until);
        until.max(inherited).unwrap_or_default().saturating_sub(now.tick)
    }

    pub fn start_groups(&mut self, version: GroupApiVersion, now: Now) -> Wakes {
        self.groups = Some(version);
        self.unsettled(|_| true, now)
    }

    fn take_over(&mut self, role: Role, doubt: Duration, now: Now) -> Wakes {
        let doubt_until = if doubt.is_zero() { Duration::ZERO } else { now.tick + doubt };
        self.takeovers.insert(role.clone(), Takeover { doubt_until, ..Takeover::default() });
        self.unsettled(|key| self.role_of(key).as_ref() == Some(&role), now)
    }

    fn unsettled(&self, among: impl Fn(&Key) -> bool, now: Now) -> Wakes {
        let keys = self.cache.objects().flat_map(|object| wake::own_keys(&object.meta().id));
        keys.filter(|key| among(key) && self.plan(key, now) != Plan::Settled).collect()
    }

    fn key_state(&mut self, key: &Key) -> &mut KeyState {
        self.key_states.entry(key.clone()).or_insert(KeyState::NEW)
    }

    fn absorb(&mut self, changes: Vec<Change>) -> Wakes {
        let mut wakes = Wakes::new();
        if !self.controller && self.drivers.is_empty() {
            return wakes;
        }
        for change in &changes {
            if let [Some(old), new] = change {
                self.age_key_states(old.meta(), new.as_ref().map(Object::meta));
            }
            change.iter().flatten().for_each(|object| wake::readers(&self.cache, object, &mut wakes));
        }
        wakes
    }

    fn age_key_states(&mut self, old: &Meta, new: Option<&Meta>) {
        for key in wake::own_keys(&old.id) {
            match new.filter(|new| new.uid == old.uid) {
                None => drop(self.key_states.remove(&key)),
                // A deletion is new work, which need not sit out the back-off of the old.
                Some(new) if new.is_terminating() && !old.is_terminating() => {
                    self.key_states.entry(key).and_modify(|key_state| key_state.backoff = None);
                }
                Some(_) => {}
            }
        }
    }
}
