//! The controller's plan, played on a copy of the cache.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::domain::survey::Survey;
use snapshot_core::api::{Content, Id, Kind, Meta, Object, Policy, Record, Snapshot, Text, Timestamp, names};
use snapshot_core::cache::Cache;
use snapshot_core::drivers::Copies;
use snapshot_core::plan::{self, Driver, Groups, Key, Now, Plan, Reason, Reconciler, Rpc, Settings, Step, View, Write};

pub struct Forecast {
    pub cache: Cache,
    now: Timestamp,
    groups: Groups,
    settings: Settings,
    drivers: BTreeMap<Text, Driver>,
    copies: Copies,
}

/// What our controller and sidecar would do about the deletions that have been asked for.
#[derive(Debug, Default, PartialEq)]
pub struct Deletions {
    /// The objects that would go.
    pub gone: Vec<Id>,
    /// By content, the backend snapshots that would go. Empty for one that the driver would have to name first.
    pub backend: BTreeMap<Id, Vec<Text>>,
    /// The young contents that would go, on the backend too, if history shows that their snapshot was deleted.
    pub if_raced: Vec<Id>,
}

impl Forecast {
    /// More than any plan takes. It keeps a plan that goes round in circles from hanging a command.
    pub const MOST_STEPS: usize = 1000;

    pub fn new(survey: &Survey, now: Timestamp) -> Forecast {
        let cache = survey.cache.clone();
        Forecast {
            cache,
            now,
            groups: survey.groups.map_or(Groups::Off, Groups::On),
            settings: Settings::default(),
            drivers: BTreeMap::new(),
            copies: Copies::Seen(survey.copies.values().flat_map(Copies::seen).cloned().collect()),
        }
    }

    pub fn plan(&self, key: &Key) -> Plan {
        plan::plan(&self.view(key))
    }

    pub fn restore_hold(&self, snapshot: &Snapshot) -> Option<Reason> {
        plan::restore_hold(&self.cache, &snapshot.meta.id)
    }

    /// What a content waits for by itself, apart from its snapshot.
    pub fn wait_of(&self, content: &Content) -> Option<Reason> {
        let drivers = BTreeMap::from([(content.driver.clone(), Driver { lists: true, busy: false })]);
        Key::all_of(&content.meta.id).find_map(|key| match plan::plan(&View { drivers: &drivers, ..self.view(&key) }) {
            Plan::Wait(wait) if wait.reason != Reason::NextCall => Some(wait.reason),
            _ => None,
        })
    }

    fn view<'a>(&'a self, key: &'a Key) -> View<'a> {
        let Forecast { cache, settings, drivers, .. } = self;
        let now = Now { tick: Duration::ZERO, wall: self.now };
        View { key, now, cache, leader: None, settings, drivers, groups: self.groups, copies: Some(&self.copies) }
    }

    /// As the API server would.
    pub fn apply(&mut self, write: Write) {
        let now = self.now;
        match write {
            Write::Create(object) => {
                self.store(object, |meta| meta.uid = format!("uid of {}", meta.id).as_str().into())
            }
            Write::Update { to, .. } | Write::Status { to, .. } => self.store(to, |_| {}),
            Write::Delete(meta) => self.edit(&meta.id, |meta| meta.deleted = meta.deleted.or(Some(now.into()))),
        }
    }

    fn edit(&mut self, id: &Id, change: impl FnOnce(&mut Meta)) {
        if let Some(object) = self.cache.object(id).cloned() {
            self.store(object, change);
        }
    }

    fn store(&mut self, mut object: Object, change: impl FnOnce(&mut Meta)) {
        let meta = match &mut object {
            Object::Snapshot(snapshot) => &mut Arc::make_mut(snapshot).meta,
            Object::Content(content) => &mut Arc::make_mut(content).meta,
            Object::Claim(claim) => &mut Arc::make_mut(claim).meta,
            // No plan writes these.
            Object::Class(_) | Object::Volume(_) | Object::Node(_) | Object::Unreadable(_) => return,
        };
        change(meta);
        meta.version = meta.version.saturating_add(1);
        if meta.is_terminating() && meta.finalizers.is_empty() {
            self.cache.mark_deleted(&meta.id, &meta.uid);
        } else {
            self.cache.put(object);
        }
    }

    /// Plays every deletion to its end, with drivers that do as they are asked.
    pub fn deletions(survey: &Survey, now: Timestamp) -> Deletions {
        let mut forecast = Forecast::new(survey, now);
        let contents = survey.cache.objects().filter_map(Content::of);
        forecast.drivers =
            contents.map(|content| (content.driver.clone(), Driver { lists: true, busy: false })).collect();
        let mut backend = BTreeMap::new();
        // A group deletes one member in each round.
        for _ in 0..Self::MOST_STEPS + survey.cache.objects().count() {
            let keys: Vec<_> = forecast.cache.objects().map(Object::meta).flat_map(deletion_keys).collect();
            if keys.iter().filter(|key| forecast.advance(key, &mut backend)).count() == 0 {
                break;
            }
        }
        let ids = survey.cache.objects().map(|object| &object.meta().id);
        let may_have_raced = |content: &&Content| {
            let is_orphan = matches!(forecast.wait_of(content), Some(Reason::Orphaned(_) | Reason::NoConsent(_)));
            is_orphan && content.policy == Policy::Delete && plan::history_may_tell(content, now)
        };
        let if_raced = forecast.cache.objects().filter_map(Content::of).filter(may_have_raced);
        let if_raced = if_raced.map(|content| content.meta.id.clone()).collect();
        Deletions { gone: ids.filter(|id| forecast.cache.object(id).is_none()).cloned().collect(), backend, if_raced }
    }

    /// Takes one step, if there is one.
    fn advance(&mut self, key: &Key, backend: &mut BTreeMap<Id, Vec<Text>>) -> bool {
        let Plan::Do(action) = self.plan(key) else { return false };
        let call = match action.step {
            Step::Write(write) => {
                self.apply(write);
                return true;
            }
            Step::Call(call) | Step::ReadSecret(call) => call,
            Step::Read(_) | Step::List(_) | Step::ListCopies(_) | Step::ReadHistory(_) => return false,
        };
        let Some(content) = self.cache.readable::<Content>(&key.id).cloned() else { return false };
        match call.rpc {
            Rpc::Delete { .. } => {}
            Rpc::Create { .. } if content.has_call_in_doubt() && content.policy == Policy::Retain => {
                // The answer is all that the content still waits for.
                self.store(Content { being_created: false, ..content }.into(), |_| {});
                return true;
            }
            Rpc::Create { .. } if content.being_deleted && content.policy == Policy::Delete => {}
            Rpc::Create { .. } | Rpc::Get { .. } => return false,
        }
        self.edit(&key.id, |meta| meta.remove(content.finalizer()));
        backend.insert(key.id.clone(), content.handles().cloned().collect()).is_none()
    }
}

fn deletion_keys(meta: &Meta) -> impl Iterator<Item = Key> {
    let reconcilers: &[Reconciler] = match meta.id.kind {
        Kind::Snapshot(_) if meta.is_terminating() => &[Reconciler::Snapshot],
        Kind::Content(_) if meta.is_terminating() => &[Reconciler::Content, Reconciler::Backend],
        Kind::Claim if meta.has(names::CLAIM_AS_SOURCE) => &[Reconciler::Claim],
        _ => &[],
    };
    reconcilers.iter().map(|reconciler| reconciler.of(meta.id.clone()))
}
