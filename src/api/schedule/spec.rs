//! What a user asks for.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::crd::{cron_line, duration};
use crate::crd::rules::Rule;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = Rule::new(
        "!has(self.volumeGroupSnapshotClassName) || !has(self.volumeSnapshotClassName)",
        "set volumeSnapshotClassName or volumeGroupSnapshotClassName, not both",
    ),
    transform = Rule::new(
        "!has(self.volumeGroupSnapshotClassName) || !has(self.claims.storageClassNames) \
         || size(self.claims.storageClassNames) == 0",
        "a group selects PVCs by their labels alone: remove claims.storageClassNames",
    )
)]
pub struct Spec {
    /// When to take snapshots: a cron line of five fields, or @hourly, @daily, @weekly, @monthly or @yearly.
    #[schemars(length(max = 256), transform = cron_line)]
    pub schedule: String,
    /// The IANA time zone of the cron line and of the periods in `keep`. The default is UTC.
    #[schemars(length(max = 64), pattern(r"^[A-Za-z][A-Za-z0-9_+/-]*$"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    pub claims: Claims,
    /// The class of each snapshot. The default is that of the PVC's driver.
    #[schemars(length(min = 1, max = 253))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_snapshot_class_name: Option<String>,
    /// Takes one VolumeGroupSnapshot of this class in each namespace, in place of a snapshot for each PVC.
    #[schemars(length(min = 1, max = 253))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_group_snapshot_class_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep: Option<Keep>,
    /// A window after each slot, as in 30min, over which the PVCs start, each at its own steady offset.
    #[schemars(length(max = 64), transform = duration)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<String>,
    /// How long the next snapshot waits for one that is not ready, as in 12h. The default is 6h.
    #[schemars(length(max = 64), transform = duration)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_timeout: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_metadata: Option<SnapshotMetadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quiesce: Option<Quiesce>,
    /// While true, nothing is taken and nothing is deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspend: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    #[serde(flatten)]
    pub common: Spec,
    /// The labels of the namespaces. Absent or empty, it selects all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
}

/// If present, even empty, runs the pods' hooks around each cut, in the namespaces that allow it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Quiesce {
    /// How long a pod may stay frozen, as in 2min. The default is 30s, and the most 10min.
    #[schemars(length(max = 64), transform = duration)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<String>,
}

impl Quiesce {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
    pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(600);
}

/// Labels and annotations for each new snapshot or group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SnapshotMetadata {
    /// The labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub labels: BTreeMap<String, String>,
    /// The annotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub annotations: BTreeMap<String, String>,
}

/// The PVCs to take snapshots of. They must meet both conditions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Claims {
    /// The labels of the PVCs. Absent or empty, it selects all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// The storage classes of the PVCs. Absent or empty, it selects all.
    #[schemars(length(max = 64), inner(length(max = 253)))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class_names: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct LabelSelector {
    /// Labels that must have these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = {"type": "string", "maxLength": 63}))]
    pub match_labels: BTreeMap<String, String>,
    /// Further requirements, all of which must hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub match_expressions: Vec<Expression>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = Rule::new(
    "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "In and NotIn need values, and Exists and DoesNotExist take none",
))]
pub struct Expression {
    /// The label.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    pub operator: Operator,
    /// For In and NotIn only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024), inner(length(max = 63)))]
    pub values: Vec<String>,
}

/// How the label relates to the values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// Which ready snapshots of each PVC stay: those that any rule keeps. With no rule, all stay.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Keep {
    /// So many of the newest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last: Option<u32>,
    /// The newest of each of the last so many hours that have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hourly: Option<u32>,
    /// The newest of each of the last so many days that have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub daily: Option<u32>,
    /// The newest of each of the last so many weeks, from Monday, that have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weekly: Option<u32>,
    /// The newest of each of the last so many months that have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub monthly: Option<u32>,
    /// The newest of each of the last so many years that have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub yearly: Option<u32>,
    /// All that are less than this older than the newest, as in 36h, 7d or 6mo, and the newest before them.
    #[schemars(length(max = 64), transform = duration)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub within: Option<String>,
    /// How long after a PVC's deletion all its snapshots are deleted, as in 30d. Without this they stay.
    #[schemars(length(max = 64), transform = duration)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_claim_deleted: Option<String>,
}
