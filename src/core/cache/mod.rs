//! Our copy of the cluster, fed by watches and by the replies to our own requests.
//!
//! Replies and watch events arrive in any order, so the newer version wins and nothing deleted comes back. But the API
//! server itself goes back in time when etcd is restored, so a watch's list replaces whatever the cache held.

mod index;
mod objects;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use index::Index;
use objects::Objects;

use crate::api::{Id, Kind, Meta, Object, Record, Scope, Text, Time, Uid, Unreadable, Version};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cache {
    objects: Objects,
    index: BTreeSet<(Index, Id)>,
    /// How far each watch has come. An object no newer than this that we do not hold has been deleted.
    positions: BTreeMap<Kind, Version>,
    /// Deletions that a reply showed before the watch did. They keep the lagging watch from undoing them.
    tombstones: BTreeMap<Id, Tombstone>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Tombstone {
    last_seen: Meta,
    /// The watch has been renewed since, and has not shown the deletion yet.
    is_overdue: bool,
}

/// What the cache knew of an object when a request about it left. No true reply shows anything older.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Known {
    Present(Object),
    /// It did not exist at this version, or had this UID and was gone.
    Absent {
        at: Option<Version>,
        deleted_uid: Option<Uid>,
    },
}

impl Known {
    pub fn is_contradicted_by(&self, reply: &Object) -> bool {
        let Meta { version, uid, .. } = reply.meta();
        match self {
            // After a restore of etcd, a version is given out a second time.
            Known::Present(held) => *version <= held.meta().version && held != reply,
            Known::Absent { at, deleted_uid } => Some(*version) <= *at || deleted_uid.as_ref() == Some(uid),
        }
    }
}

