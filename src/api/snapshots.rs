//! `snapshot.storage.k8s.io`

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::core::{ClusterResourceScope, NamespaceResourceScope, ObjectMeta, TypeMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::common::{CLASS_COLUMNS, DeletionPolicy, Failure, Reference};
use crate::crd::Definition;
use crate::crd::rules::{exactly_one, immutable, kept, names_an_object, not_empty};
use crate::crd::schema::{self, Era, only_in};
use crate::resource::{resource, types};

pub(crate) const API_GROUP: &str = "snapshot.storage.k8s.io";

resource!(VolumeSnapshot, API_GROUP, (), "volumesnapshots", NamespaceResourceScope);
resource!(VolumeSnapshotContent, API_GROUP, (), "volumesnapshotcontents", ClusterResourceScope);
resource!(VolumeSnapshotClass, API_GROUP, (), "volumesnapshotclasses", ClusterResourceScope);

pub fn snapshot_crds() -> [Value; 3] {
    [
        CLASS.define::<VolumeSnapshotClass>(&()),
        CONTENT.define::<VolumeSnapshotContent>(&()),
        SNAPSHOT.define::<VolumeSnapshot>(&()),
    ]
}

const SNAPSHOT: Definition = Definition {
    short_names: &["vs"],
    approval: 814,
    columns: &[
        ("ReadyToUse", "boolean", ".status.readyToUse"),
        ("SourcePVC", "string", ".spec.source.persistentVolumeClaimName"),
        ("SourceSnapshotContent", "string", ".spec.source.volumeSnapshotContentName"),
        ("RestoreSize", "string", ".status.restoreSize"),
        ("SnapshotClass", "string", ".spec.volumeSnapshotClassName"),
        ("SnapshotContent", "string", ".status.boundVolumeSnapshotContentName"),
        ("CreationTime", "date", ".status.creationTime"),
    ],
};

/// Asks for a point-in-time copy of a volume, or claims one that exists. To restore it, name it as the data source of
/// a new PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VolumeSnapshot {
    #[serde(flatten)]
    #[schemars(skip)]
    pub types: TypeMeta,
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// What is asked for.
    pub spec: SnapshotSpec,
    /// How far it has come. Trust it only if this snapshot and its content each name the other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<SnapshotStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotSpec {
    /// Where the data comes from. Set exactly one field; it cannot change later.
    pub source: SnapshotSource,
    /// The VolumeSnapshotClass to use. If left out, the controller writes in the default class of the volume's driver.
    /// An import needs none.
    #[schemars(transform = not_empty("volumeSnapshotClassName"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_snapshot_class_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = kept("persistentVolumeClaimName"),
    transform = kept("volumeSnapshotContentName"),
    transform = exactly_one("volumeSnapshotContentName", "persistentVolumeClaimName")
)]
pub struct SnapshotSource {
    /// Takes a new snapshot of this claim, which is in the same namespace.
    #[schemars(transform = immutable("persistentVolumeClaimName"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persistent_volume_claim_name: Option<String>,
    /// Imports the snapshot that this VolumeSnapshotContent stands for.
    #[schemars(transform = immutable("volumeSnapshotContentName"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_snapshot_content_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotStatus {
    /// The VolumeSnapshotContent that this snapshot is bound to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bound_volume_snapshot_content_name: Option<String>,
    /// The moment that the snapshot captures. Once it is set the application may write again, even if the snapshot is
    /// not ready yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schema::Time>")]
    pub creation_time: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// True once a volume can be restored from the snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_to_use: Option<bool>,
    /// The smallest volume that the snapshot fits into. Absent if the driver does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schema::Quantity>")]
    pub restore_size: Option<Quantity>,
    /// The VolumeGroupSnapshot that this snapshot is a member of.
    #[schemars(transform = only_in(Era::Later))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_group_snapshot_name: Option<String>,
}

const CONTENT: Definition = Definition {
    short_names: &["vsc", "vscs"],
    approval: 955,
    columns: &[
        ("ReadyToUse", "boolean", ".status.readyToUse"),
        ("RestoreSize", "integer", ".status.restoreSize"),
        ("DeletionPolicy", "string", ".spec.deletionPolicy"),
        ("Driver", "string", ".spec.driver"),
        ("VolumeSnapshotClass", "string", ".spec.volumeSnapshotClassName"),
        ("VolumeSnapshot", "string", ".spec.volumeSnapshotRef.name"),
        ("VolumeSnapshotNamespace", "string", ".spec.volumeSnapshotRef.namespace"),
    ],
};

