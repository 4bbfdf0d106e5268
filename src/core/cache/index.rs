//! The relations that the cache indexes, so that neither a plan nor a wake-up scans.

use crate::api::{ClaimPhase, Family, Id, Kind, Object, SnapshotSource, Text};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Index {
    /// Unready snapshots and contents that name this claim, class or content.
    Needs(Id),
    /// Unready snapshots that name no class.
    NeedsDefaultClass(Family),
    /// Unready groups that select claims in this namespace.
    SelectsIn(Text),
    /// Pending claims that restore this snapshot.
    Restores(Id),
    /// The member snapshots of this group.
    MemberOf(Id),
    /// Contents of this backend snapshot. Handles are not unique.
    Handle { family: Family, driver: Text, handle: Text },
    /// The member contents of this backend group.
    PartOf { driver: Text, group_handle: Text },
    /// Persistent volumes of this backend volume.
    Volume { driver: Text, handle: Text },
}

pub fn of(object: &Object) -> Vec<Index> {
    let (id, family) = (&object.meta().id, object.meta().family());
    let mut index = Vec::new();
    match object {
        Object::Snapshot(snapshot) => {
            index.extend(snapshot.group_id().map(Index::MemberOf));
            if !snapshot.is_ready() {
                index.push(Index::Needs(snapshot.content_id()));
                index.push(snapshot.class_id().map_or(Index::NeedsDefaultClass(family), Index::Needs));
                index.extend(match &snapshot.source {
                    SnapshotSource::Claim(claim) => {
                        Some(Index::Needs(Kind::Claim.within(&id.namespace, claim.clone())))
                    }
                    SnapshotSource::Claims(_) => Some(Index::SelectsIn(id.namespace.clone())),
                    SnapshotSource::Content(_) => None,
                });
            }
        }
        Object::Content(content) => {
            let driver = || content.driver.clone();
            index.extend(content.handle().cloned().map(|handle| Index::Handle { family, driver: driver(), handle }));
            index.extend(
                content.group_handle().cloned().map(|group_handle| Index::PartOf { driver: driver(), group_handle }),
            );
            index.extend(content.class_id().filter(|_| !content.is_ready()).map(Index::Needs));
        }
        Object::Claim(claim) => {
            if let ClaimPhase::Pending { restores: Some(snapshot) } = &claim.phase {
                index.push(Index::Restores(snapshot.clone()));
            }
        }
        Object::Volume(volume) => {
            index.extend(volume.csi.clone().map(|csi| Index::Volume { driver: csi.driver, handle: csi.handle }));
        }
        Object::Unreadable(unreadable) => index.extend(unreadable.claim.clone().map(Index::Needs)),
        Object::Class(_) | Object::Node(_) => {}
    }
    index
}
