//! The relations that the cache indexes, so that neither a plan nor a wake-up scans.

use crate::api::{ClaimPhase, Family, Id, Kind, Object, SnapshotSource, Text};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Link {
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

pub fn of(object: &Object) -> Vec<Link> {
    let (id, family) = (&object.meta().id, object.meta().family());
    let mut links = Vec::new();
    match object {
        Object::Snapshot(snapshot) => {
            links.extend(snapshot.group_id().map(Link::MemberOf));
            if !snapshot.is_ready() {
                links.push(Link::Needs(snapshot.content_id()));
                links.push(snapshot.class_id().map_or(Link::NeedsDefaultClass(family), Link::Needs));
                links.extend(match &snapshot.source {
                    SnapshotSource::Claim(claim) => Some(Link::Needs(Kind::Claim.within(&id.namespace, claim.clone()))),
                    SnapshotSource::Claims(_) => Some(Link::SelectsIn(id.namespace.clone())),
                    SnapshotSource::Content(_) => None,
                });
            }
        }
        Object::Content(content) => {
            let driver = || content.driver.clone();
            links.extend(content.handle().cloned().map(|handle| Link::Handle { family, driver: driver(), handle }));
            links.extend(
                content.group_handle().cloned().map(|group_handle| Link::PartOf { driver: driver(), group_handle }),
            );
            links.extend(content.class_id().filter(|_| !content.is_ready()).map(Link::Needs));
        }
        Object::Claim(claim) => {
            if let ClaimPhase::Pending { restores: Some(snapshot) } = &claim.phase {
                links.push(Link::Restores(snapshot.clone()));
            }
        }
        Object::Volume(volume) => {
            links.extend(volume.csi.clone().map(|csi| Link::Volume { driver: csi.driver, handle: csi.handle }));
        }
        Object::Unreadable(unreadable) => links.extend(unreadable.claim.clone().map(Link::Needs)),
        Object::Class(_) | Object::Node(_) => {}
    }
    links
}
