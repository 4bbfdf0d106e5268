//! Whose plans read an object, and so must run again when it changes. There is no resync to make up for an omission.

use std::collections::BTreeSet;

use super::{Key, Reconciler, claim, members};
use crate::api::{ClaimPhase, Content, Id, Kind, Object, Snapshot};
use crate::cache::{Cache, Index};

pub type Wakes = BTreeSet<Key>;

/// The keys of the object itself.
pub fn own_keys(id: &Id) -> impl Iterator<Item = Key> {
    let reconcilers: &[Reconciler] = match id.kind {
        Kind::Snapshot(_) => &[Reconciler::Snapshot],
        Kind::Content(_) => &[Reconciler::Content, Reconciler::Backend],
        Kind::Claim => &[Reconciler::Claim],
        Kind::Class(_) | Kind::Volume | Kind::Node => &[],
    };
    reconcilers.iter().map(|reconciler| reconciler.of(id.clone()))
}

/// Call it for the object as it was and as it is.
pub fn readers(cache: &Cache, object: &Object, wakes: &mut Wakes) {
    let mut waker = Waker { cache, wakes };
    let id = &object.meta().id;
    waker.wakes.extend(own_keys(id));
    waker.indexed(Index::Needs(id.clone()));
    match object {
        Object::Snapshot(snapshot) => {
            waker.claims_of(snapshot);
            waker.content_and_group_of(snapshot);
            waker.indexed(Index::MemberOf(id.clone()));
            if let Some(content) = cache.readable::<Content>(&snapshot.content_id()) {
                members::contents(cache, content).for_each(|member| waker.content(member));
            }
        }
        Object::Content(content) => {
            waker.dependant(&content.snapshot.id);
            members::contents(cache, content)
                .chain(members::group_contents(cache, content))
                .for_each(|other| waker.content(other));
        }
        Object::Class(_) => waker.indexed(Index::NeedsDefaultClass(id.kind.family())),
        Object::Claim(claim) => {
            let groups = cache.indexed::<Snapshot>(Index::SelectsIn(id.namespace.clone()));
            groups.filter(|group| claim::may_select(group, claim)).for_each(|group| waker.dependant(&group.meta.id));
            if let ClaimPhase::Pending { restores: Some(restored) } = &claim.phase {
                waker.dependant(restored);
                cache.readable(restored).into_iter().for_each(|snapshot| waker.content_and_group_of(snapshot));
            }
        }
        Object::Volume(volume) => {
            for claim in volume.claim.iter().map(|claim| &claim.id) {
                waker.wakes.extend(own_keys(claim));
                claim::takers(cache, claim).for_each(|taker| waker.dependant(taker));
            }
        }
        Object::Unreadable(_) if id.kind == Kind::Claim => waker.indexed(Index::SelectsIn(id.namespace.clone())),
        Object::Unreadable(unreadable) => waker.wakes.extend(unreadable.claim.iter().flat_map(own_keys)),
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
        self.wakes.extend(own_keys(id));
        if let Some(snapshot) = self.cache.readable(id) {
            self.claims_of(snapshot);
        }
    }

    fn indexed(&mut self, link: Index) {
        self.cache.indexed_ids(link).for_each(|id| self.dependant(id));
    }

    fn claims_of(&mut self, snapshot: &Snapshot) {
        self.wakes.extend(claim::concerned(self.cache, snapshot).iter().flat_map(|claim| own_keys(&claim.meta.id)));
    }

    fn content(&mut self, content: &Content) {
        self.wakes.extend(own_keys(&content.meta.id).chain(own_keys(&content.snapshot.id)));
    }

    fn content_and_group_of(&mut self, snapshot: &Snapshot) {
        self.wakes.extend(own_keys(&snapshot.content_id()));
        if let Some(group) = snapshot.group_id() {
            self.wakes.extend(own_keys(&group));
            if let Some(group) = self.cache.readable::<Snapshot>(&group) {
                self.wakes.extend(own_keys(&group.content_id()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::{Family, decode};

    fn object(kind: Kind, set: &str, spec: Value) -> Object {
        let metadata = json!({"namespace": "shop", "name": "a", "resourceVersion": "1", "labels": {"set": set}});
        decode::object(kind, &json!({"metadata": metadata, "spec": spec}).to_string()).unwrap()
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
