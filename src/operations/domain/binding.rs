//! Whose volume a new claim gets.
//!
//! The binder ignores a claim's data source, and gives it any free volume that fits before it asks for a new one. So
//! every command looks for such volumes before it makes a claim, and proves afterwards that the volume is a new one.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::cluster::storage::{Claim, Volume};
use crate::domain::diagnosis::Remedy;
use crate::domain::provenance::PREVIOUS_UIDS;
use crate::domain::role::ROLE;
use crate::support::failure::Failure;
use crate::support::shell::quoted;

/// On a claim: the node for which its volume is to be made.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// On a volume: the binder chose its claim, and erases the `claimRef` if that binding fails.
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
/// On a claim: the binder has found no volume for it, and asks this provisioner for one.
const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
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

impl Claim {
    /// Whether that volume was provisioned for it, or for the claim that an aborted swap has made it again from.
    pub fn has_provisioned(&self, volume: &str) -> bool {
        let previous = self.metadata.annotations.get(PREVIOUS_UIDS).into_iter().flat_map(|uids| uids.split(','));
        previous.chain([&*self.metadata.uid]).any(|uid| is_made_for(volume, uid))
    }

    /// An error if it has a volume that was not made for it.
    pub fn prove_volume(&self) -> Result<(), ForeignVolume> {
        match self.spec.volume_name.as_ref().filter(|volume| !self.has_provisioned(volume)) {
            Some(volume) => Err(ForeignVolume { claim: self.metadata.name.clone(), volume: volume.clone() }),
            None => Ok(()),
        }
    }

    pub fn provisioner(&self) -> Option<&str> {
        self.metadata.annotations.get(PROVISIONER).map(String::as_str)
    }

    pub fn is_with_provisioner(&self) -> bool {
        self.provisioner().is_some()
    }

    /// Whether nothing will happen to it until a pod uses it.
    pub async fn awaits_consumer(&self, cluster: &Cluster) -> Result<bool> {
        if self.spec.volume_name.is_some() || self.metadata.annotations.contains_key(SELECTED_NODE) {
            return Ok(false);
        }
        if let Some(class) = cluster.class_of(self).await? {
            return Ok(class.binds_late());
        }
        // The event tells a user who may not read the class.
        let events = cluster.events_of(&self.metadata.namespace, &self.metadata.uid).await?;
        Ok(events.iter().any(|event| event.reason == "WaitForFirstConsumer"))
    }
}

/// Refuses if one of these claims, which are yet to be made, would get a volume that exists.
pub async fn refuse_free_volumes(cluster: &Cluster, manifests: &[&Value]) -> Result<()> {
    if manifests.is_empty() {
        return Ok(());
    }
    let Some(volumes) = cluster.volumes().await? else { return Ok(()) };
    for manifest in manifests {
        let claim = Claim::of(manifest)?;
        let mut fitting = Vec::from_iter(volumes.iter().filter(|volume| fits(volume, &claim)));
        // With late binding it is the scheduler that hands out free volumes, and a chosen node leaves that out.
        if claim.metadata.annotations.contains_key(SELECTED_NODE)
            && cluster.class_of(&claim).await?.is_some_and(|class| class.binds_late())
        {
            fitting.retain(|volume| volume.spec.claim_ref.is_some());
        }
        if let Some(first) = fitting.first() {
            let message = format!(
                "Kubernetes would give PVC {} the existing PersistentVolume {}, in place of a new volume. \
                 Nothing was changed",
                claim.metadata.name, first.metadata.name
            );
            bail!(Failure::new(cluster, message, fitting.into_iter().map(|volume| set_aside(volume, &claim))));
        }
    }
    Ok(())
}

/// As `FindMatchingVolume` in Kubernetes's pv_helpers.go.
fn fits(volume: &Volume, claim: &Claim) -> bool {
    let (has, wants) = (&volume.spec.shape, &claim.spec.shape);
    let is_on_offer = match &volume.spec.claim_ref {
        Some(to) => to.uid.is_none() && to.namespace == claim.metadata.namespace && to.name == claim.metadata.name,
        None => has.storage_class_name == wants.storage_class_name,
    };
    is_on_offer
        && volume.metadata.deletion_timestamp.is_none()
        && volume.spec.capacity.bytes() >= claim.spec.resources.requests.bytes()
        && has.is_block() == wants.is_block()
        && has.volume_attributes_class_name == wants.volume_attributes_class_name
        && wants.access_modes.iter().all(|mode| has.access_modes.contains(mode))
}

fn set_aside(volume: &Volume, claim: &Claim) -> Remedy {
    let (name, namespace) = (&volume.metadata.name, &claim.metadata.namespace);
    if volume.metadata.labels.contains_key(ROLE) {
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
