//! What a command has to know of a backend's copies before it uses a claim's volume, or lets one go.

use anyhow::{Result, bail};

use crate::cluster::storage::{ClaimExt, Pv, Pvc, VolumeExt};
use crate::cluster::{Cluster, ObjectExt, if_allowed};
use crate::domain::binding::provisioner;
use crate::domain::copies::{self, Evidence};
use crate::domain::scratch::StorageFailure;
use snapshot_core::api::text::some_of;
use snapshot_core::drivers::{self, CopyState};

#[derive(Clone, Debug, PartialEq)]
pub enum Filling {
    Complete,
    /// With the words for the wait.
    Running(String),
    /// With the words for a warning.
    Unseen(String),
}

/// Whether a copy reads a volume, each with a clause that says so.
pub enum Readers {
    None,
    Some(String),
    Unseen(String),
}

/// For a bound claim that was restored. It is a [`StorageFailure`] if the copy has failed.
pub async fn of(cluster: &Cluster, claim: &Pvc) -> Result<Filling> {
    let (name, Some((driver, volume_handle))) = (claim.name(), late_copier(cluster, claim).await?) else {
        return Ok(Filling::Complete);
    };
    Ok(match copies::copy_into(cluster, &driver, &volume_handle).await? {
        Evidence::Seen(None) => Filling::Complete,
        Evidence::Seen(Some(CopyState::Running)) => {
            Filling::Running(format!("{driver} is still copying into PVC {name}"))
        }
        // A retry waits for the source to be attached, which a rollback rules out.
        Evidence::Seen(Some(CopyState::Retrying | CopyState::Failed)) => {
            bail!(StorageFailure(format!("PVC {name} is bound, but {driver} has failed to copy the data into it")))
        }
        Evidence::Hidden(api) => Filling::Unseen(format!(
            "{driver} copies the data after a PVC is bound, and the end of that copy was not seen, as that takes a list \
             of {api}. Keep the snapshot and its source until a pod has mounted the new volume"
        )),
    })
}

pub async fn readers(cluster: &Cluster, claim: &Pvc) -> Result<Readers> {
    let Some((driver, volume_handle)) = late_copier(cluster, claim).await? else { return Ok(Readers::None) };
    Ok(match copies::readers_of(cluster, &driver, &volume_handle).await? {
        Evidence::Seen(copies) if copies.is_empty() => Readers::None,
        Evidence::Seen(copies) => {
            let targets = some_of(&Vec::from_iter(copies.iter().map(|copy| &copy.volume)));
            Readers::Some(format!("{driver} is still copying from it, into {targets}"))
        }
        Evidence::Hidden(api) => Readers::Unseen(format!("no copy in {api} reads it")),
    })
}

/// The driver and the volume's handle. None, at no cost, unless the driver may copy after the claim is bound.
async fn late_copier(cluster: &Cluster, claim: &Pvc) -> Result<Option<(String, String)>> {
    let is_prompt = provisioner(claim).is_some_and(|driver| drivers::profile(driver).volume_api().is_none());
    let Some(name) = claim.volume_name().filter(|_| !is_prompt) else { return Ok(None) };
    Ok(match if_allowed(cluster.api::<Pv>("").get(name).await)? {
        Some(volume) => volume.as_ref().and_then(Pv::csi).map(|csi| (csi.driver.clone(), csi.volume_handle.clone())),
        // Such a driver's volume has the name of its PV.
        None => provisioner(claim).map(|driver| (driver.into(), name.into())),
    })
}
