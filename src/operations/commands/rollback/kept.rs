//! The claims that keep a PVC's other volumes.

use anyhow::Result;
use serde_json::Value;

use super::record::{ClaimName, HOLDS, KEPT_FOR, ROLLED_BACK_TO};
use crate::cluster::json::Fields;
use crate::cluster::storage::Claim;
use crate::cluster::{CLAIMS, Cluster};
use crate::domain::provenance::PREVIOUS_UIDS;
use crate::domain::role::{ROLE, Role};

pub fn is_kept_for(kept: &Claim, name: &ClaimName) -> bool {
    let metadata = &kept.metadata;
    // Those of earlier releases tell only by their names.
    let is_named_so = || metadata.name.starts_with(&Role::Kept.name_for(&name.name, ""));
    metadata.labels.get(ROLE).is_some_and(|role| role == Role::Kept.as_str())
        && metadata.annotations.get(KEPT_FOR).map_or_else(is_named_so, |claim| *claim == name.name)
}

/// Oldest first.
pub async fn all_of(cluster: &Cluster, name: &ClaimName) -> Result<Vec<Claim>> {
    let mut all: Vec<Claim> = cluster.of(CLAIMS, &name.namespace).read_all(ROLE).await?;
    all.retain(|kept| is_kept_for(kept, name) && kept.metadata.deletion_timestamp.is_none());
    all.sort_by_key(|kept| kept.metadata.creation_timestamp);
    Ok(all)
}

/// Where the volume of a PVC or of a kept claim came from.
pub fn holdings(claim: &Value) -> String {
    match (claim.annotation(HOLDS), claim.annotation(ROLLED_BACK_TO)) {
        (Some(holds), _) => holds.into(),
        (None, Some(snapshot)) => format!("the volume restored from {snapshot}"),
        _ if Role::of(claim).is_some() || claim.annotation(PREVIOUS_UIDS).is_some() => "an earlier volume".into(),
        _ => "the original volume".into(),
    }
}

pub fn description(kept: &Claim) -> String {
    let holds = kept.metadata.annotations.get(HOLDS).map_or("an earlier volume", String::as_str);
    format!("{holds}, as it was at {:.0}", kept.metadata.creation_timestamp.unwrap_or_default())
}
