//! The origin that a content records. It only ever rides on a write that is made anyway.

use crate::api::{Claim, Content, Kind, Origin, Snapshot, SnapshotSource, Volume};
use crate::plan::View;

/// Adds to a write of the content what is known now: the claim once, and the snapshot's metadata each time.
pub fn record(view: &View, snapshot: &Snapshot, content: &mut Content) {
    let claim = match &snapshot.source {
        SnapshotSource::Claim(name) if !content.has_source_claim && !name.is_empty() => {
            // A later claim of the same name says nothing of this data.
            let has_the_volume = |claim: &&Claim| {
                let volume = claim.volume_id().and_then(|id| view.cache.readable::<Volume>(&id));
                volume.and_then(|volume| volume.csi.as_ref()).is_some_and(|csi| content.volumes().contains(&csi.handle))
            };
            let claim = view.cache.readable(&Kind::Claim.within(&snapshot.meta.id.namespace, name.clone()));
            let group = snapshot.group_id().map(|group| group.name);
            Some(Origin::of_claim(name, group.as_deref(), claim.filter(has_the_volume)))
        }
        _ => None,
    };
    content.origin = Some(Box::new(Origin { claim, metadata: snapshot.metadata.clone() }));
}
