//! Whether a volume's data is there yet. Some backends bind a restored claim first, and copy afterwards.

use anyhow::Result;
use serde_json::value::RawValue;

use crate::cluster::{Cluster, Error};
use snapshot_core::api::List;
use snapshot_core::drivers::{self, Copies, CopyState, VolumeApi, VolumeCopy};

/// The copies into this driver's volumes. It costs no request for a driver that has copied when CreateVolume answers.
pub async fn list(cluster: &Cluster, driver: &str) -> Result<Copies> {
    let profile = drivers::profile(driver);
    let Some(api) = profile.volume_api() else { return Ok(Copies::Seen(List::default())) };
    match cluster.backend_volumes(api).list_as::<Box<RawValue>>("").await {
        Ok(items) => {
            let volumes = items.iter().map(|item| profile.volume(item.get())).collect::<Result<Vec<_>>>()?;
            Ok(Copies::among(&volumes))
        }
        Err(Error::Forbidden(_)) => Ok(Copies::Hidden { is_forbidden: true }),
        Err(Error::Missing(_) | Error::Unserved(_)) => Ok(Copies::Hidden { is_forbidden: false }),
        Err(error) => Err(error.into()),
    }
}

/// What the backend says, or the resource that the user would have to be able to list.
pub enum Evidence<T> {
    Seen(T),
    Hidden(&'static VolumeApi),
}

/// The state of the copy into the volume with this CSI handle. None if it has all its data.
pub async fn copy_into(cluster: &Cluster, driver: &str, volume: &str) -> Result<Evidence<Option<CopyState>>> {
    let state = |copies: &Copies| copies.seen().iter().find(|copy| copy.volume == volume).map(|copy| copy.state);
    look(cluster, driver, state).await
}

/// The copies that would fail if the volume with this CSI handle were deleted.
pub async fn readers_of(cluster: &Cluster, driver: &str, volume: &str) -> Result<Evidence<Vec<VolumeCopy>>> {
    let reads = |copy: &&VolumeCopy| copy.source_volume.as_deref() == Some(volume);
    look(cluster, driver, |copies| copies.unfinished().filter(reads).cloned().collect()).await
}

async fn look<T>(cluster: &Cluster, driver: &str, find: impl FnOnce(&Copies) -> T) -> Result<Evidence<T>> {
    Ok(match (list(cluster, driver).await?, drivers::profile(driver).volume_api()) {
        (Copies::Hidden { .. }, Some(api)) => Evidence::Hidden(api),
        (copies, _) => Evidence::Seen(find(&copies)),
    })
}
