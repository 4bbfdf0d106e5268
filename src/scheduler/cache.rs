//! The cluster as the watches last showed it, and what has changed in it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::records::{Claim, Content, Namespace, Schedule, ScheduleId, Snapshot};
use crate::resource::Resource;
use operations::cluster::object::Object;
use operations::commands::schedule::api::ScheduleKind;
use snapshot_core::api::text::shared;
use snapshot_core::api::{Family, Text, Uid};

/// An object's namespace and name.
pub type Key = (Text, Text);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Watched {
    Schedules(ScheduleKind),
    Namespaces,
    Claims,
    Snapshots(Family),
    Contents(Family),
}

/// The snapshots of one PVC name, or the groups of one namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SeriesKey {
    pub namespace: Text,
    /// None for the groups.
    pub claim: Option<Text>,
}

#[derive(Default)]
pub struct Cache {
    /// Where each kind is served, once it has been listed whole and until its watch fails.
    listed: HashMap<Watched, Resource>,
    forbidden: HashSet<Watched>,
    /// A ClusterSnapshotSchedule has an empty namespace.
    pub schedules: BTreeMap<Key, Schedule>,
    pub namespaces: BTreeMap<Text, Namespace>,
    pub claims: BTreeMap<Key, Claim>,
    /// For each PVC that is being restored, its snapshot.
    restores: BTreeMap<Key, Key>,
    snapshots: [BTreeMap<Key, Snapshot>; 2],
    /// The names of the snapshots of each series.
    series: BTreeMap<SeriesKey, BTreeSet<Text>>,
    /// Where each snapshot is kept, by its UID.
    places: [BTreeMap<Uid, Text>; 2],
    pub changes: Changes,
}

/// Since the reconciler last looked.
#[derive(Default)]
pub struct Changes {
    pub any: bool,
    pub everything: bool,
    pub series: BTreeSet<SeriesKey>,
}

impl SeriesKey {
    /// It comes before all others of its namespace.
    pub fn of_groups(namespace: &Text) -> SeriesKey {
        SeriesKey { namespace: namespace.clone(), claim: None }
    }

    pub fn of_claim((namespace, name): &Key) -> SeriesKey {
        SeriesKey { namespace: namespace.clone(), claim: Some(name.clone()) }
    }

    fn of_snapshot((namespace, _): &Key, snapshot: &Snapshot) -> SeriesKey {
        SeriesKey { namespace: namespace.clone(), claim: snapshot.source.only_claim().map(|claim| claim.name.clone()) }
    }
}

impl Changes {
    pub fn note(&mut self, key: SeriesKey) {
        self.any = true;
        if !self.everything {
            self.series.insert(key);
        }
    }

    fn note_everything(&mut self) {
        *self = Changes { any: true, everything: true, series: BTreeSet::new() };
    }
}

impl Cache {
    /// Until it is, a PVC that the cache lacks may exist, and nothing may be planned.
    pub fn is_filled(&self) -> bool {
        let needed = [Watched::Namespaces, Watched::Claims, Watched::Snapshots(Family::Single)];
        needed.into_iter().all(|watched| self.listed(watched).is_some())
    }

    pub fn listed(&self, watched: Watched) -> Option<&Resource> {
        self.listed.get(&watched)
    }

    pub fn is_forbidden(&self, watched: Watched) -> bool {
        self.forbidden.contains(&watched)
    }

    /// None once it has been edited or deleted.
    pub fn schedule(&self, id: &ScheduleId) -> Option<&Schedule> {
        self.schedules.get(&(id.namespace.clone(), id.name.clone())).filter(|schedule| *schedule.id == *id)
    }

    pub fn claim(&self, namespace: &Text, name: &Text) -> Option<&Claim> {
        self.claims.get(&(namespace.clone(), name.clone()))
    }

