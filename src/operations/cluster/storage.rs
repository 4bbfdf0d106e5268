//! The fields of claims, volumes and storage classes that the plugins decide by.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{CLASSES, Cluster, Result, VOLUMES, if_allowed};
use crate::cluster::manifest::without_nulls;
use crate::cluster::object::ObjectMeta;
use crate::support::quantity;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub metadata: ObjectMeta,
    pub spec: ClaimSpec,
    pub status: ClaimStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    #[serde(flatten)]
    pub shape: Shape,
    pub resources: Resources,
    pub volume_name: Option<String>,
    pub data_source: Option<DataSource>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClaimStatus {
    pub phase: String,
}

/// What a claim and a volume have in common, and are matched by.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Shape {
    pub storage_class_name: String,
    pub access_modes: Vec<String>,
    pub volume_mode: Option<String>,
    pub volume_attributes_class_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: Size,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Size {
    pub storage: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct DataSource {
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Volume {
    pub metadata: ObjectMeta,
    pub spec: VolumeSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    #[serde(flatten)]
    pub shape: Shape,
    pub capacity: Size,
    pub claim_ref: Option<ClaimRef>,
    pub persistent_volume_reclaim_policy: String,
    pub csi: Option<Csi>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Csi {
    pub driver: String,
    pub volume_handle: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClaimRef {
    pub namespace: String,
    pub name: String,
    /// None while the volume is only reserved for that name.
    pub uid: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageClass {
    pub provisioner: String,
    pub parameters: BTreeMap<String, String>,
    pub reclaim_policy: String,
    pub volume_binding_mode: String,
    pub allow_volume_expansion: bool,
}

impl Claim {
    /// Of an object from the server, or of a manifest of ours.
    pub fn of(json: &Value) -> serde_json::Result<Claim> {
        Claim::deserialize(without_nulls(json.clone()))
    }

    pub fn is_bound(&self) -> bool {
        self.status.phase == "Bound"
    }
}

impl Shape {
    pub fn is_block(&self) -> bool {
        self.volume_mode.as_deref() == Some("Block")
    }
}

impl Size {
    pub fn bytes(&self) -> u64 {
        quantity::bytes(&self.storage).unwrap_or_default()
    }
}

impl Volume {
    pub fn is_retained(&self) -> bool {
        self.spec.persistent_volume_reclaim_policy == "Retain"
    }

    pub fn is_held_by(&self, claim: &Claim) -> bool {
        self.spec.claim_ref.as_ref().is_some_and(|held| held.uid.as_ref() == Some(&claim.metadata.uid))
    }
}

impl StorageClass {
    pub fn binds_late(&self) -> bool {
        self.volume_binding_mode == "WaitForFirstConsumer"
    }
}

impl Cluster {
    /// None if it is gone, or the user may not read it.
    pub async fn class_of(&self, claim: &Claim) -> Result<Option<StorageClass>> {
        Ok(if_allowed(self.of(CLASSES, "").read(&claim.spec.shape.storage_class_name).await)?.flatten())
    }

    /// None if the user may not list them.
    pub async fn volumes(&self) -> Result<Option<Vec<Volume>>> {
        if_allowed(self.of(VOLUMES, "").read_all("").await)
    }
}
