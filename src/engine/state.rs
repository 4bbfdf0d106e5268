//! All that the engine knows, and how each piece of news changes it. No I/O, so the model check runs this very code.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::api::{Content, Family, GroupVersion, Kind, Meta, Object, Text};
use crate::cache::{Cache, Change, News};
use crate::plan::wake::{self, Wakes};
use crate::plan::{self, Driver, Job, Key, Memo, Now, Outcome, Plan, Settings, Step, Succession, View};

/// What one lease lets a process do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Half {
    Controller,
    Driver(Text),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    pub cache: Cache,
    pub memos: BTreeMap<Key, Memo>,
    pub settings: Arc<Settings>,
    /// Whether we act as the controller.
    pub controller: bool,
    /// The drivers that we act for.
    pub drivers: BTreeMap<Text, Driver>,
    pub successions: BTreeMap<Half, Succession>,
    /// Set once the cache holds the group kinds.
    pub groups: Option<GroupVersion>,
}

/// A step that has begun.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Flight {
    pub key: Key,
    pub step: Step,
    pub began: Duration,
    /// The UID that the step's target had then. "Not found" says nothing of an object made since.
    pub uid: Option<Text>,
}

impl State {
    /// The half that `key` belongs to, if we act for that.
    pub fn half_of(&self, key: &Key) -> Option<Half> {
        if key.id.kind.family() == Family::Group && self.groups.is_none() {
            return None;
        }
        if key.job != Job::Backend {
            return self.controller.then_some(Half::Controller);
        }
        let driver = &self.cache.readable::<Content>(&key.id)?.driver;
        self.drivers.contains_key(driver).then(|| Half::Driver(driver.clone()))
    }

    pub fn plan(&self, key: &Key, now: Now) -> Plan {
        let Some(half) = self.half_of(key) else { return Plan::Settled };
        let State { cache, memos, settings, drivers, successions, groups, .. } = self;
        let (memos, succession) = (Some(memos), successions.get(&half));
        plan::plan(&View { key, now, cache, memos, succession, settings, drivers, groups: *groups })
    }

    /// Call it when the plan is to wait or is settled.
    pub fn rest(&mut self, key: &Key, plan: &Plan, now: Now) {
        if *plan == Plan::Settled {
            self.memos.remove(key);
        } else if let Some(memo) = self.memos.get_mut(key) {
            memo.end_pass();
            memo.trouble.take_if(|trouble| trouble.retry_at <= now.tick);
        }
    }

    pub fn begin(&mut self, key: Key, step: Step, now: Now) -> Flight {
        self.memo(&key).begin(&step);
        let uid = step.target().and_then(|id| self.cache.object(id)).map(|object| object.meta().uid.clone());
        Flight { key, step, began: now.tick, uid }
    }

    pub fn finish(&mut self, Flight { key, step, began, uid }: Flight, outcome: Outcome, now: Now) -> Wakes {
        let changes = match (&outcome, step.target(), &step) {
            (Outcome::Object(object), ..) => Vec::from_iter(self.cache.put(object.clone())),
            (Outcome::Gone, Some(id), _) => Vec::from_iter(uid.and_then(|uid| self.cache.bury(id, &uid))),
            (Outcome::Listed(version, objects), _, Step::List(scope)) => {
                self.successions.entry(Half::Controller).and_modify(|succession| {
                    succession.listed.insert(scope.clone());
                });
                let present: BTreeSet<_> = objects.iter().map(|object| object.meta().id.clone()).collect();
                let mut changes = self.cache.hear(scope.kind, News::Page(objects.clone()));
                changes.extend(self.cache.keep_only(scope.clone(), *version, &present));
                changes
            }
            _ => Vec::new(),
        };
        let mut wakes = self.absorb(changes);
        wakes.insert(key.clone());
        // With its object gone or replaced, the key has lost its memo, and this step says nothing about a successor.
        let Some(memo) = self.memos.get_mut(&key) else { return wakes };
        match (outcome, &step) {
            (Outcome::Answer(answer), Step::Call(call) | Step::ReadSecret(call)) => {
                if let Some(content) =
                    self.cache.readable::<Content>(&key.id).filter(|content| content.meta.uid == call.content.uid)
                {
                    memo.note_answer(call.rpc.verb(), content, answer, now);
                }
            }
            (outcome, _) => {
                memo.finish(&key, &step, &outcome, began, now, &self.settings);
                // Whichever key asked, the reply is a live look at the content, which spares the call a read.
                if let Outcome::Object(Object::Content(content)) = &outcome {
                    let backend = Job::Backend.of(content.meta.id.clone());
                    if self.half_of(&backend).is_some() {
                        self.memo(&backend).see(&backend.id, began, now);
                        wakes.insert(backend);
                    }
                }
            }
        }
        // A snapshot's plan reads its claim's memo, and the reverse.
        if let Some(object) = self.cache.object(&key.id).filter(|_| matches!(key.job, Job::Snapshot | Job::Claim)) {
            wake::readers(&self.cache, object, &mut wakes);
        }
        wakes
    }

