//! The fields of claims, volumes and storage classes that the plugins decide by, out of their nested options.

use std::collections::BTreeMap;
use std::ops::Deref;

use k8s_openapi::api::core::v1::{CSIPersistentVolumeSource, NodeSelector, ObjectReference, PersistentVolumeClaimSpec};
pub use k8s_openapi::api::core::v1::{PersistentVolume as Pv, PersistentVolumeClaim as Pvc};
pub use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::core::{DynamicObject, ObjectMeta, TypeMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::manifest::{json, typed};
use super::{Cluster, ObjectExt, Result, if_allowed};

pub const RETAIN: &str = "Retain";
const STORAGE: &str = "storage";

/// Text that is absent reads as empty, as it does to Kubernetes.
pub trait ClaimExt {
    fn claim_spec(&self) -> Option<&PersistentVolumeClaimSpec>;

    fn volume_name(&self) -> Option<&str> {
        self.claim_spec()?.volume_name.as_deref().filter(|name| !name.is_empty())
    }

    fn class_name(&self) -> &str {
        self.claim_spec().and_then(|spec| spec.storage_class_name.as_deref()).unwrap_or_default()
    }

    fn attributes_class(&self) -> &str {
        self.claim_spec().and_then(|spec| spec.volume_attributes_class_name.as_deref()).unwrap_or_default()
    }

    fn access_modes(&self) -> &[String] {
        self.claim_spec().and_then(|spec| spec.access_modes.as_deref()).unwrap_or_default()
    }

    fn volume_mode(&self) -> &str {
        self.claim_spec().and_then(|spec| spec.volume_mode.as_deref()).unwrap_or("Filesystem")
    }

    /// What it asks for.
    fn size(&self) -> &str {
        storage(self.claim_spec().and_then(|spec| spec.resources.as_ref()?.requests.as_ref()))
    }

    /// The name of what it is filled from.
    fn data_source(&self) -> Option<&str> {
        Some(&self.claim_spec()?.data_source.as_ref()?.name)
    }
}

impl ClaimExt for Pvc {
    fn claim_spec(&self) -> Option<&PersistentVolumeClaimSpec> {
        self.spec.as_ref()
    }
}

impl ClaimExt for PersistentVolumeClaimSpec {
    fn claim_spec(&self) -> Option<&PersistentVolumeClaimSpec> {
        Some(self)
    }
}

pub fn is_bound(claim: &Pvc) -> bool {
    claim.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Bound")
}

pub fn set_size(spec: &mut PersistentVolumeClaimSpec, size: &str) {
    spec.resources.get_or_insert_default().requests.get_or_insert_default().extend(amount(size));
}

/// A claim's requests, or a volume's capacity.
pub fn amount(size: &str) -> BTreeMap<String, Quantity> {
    BTreeMap::from([(STORAGE.into(), Quantity(size.into()))])
}

fn storage(amounts: Option<&BTreeMap<String, Quantity>>) -> &str {
    amounts.and_then(|amounts| amounts.get(STORAGE)).map_or("", |Quantity(size)| size)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum VolumePhase {
    Available,
    Bound,
    /// Or failed to be reclaimed.
    Released,
    /// Pending, or one that a later Kubernetes has added.
    Other,
}

pub trait VolumeExt {
    fn capacity(&self) -> &str;
    fn reclaim_policy(&self) -> &str;
    /// Without a UID, it only reserves the volume for that name.
    fn claim_ref(&self) -> Option<&ObjectReference>;
    fn csi(&self) -> Option<&CSIPersistentVolumeSource>;
    /// The nodes that can reach it, unless all can.
    fn nodes(&self) -> Option<&NodeSelector>;
    fn phase(&self) -> VolumePhase;

    fn is_retained(&self) -> bool {
        self.reclaim_policy() == RETAIN
    }

    fn claim_uid(&self) -> Option<&str> {
        self.claim_ref()?.uid.as_deref().filter(|uid| !uid.is_empty())
    }

    fn is_bound_to(&self, claim: &Pvc) -> bool {
        self.claim_uid() == Some(claim.uid())
    }
}

impl VolumeExt for Pv {
    fn capacity(&self) -> &str {
        storage(self.spec.as_ref().and_then(|spec| spec.capacity.as_ref()))
    }

    fn reclaim_policy(&self) -> &str {
        self.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref()).unwrap_or_default()
    }

    fn claim_ref(&self) -> Option<&ObjectReference> {
        self.spec.as_ref()?.claim_ref.as_ref()
    }

    fn csi(&self) -> Option<&CSIPersistentVolumeSource> {
        self.spec.as_ref()?.csi.as_ref()
    }

    fn nodes(&self) -> Option<&NodeSelector> {
        self.spec.as_ref()?.node_affinity.as_ref()?.required.as_ref()
    }

    fn phase(&self) -> VolumePhase {
        match self.status.as_ref().and_then(|status| status.phase.as_deref()) {
            Some("Available") => VolumePhase::Available,
            Some("Bound") => VolumePhase::Bound,
            Some("Released" | "Failed") => VolumePhase::Released,
            _ => VolumePhase::Other,
        }
    }
}

pub fn binds_late(class: &StorageClass) -> bool {
    class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
}

/// A claim's spec that makes a round trip, and so keeps the fields that k8s-openapi does not know.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RawSpec(Map<String, Value>);

impl RawSpec {
    pub fn typed(&self) -> PersistentVolumeClaimSpec {
        typed(self).unwrap_or_default()
    }

    /// Replaces only the fields that `change` touches.
    pub fn edit(&mut self, change: impl FnOnce(&mut PersistentVolumeClaimSpec)) {
        let mut spec = self.typed();
        let RawSpec(before) = RawSpec::from(&spec);
        change(&mut spec);
        let RawSpec(after) = RawSpec::from(&spec);
        self.0.retain(|field, _| before.get(field) == after.get(field));
        self.0.extend(after.into_iter().filter(|(field, value)| before.get(field) != Some(value)));
    }
}

impl From<&PersistentVolumeClaimSpec> for RawSpec {
    fn from(spec: &PersistentVolumeClaimSpec) -> RawSpec {
        RawSpec::deserialize(json(spec)).unwrap_or_default()
    }
}

/// A claim that can be made again with nothing left out.
#[derive(Clone, Debug)]
pub struct WholeClaim {
    claim: Pvc,
    pub raw_spec: RawSpec,
}

impl WholeClaim {
    pub fn new(metadata: ObjectMeta, raw_spec: RawSpec) -> WholeClaim {
        WholeClaim { claim: Pvc { metadata, spec: Some(raw_spec.typed()), status: None }, raw_spec }
    }

    /// What to send in order to create it.
    pub fn untyped(&self) -> DynamicObject {
        let (types, metadata) = (Some(TypeMeta::resource::<Pvc>()), self.metadata.clone());
        DynamicObject { types, metadata, data: serde_json::json!({"spec": self.raw_spec}) }
    }
}

impl From<Pvc> for WholeClaim {
    fn from(claim: Pvc) -> WholeClaim {
        WholeClaim { raw_spec: claim.spec.as_ref().map(RawSpec::from).unwrap_or_default(), claim }
    }
}

impl Deref for WholeClaim {
    type Target = Pvc;

    fn deref(&self) -> &Pvc {
        &self.claim
    }
}

impl Cluster {
    pub async fn whole_claim(&self, namespace: &str, name: &str) -> anyhow::Result<Option<WholeClaim>> {
        #[derive(Deserialize)]
        struct Body {
            spec: RawSpec,
        }
        let Some(object) = self.api::<Pvc>(namespace).untyped().get(name).await? else { return Ok(None) };
        Ok(Some(WholeClaim { claim: typed(&object)?, raw_spec: Body::deserialize(&object.data)?.spec }))
    }

    /// None if it is gone, or the user may not read it.
    pub async fn class_of(&self, claim: &impl ClaimExt) -> Result<Option<StorageClass>> {
        Ok(if_allowed(self.api::<StorageClass>("").get(claim.class_name()).await)?.flatten())
    }

    /// None if the user may not list them.
    pub async fn volumes(&self) -> Result<Option<Vec<Pv>>> {
        if_allowed(self.api::<Pv>("").list("").await)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_edited_spec_keeps_the_fields_of_a_later_kubernetes() {
        let mut spec: RawSpec = typed(&json!({"volumeName": "old", "storageClassName": "a", "tier": 2})).unwrap();
        spec.edit(|spec| (spec.volume_name, spec.storage_class_name) = (None, Some("b".into())));
        assert_eq!(json!(spec), json!({"storageClassName": "b", "tier": 2}));
    }

    #[test]
    fn an_unknown_phase_is_no_known_one() {
        for status in [json!({"phase": "Migrating"}), json!({"phase": "Pending"}), json!({})] {
            assert_eq!(typed::<Pv>(&json!({"status": status})).unwrap().phase(), VolumePhase::Other);
        }
    }
}