/// Stands for one snapshot on a storage backend. The controller makes one for each new VolumeSnapshot; an
/// administrator makes one to import a snapshot that exists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VolumeSnapshotContent {
    #[serde(flatten)]
    #[schemars(skip)]
    pub types: TypeMeta,
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// Which snapshot this is, and whose.
    pub spec: ContentSpec,
    /// What the driver has reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<ContentStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = kept("sourceVolumeMode"))]
pub struct ContentSpec {
    /// What happens when the bound VolumeSnapshot is deleted. Delete removes this content and the snapshot on the
    /// backend. Retain keeps both.
    pub deletion_policy: DeletionPolicy,
    /// The name of the CSI driver that holds the snapshot.
    pub driver: String,
    /// Where the snapshot comes from. Set exactly one field; it cannot change later.
    pub source: ContentSource,
    /// Filesystem or Block: the mode of the source volume. A restore into the other mode is refused unless an
    /// administrator allows it.
    #[schemars(transform = immutable("sourceVolumeMode"), transform = only_in(Era::Later))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_volume_mode: Option<String>,
    /// The VolumeSnapshotClass that the snapshot was taken with. It may have changed or gone since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_snapshot_class_name: Option<String>,
    /// The one VolumeSnapshot that may bind to this content. Name and namespace are required.
    #[schemars(transform = names_an_object("spec.volumeSnapshotRef"))]
    pub volume_snapshot_ref: Reference,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = kept("volumeHandle"),
    transform = kept("snapshotHandle"),
    transform = exactly_one("volumeHandle", "snapshotHandle")
)]
pub struct ContentSource {
    /// The driver's ID of a snapshot to import.
    #[schemars(transform = immutable("snapshotHandle"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_handle: Option<String>,
    /// The driver's ID of a volume to take a new snapshot of.
    #[schemars(transform = immutable("volumeHandle"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_handle: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContentStatus {
    /// The moment that the snapshot captures, in nanoseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_time: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// True once a volume can be restored from the snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_to_use: Option<bool>,
    /// The smallest volume that the snapshot fits into, in bytes. Absent if the driver does not say.
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore_size: Option<i64>,
    /// The driver's ID of the snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_handle: Option<String>,
    /// The driver's ID of the group snapshot that this one is a member of.
    #[schemars(transform = only_in(Era::Later))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_group_snapshot_handle: Option<String>,
}

const CLASS: Definition = Definition { short_names: &["vsclass", "vsclasses"], approval: 814, columns: CLASS_COLUMNS };

/// A way to take snapshots with one driver. The annotation snapshot.storage.kubernetes.io/is-default-class: "true"
/// makes it that driver's default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeSnapshotClass {
    #[serde(flatten)]
    #[schemars(skip)]
    pub types: TypeMeta,
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// The policy that new contents start with. Delete removes a snapshot from the backend along with its
    /// VolumeSnapshot. Retain keeps it.
    pub deletion_policy: DeletionPolicy,
    /// The name of the CSI driver that takes the snapshots.
    pub driver: String,
    /// Settings for the driver. Keys that start with csi.storage.k8s.io/ name secrets and are not passed on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parameters: Option<BTreeMap<String, String>>,
}

impl VolumeSnapshot {
    pub fn new(metadata: ObjectMeta, spec: SnapshotSpec) -> Self {
        Self { types: types::<Self>(&()), metadata, spec, status: None }
    }

    pub fn is_ready(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.ready_to_use == Some(true))
    }

    /// The content that its status names. That is a binding only if the content names it, too.
    pub fn content_name(&self) -> Option<&str> {
        self.status.as_ref()?.bound_volume_snapshot_content_name.as_deref()
    }

    /// None for an import.
    pub fn claim_name(&self) -> Option<&str> {
        self.spec.source.persistent_volume_claim_name.as_deref()
    }
}

impl VolumeSnapshotContent {
    pub fn new(metadata: ObjectMeta, spec: ContentSpec) -> Self {
        Self { types: types::<Self>(&()), metadata, spec, status: None }
    }

    pub fn is_ready(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.ready_to_use == Some(true))
    }
}
