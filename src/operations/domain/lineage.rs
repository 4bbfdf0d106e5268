//! Tells the snapshots of a PVC from those of an earlier PVC that had its name. A rollback keeps a PVC the same one.

use anyhow::Result;
use serde_json::Value;

use crate::cluster::json::Fields;
use crate::cluster::{CONTENTS, Cluster, VOLUMES, if_allowed};
use crate::domain::origin::Origin;
use crate::domain::provenance::{PREVIOUS_UIDS, Provenance, SUCCESSOR_UID};
use snapshot_core::api::Timestamp;

/// On a claim that a rollback made: when the first of its line was created. This is a stored format.
pub const FIRST_CREATED: &str = "snapshot-controller/first-created";

/// The UIDs of the claims that it has replaced. None if it only has them from a copy of another's manifest.
pub fn predecessors(claim: &Value) -> Option<&str> {
    claim.annotation(PREVIOUS_UIDS).filter(|_| claim.annotation(SUCCESSOR_UID).is_none_or(|uid| uid == claim.uid()))
}

/// The UID of the first claim that this one has taken the place of, or else its own.
pub fn first_uid(claim: &Value) -> &str {
    predecessors(claim).and_then(|uids| uids.split(',').next()).unwrap_or(claim.uid())
}

/// None if an earlier release has made it again.
pub fn first_created(claim: &Value) -> Option<&str> {
    match predecessors(claim) {
        Some(_) => claim.annotation(FIRST_CREATED),
        None => Some(claim.text("/metadata/creationTimestamp")),
    }
}

/// Splits the snapshots of one PVC's name, oldest first, into those of its last bearer and those of earlier ones.
pub async fn split(cluster: &Cluster, all: Vec<Value>, claim: Option<&Value>) -> Result<(Vec<Value>, Vec<Value>)> {
    let uid = |snapshot: &Value| Origin::recorded_on(snapshot).claim_uid;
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
pub fn cut_at(snapshot: &Value) -> Option<Timestamp> {
    Provenance::recorded_on(snapshot).taken_at.or(snapshot.text("/status/creationTime").parse().ok())
}

/// Whether `snapshot`, which names a PVC of this one's name, is known to be of another.
pub async fn is_of_namesake(cluster: &Cluster, snapshot: &Value, claim: &Value) -> Result<bool> {
    if let Some(uid) = Origin::recorded_on(snapshot).claim_uid {
        return Ok(uid != first_uid(claim));
    }
    // A driver's clock may be behind, but no snapshot is cut before it was asked for.
    let asked = snapshot.text("/metadata/creationTimestamp").parse().ok();
    let is_import = snapshot["spec"]["source"]["persistentVolumeClaimName"].is_null();
    let cut = cut_at(snapshot).and_then(|cut| if is_import { Some(cut) } else { asked.max(Some(cut)) });
    let since = first_created(claim).and_then(|time| time.parse::<Timestamp>().ok());
    let Some((cut, since)) = cut.zip(since) else { return Ok(false) };
    if cut.as_second() != since.as_second() || predecessors(claim).is_some() {
        return Ok(cut < since);
    }
    // Times are whole seconds.
    let content = cluster.of(CONTENTS, "").get(snapshot.text("/status/boundVolumeSnapshotContentName")).await;
    let volume = cluster.of(VOLUMES, "").get(claim.text("/spec/volumeName")).await;
    let (Some(Some(content)), Some(Some(volume))) = (if_allowed(content)?, if_allowed(volume)?) else {
        return Ok(false);
    };
    Ok(content["spec"]["source"]["volumeHandle"].as_str().is_some_and(|it| it != volume.text("/spec/csi/volumeHandle")))
}
