//! The relations that the cache indexes, so that neither a plan nor a wake-up scans.

use crate::api::{Family, Id, Kind, Object, SnapshotSource, Text, Time, names};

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
    /// All such claims, and the snapshots that have the provisioner's finalizer.
    AnyRestore,
    /// The member snapshots of this group.
    MemberOf(Id),
    /// Contents of this backend snapshot. Handles are not unique.
    Handle { family: Family, driver: Text, handle: Text },
    /// The member contents of this backend group.
    PartOf { driver: Text, group_handle: Text },
    /// Contents of this backend volume that are neither ready nor failing, by the time at which they were made.
    UnderWay { volume: Text, since: Time },
    /// Persistent volumes of this backend volume.
    Volume { driver: Text, handle: Text },
}

pub fn of(object: &Object) -> Vec<Index> {
    let (id, family) = (&object.meta().id, object.meta().family());
    let mut keys = Vec::from_iter(object.meta().has(names::PROVISIONER_RESTORING).then_some(Index::AnyRestore));
    match object {
        Object::Snapshot(snapshot) => {
            keys.extend(snapshot.group_id().map(Index::MemberOf));
            if !snapshot.is_ready() {
                keys.push(Index::Needs(snapshot.content_id()));
                keys.push(snapshot.class_id().map_or(Index::NeedsDefaultClass(family), Index::Needs));
                keys.extend(match &snapshot.source {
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
            keys.extend(content.handle().cloned().map(|handle| Index::Handle { family, driver: driver(), handle }));
            keys.extend(
                content.group_handle().cloned().map(|group_handle| Index::PartOf { driver: driver(), group_handle }),
            );
            keys.extend(content.class_id().filter(|_| !content.is_ready()).map(Index::Needs));
            if content.is_cut_by_call() && !content.is_ready() && content.status.error.is_none() {
                let since = content.meta.created;
                keys.extend(content.volumes().iter().cloned().map(|volume| Index::UnderWay { volume, since }));
            }
        }
        Object::Claim(claim) => {
            keys.extend(claim.restores().into_iter().flat_map(|id| [Index::Restores(id.clone()), Index::AnyRestore]));
        }
        Object::Volume(volume) => {
            keys.extend(volume.csi.clone().map(|csi| Index::Volume { driver: csi.driver, handle: csi.handle }));
        }
        Object::Unreadable(unreadable) => keys.extend(unreadable.claim.clone().map(Index::Needs)),
        Object::Class(_) | Object::Node(_) => {}
    }
    keys
}
