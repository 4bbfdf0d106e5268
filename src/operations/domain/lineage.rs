//! Tells the snapshots of a PVC from those of an earlier PVC that had its name. A rollback keeps a PVC the same one.

use anyhow::Result;
use api::origin::{Origin, first_uid, predecessors};
use api::{VolumeSnapshot, VolumeSnapshotContent};
use jiff::Timestamp;

use crate::cluster::storage::{ClaimExt, Pv, Pvc, VolumeExt};
use crate::cluster::{Cluster, ObjectExt, if_allowed};
use crate::domain::provenance::Provenance;

/// On a claim that a rollback made: when the first claim that it replaced was created. This is a stored format.
pub const FIRST_CREATED: &str = "snapshot-controller/first-created";

/// None if a release that did not record it has rolled the claim back.
pub fn first_created(claim: &Pvc) -> Option<Timestamp> {
    match predecessors(&claim.metadata) {
        Some(_) => claim.annotation(FIRST_CREATED)?.parse().ok(),
        None => claim.metadata.creation_timestamp.as_ref().map(|time| time.0),
    }
}

/// Splits the snapshots of one PVC name, oldest first, into those of the last PVC that had it and those of earlier ones.
pub async fn split(
    cluster: &Cluster,
    all: Vec<VolumeSnapshot>,
    claim: Option<&Pvc>,
) -> Result<(Vec<VolumeSnapshot>, Vec<VolumeSnapshot>)> {
    let uid = |snapshot: &VolumeSnapshot| Origin::recorded_on(&snapshot.metadata).claim_uid;
    let (newest, mut own, mut earlier) = (all.last().and_then(uid), Vec::new(), Vec::new());
    for snapshot in all {
        let is_earlier = match claim {
            Some(claim) => is_of_namesake(cluster, &snapshot, claim).await?,
            None => newest.is_some() && uid(&snapshot).is_some_and(|uid| Some(uid) != newest),
        };
        if is_earlier { &mut earlier } else { &mut own }.push(snapshot);
    }
    Ok((own, earlier))
}

/// When its data is from. None while it has not been cut.
pub fn cut_at(snapshot: &VolumeSnapshot) -> Option<Timestamp> {
    Provenance::recorded_on(snapshot).taken_at.or_else(|| snapshot.status.as_ref()?.creation_time)
}

/// Whether `snapshot`, which names a PVC of this one's name, is known to be of another.
pub async fn is_of_namesake(cluster: &Cluster, snapshot: &VolumeSnapshot, claim: &Pvc) -> Result<bool> {
    if let Some(uid) = Origin::recorded_on(&snapshot.metadata).claim_uid {
        return Ok(uid != first_uid(&claim.metadata));
    }
    // A driver's clock may be behind, but only an import is cut before it was asked for.
    let asked = snapshot.claim_name().map(|_| snapshot.created());
    let Some((cut, since)) = cut_at(snapshot).zip(first_created(claim)) else { return Ok(false) };
    let cut = cut.max(asked.unwrap_or(cut));
    if cut.as_second() != since.as_second() || predecessors(&claim.metadata).is_some() {
        return Ok(cut < since);
    }
    // Times are whole seconds, so within one only the volume's handle tells.
    let content = cluster.api::<VolumeSnapshotContent>("").get(snapshot.content_name().unwrap_or_default()).await;
    let volume = cluster.api::<Pv>("").get(claim.volume_name().unwrap_or_default()).await;
    let (Some(Some(content)), Some(Some(volume))) = (if_allowed(content)?, if_allowed(volume)?) else {
        return Ok(false);
    };
    let handle = volume.csi().map(|csi| &csi.volume_handle);
    Ok(content.spec.source.volume_handle.is_some_and(|source| Some(&source) != handle))
}
