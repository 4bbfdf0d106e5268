//! Whose volume a new claim gets.
//!
//! The binder ignores a claim's data source, and gives it any free volume that fits before it asks for a new one. So
//! every command looks for such volumes before it makes a claim, and proves afterwards that the volume is a new one.

use anyhow::{Result, bail};
use api::keys::PREVIOUS_UIDS;
use serde_json::json;

use crate::cluster::storage::{ClaimExt, Pv, Pvc, VolumeExt, binds_late};
use crate::cluster::{Cluster, ObjectExt};
use crate::domain::diagnosis::Remedy;
use crate::domain::role::ROLE;
use crate::support::failure::Failure;
use crate::support::quantity;
use crate::support::shell::quoted;

/// On a claim: the node for which its volume is to be made.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// On a volume: the binder chose its claim, and erases the `claimRef` if that binding fails.
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
/// On a claim: the binder has found no volume for it, and asks this provisioner for one.
pub const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
/// A driver may have the provisioner cut the UID in a volume's name short.
const SHORTEST_UID: usize = 6;

#[derive(Debug, thiserror::Error)]
#[error("Kubernetes gave PVC {claim} the existing PersistentVolume {volume}, in place of a new volume")]
pub struct ForeignVolume {
    claim: String,
    volume: String,
}

/// A provisioner names a volume after its claim's UID, which nobody knew before the claim existed. Unlike the volume's
/// annotations, the name shows in the claim, and so also to a user who may not read volumes.
pub fn is_made_for(volume: &str, claim_uid: &str) -> bool {
    let end = volume.rsplit('-').next().unwrap_or_default();
    let is_cut_short = end.len() >= SHORTEST_UID && claim_uid.replace('-', "").starts_with(end);
    !claim_uid.is_empty() && (volume.ends_with(claim_uid) || is_cut_short)
}

/// An aborted swap makes a scratch claim again, so the volume may be named after an earlier UID.
pub fn was_provisioned_for(volume: &str, claim: &Pvc) -> bool {
    let previous = claim.annotation(PREVIOUS_UIDS).into_iter().flat_map(|uids| uids.split(','));
    previous.chain([claim.uid()]).any(|uid| is_made_for(volume, uid))
}

/// An error if it has a volume that was not made for it.
pub fn prove_volume(claim: &Pvc) -> Result<(), ForeignVolume> {
    match claim.volume_name().filter(|volume| !was_provisioned_for(volume, claim)) {
        Some(volume) => Err(ForeignVolume { claim: claim.name().into(), volume: volume.into() }),
        None => Ok(()),
    }
}

/// None until the binder has asked for a new volume.
pub fn provisioner(claim: &Pvc) -> Option<&str> {
    claim.annotation(PROVISIONER)
}

/// Whether nothing will happen to it until a pod uses it.
pub async fn awaits_consumer(cluster: &Cluster, claim: &Pvc) -> Result<bool> {
    if claim.volume_name().is_some() || claim.annotation(SELECTED_NODE).is_some() {
        return Ok(false);
    }
    if let Some(class) = cluster.class_of(claim).await? {
        return Ok(binds_late(&class));
    }
    // The event tells a user who may not read the class.
    let events = cluster.events_of(claim.namespace(), claim.uid()).await?;
    Ok(events.iter().any(|event| event.reason == "WaitForFirstConsumer"))
}

/// Refuses if one of these claims, which are yet to be made, would get a volume that exists.
pub async fn refuse_free_volumes(cluster: &Cluster, claims: &[Pvc]) -> Result<()> {
    if claims.is_empty() {
        return Ok(());
    }
    let Some(volumes) = cluster.volumes().await? else { return Ok(()) };
    for claim in claims {
        let mut fitting = Vec::from_iter(volumes.iter().filter(|volume| fits(volume, claim)));
        // With late binding it is the scheduler that hands out free volumes, and a chosen node bypasses it.
        if claim.annotation(SELECTED_NODE).is_some() && cluster.class_of(claim).await?.as_ref().is_some_and(binds_late)
        {
            fitting.retain(|volume| volume.claim_ref().is_some());
        }
        if let Some(first) = fitting.first() {
            let message = format!(
                "Kubernetes would give PVC {} the existing PersistentVolume {}, in place of a new volume. \
                 Nothing was changed",
                claim.name(),
                first.name()
            );
            bail!(Failure::new(cluster, message, fitting.into_iter().map(|volume| set_aside(volume, claim))));
        }
    }
    Ok(())
}

/// As `FindMatchingVolume` in Kubernetes's pv_helpers.go.
fn fits(volume: &Pv, claim: &Pvc) -> bool {
    let Some(has) = &volume.spec else { return false };
    let is_on_offer = match &has.claim_ref {
        Some(to) => {
            volume.claim_uid().is_none() && to.namespace == claim.metadata.namespace && to.name == claim.metadata.name
        }
        None => has.storage_class_name.as_deref().unwrap_or_default() == claim.class_name(),
    };
    is_on_offer
        && !volume.is_terminating()
        && quantity::bytes(volume.capacity()) >= quantity::bytes(claim.size())
        && has.volume_mode.as_deref().unwrap_or("Filesystem") == claim.volume_mode()
        && has.volume_attributes_class_name.as_deref().unwrap_or_default() == claim.attributes_class()
        && claim.access_modes().iter().all(|mode| has.access_modes.iter().flatten().any(|offered| offered == mode))
}

fn set_aside(volume: &Pv, claim: &Pvc) -> Remedy {
    let (name, namespace) = (volume.name(), claim.namespace());
    if volume.label(ROLE).is_some() {
        let advice = "It is part of an unfinished rollback. See how to end that";
        return Remedy::new(advice, format!("kubectl volumesnapshot doctor -n {namespace}"));
    }
    // The version makes the command fail if the volume has found a claim by the time it is pasted.
    let patch = json!({
        "metadata": {"resourceVersion": volume.metadata.resource_version},
        "spec": {"claimRef": {"namespace": namespace, "name": name}},
    });
    Remedy::new(
        format!("Reserve it, with its data, for a PVC named {namespace}/{name}, and then try again"),
        format!("kubectl patch {} --type=merge -p {}", quoted(&format!("pv/{name}")), quoted(&patch.to_string())),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_volume_named_after_the_uid_is_the_claims_own() {
        let uid = "5f1c09aa-12ab-4cde-8f01-23456789abcd";
        for volume in [&*format!("pvc-{uid}"), &format!("disk-eu-{uid}"), "csivol-5f1c09aa12"] {
            assert!(super::is_made_for(volume, uid), "{volume}");
        }
        for volume in ["pvc-5f1c09aa-12ab-4cde-8f01-23456789abce", "pv-5", "csivol-5f1c09ab12", "pv-", ""] {
            assert!(!super::is_made_for(volume, uid), "{volume}");
        }
        assert!(!super::is_made_for("pv-1", ""));
    }
}
