//! Whose plans read an object, and so must run again when it changes. There is no resync to make up for an omission.

use std::collections::BTreeSet;

use super::{claim, leftovers, members};
use crate::api::{Claim, Class, Content, Family, Id, Kind, Object, Record, Snapshot};
use crate::cache::{Cache, Change, Index};
use crate::plan::{Key, Reconciler};

pub type Wakes = BTreeSet<Key>;

pub fn changed(cache: &Cache, change: &Change, wakes: &mut Wakes) {
    match change {
        // Whether the other claims of a group are wanted does not depend on this one's finalizer.
        [Some(Object::Claim(old)), Some(Object::Claim(new))]
            if (&old.meta.uid, &old.labels, &old.phase, &old.restores, None)
                == (&new.meta.uid, &new.labels, &new.phase, &new.restores, new.meta.deleted) =>
        {
            claim_and_takers(cache, new, wakes)
        }
        _ => change.iter().flatten().for_each(|object| readers(cache, object, wakes)),
    }
    // This is rare, so contents have no index by class.
    if let [old, Some(Object::Class(class))] = change
        && old.as_ref().and_then(Class::of).and_then(|old| old.undelete_for.as_ref()) != class.undelete_for.as_ref()
    {
        let contents = cache.all::<Content>(Kind::Content(class.meta.family()).everywhere());
        let of_class = contents.filter(|content| content.class.as_ref() == Some(&class.meta.id.name));
        wakes.extend(of_class.map(|content| Reconciler::Content.of(content.meta.id.clone())));
    }
    // With its content out of sight, an unready group no longer tells which claims it held.
    if let [Some(old @ Object::Content(_)), None] | [Some(old @ Object::Unreadable(_)), _] = change
        && old.meta().id.kind == Kind::Content(Family::Group)
    {
        let groups = cache.indexed_ids(Index::Needs(old.meta().id.clone()));
        let claims = groups.flat_map(|group| cache.objects_in(group.neighbours(Kind::Claim)));
        wakes.extend(claims.flat_map(|claim| Key::all_of(&claim.meta().id)));
    }
}

/// A snapshot's plan reads the state of its claims' keys, too.
pub fn claim_and_takers(cache: &Cache, claim: &Claim, wakes: &mut Wakes) {
    let may_select = |id: &&Id| cache.readable(id).is_none_or(|snapshot| claim::may_select(snapshot, claim));
    wakes.extend(claim::takers(cache, &claim.meta.id).filter(may_select).chain([&claim.meta.id]).flat_map(Key::all_of));
}

fn readers(cache: &Cache, object: &Object, wakes: &mut Wakes) {
    let mut waker = Waker { cache, wakes };
    let id = &object.meta().id;
    waker.wakes.extend(Key::all_of(id));
    waker.indexed(Index::Needs(id.clone()));
    match object {
        Object::Snapshot(snapshot) => {
            waker.claims_of(snapshot);
            waker.content_and_group_of(snapshot);
            waker.indexed(Index::MemberOf(id.clone()));
            // A group holds its members' contents, even once its own content has gone.
            for member in members::of(cache, id) {
                waker.wakes.extend(Key::all_of(&member.content_id()));
            }
            if let Some(content) = cache.readable::<Content>(&snapshot.content_id()) {
                members::contents(cache, content).for_each(|member| waker.content(member));
            }
        }
        Object::Content(content) => {
            waker.dependant(&content.snapshot.id);
            waker.indexed(Index::MemberOf(content.snapshot.id.clone()));
            if let Some(handle) = content.handle().cloned() {
                // A deleted orphan can go once another content has its handle.
                waker.indexed(Index::Handle { family: id.kind.family(), driver: content.driver.clone(), handle });
            }
            if content.is_leaving()
                && let Some(proxy) = cache.readable(&leftovers::proxy_id(content))
            {
                waker.content(proxy);
            }
            members::contents(cache, content)
                .chain(members::group_contents(cache, content))
                .for_each(|other| waker.content(other));
        }
        Object::Class(_) => waker.indexed(Index::NeedsDefaultClass(id.kind.family())),
        Object::Claim(claim) => {
            let groups = cache.indexed::<Snapshot>(Index::SelectsIn(id.namespace.clone()));
            groups.filter(|group| claim::may_select(group, claim)).for_each(|group| waker.dependant(&group.meta.id));
            if let Some(restored) = claim.restores() {
                waker.dependant(restored);
                cache.readable(restored).into_iter().for_each(|snapshot| waker.content_and_group_of(snapshot));
            }
        }
        Object::Volume(volume) => {
            for claim in volume.claim.iter().map(|claim| &claim.id) {
                waker.wakes.extend(Key::all_of(claim));
                claim::takers(cache, claim).for_each(|taker| waker.dependant(taker));
            }
        }
        Object::Unreadable(_) if id.kind == Kind::Claim => waker.indexed(Index::SelectsIn(id.namespace.clone())),
        Object::Unreadable(unreadable) => waker.wakes.extend(unreadable.claim.iter().flat_map(Key::all_of)),
        Object::Node(_) => {}
    }
}

