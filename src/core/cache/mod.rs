//! Our copy of the cluster, fed by watches and by the replies to our own requests.
//!
//! It only moves forward: whichever source brings the newer version wins, and nothing deleted comes back.

mod index;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use index::Index;

use crate::api::{Id, Kind, Meta, Object, Record, Scope, Text, Unreadable, Version};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cache {
    objects: BTreeMap<Id, Object>,
    index: BTreeSet<(Index, Id)>,
    /// How far each watch has come. An object no newer than this that we do not hold has been deleted.
    positions: BTreeMap<Kind, Version>,
    /// Deletions that a reply showed before the watch did. They keep the lagging watch from undoing them.
    tombstones: BTreeMap<Id, Meta>,
}

/// What the watch of one kind delivers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum WatchEvent {
    Changed(Object),
    /// With the version of the deletion.
    Deleted(Meta),
    Bookmark(Version),
    /// Part of a list.
    Page(Vec<Object>),
    /// The end of a list: at this version, nothing but these existed.
    Listed(Version, BTreeSet<Id>),
}

/// An object before and after. Either may be absent.
pub type Change = [Option<Object>; 2];

impl Cache {
    pub fn object(&self, id: &Id) -> Option<&Object> {
        self.objects.get(id)
    }

    /// An unreadable object is an error, so that no caller can take it for a deleted one.
    pub fn get<T: Record>(&self, id: &Id) -> Result<Option<&T>, &Unreadable> {
        match self.objects.get(id) {
            Some(Object::Unreadable(unreadable)) => Err(unreadable),
            object => Ok(object.and_then(T::of)),
        }
    }

    /// For callers that have nothing to do about an absent or unreadable object.
    pub fn readable<T: Record>(&self, id: &Id) -> Option<&T> {
        self.objects.get(id).and_then(T::of)
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values()
    }

    pub fn objects_in(&self, scope: Scope) -> impl Iterator<Item = &Object> {
        let first = scope.kind.within(&scope.namespace, Text::default());
        self.objects.range(first..).take_while(move |(id, _)| scope.contains(id)).map(|(_, object)| object)
    }

    pub fn all<'a, T: Record + 'a>(&'a self, scope: Scope) -> impl Iterator<Item = &'a T> {
        self.objects_in(scope).filter_map(T::of)
    }

    pub fn indexed_ids(&self, key: Index) -> impl Iterator<Item = &Id> {
        let first = (key.clone(), Kind::Snapshot(crate::api::Family::Single).named(Text::default()));
        self.index.range(first..).take_while(move |(found, _)| *found == key).map(|(_, id)| id)
    }

    pub fn indexed<'a, T: Record + 'a>(&'a self, key: Index) -> impl Iterator<Item = &'a T> {
        self.indexed_ids(key).filter_map(|id| self.readable(id))
    }

    pub fn apply_event(&mut self, kind: Kind, event: WatchEvent) -> Vec<Change> {
        let (position, changes) = match event {
            WatchEvent::Page(objects) => return objects.into_iter().filter_map(|object| self.put(object)).collect(),
            WatchEvent::Changed(object) => (object.meta().version, Vec::from_iter(self.put(object))),
            WatchEvent::Bookmark(version) => (version, Vec::new()),
            WatchEvent::Deleted(meta) => {
                let is_covered = |held: &Meta| held.uid == meta.uid || held.version <= meta.version;
                if self.tombstones.get(&meta.id).is_some_and(is_covered) {
                    self.tombstones.remove(&meta.id);
                }
                let is_held = self.objects.get(&meta.id).is_some_and(|held| is_covered(held.meta()));
                (meta.version, Vec::from_iter(is_held.then(|| self.replace(&meta.id, None))))
            }
            WatchEvent::Listed(version, present) => {
                let changes = self.keep_only(kind.everywhere(), version, &present);
                let is_ahead = |id: &Id, dead: &Meta| {
                    dead.version > version || (present.contains(id) && !self.objects.contains_key(id))
                };
                self.tombstones.retain(|id, dead| id.kind != kind || is_ahead(id, dead));
                (version, changes)
            }
        };
        self.positions.insert(kind, position);
        changes
    }

    /// Takes the object unless we know of something later.
    pub fn put(&mut self, object: Object) -> Option<Change> {
        let meta = object.meta();
        let known = match self.objects.get(&meta.id) {
            Some(held) => Some(held.meta().version),
            None => self.positions.get(&meta.id.kind).copied(),
        };
        let is_buried = |dead: &Meta| dead.uid == meta.uid || dead.version >= meta.version;
        if known >= Some(meta.version) || self.tombstones.get(&meta.id).is_some_and(is_buried) {
            return None;
        }
        Some(self.replace(&meta.id.clone(), Some(object)))
    }

    /// A reply showed that the object with this UID is gone.
    pub fn mark_deleted(&mut self, id: &Id, uid: &str) -> Option<Change> {
        let dead = self.objects.get(id).map(Object::meta).filter(|held| &*held.uid == uid)?;
        self.tombstones.insert(id.clone(), dead.clone());
        Some(self.replace(id, None))
    }

    /// A list showed that, at `version`, nothing in `scope` existed but `present`.
    pub fn keep_only(&mut self, scope: Scope, version: Version, present: &BTreeSet<Id>) -> Vec<Change> {
        let held = self.objects_in(scope).map(Object::meta);
        let gone: Vec<_> =
            held.filter(|meta| meta.version <= version && !present.contains(&meta.id)).cloned().collect();
        gone.iter().filter_map(|meta| self.mark_deleted(&meta.id, &meta.uid)).collect()
    }

    fn replace(&mut self, id: &Id, new: Option<Object>) -> Change {
        let old = match &new {
            Some(object) => self.objects.insert(id.clone(), object.clone()),
            None => self.objects.remove(id),
        };
        for key in old.iter().flat_map(index::of) {
            self.index.remove(&(key, id.clone()));
        }
        self.index.extend(new.iter().flat_map(index::of).map(|key| (key, id.clone())));
        [old, new]
    }
}
