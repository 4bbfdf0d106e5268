//! `groupsnapshot.storage.k8s.io`
#![expect(dead_code, reason = "only the schemas of these types are used")]

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde_json::Value;

use super::{
    common::{CLASS_COLUMNS, DeletionPolicy, Failure, Reference, Time},
    definition::{Api, Resource},
    rules::{Rule, exactly_one, immutable, kept, names_an_object, not_empty, set_once, unchanged},
    schema::{Era, only_in},
};

pub fn definitions() -> [Value; 3] {
    [
        CLASS.define::<VolumeGroupSnapshotClass>(),
        CONTENT.define::<VolumeGroupSnapshotContent>(),
        GROUP.define::<VolumeGroupSnapshot>(),
    ]
}

const GROUP: Resource = Resource {
    api: Api::Groups,
    plural: "volumegroupsnapshots",
    short_names: &["vgs"],
    namespaced: true,
    approval: 1337,
    columns: &[
        ("ReadyToUse", "boolean", ".status.readyToUse"),
        ("VolumeGroupSnapshotClass", "string", ".spec.volumeGroupSnapshotClassName"),
        ("VolumeGroupSnapshotContent", "string", ".status.boundVolumeGroupSnapshotContentName"),
        ("CreationTime", "date", ".status.creationTime"),
    ],
};

