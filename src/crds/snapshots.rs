//! `snapshot.storage.k8s.io`
#![expect(dead_code, reason = "only the schemas of these types are used")]

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde_json::Value;

use super::{
    common::{CLASS_COLUMNS, DeletionPolicy, Failure, Quantity, Reference, Time},
    definition::{Api, Resource},
    rules::{exactly_one, immutable, kept, names_an_object, not_empty},
    schema::{Era, only_in},
};

pub fn definitions() -> [Value; 3] {
    [
        CLASS.define::<VolumeSnapshotClass>(),
        CONTENT.define::<VolumeSnapshotContent>(),
        SNAPSHOT.define::<VolumeSnapshot>(),
    ]
}

const SNAPSHOT: Resource = Resource {
    api: Api::Snapshots,
    plural: "volumesnapshots",
    short_names: &["vs"],
    namespaced: true,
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
#[derive(JsonSchema)]
struct VolumeSnapshot {
    /// What is asked for.
    spec: SnapshotSpec,
    /// How far it has come. Trust it only if this snapshot and its content each name the other.
    status: Option<SnapshotStatus>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
struct SnapshotSpec {
    /// Where the data comes from. Set exactly one field; it cannot change later.
    source: SnapshotSource,
    /// The VolumeSnapshotClass to use. If left out, the controller writes in the default class of the volume's driver.
    /// An import needs none.
    #[schemars(transform = not_empty("volumeSnapshotClassName"))]
    volume_snapshot_class_name: Option<String>,
}

#[derive(JsonSchema)]
#[schemars(
    rename_all = "camelCase",
    transform = kept("persistentVolumeClaimName"),
    transform = kept("volumeSnapshotContentName"),
    transform = exactly_one("volumeSnapshotContentName", "persistentVolumeClaimName")
)]
struct SnapshotSource {
    /// Takes a new snapshot of this claim, which is in the same namespace.
    #[schemars(transform = immutable("persistentVolumeClaimName"))]
    persistent_volume_claim_name: Option<String>,
    /// Imports the snapshot that this VolumeSnapshotContent stands for.
    #[schemars(transform = immutable("volumeSnapshotContentName"))]
    volume_snapshot_content_name: Option<String>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
struct SnapshotStatus {
    /// The VolumeSnapshotContent that this snapshot is bound to.
    bound_volume_snapshot_content_name: Option<String>,
    /// The moment that the snapshot captures. Once it is set the application may write again, even if the snapshot is
    /// not ready yet.
    creation_time: Option<Time>,
    error: Option<Failure>,
    /// True once a volume can be restored from the snapshot.
    ready_to_use: Option<bool>,
    /// The smallest volume that the snapshot fits into. Absent if the driver does not say.
    restore_size: Option<Quantity>,
    /// The VolumeGroupSnapshot that this snapshot is a member of.
    #[schemars(transform = only_in(Era::Later))]
    volume_group_snapshot_name: Option<String>,
}

const CONTENT: Resource = Resource {
    api: Api::Snapshots,
    plural: "volumesnapshotcontents",
    short_names: &["vsc", "vscs"],
    namespaced: false,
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
#[derive(JsonSchema)]
struct VolumeSnapshotContent {
    /// Which snapshot this is, and whose.
    spec: ContentSpec,
    /// What the driver has reported.
    status: Option<ContentStatus>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase", transform = kept("sourceVolumeMode"))]
struct ContentSpec {
    /// What happens when the bound VolumeSnapshot is deleted. Delete removes this content and the snapshot on the
    /// backend. Retain keeps both.
    deletion_policy: DeletionPolicy,
    /// The name of the CSI driver that holds the snapshot.
    driver: String,
    /// Where the snapshot comes from. Set exactly one field; it cannot change later.
    source: ContentSource,
    /// Filesystem or Block: the mode of the source volume. A restore into the other mode is refused unless an
    /// administrator allows it.
    #[schemars(transform = immutable("sourceVolumeMode"), transform = only_in(Era::Later))]
    source_volume_mode: Option<String>,
    /// The VolumeSnapshotClass that the snapshot was taken with. It may have changed or gone since.
    volume_snapshot_class_name: Option<String>,
    /// The one VolumeSnapshot that may bind to this content. Name and namespace are required.
    #[schemars(transform = names_an_object("spec.volumeSnapshotRef"))]
    volume_snapshot_ref: Reference,
}

#[derive(JsonSchema)]
#[schemars(
    rename_all = "camelCase",
    transform = kept("volumeHandle"),
    transform = kept("snapshotHandle"),
    transform = exactly_one("volumeHandle", "snapshotHandle")
)]
struct ContentSource {
    /// The driver's ID of a snapshot to import.
    #[schemars(transform = immutable("snapshotHandle"))]
    snapshot_handle: Option<String>,
    /// The driver's ID of a volume to take a new snapshot of.
    #[schemars(transform = immutable("volumeHandle"))]
    volume_handle: Option<String>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
struct ContentStatus {
    /// The moment that the snapshot captures, in nanoseconds since 1970.
    creation_time: Option<i64>,
    error: Option<Failure>,
    /// True once a volume can be restored from the snapshot.
    ready_to_use: Option<bool>,
    /// The smallest volume that the snapshot fits into, in bytes. Absent if the driver does not say.
    #[schemars(range(min = 0))]
    restore_size: Option<i64>,
    /// The driver's ID of the snapshot.
    snapshot_handle: Option<String>,
    /// The driver's ID of the group snapshot that this one is a member of.
    #[schemars(transform = only_in(Era::Later))]
    volume_group_snapshot_handle: Option<String>,
}

const CLASS: Resource = Resource {
    api: Api::Snapshots,
    plural: "volumesnapshotclasses",
    short_names: &["vsclass", "vsclasses"],
    namespaced: false,
    approval: 814,
    columns: CLASS_COLUMNS,
};

/// A way to take snapshots with one driver. The annotation snapshot.storage.kubernetes.io/is-default-class: "true"
/// makes it that driver's default.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
struct VolumeSnapshotClass {
    /// The policy that new contents start with. Delete removes a snapshot from the backend along with its
    /// VolumeSnapshot. Retain keeps it.
    deletion_policy: DeletionPolicy,
    /// The name of the CSI driver that takes the snapshots.
    driver: String,
    /// Settings for the driver. Keys that start with csi.storage.k8s.io/ name secrets and are not passed on.
    parameters: Option<BTreeMap<String, String>>,
}
