//! `groupsnapshot.storage.k8s.io`

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{ClusterResourceScope, NamespaceResourceScope, ObjectMeta, TypeMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::common::{CLASS_COLUMNS, DeletionPolicy, Failure, Reference};
use crate::crd::Definition;
use crate::crd::rules::{Rule, exactly_one, immutable, kept, names_an_object, not_empty, set_once, unchanged};
use crate::crd::schema::{self, Era, only_in};
use crate::resource::{Version, resource, types};

const API_GROUP: &str = "groupsnapshot.storage.k8s.io";

resource!(VolumeGroupSnapshot, API_GROUP, GroupVersion, "volumegroupsnapshots", NamespaceResourceScope);
resource!(VolumeGroupSnapshotContent, API_GROUP, GroupVersion, "volumegroupsnapshotcontents", ClusterResourceScope);
resource!(VolumeGroupSnapshotClass, API_GROUP, GroupVersion, "volumegroupsnapshotclasses", ClusterResourceScope);

/// The versions that we speak. A cluster may serve any, so each `Api` is told which.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GroupVersion {
    V1,
    V1Beta2,
    /// Good only for taking and deleting groups, as its contents list their members in another form.
    V1Beta1,
}

impl GroupVersion {
    /// Those in which everything works, the preferred one first.
    pub const ALL: [GroupVersion; 2] = [GroupVersion::V1, GroupVersion::V1Beta2];
}

impl Version for GroupVersion {
    fn name(&self) -> &'static str {
        match self {
            GroupVersion::V1 => "v1",
            GroupVersion::V1Beta2 => "v1beta2",
            GroupVersion::V1Beta1 => "v1beta1",
        }
    }
}

pub fn group_crds() -> [Value; 3] {
    [
        CLASS.define::<VolumeGroupSnapshotClass>(&GroupVersion::V1),
        CONTENT.define::<VolumeGroupSnapshotContent>(&GroupVersion::V1),
        GROUP.define::<VolumeGroupSnapshot>(&GroupVersion::V1),
    ]
}