    pub fn hear(&mut self, kind: Kind, news: News) -> Wakes {
        let changes = self.cache.hear(kind, news);
        self.absorb(changes)
    }

    /// Starts to act as the controller. The last leader's writes can land for `doubt` more.
    pub fn lead(&mut self, doubt: Duration, now: Now) -> Wakes {
        self.controller = true;
        self.take_over(Half::Controller, doubt, now)
    }

    /// The same for a driver.
    pub fn serve(&mut self, name: Text, driver: Driver, doubt: Duration, now: Now) -> Wakes {
        self.drivers.insert(name.clone(), driver);
        self.take_over(Half::Driver(name), doubt, now)
    }

    /// Stops acting for a half. Returns for how long writes of its that got no answer can still land.
    pub fn resign(&mut self, half: &Half, now: Now) -> Duration {
        let keys: Vec<_> = self.memos.keys().filter(|key| self.half_of(key).as_ref() == Some(half)).cloned().collect();
        let until = keys.iter().filter_map(|key| Some(self.memos.remove(key)?.doubt?.until)).max();
        match half {
            Half::Controller => self.controller = false,
            Half::Driver(name) => drop(self.drivers.remove(name)),
        }
        let inherited = self.successions.remove(half).map(|succession| succession.doubt_until);
        until.max(inherited).unwrap_or_default().saturating_sub(now.tick)
    }

    pub fn start_groups(&mut self, version: GroupVersion, now: Now) -> Wakes {
        self.groups = Some(version);
        self.unsettled(|_| true, now)
    }

    fn take_over(&mut self, half: Half, doubt: Duration, now: Now) -> Wakes {
        let doubt_until = if doubt.is_zero() { Duration::ZERO } else { now.tick + doubt };
        self.successions.insert(half.clone(), Succession { doubt_until, ..Succession::default() });
        self.unsettled(|key| self.half_of(key).as_ref() == Some(&half), now)
    }

    fn unsettled(&self, among: impl Fn(&Key) -> bool, now: Now) -> Wakes {
        let keys = self.cache.objects().flat_map(|object| wake::own_keys(&object.meta().id));
        keys.filter(|key| among(key) && self.plan(key, now) != Plan::Settled).collect()
    }

    fn memo(&mut self, key: &Key) -> &mut Memo {
        self.memos.entry(key.clone()).or_insert(Memo::NEW)
    }

    fn absorb(&mut self, changes: Vec<Change>) -> Wakes {
        let mut wakes = Wakes::new();
        if !self.controller && self.drivers.is_empty() {
            return wakes;
        }
        for change in &changes {
            if let [Some(old), new] = change {
                self.age_memos(old.meta(), new.as_ref().map(Object::meta));
            }
            change.iter().flatten().for_each(|object| wake::readers(&self.cache, object, &mut wakes));
        }
        wakes
    }

    fn age_memos(&mut self, old: &Meta, new: Option<&Meta>) {
        for key in wake::own_keys(&old.id) {
            match new.filter(|new| new.uid == old.uid) {
                None => drop(self.memos.remove(&key)),
                // A deletion is new work, which need not sit out the back-off of the old.
                Some(new) if new.is_terminating() && !old.is_terminating() => {
                    self.memos.entry(key).and_modify(|memo| memo.trouble = None);
                }
                Some(_) => {}
            }
        }
    }
}