    pub fn claims_in<'a>(&'a self, namespace: &Text) -> impl Iterator<Item = (&'a Key, &'a Claim)> + use<'a> {
        let namespace = namespace.clone();
        self.claims.range((namespace.clone(), Text::default())..).take_while(move |(key, _)| key.0 == namespace)
    }

    /// Those that have a snapshot.
    pub fn series_in<'a>(&'a self, namespace: &'a Text) -> impl Iterator<Item = &'a SeriesKey> {
        let from_there = self.series.range(SeriesKey::of_groups(namespace)..).map(|(key, _)| key);
        from_there.take_while(move |key| key.namespace == *namespace)
    }

    /// Of every schedule, each with its name.
    pub fn snapshots_of(&self, key: &SeriesKey) -> Vec<(&Text, &Snapshot)> {
        let family = if key.claim.is_some() { Family::Single } else { Family::Group };
        let names = self.series.get(key).filter(|_| self.listed(Watched::Snapshots(family)).is_some());
        let find =
            |name| Some((name, self.snapshots[family as usize].get(&(key.namespace.clone(), Text::clone(name)))?));
        names.into_iter().flatten().filter_map(find).collect()
    }

    pub fn place(&self, snapshot: &Snapshot) -> Option<&str> {
        self.places[snapshot.source.family as usize].get(&snapshot.uid).map(|place| &**place)
    }

    pub fn is_restored(&self, namespace: &Text, name: &Text) -> bool {
        self.restores.values().any(|snapshot| snapshot.0 == *namespace && snapshot.1 == *name)
    }

    pub fn complete(&mut self, watched: Watched, resource: Resource) {
        self.listed.insert(watched, resource);
        self.forbidden.remove(&watched);
        self.changes.note_everything();
    }

    /// After its watch has failed.
    pub fn forget(&mut self, watched: Watched, is_forbidden: bool) {
        let is_news = if is_forbidden { self.forbidden.insert(watched) } else { self.forbidden.remove(&watched) };
        if self.listed.remove(&watched).is_some() || is_news {
            self.changes.note_everything();
        }
        match watched {
            Watched::Schedules(kind) => self.schedules.retain(|_, schedule| schedule.id.kind != kind),
            Watched::Namespaces => self.namespaces.clear(),
            Watched::Claims => (self.claims, self.restores) = Default::default(),
            Watched::Snapshots(family) => {
                self.snapshots[family as usize].clear();
                self.series.retain(|key, _| key.claim.is_some() != (family == Family::Single));
            }
            Watched::Contents(family) => self.places[family as usize].clear(),
        }
    }

    pub fn put(&mut self, watched: Watched, object: &Object) {
        self.change(watched, object, true);
    }

    pub fn remove(&mut self, watched: Watched, object: &Object) {
        self.change(watched, object, false);
    }

    fn change(&mut self, watched: Watched, object: &Object, exists: bool) {
        let key: Key = (shared(&object.metadata.namespace), object.metadata.name.as_str().into());
        let live = exists.then_some(object);
        match watched {
            Watched::Schedules(kind) => {
                set(&mut self.schedules, key, live.and_then(|object| Schedule::read(kind, object)));
                self.changes.any = true;
            }
            Watched::Namespaces => {
                let namespace = live.map(Namespace::read);
                if self.namespaces.get(&key.1) != namespace.as_ref() {
                    set(&mut self.namespaces, key.1, namespace);
                    self.changes.note_everything();
                }
            }
            Watched::Claims => {
                self.changes.note(SeriesKey::of_claim(&key));
                self.changes.note(SeriesKey::of_groups(&key.0));
                if let Some(snapshot) = set(&mut self.restores, key.clone(), live.and_then(Claim::restores)) {
                    self.note_snapshot(Family::Single, &snapshot);
                }
                set(&mut self.claims, key, live.map(Claim::read));
            }
            Watched::Snapshots(family) => {
                self.set_snapshot(family, key, live.and_then(|object| Snapshot::read(family, object)));
            }
            Watched::Contents(family) => {
                if let Some(Content { snapshot, snapshot_uid, place }) = Content::read(object) {
                    set(&mut self.places[family as usize], snapshot_uid, exists.then_some(place));
                    self.note_snapshot(family, &snapshot);
                }
            }
        }
    }

    fn note_snapshot(&mut self, family: Family, key: &Key) {
        if let Some(snapshot) = self.snapshots[family as usize].get(key) {
            self.changes.note(SeriesKey::of_snapshot(key, snapshot));
        }
    }

    fn set_snapshot(&mut self, family: Family, key: Key, snapshot: Option<Snapshot>) {
        let all = &mut self.snapshots[family as usize];
        if let Some(old) = all.remove(&key) {
            let series = SeriesKey::of_snapshot(&key, &old);
            if self.series.get_mut(&series).is_some_and(|names| names.remove(&key.1) && names.is_empty()) {
                self.series.remove(&series);
            }
            self.changes.note(series);
        }
        let Some(mut snapshot) = snapshot else { return };
        // The snapshots of one PVC are neighbours by name. Sharing one copy of their source halves the cache.
        let neighbours = [all.range(..&key).next_back(), all.range(&key..).next()];
        if let Some((_, twin)) = neighbours.into_iter().flatten().find(|(_, other)| other.source == snapshot.source) {
            snapshot.source = twin.source.clone();
        }
        let series = SeriesKey::of_snapshot(&key, &snapshot);
        self.series.entry(series.clone()).or_default().insert(key.1.clone());
        self.changes.note(series);
        all.insert(key, snapshot);
    }
}

/// Returns what was there.
fn set<K: Ord, T>(map: &mut BTreeMap<K, T>, key: K, record: Option<T>) -> Option<T> {
    match record {
        Some(record) => map.insert(key, record),
        None => map.remove(&key),
    }
}
