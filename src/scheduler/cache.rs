//! The cluster as the watches last showed it, and what has changed in it.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::decode::Decoded;
use crate::records::{Claim, Content, Namespace, Schedule, ScheduleId, Snapshot, key};
use api::schedule::{self, ScheduleKind};
use api::{GroupVersion, VolumeGroupSnapshot, VolumeGroupSnapshotContent, VolumeSnapshot, VolumeSnapshotContent};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{self as core, PersistentVolumeClaim};
use kube::Resource;
use snapshot_core::api::{Family, Text, Uid};

/// An object's namespace and name.
pub type Key = (Text, Text);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Watched {
    Schedules(ScheduleKind),
    Namespaces,
    Claims,
    Thaws,
    Snapshots(Family),
    Contents(Family),
}

/// Where the snapshots of a family are served.
#[derive(Clone, Copy, Debug)]
pub enum SnapshotApi {
    Single,
    Group(GroupVersion),
}

/// A kind that the cache keeps.
pub trait Cached: Resource + Sized {
    fn watched(of: &Self::DynamicType) -> Watched;

    fn store(cache: &mut Cache, of: &Self::DynamicType, decoded: &Decoded<Self>, exists: bool);

    /// After the last object of a list.
    fn complete(cache: &mut Cache, of: &Self::DynamicType) {
        cache.complete(Self::watched(of));
    }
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
    /// The kinds that have been listed whole, and whose watch has not failed since.
    listed: HashSet<Watched>,
    group_version: Option<GroupVersion>,
    forbidden: HashSet<Watched>,
    /// A ClusterSnapshotSchedule has an empty namespace.
    pub schedules: BTreeMap<Key, Schedule>,
    pub namespaces: BTreeMap<Text, Namespace>,
    pub claims: BTreeMap<Key, Claim>,
    /// The thaws that are owed, by anyone.
    pub thaws: BTreeMap<Key, quiesce::Record>,
    /// For each PVC that is being restored, its snapshot.
    restores: BTreeMap<Key, Key>,
    snapshots: [BTreeMap<Key, Snapshot>; 2],
    /// The names of the snapshots of each series.
    series: BTreeMap<SeriesKey, BTreeSet<Text>>,
    /// Where each snapshot is kept, by its UID.
    places: [BTreeMap<Uid, (Text, bool)>; 2],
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
        SeriesKey { namespace: namespace.clone(), claim: snapshot.marks.only_claim().map(|claim| claim.name.clone()) }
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
        needed.into_iter().all(|watched| self.is_listed(watched))
    }

    pub fn is_listed(&self, watched: Watched) -> bool {
        self.listed.contains(&watched)
    }

    pub fn snapshot_api(&self, family: Family) -> Option<SnapshotApi> {
        let api = family.pick(Some(SnapshotApi::Single), self.group_version.map(SnapshotApi::Group));
        api.filter(|_| self.is_listed(Watched::Snapshots(family)))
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
        let names = self.series.get(key).filter(|_| self.is_listed(Watched::Snapshots(family)));
        let find =
            |name| Some((name, self.snapshots[family as usize].get(&(key.namespace.clone(), Text::clone(name)))?));
        names.into_iter().flatten().filter_map(find).collect()
    }

    pub fn place(&self, snapshot: &Snapshot) -> Option<&str> {
        self.places[snapshot.marks.family as usize].get(&snapshot.uid).map(|(place, _)| &**place)
    }

    /// Whether its content would outlast it, or may, as none is known.
    pub fn would_leave_content(&self, snapshot: &Snapshot) -> bool {
        self.places[snapshot.marks.family as usize]
            .get(&snapshot.uid)
            .map_or(snapshot.state == retention::attempt::State::Ready, |(_, would_stay)| *would_stay)
    }

    pub fn is_restored(&self, namespace: &Text, name: &Text) -> bool {
        self.restores.values().any(|snapshot| snapshot.0 == *namespace && snapshot.1 == *name)
    }

    pub fn complete(&mut self, watched: Watched) {
        self.listed.insert(watched);
        self.forbidden.remove(&watched);
        self.changes.note_everything();
    }

    /// After its watch has failed.
    pub fn forget(&mut self, watched: Watched, is_forbidden: bool) {
        let is_news = if is_forbidden { self.forbidden.insert(watched) } else { self.forbidden.remove(&watched) };
        if self.listed.remove(&watched) || is_news {
            self.changes.note_everything();
        }
        match watched {
            Watched::Schedules(kind) => self.schedules.retain(|_, schedule| schedule.id.kind != kind),
            Watched::Namespaces => self.namespaces.clear(),
            Watched::Thaws => self.thaws.clear(),
            Watched::Claims => (self.claims, self.restores) = Default::default(),
            Watched::Snapshots(family) => {
                self.snapshots[family as usize].clear();
                self.series.retain(|key, _| key.claim.is_some() != (family == Family::Single));
            }
            Watched::Contents(family) => self.places[family as usize].clear(),
        }
    }

    fn set_content(&mut self, family: Family, content: Option<Content>, exists: bool) {
        if let Some(Content { snapshot, snapshot_uid, place, would_stay }) = content {
            set(&mut self.places[family as usize], snapshot_uid, exists.then_some((place, would_stay)));
            self.note_snapshot(family, &snapshot);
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
        if let Some((_, twin)) = neighbours.into_iter().flatten().find(|(_, other)| other.marks == snapshot.marks) {
            snapshot.marks = twin.marks.clone();
        }
        let series = SeriesKey::of_snapshot(&key, &snapshot);
        self.series.entry(series.clone()).or_default().insert(key.1.clone());
        self.changes.note(series);
        all.insert(key, snapshot);
    }
}

