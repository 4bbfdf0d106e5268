//! Longhorn keeps a snapshot of type `snap` inside its volume. When the volume goes, so does the snapshot, and the
//! VolumeSnapshot goes on saying that it is ready.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::core::v1::PersistentVolume;

use crate::cluster::{Cluster, if_allowed, if_there};
use snapshot_core::api::Content;
pub use snapshot_core::drivers::longhorn::DRIVER;
use snapshot_core::drivers::longhorn::VOLUMES;

/// The volume inside which this content's snapshot is kept, if it is of that type.
pub fn host_volume(content: &Content) -> Option<&str> {
    content.profile().host_volume(content.handle()?)
}

/// The volume that the content's handle names.
pub fn source_volume(content: &Content) -> Option<&str> {
    content.profile().source_volume(content.handle()?)
}

/// Why a snapshot that was kept inside `volume` is of no use.
pub fn loss(volume: &str) -> String {
    format!("it was kept inside the Longhorn volume {volume}, which is gone")
}

/// The [`host_volume`], if it is known to be gone.
pub async fn lost_volume(cluster: &Cluster, content: &Content) -> Result<Option<String>> {
    Ok(lost_volumes(cluster, host_volume(content).map(String::from).into_iter().collect()).await?.pop_first())
}

/// Those of `volumes` that are known to be gone. None are, to a user who may not read PVs.
pub async fn lost_volumes(cluster: &Cluster, mut volumes: BTreeSet<String>) -> Result<BTreeSet<String>> {
    let pvs = cluster.api::<PersistentVolume>("");
    // A provisioned PV has its volume's name, which spares a list.
    if let Some(only) = volumes.first().filter(|_| volumes.len() == 1)
        && let Some(Some(pv)) = if_allowed(pvs.get(only).await)?
    {
        volumes.retain(|volume| volume_of(&pv) != Some(volume));
    }
    if !volumes.is_empty() {
        let strike_off = |pv: PersistentVolume| _ = volume_of(&pv).map(|volume| volumes.remove(volume));
        if if_allowed(pvs.for_each("", strike_off).await)?.is_none() {
            return Ok(BTreeSet::new());
        }
    }
    if !volumes.is_empty() {
        // A Longhorn volume can outlive its PV.
        for name in if_there(cluster.backend_volumes(&VOLUMES).names().await)?.into_iter().flatten() {
            volumes.remove(&name);
        }
    }
    Ok(volumes)
}

fn volume_of(pv: &PersistentVolume) -> Option<&str> {
    pv.spec.as_ref()?.csi.as_ref().filter(|csi| csi.driver == DRIVER).map(|csi| &*csi.volume_handle)
}

/// The present size of the [`host_volume`]. Longhorn restores such a snapshot at no other.
pub async fn host_size(cluster: &Cluster, content: &Content) -> Result<Option<String>> {
    let Some(handle) = host_volume(content) else { return Ok(None) };
    let (pvs, is_host) = (cluster.api::<PersistentVolume>(""), |pv: &PersistentVolume| volume_of(pv) == Some(handle));
    let mut found = if_allowed(pvs.get(handle).await)?.flatten().filter(is_host);
    if found.is_none() {
        found = if_allowed(pvs.list("").await)?.into_iter().flatten().find(is_host);
    }
    Ok(found.and_then(|pv| Some(pv.spec?.capacity?.remove("storage")?.0)))
}