/// Asks for copies of several volumes at one instant, or claims such a group that exists. Each volume gets a member
/// VolumeSnapshot to restore from.
#[derive(JsonSchema)]
struct VolumeGroupSnapshot {
    /// What is asked for.
    spec: GroupSpec,
    /// How far it has come. Trust it only if this group and its content each name the other.
    status: Option<GroupStatus>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
struct GroupSpec {
    /// Where the data comes from. Set exactly one field; it cannot change later.
    source: GroupSource,
    /// The VolumeGroupSnapshotClass to use. If left out, the controller writes in the default class of the volumes'
    /// driver. An import needs none.
    #[schemars(transform = not_empty("volumeGroupSnapshotClassName"))]
    volume_group_snapshot_class_name: Option<String>,
}

#[derive(JsonSchema)]
#[schemars(
    rename_all = "camelCase",
    transform = kept("selector"),
    transform = kept("volumeGroupSnapshotContentName"),
    transform = exactly_one("selector", "volumeGroupSnapshotContentName")
)]
struct GroupSource {
    /// Takes a new snapshot of the claims in this namespace whose labels match. They must all be bound, and share a
    /// driver.
    #[schemars(transform = immutable("selector"))]
    selector: Option<Selector>,
    /// Imports the group that this VolumeGroupSnapshotContent stands for.
    #[schemars(transform = immutable("volumeGroupSnapshotContentName"))]
    volume_group_snapshot_content_name: Option<String>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase", extend("x-kubernetes-map-type" = "atomic"))]
struct Selector {
    /// Conditions that must all hold.
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    match_expressions: Option<Vec<Requirement>>,
    /// Labels that must all be there, with these values.
    match_labels: Option<BTreeMap<String, String>>,
}

#[derive(JsonSchema)]
struct Requirement {
    /// The label to look at.
    key: String,
    /// In, NotIn, Exists or DoesNotExist.
    operator: String,
    /// The values for In and NotIn. The other operators take none.
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    values: Option<Vec<String>>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
struct GroupStatus {
    /// The VolumeGroupSnapshotContent that this group is bound to.
    #[schemars(transform = set_once("boundVolumeGroupSnapshotContentName"))]
    bound_volume_group_snapshot_content_name: Option<String>,
    /// The moment that the group captures.
    creation_time: Option<Time>,
    error: Option<Failure>,
    /// True once volumes can be restored from the group's members.
    ready_to_use: Option<bool>,
}

const CONTENT: Resource = Resource {
    api: Api::Groups,
    plural: "volumegroupsnapshotcontents",
    short_names: &["vgsc", "vgscs"],
    namespaced: false,
    approval: 1337,
    columns: &[
        ("ReadyToUse", "boolean", ".status.readyToUse"),
        ("DeletionPolicy", "string", ".spec.deletionPolicy"),
        ("Driver", "string", ".spec.driver"),
        ("VolumeGroupSnapshotClass", "string", ".spec.volumeGroupSnapshotClassName"),
        ("VolumeGroupSnapshotNamespace", "string", ".spec.volumeGroupSnapshotRef.namespace"),
        ("VolumeGroupSnapshot", "string", ".spec.volumeGroupSnapshotRef.name"),
    ],
};

/// Stands for one group snapshot on a storage backend. The controller makes one for each new VolumeGroupSnapshot; an
/// administrator makes one to import a group that exists.
#[derive(JsonSchema)]
struct VolumeGroupSnapshotContent {
    /// Which group snapshot this is, and whose.
    spec: ContentSpec,
    /// What the driver has reported.
    status: Option<ContentStatus>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
struct ContentSpec {
    /// What happens when the bound VolumeGroupSnapshot is deleted. Delete removes this content and the group's
    /// snapshots on the backend. Retain keeps them.
    deletion_policy: DeletionPolicy,
    /// The name of the CSI driver that holds the group.
    #[schemars(transform = set_once("driver"))]
    driver: String,
    /// Where the group comes from. Set exactly one field; it cannot change later.
    source: ContentSource,
    /// The VolumeGroupSnapshotClass that the group was taken with. It may have gone since.
    #[schemars(transform = set_once("volumeGroupSnapshotClassName"))]
    volume_group_snapshot_class_name: Option<String>,
    /// The one VolumeGroupSnapshot that may bind to this content. Name and namespace are required.
    #[schemars(transform = names_an_object("volumeGroupSnapshotRef"), transform = same_name(), transform = same_uid())]
    volume_group_snapshot_ref: Reference,
}

fn same_name() -> Rule {
    Rule::new(
        "self.name == oldSelf.name && self.__namespace__ == oldSelf.__namespace__",
        "volumeGroupSnapshotRef.name and volumeGroupSnapshotRef.namespace are immutable",
    )
    .after_v1beta1()
}

fn same_uid() -> Rule {
    Rule::new(
        "!has(oldSelf.uid) || (has(self.uid) && self.uid == oldSelf.uid)",
        "volumeGroupSnapshotRef.uid is immutable once set",
    )
    .after_v1beta1()
}

#[derive(JsonSchema)]
#[schemars(
    rename_all = "camelCase",
    transform = kept("volumeHandles"),
    transform = kept("groupSnapshotHandles"),
    transform = exactly_one("volumeHandles", "groupSnapshotHandles")
)]
struct ContentSource {
    /// The driver's IDs of a group to import.
    #[schemars(transform = immutable("groupSnapshotHandles"))]
    group_snapshot_handles: Option<Handles>,
    /// The driver's IDs of the volumes to take a new group snapshot of.
    #[schemars(transform = immutable("volumeHandles"))]
    volume_handles: Option<Vec<String>>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
struct Handles {
    /// The ID of the group.
    volume_group_snapshot_handle: String,
    /// The IDs of all its member snapshots.
    volume_snapshot_handles: Vec<String>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
struct ContentStatus {
    /// The moment that the group captures.
    creation_time: Option<Time>,
    error: Option<Failure>,
    /// True once volumes can be restored from the group's members.
    ready_to_use: Option<bool>,
    /// The driver's ID of the group.
    #[schemars(transform = set_once("volumeGroupSnapshotHandle"))]
    volume_group_snapshot_handle: Option<String>,
    /// The members, one for each volume.
    #[schemars(transform = only_in(Era::V1beta1))]
    volume_snapshot_handle_pair_list: Option<Vec<HandlePair>>,
    /// The members, one for each volume.
    #[schemars(transform = only_in(Era::Later))]
    volume_snapshot_info_list: Option<Vec<Member>>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
struct HandlePair {
    /// The driver's ID of the member snapshot.
    snapshot_handle: String,
    /// The driver's ID of the volume that it was taken from.
    volume_handle: String,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
struct Member {
    /// The moment that the member captures, in nanoseconds since 1970.
    creation_time: Option<i64>,
    /// Whether a volume could be restored from the member when this list was written.
    ready_to_use: Option<bool>,
    /// The smallest volume that the member fits into, in bytes.
    restore_size: Option<i64>,
    /// The driver's ID of the member snapshot.
    snapshot_handle: Option<String>,
    /// The driver's ID of the volume that it was taken from.
    volume_handle: Option<String>,
}

const CLASS: Resource = Resource {
    api: Api::Groups,
    plural: "volumegroupsnapshotclasses",
    short_names: &["vgsclass", "vgsclasses"],
    namespaced: false,
    approval: 1337,
    columns: CLASS_COLUMNS,
};

/// A way to take group snapshots with one driver. The annotation
/// groupsnapshot.storage.kubernetes.io/is-default-class: "true" makes it that driver's default.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
struct VolumeGroupSnapshotClass {
    /// The policy that new contents start with. Delete removes a group's snapshots from the backend along with its
    /// VolumeGroupSnapshot. Retain keeps them.
    #[schemars(transform = set_once("deletionPolicy"))]
    deletion_policy: DeletionPolicy,
    /// The name of the CSI driver that takes the snapshots.
    #[schemars(transform = set_once("driver"))]
    driver: String,
    /// Settings for the driver. Keys that start with csi.storage.k8s.io/ name secrets and are not passed on.
    #[schemars(transform = unchanged("parameters are immutable once set").after_v1beta1())]
    parameters: Option<BTreeMap<String, String>>,
}
