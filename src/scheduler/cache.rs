//! The cluster as the watches last showed it.

use std::collections::BTreeMap;

use crate::records::{Claim, Namespace, Schedule, ScheduleId, Snapshot};
use crate::resource::Resource;
use operations::schedule::api::ScheduleKind;
use snapshot_core::api::{Family, Text};

/// An object's namespace and name.
pub type Key = (Text, Text);

#[derive(Default)]
pub struct Cache {
    pub schedules: Store<Schedule>,
    pub cluster_schedules: Store<Schedule>,
    pub namespaces: Store<Namespace>,
    pub claims: Store<Claim>,
    pub snapshots: Store<Snapshot>,
    pub groups: Store<Snapshot>,
    /// Whether anything has happened since the reconciler last looked.
    pub has_changed: bool,
}

/// The objects of one kind, by namespace and name.
pub struct Store<T> {
    /// Where the kind is served. None until it has been listed whole, and from when its watch fails.
    pub listed: Option<Resource>,
    records: BTreeMap<Key, T>,
}

impl Cache {
    /// Until it is, a PVC that the cache lacks may exist, and nothing may be planned.
    pub fn is_filled(&self) -> bool {
        self.namespaces.listed.is_some() && self.claims.listed.is_some() && self.snapshots.listed.is_some()
    }

    pub fn of_family(&self, family: Family) -> &Store<Snapshot> {
        family.pick(&self.snapshots, &self.groups)
    }

    pub fn all_schedules(&self) -> impl Iterator<Item = &Schedule> {
        self.schedules.iter().chain(self.cluster_schedules.iter()).map(|(_, schedule)| schedule)
    }

    /// None once it has been edited or deleted.
    pub fn schedule(&self, id: &ScheduleId) -> Option<&Schedule> {
        let store = if id.kind == ScheduleKind::Cluster { &self.cluster_schedules } else { &self.schedules };
        store.get(&id.namespace, &id.name).filter(|schedule| *schedule.id == *id)
    }
}

impl Store<Snapshot> {
    /// The snapshots of one PVC are neighbours by name. Sharing one copy of their source halves the cache.
    pub fn with_shared_source(&self, key: &Key, snapshot: Snapshot) -> Snapshot {
        let neighbours = [self.records.range(..key).next_back(), self.records.range(key..).next()];
        match neighbours.into_iter().flatten().find(|(_, neighbour)| neighbour.source == snapshot.source) {
            Some((_, twin)) => Snapshot { source: twin.source.clone(), ..snapshot },
            None => snapshot,
        }
    }
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Store { listed: None, records: BTreeMap::new() }
    }
}

impl<T> Store<T> {
    pub fn set(&mut self, key: Key, record: Option<T>) {
        match record {
            Some(record) => self.records.insert(key, record),
            None => self.records.remove(&key),
        };
    }

    pub fn get(&self, namespace: &Text, name: &Text) -> Option<&T> {
        self.records.get(&(namespace.clone(), name.clone()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &T)> {
        self.records.iter()
    }

    /// Those of a namespace whose names begin with `prefix`, each with its name.
    pub fn named<'a>(&'a self, namespace: &Text, prefix: &str) -> impl Iterator<Item = (&'a Text, &'a T)> + use<'a, T> {
        let start = (namespace.clone(), Text::from(prefix));
        let from_there = self.records.range(start.clone()..);
        let matches = from_there.take_while(move |(key, _)| key.0 == start.0 && key.1.starts_with(&*start.1));
        matches.map(|((_, name), record)| (name, record))
    }
}