/// What the watch of one kind delivers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum WatchEvent {
    Changed(Object),
    /// With the version of the deletion.
    Deleted(Meta),
    Bookmark(Version),
    /// The watch ran for its full time, and the next goes on where it ended.
    Renewed,
    /// Part of a list.
    Page(Vec<Object>),
    /// The end of a list: at this version, nothing but these existed.
    Listed(Version, Vec<Id>),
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
        self.objects.iter()
    }

    pub fn objects_in(&self, scope: Scope) -> impl Iterator<Item = &Object> {
        let first = scope.kind.within(&scope.namespace, Text::default());
        self.objects.starting_at(first).take_while(move |object| scope.contains(&object.meta().id))
    }

    pub fn all<'a, T: Record + 'a>(&'a self, scope: Scope) -> impl Iterator<Item = &'a T> {
        self.objects_in(scope).filter_map(T::of)
    }

    pub fn indexed_ids(&self, key: Index) -> impl Iterator<Item = &Id> {
        self.index_from(key.clone()).take_while(move |(found, _)| *found == key).map(|(_, id)| id)
    }

    /// The contents of the backend volume that were made at `since` or later, and are neither ready nor failing.
    pub fn under_way(&self, volume: &Text, since: Time) -> impl Iterator<Item = &Id> {
        self.index_from(Index::UnderWay { volume: volume.clone(), since })
            .take_while(move |(found, _)| matches!(found, Index::UnderWay { volume: of, .. } if of == volume))
            .map(|(_, id)| id)
    }

    fn index_from(&self, key: Index) -> impl Iterator<Item = &(Index, Id)> {
        self.index.range((key, Kind::Snapshot(crate::api::Family::Single).named(Text::default()))..)
    }

    pub fn indexed<'a, T: Record + 'a>(&'a self, key: Index) -> impl Iterator<Item = &'a T> {
        self.indexed_ids(key).filter_map(|id| self.readable(id))
    }

    pub fn known(&self, id: &Id) -> Known {
        self.objects.get(id).cloned().map(Known::Present).unwrap_or_else(|| Known::Absent {
            at: self.position(id.kind),
            deleted_uid: self.tombstones.get(id).map(|tombstone| tombstone.last_seen.uid.clone()),
        })
    }

    /// How far the kind's watch has come.
    pub fn position(&self, kind: Kind) -> Option<Version> {
        self.positions.get(&kind).copied()
    }

    /// Whether a reply showed an object gone, and a whole watch has come and gone since without saying so.
    pub fn misses_a_deletion(&self, kind: Kind) -> bool {
        self.tombstones.iter().any(|(id, tombstone)| id.kind == kind && tombstone.is_overdue)
    }

    /// No reply about `kind` may be merged between the first page of a list and its end.
    pub fn apply_event(&mut self, kind: Kind, event: WatchEvent) -> Vec<Change> {
        let (position, changes) = match event {
            WatchEvent::Changed(object) => (object.meta().version, Vec::from_iter(self.put(object))),
            WatchEvent::Bookmark(version) => (version, Vec::new()),
            WatchEvent::Deleted(meta) => {
                let is_covered = |held: &Meta| held.uid == meta.uid || held.version <= meta.version;
                if self.tombstones.get(&meta.id).is_some_and(|tombstone| is_covered(&tombstone.last_seen)) {
                    self.tombstones.remove(&meta.id);
                }
                let is_held = self.objects.get(&meta.id).is_some_and(|held| is_covered(held.meta()));
                (meta.version, Vec::from_iter(is_held.then(|| self.replace(&meta.id, None))))
            }
            WatchEvent::Renewed => {
                let of_kind = self.tombstones.iter_mut().filter(|(id, _)| id.kind == kind);
                of_kind.for_each(|(_, tombstone)| tombstone.is_overdue = true);
                return Vec::new();
            }
            WatchEvent::Page(objects) => {
                let overwrite = |object: Object| {
                    let id = object.meta().id.clone();
                    (self.object(&id) != Some(&object)).then(|| self.replace(&id, Some(object)))
                };
                return objects.into_iter().filter_map(overwrite).collect();
            }
            WatchEvent::Listed(version, mut present) => {
                present.sort_unstable();
                self.tombstones.retain(|id, _| id.kind != kind);
                let held = self.objects_in(kind.everywhere()).map(|object| &object.meta().id);
                let gone: Vec<_> = held.filter(|id| present.binary_search(id).is_err()).cloned().collect();
                (version, gone.iter().map(|id| self.replace(id, None)).collect())
            }
        };
        self.positions.insert(kind, position);
        changes
    }

    /// Takes the object unless we know of something later.
    pub fn put(&mut self, object: Object) -> Option<Change> {
        let meta = object.meta();
        let known = self.objects.get(&meta.id).map(|held| held.meta().version).or(self.position(meta.id.kind));
        let is_deleted =
            |Tombstone { last_seen, .. }: &Tombstone| last_seen.uid == meta.uid || last_seen.version >= meta.version;
        if known >= Some(meta.version) || self.tombstones.get(&meta.id).is_some_and(is_deleted) {
            return None;
        }
        Some(self.replace(&meta.id.clone(), Some(object)))
    }

    /// A reply showed that the object with this UID is gone.
    pub fn mark_deleted(&mut self, id: &Id, uid: &Uid) -> Option<Change> {
        let last_seen = self.objects.get(id).map(Object::meta).filter(|held| held.uid == *uid)?.clone();
        self.tombstones.insert(id.clone(), Tombstone { last_seen, is_overdue: false });
        Some(self.replace(id, None))
    }

    /// A reply showed all that `scope` held at `version`. The watch may know of later changes.
    pub fn merge_list(&mut self, scope: &Scope, version: Version, objects: &[Object]) -> Vec<Change> {
        let present: BTreeSet<_> = objects.iter().map(|object| &object.meta().id).collect();
        let held = self.objects_in(scope.clone()).map(Object::meta);
        let gone: Vec<_> =
            held.filter(|meta| meta.version <= version && !present.contains(&meta.id)).cloned().collect();
        let mut changes: Vec<_> = objects.iter().filter_map(|object| self.put(object.clone())).collect();
        changes.extend(gone.iter().filter_map(|meta| self.mark_deleted(&meta.id, &meta.uid)));
        changes
    }

    fn replace(&mut self, id: &Id, new: Option<Object>) -> Change {
        let old = match &new {
            Some(object) => self.objects.insert(object.clone()),
            None => self.objects.remove(id),
        };
        for key in old.iter().flat_map(index::of) {
            self.index.remove(&(key, id.clone()));
        }
        self.index.extend(new.iter().flat_map(index::of).map(|key| (key, id.clone())));
        [old, new]
    }
}
