//! The model API server: versions, UIDs, preconditions, finalizers and the status subresource.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::*;
use crate::cache::{Change, WatchEvent};
use crate::plan::{Outcome, Step, Write};

#[derive(Clone, Default, Hash)]
pub struct Cluster {
    objects: BTreeMap<Id, Object>,
    /// A counter per kind, as nothing may compare versions across kinds. They rise by two: see `restored`.
    versions: BTreeMap<Kind, Version>,
    /// How each removed snapshot was last stored, by UID.
    history: BTreeMap<Uid, Meta>,
    /// What the watches are yet to be told.
    pub changes: Vec<(Change, WatchEvent)>,
}

impl Cluster {
    pub fn object(&self, id: &Id) -> Option<&Object> {
        self.objects.get(id)
    }

    pub fn get<T: Record>(&self, id: &Id) -> Option<&T> {
        self.object(id).and_then(T::of)
    }

    pub fn all<'a, T: Record + 'a>(&'a self) -> impl Iterator<Item = &'a T> {
        self.objects.values().filter_map(T::of)
    }

    pub fn list(&self, scope: &Scope) -> (Version, Vec<Object>) {
        let objects = self.objects.values().filter(|object| scope.contains(&object.meta().id));
        (self.versions.get(&scope.kind).copied().unwrap_or_default(), objects.cloned().collect())
    }

    /// The snapshot that a content names, UID included.
    pub fn snapshot_of(&self, content: &Content) -> Option<&Snapshot> {
        self.get::<Snapshot>(&content.snapshot.id)
            .filter(|snapshot| content.snapshot.uid.as_ref() == Some(&snapshot.meta.uid))
    }

    /// The content that names a snapshot, UID included.
    pub fn content_of(&self, snapshot: &Snapshot) -> Option<&Content> {
        self.all::<Content>().find(|content| content.snapshot.uid.as_ref() == Some(&snapshot.meta.uid))
    }

    pub fn members_of<'a>(&'a self, group: &'a Snapshot) -> impl Iterator<Item = &'a Snapshot> {
        self.all::<Snapshot>()
            .filter(|member| self.owner_of(member).is_some_and(|owner| owner.meta.uid == group.meta.uid))
    }

    /// By the owner reference or, if a user has removed that, by the name in the status.
    pub fn owner_of(&self, member: &Snapshot) -> Option<&Snapshot> {
        match member.owners.first() {
            Some(owner) => self.all::<Snapshot>().find(|group| group.meta.uid == owner.uid),
            None => {
                self.get(&Kind::Snapshot(Family::Group).within(&member.meta.id.namespace, member.status.group.clone()?))
            }
        }
    }

    /// This store as it comes back from a backup. Its versions are given out again, but as the odd numbers: with one
    /// counter for a whole cluster, it is rare for one object to get the same version twice.
    pub fn restored(&self) -> Cluster {
        let mut restored = self.clone();
        // Also for a kind with no objects yet, or a new one would get the UID of one that was undone.
        for kind in Family::ALL.into_iter().flat_map(Kind::of_family).chain([Kind::Claim, Kind::Volume]) {
            *restored.versions.entry(kind).or_default() += 1;
        }
        restored.history.clear();
        restored
    }

    pub fn read(&self, step: &Step) -> Outcome {
        match step {
            Step::Read(id) => self.object(id).cloned().map_or(Outcome::Gone, Outcome::Object),
            Step::List(scope) => {
                let (version, objects) = self.list(scope);
                Outcome::Listed(version, objects)
            }
            Step::ReadHistory(snapshot) => {
                Outcome::History(snapshot.uid.as_ref().and_then(|uid| self.history.get(uid)).cloned())
            }
            Step::ReadSecret(_) => Outcome::SecretRead,
            Step::Write(_) | Step::Call(_) | Step::ListCopies(_) => unreachable!("{step:?} is no read"),
        }
    }

    pub fn write(&mut self, write: &Write, now: Timestamp) -> Outcome {
        match (write, self.object(&write.meta().id)) {
            (Write::Create(object), None) => self.create(object.clone(), now),
            (_, None) => Outcome::Gone,
            (Write::Create(_), Some(_)) => Outcome::Conflict("conflict".into()),
            (_, Some(stored)) if stored.meta().version != write.meta().version => Outcome::Conflict("conflict".into()),
            (Write::Update { to, .. }, Some(stored)) => self.store(with_status_of(stored, to)),
            (Write::Status { to, .. }, Some(stored)) => self.store(with_status_of(to, stored)),
            (Write::Delete(meta), Some(_)) => self.delete(&meta.id, now),
        }
    }

    pub fn create(&mut self, mut object: Object, now: Timestamp) -> Outcome {
        let meta = meta_mut(&mut object);
        let version = self.versions.get(&meta.id.kind).copied().unwrap_or_default() + 2;
        (meta.uid, meta.created) = (format!("{}.{version}", meta.id.name).as_str().into(), now.into());
        self.store(object)
    }

    pub fn delete(&mut self, id: &Id, now: Timestamp) -> Outcome {
        self.edit_meta(id, |meta| meta.deleted = meta.deleted.or(Some(now.into())))
    }

    pub fn edit_meta(&mut self, id: &Id, edit: impl FnOnce(&mut Meta)) -> Outcome {
        let Some(mut object) = self.object(id).cloned() else { return Outcome::Gone };
        edit(meta_mut(&mut object));
        self.store(object)
    }

    pub fn edit<T: Record>(&mut self, id: &Id, edit: impl FnOnce(&mut T)) {
        if let Some(mut record) = self.get::<T>(id).cloned() {
            edit(&mut record);
            self.store(record.into());
        }
    }

    fn store(&mut self, mut object: Object) -> Outcome {
        let id = object.meta().id.clone();
        if self.object(&id) == Some(&object) {
            return Outcome::Object(object);
        }
        let version = self.versions.entry(id.kind).or_default();
        *version += 2;
        let meta = meta_mut(&mut object);
        meta.version = *version;
        if meta.is_terminating() && meta.finalizers.is_empty() {
            let last = self.objects.remove(&id);
            if let Some(Object::Snapshot(last)) = &last {
                self.history.insert(meta.uid.clone(), Meta { version: 0, ..last.meta.clone() });
            }
            self.changes.push(([last, None], WatchEvent::Deleted(meta.clone())));
            return Outcome::Gone;
        }
        let old = self.objects.insert(id, object.clone());
        self.changes.push(([old, Some(object.clone())], WatchEvent::Changed(object.clone())));
        Outcome::Object(object)
    }
}

pub fn meta_mut(object: &mut Object) -> &mut Meta {
    match object {
        Object::Snapshot(record) => &mut Arc::make_mut(record).meta,
        Object::Content(record) => &mut Arc::make_mut(record).meta,
        Object::Class(record) => &mut Arc::make_mut(record).meta,
        Object::Claim(record) => &mut Arc::make_mut(record).meta,
        Object::Volume(record) => &mut Arc::make_mut(record).meta,
        Object::Node(record) => &mut Arc::make_mut(record).meta,
        Object::Unreadable(record) => &mut Arc::make_mut(record).meta,
    }
}

fn with_status_of(status: &Object, rest: &Object) -> Object {
    let mut object = rest.clone();
    match (&mut object, status) {
        (Object::Snapshot(to), Object::Snapshot(from)) => Arc::make_mut(to).status = from.status.clone(),
        (Object::Content(to), Object::Content(from)) => Arc::make_mut(to).status = from.status.clone(),
        _ => {}
    }
    object
}