impl Cached for schedule::Schedule {
    fn watched(kind: &ScheduleKind) -> Watched {
        Watched::Schedules(*kind)
    }

    fn store(cache: &mut Cache, kind: &ScheduleKind, decoded: &Decoded<Self>, exists: bool) {
        set(&mut cache.schedules, key(decoded.meta()), Schedule::read(*kind, decoded).filter(|_| exists));
        cache.changes.any = true;
    }
}

impl Cached for core::Namespace {
    fn watched(_: &()) -> Watched {
        Watched::Namespaces
    }

    fn store(cache: &mut Cache, _: &(), decoded: &Decoded<Self>, exists: bool) {
        let ((_, name), namespace) = (key(decoded.meta()), exists.then(|| Namespace::read(decoded.meta())));
        if cache.namespaces.get(&name) != namespace.as_ref() {
            set(&mut cache.namespaces, name, namespace);
            cache.changes.note_everything();
        }
    }
}

impl Cached for PersistentVolumeClaim {
    fn watched(_: &()) -> Watched {
        Watched::Claims
    }

    fn store(cache: &mut Cache, _: &(), decoded: &Decoded<Self>, exists: bool) {
        let (key, live) = (key(decoded.meta()), exists.then_some(decoded));
        cache.changes.note(SeriesKey::of_claim(&key));
        cache.changes.note(SeriesKey::of_groups(&key.0));
        if let Some(snapshot) = set(&mut cache.restores, key.clone(), live.and_then(Claim::restores)) {
            cache.note_snapshot(Family::Single, &snapshot);
        }
        set(&mut cache.claims, key, live.map(Claim::read));
    }
}

impl Cached for Lease {
    fn watched(_: &()) -> Watched {
        Watched::Thaws
    }

    fn store(cache: &mut Cache, _: &(), decoded: &Decoded<Self>, exists: bool) {
        let record = decoded.object.as_ref().ok().filter(|_| exists).and_then(quiesce::Record::of);
        set(&mut cache.thaws, key(decoded.meta()), record);
    }
}

impl Cached for VolumeSnapshot {
    fn watched(_: &()) -> Watched {
        Watched::Snapshots(Family::Single)
    }

    fn store(cache: &mut Cache, _: &(), decoded: &Decoded<Self>, exists: bool) {
        cache.set_snapshot(Family::Single, key(decoded.meta()), Snapshot::read::<Self>(decoded).filter(|_| exists));
    }
}

impl Cached for VolumeGroupSnapshot {
    fn watched(_: &GroupVersion) -> Watched {
        Watched::Snapshots(Family::Group)
    }

    fn store(cache: &mut Cache, _: &GroupVersion, decoded: &Decoded<Self>, exists: bool) {
        cache.set_snapshot(Family::Group, key(decoded.meta()), Snapshot::read::<Self>(decoded).filter(|_| exists));
    }

    fn complete(cache: &mut Cache, version: &GroupVersion) {
        cache.group_version = Some(*version);
        cache.complete(Self::watched(version));
    }
}

impl Cached for VolumeSnapshotContent {
    fn watched(_: &()) -> Watched {
        Watched::Contents(Family::Single)
    }

    fn store(cache: &mut Cache, _: &(), decoded: &Decoded<Self>, exists: bool) {
        cache.set_content(Family::Single, decoded.object.as_ref().ok().and_then(Content::of_single), exists);
    }
}

impl Cached for VolumeGroupSnapshotContent {
    fn watched(_: &GroupVersion) -> Watched {
        Watched::Contents(Family::Group)
    }

    fn store(cache: &mut Cache, _: &GroupVersion, decoded: &Decoded<Self>, exists: bool) {
        cache.set_content(Family::Group, decoded.object.as_ref().ok().and_then(Content::of_group), exists);
    }
}

/// Returns what was there.
fn set<K: Ord, T>(map: &mut BTreeMap<K, T>, key: K, record: Option<T>) -> Option<T> {
    match record {
        Some(record) => map.insert(key, record),
        None => map.remove(&key),
    }
}
