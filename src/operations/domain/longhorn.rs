//! Longhorn keeps a snapshot of type `snap` inside its volume. When the volume goes, so does the snapshot, and the
//! VolumeSnapshot goes on saying that it is ready.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

use crate::cluster::{self, Cluster, Selector, if_allowed, if_there};
use snapshot_core::api::{Content, Kind, Record, Volume, decode};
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
    // A provisioned PV has its volume's name, which spares a list.
    if let Some(only) = volumes.first().filter(|_| volumes.len() == 1)
        && let Some(Some(json)) = if_allowed(cluster.object(&Kind::Volume.named(only.as_str())).await)?
    {
        strike_off(&mut volumes, &json.to_string())?;
    }
    if !volumes.is_empty() {
        let all = if_allowed(cluster.objects(&Kind::Volume.everywhere(), Selector::ALL).await)?;
        let Some(all) = all else { return Ok(BTreeSet::new()) };
        all.iter().try_for_each(|json| strike_off(&mut volumes, json.get()))?;
    }
    if !volumes.is_empty() {
        // A Longhorn volume can outlive its PV.
        for name in if_there(cluster.names_at(&VOLUMES.path()).await)?.into_iter().flatten() {
            volumes.remove(&name);
        }
    }
    Ok(volumes)
}

fn strike_off(volumes: &mut BTreeSet<String>, pv: &str) -> Result<()> {
    let pv = decode::object(Kind::Volume, pv)?;
    if let Some(csi) = Volume::of(&pv).and_then(|pv| pv.csi.as_ref()).filter(|csi| &*csi.driver == DRIVER) {
        volumes.remove(&*csi.handle);
    }
    Ok(())
}

/// The present size of the [`host_volume`]. Longhorn restores such a snapshot at no other.
pub async fn host_size(cluster: &Cluster, content: &Content) -> Result<Option<String>> {
    let Some(handle) = host_volume(content) else { return Ok(None) };
    let (volumes, is_host) =
        (cluster.of(cluster::VOLUMES, ""), |pv: &Value| pv["spec"]["csi"]["volumeHandle"] == handle);
    let mut found = if_allowed(volumes.get(handle).await)?.flatten().filter(is_host);
    if found.is_none() {
        found = if_allowed(volumes.list("").await)?.into_iter().flatten().find(is_host);
    }
    Ok(found.and_then(|pv| Some(pv["spec"]["capacity"]["storage"].as_str()?.to_owned())))
}
