//! The claims that keep a PVC's other volumes.

use anyhow::Result;
use api::keys::PREVIOUS_UIDS;

use super::record::{ClaimName, KEPT_FOR, ROLLED_BACK_TO, VOLUME_ORIGIN};
use crate::cluster::storage::Pvc;
use crate::cluster::{Cluster, ObjectExt};
use crate::domain::role::{ROLE, Role};

pub fn is_kept_for(kept: &Pvc, name: &ClaimName) -> bool {
    // Those of earlier releases tell only by their names.
    let is_named_so = || kept.name().starts_with(&Role::Kept.name_for(&name.name, ""));
    kept.role() == Some(Role::Kept) && kept.annotation(KEPT_FOR).map_or_else(is_named_so, |claim| claim == name.name)
}

/// Oldest first.
pub async fn all_of(cluster: &Cluster, name: &ClaimName) -> Result<Vec<Pvc>> {
    let mut all = cluster.api::<Pvc>(&name.namespace).list(ROLE).await?;
    all.retain(|kept| is_kept_for(kept, name) && !kept.is_terminating());
    all.sort_by_key(Pvc::created);
    Ok(all)
}

/// Where the volume of a PVC or of a kept claim came from.
pub fn volume_origin(claim: &Pvc) -> String {
    match (claim.annotation(VOLUME_ORIGIN), claim.annotation(ROLLED_BACK_TO)) {
        (Some(origin), _) => origin.into(),
        (None, Some(snapshot)) => format!("the volume restored from {snapshot}"),
        _ if claim.role().is_some() || claim.annotation(PREVIOUS_UIDS).is_some() => "an earlier volume".into(),
        _ => "the original volume".into(),
    }
}

pub fn description(kept: &Pvc) -> String {
    format!("{}, as it was at {:.0}", volume_origin(kept), kept.created())
}
