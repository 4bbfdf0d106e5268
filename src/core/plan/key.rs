//! What a plan is made for: one object, and one of the reconcilers that look after it.

use crate::api::{Id, Kind};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub reconciler: Reconciler,
    pub id: Id,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reconciler {
    /// Take, bind, mirror and delete a snapshot.
    Snapshot,
    /// Look after a content where no snapshot does.
    Content,
    /// Hold and release a source claim. Nothing else writes claims, so two snapshots of one cannot race.
    Claim,
    /// Call the driver for a content. This is the sidecar's role; the others are the controller's.
    Backend,
}

impl Reconciler {
    pub fn of(self, id: Id) -> Key {
        Key { reconciler: self, id }
    }
}

impl Key {
    /// Every key of this object.
    pub fn all_of(id: &Id) -> impl Iterator<Item = Key> {
        let reconcilers: &[Reconciler] = match id.kind {
            Kind::Snapshot(_) => &[Reconciler::Snapshot],
            Kind::Content(_) => &[Reconciler::Content, Reconciler::Backend],
            Kind::Claim => &[Reconciler::Claim],
            _ => &[],
        };
        reconcilers.iter().map(|reconciler| reconciler.of(id.clone()))
    }
}