struct Waker<'a> {
    cache: &'a Cache,
    wakes: &'a mut Wakes,
}

impl Waker<'_> {
    /// Whatever changes a snapshot's plan may also change whether it wants its claims.
    fn dependant(&mut self, id: &Id) {
        self.wakes.extend(Key::all_of(id));
        if let Some(snapshot) = self.cache.readable(id) {
            self.claims_of(snapshot);
        }
    }

    fn indexed(&mut self, link: Index) {
        self.cache.indexed_ids(link).for_each(|id| self.dependant(id));
    }

    fn claims_of(&mut self, snapshot: &Snapshot) {
        self.wakes.extend(claim::concerned(self.cache, snapshot).iter().flat_map(|claim| Key::all_of(&claim.meta.id)));
    }

    fn content(&mut self, content: &Content) {
        self.wakes.extend(Key::all_of(&content.meta.id).chain(Key::all_of(&content.snapshot.id)));
    }

    fn content_and_group_of(&mut self, snapshot: &Snapshot) {
        self.wakes.extend(Key::all_of(&snapshot.content_id()));
        if let Some(group) = snapshot.group_id() {
            self.wakes.extend(Key::all_of(&group));
            if let Some(group) = self.cache.readable::<Snapshot>(&group) {
                self.wakes.extend(Key::all_of(&group.content_id()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::decode;

    fn object(kind: Kind, set: &str, spec: Value) -> Object {
        let metadata = json!({"namespace": "shop", "name": "a", "resourceVersion": "1", "labels": {"set": set}});
        decode::object(kind, &json!({"metadata": metadata, "spec": spec}).to_string()).unwrap()
    }

    #[test]
    fn a_group_wakes_the_contents_that_it_holds() {
        let group = object(Kind::Snapshot(Family::Group), "", json!({"source": {"selector": {}}}));
        let member = json!({
            "metadata": {"namespace": "shop", "name": "member", "resourceVersion": "1"},
            "spec": {"source": {"volumeSnapshotContentName": "part"}},
            "status": {"volumeGroupSnapshotName": "a"},
        });
        let (mut cache, mut wakes) = (Cache::default(), Wakes::new());
        cache.put(decode::object(Kind::Snapshot(Family::Single), &member.to_string()).unwrap());
        changed(&cache, &[Some(group), None], &mut wakes);
        assert!(wakes.contains(&Reconciler::Backend.of(Kind::Content(Family::Single).named("part"))));
    }

    #[test]
    fn a_claim_wakes_only_the_groups_that_may_select_it() {
        let spec = json!({"source": {"selector": {"matchLabels": {"set": "db"}}}});
        let (mut cache, group) = (Cache::default(), object(Kind::Snapshot(Family::Group), "", spec));
        cache.put(group.clone());
        let wakes_group = |set, spec| {
            let mut wakes = Wakes::new();
            readers(&cache, &object(Kind::Claim, set, spec), &mut wakes);
            wakes.contains(&Reconciler::Snapshot.of(group.meta().id.clone()))
        };
        assert!(wakes_group("db", json!({})));
        assert!(!wakes_group("web", json!({})));
        assert!(wakes_group("web", json!("unreadable")));
    }
}