const GROUP: Definition = Definition {
    short_names: &["vgs"],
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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VolumeGroupSnapshot {
    #[serde(flatten)]
    #[schemars(skip)]
    pub types: TypeMeta,
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// What is asked for.
    pub spec: GroupSpec,
    /// How far it has come. Trust it only if this group and its content each name the other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<GroupStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupSpec {
    /// Where the data comes from. Set exactly one field; it cannot change later.
    pub source: GroupSource,
    /// The VolumeGroupSnapshotClass to use. If left out, the controller writes in the default class of the volumes'
    /// driver. An import needs none.
    #[schemars(transform = not_empty("volumeGroupSnapshotClassName"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_group_snapshot_class_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = kept("selector"),
    transform = kept("volumeGroupSnapshotContentName"),
    transform = exactly_one("selector", "volumeGroupSnapshotContentName")
)]
pub struct GroupSource {
    /// Takes a new snapshot of the claims in this namespace whose labels match. They must all be bound, and share a
    /// driver.
    #[schemars(transform = immutable("selector"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Selector>")]
    pub selector: Option<LabelSelector>,
    /// Imports the group that this VolumeGroupSnapshotContent stands for.
    #[schemars(transform = immutable("volumeGroupSnapshotContentName"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_group_snapshot_content_name: Option<String>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
#[schemars(rename_all = "camelCase", extend("x-kubernetes-map-type" = "atomic"))]
struct Selector {
    /// Conditions that must all hold.
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    match_expressions: Option<Vec<Requirement>>,
    /// Labels that must all be there, with these values.
    match_labels: Option<BTreeMap<String, String>>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct Requirement {
    /// The label to look at.
    key: String,
    /// In, NotIn, Exists or DoesNotExist.
    operator: String,
    /// The values for In and NotIn. The other operators take none.
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    values: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupStatus {
    /// The VolumeGroupSnapshotContent that this group is bound to.
    #[schemars(transform = set_once("boundVolumeGroupSnapshotContentName"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bound_volume_group_snapshot_content_name: Option<String>,
    /// The moment that the group captures.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schema::Time>")]
    pub creation_time: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// True once volumes can be restored from the group's members.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_to_use: Option<bool>,
}

const CONTENT: Definition = Definition {
    short_names: &["vgsc", "vgscs"],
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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VolumeGroupSnapshotContent {
    #[serde(flatten)]
    #[schemars(skip)]
    pub types: TypeMeta,
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// Which group snapshot this is, and whose.
    pub spec: GroupContentSpec,
    /// What the driver has reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<GroupContentStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupContentSpec {
    /// What happens when the bound VolumeGroupSnapshot is deleted. Delete removes this content and the group's
    /// snapshots on the backend. Retain keeps them.
    pub deletion_policy: DeletionPolicy,
    /// The name of the CSI driver that holds the group.
    #[schemars(transform = set_once("driver"))]
    pub driver: String,
    /// Where the group comes from. Set exactly one field; it cannot change later.
    pub source: GroupContentSource,
    /// The VolumeGroupSnapshotClass that the group was taken with. It may have gone since.
    #[schemars(transform = set_once("volumeGroupSnapshotClassName"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_group_snapshot_class_name: Option<String>,
    /// The one VolumeGroupSnapshot that may bind to this content. Name and namespace are required.
    #[schemars(transform = names_an_object("volumeGroupSnapshotRef"), transform = same_name(), transform = same_uid())]
    pub volume_group_snapshot_ref: Reference,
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = kept("volumeHandles"),
    transform = kept("groupSnapshotHandles"),
    transform = exactly_one("volumeHandles", "groupSnapshotHandles")
)]
pub struct GroupContentSource {
    /// The driver's IDs of a group to import.
    #[schemars(transform = immutable("groupSnapshotHandles"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_snapshot_handles: Option<GroupHandles>,
    /// The driver's IDs of the volumes to take a new group snapshot of.
    #[schemars(transform = immutable("volumeHandles"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_handles: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupHandles {
    /// The ID of the group.
    pub volume_group_snapshot_handle: String,
    /// The IDs of all its member snapshots.
    pub volume_snapshot_handles: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupContentStatus {
    /// The moment that the group captures.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schema::Time>")]
    pub creation_time: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// True once volumes can be restored from the group's members.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_to_use: Option<bool>,
    /// The driver's ID of the group.
    #[schemars(transform = set_once("volumeGroupSnapshotHandle"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_group_snapshot_handle: Option<String>,
    /// The members, one for each volume.
    #[schemars(transform = only_in(Era::V1beta1))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_snapshot_handle_pair_list: Option<Vec<HandlePair>>,
    /// The members, one for each volume.
    #[schemars(transform = only_in(Era::Later))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_snapshot_info_list: Option<Vec<MemberInfo>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HandlePair {
    /// The driver's ID of the member snapshot.
    pub snapshot_handle: String,
    /// The driver's ID of the volume that it was taken from.
    pub volume_handle: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberInfo {
    /// The moment that the member captures, in nanoseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_time: Option<i64>,
    /// Whether a volume could be restored from the member when this list was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_to_use: Option<bool>,
    /// The smallest volume that the member fits into, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore_size: Option<i64>,
    /// The driver's ID of the member snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_handle: Option<String>,
    /// The driver's ID of the volume that it was taken from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_handle: Option<String>,
}

const CLASS: Definition =
    Definition { short_names: &["vgsclass", "vgsclasses"], approval: 1337, columns: CLASS_COLUMNS };

/// A way to take group snapshots with one driver. The annotation
/// groupsnapshot.storage.kubernetes.io/is-default-class: "true" makes it that driver's default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeGroupSnapshotClass {
    #[serde(flatten)]
    #[schemars(skip)]
    pub types: TypeMeta,
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// The policy that new contents start with. Delete removes a group's snapshots from the backend along with its
    /// VolumeGroupSnapshot. Retain keeps them.
    #[schemars(transform = set_once("deletionPolicy"))]
    pub deletion_policy: DeletionPolicy,
    /// The name of the CSI driver that takes the snapshots.
    #[schemars(transform = set_once("driver"))]
    pub driver: String,
    /// Settings for the driver. Keys that start with csi.storage.k8s.io/ name secrets and are not passed on.
    #[schemars(transform = unchanged("parameters are immutable once set").after_v1beta1())]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parameters: Option<BTreeMap<String, String>>,
}

impl VolumeGroupSnapshot {
    pub fn new(version: GroupVersion, metadata: ObjectMeta, spec: GroupSpec) -> Self {
        Self { types: types::<Self>(&version), metadata, spec, status: None }
    }

    pub fn is_ready(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.ready_to_use == Some(true))
    }

    /// The content that its status names. That is a binding only if the content names it, too.
    pub fn content_name(&self) -> Option<&str> {
        self.status.as_ref()?.bound_volume_group_snapshot_content_name.as_deref()
    }
}

impl VolumeGroupSnapshotContent {
    pub fn new(version: GroupVersion, metadata: ObjectMeta, spec: GroupContentSpec) -> Self {
        Self { types: types::<Self>(&version), metadata, spec, status: None }
    }

    pub fn is_ready(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.ready_to_use == Some(true))
    }
}
