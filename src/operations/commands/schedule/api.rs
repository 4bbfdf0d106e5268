//! The two kinds of schedule, as the API holds them. The doc comments on fields are what `kubectl explain` shows.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use retention::cadence::Edit;

pub const API_VERSION: &str = "snapshot-controller.io/v1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ScheduleKind {
    Namespaced,
    Cluster,
}

impl ScheduleKind {
    pub const ALL: [ScheduleKind; 2] = [ScheduleKind::Namespaced, ScheduleKind::Cluster];

    pub fn name(self) -> &'static str {
        match self {
            ScheduleKind::Namespaced => "SnapshotSchedule",
            ScheduleKind::Cluster => "ClusterSnapshotSchedule",
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            ScheduleKind::Namespaced => "snapshotschedules",
            ScheduleKind::Cluster => "clustersnapshotschedules",
        }
    }

    /// The URL path of those in one namespace, or of all.
    pub fn path(self, namespace: Option<&str>) -> String {
        match namespace.filter(|_| self == ScheduleKind::Namespaced) {
            Some(namespace) => format!("/apis/{API_VERSION}/namespaces/{namespace}/{}", self.plural()),
            None => format!("/apis/{API_VERSION}/{}", self.plural()),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// When to take snapshots: a cron line of five fields, or @hourly, @daily, @weekly, @monthly or @yearly.
    #[schemars(length(max = 256))]
    pub schedule: String,
    /// The IANA time zone of the cron line and of the periods in `keep`. The default is UTC.
    #[schemars(length(max = 64), pattern(r"^[A-Za-z][A-Za-z0-9_+/-]*$"))]
    pub time_zone: Option<String>,
    pub claims: Claims,
    /// The class of each snapshot. The default is that of the PVC's driver.
    #[schemars(length(min = 1, max = 253))]
    pub volume_snapshot_class_name: Option<String>,
    /// Takes one VolumeGroupSnapshot of this class in each namespace, in place of a snapshot for each PVC.
    #[schemars(length(min = 1, max = 253))]
    pub volume_group_snapshot_class_name: Option<String>,
    pub keep: Option<Keep>,
    /// A window after each slot, as in 30min, over which the PVCs start, each at its own steady offset.
    #[schemars(length(max = 64))]
    pub spread: Option<String>,
    /// How long the next snapshot waits for one that is not ready, as in 12h. The default is 6h.
    #[schemars(length(max = 64))]
    pub ready_timeout: Option<String>,
    pub snapshot_metadata: Option<SnapshotMetadata>,
    /// While true, nothing is taken and nothing is deleted.
    pub suspend: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    #[serde(flatten)]
    pub common: Spec,
    /// The labels of the namespaces. Absent or empty, it selects all.
    pub namespace_selector: Option<LabelSelector>,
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
    pub selector: Option<LabelSelector>,
    /// The storage classes of the PVCs. Absent or empty, it selects all.
    #[schemars(length(max = 64), inner(length(max = 253)))]
    pub storage_class_names: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct LabelSelector {
    /// Labels that must have these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub match_labels: BTreeMap<String, String>,
    /// Further requirements, all of which must hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub match_expressions: Vec<Expression>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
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
    pub last: Option<u32>,
    /// The newest of each of the last so many hours that have one.
    pub hourly: Option<u32>,
    /// The newest of each of the last so many days that have one.
    pub daily: Option<u32>,
    /// The newest of each of the last so many weeks, from Monday, that have one.
    pub weekly: Option<u32>,
    /// The newest of each of the last so many months that have one.
    pub monthly: Option<u32>,
    /// The newest of each of the last so many years that have one.
    pub yearly: Option<u32>,
    /// All that are less than this older than the newest, as in 36h, 7d or 6mo, and the newest before them.
    #[schemars(length(max = 64))]
    pub within: Option<String>,
    /// How long after a PVC's deletion all its snapshots are deleted, as in 30d. Without this they stay.
    #[schemars(length(max = 64))]
    pub after_claim_deleted: Option<String>,
}

/// What the scheduler last did and saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The generation of the spec that this describes.
    pub observed_generation: Option<i64>,
    /// The latest slot that was begun.
    #[schemars(with = "Option<Time>")]
    pub last_schedule_time: Option<Timestamp>,
    /// When the oldest of the PVCs' newest ready snapshots was cut. Absent while a PVC that was due has none.
    #[schemars(with = "Option<Time>")]
    pub last_successful_time: Option<Timestamp>,
    /// When the scheduler last looked. The rest of the status is no newer than this.
    #[schemars(with = "Option<Time>")]
    pub last_check_time: Option<Timestamp>,
    /// When it will look again at the latest. Once that is well past, no scheduler is at work.
    #[schemars(with = "Option<Time>")]
    pub next_check_time: Option<Timestamp>,
    pub timetable: Option<ObservedTimetable>,
    /// The next slot.
    #[schemars(with = "Option<Time>")]
    pub next_schedule_time: Option<Timestamp>,
    /// How many PVCs are selected.
    pub matched_claims: Option<u32>,
    /// How many of them have yet to get the snapshot of the latest slot.
    pub waiting_claims: Option<u32>,
    /// How many of them lack a ready snapshot two hours after it was due, or when the next is due.
    pub overdue_claims: Option<u32>,
    /// For how many of them the latest snapshot failed, or a request was refused.
    pub failed_claims: Option<u32>,
    /// The first few of those failures.
    pub failures: Option<Vec<Failure>>,
    /// The deleted PVCs whose snapshots wait for `keep.afterClaimDeleted` to pass.
    pub deleted_claims: Option<Vec<DeletedClaim>>,
    /// Ready is False, with the cause, if the schedule cannot run or a PVC has failed or is overdue.
    pub conditions: Option<Vec<Condition>>,
}

/// The cron line that the scheduler last saw, by which it notices an edit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObservedTimetable {
    /// The line.
    pub schedule: String,
    /// Its time zone.
    pub time_zone: String,
    /// When it was last edited. No slot before that is run.
    #[schemars(with = "Option<Time>")]
    pub edit_time: Option<Timestamp>,
    /// The last slot that was begun before that edit.
    #[schemars(with = "Option<Time>")]
    pub slot_before_edit: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// The PVC's namespace.
    pub namespace: String,
    /// The PVC. Absent for a group.
    pub claim: Option<String>,
    /// The slot of the snapshot that failed. Absent if none could be made.
    #[schemars(with = "Option<Time>")]
    pub slot: Option<Timestamp>,
    /// What went wrong.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeletedClaim {
    /// The PVC's UID.
    pub uid: String,
    /// When the scheduler first found it gone.
    #[schemars(with = "Time")]
    pub since: Timestamp,
}

/// A condition, as Kubernetes defines them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: Option<i64>,
    #[schemars(with = "Time")]
    pub last_transition_time: Timestamp,
}

#[derive(JsonSchema)]
#[schemars(extend("format" = "date-time"))]
struct Time(#[expect(dead_code, reason = "only its schema is used")] String);

impl Status {
    pub fn ready(&self) -> Option<&Condition> {
        self.conditions.iter().flatten().find(|condition| condition.r#type == "Ready")
    }

    /// The condition Ready, if it is False.
    pub fn trouble(&self) -> Option<&Condition> {
        self.ready().filter(|ready| ready.status == "False")
    }
}

impl ObservedTimetable {
    pub fn edit(&self) -> Option<Edit> {
        Some(Edit { at: self.edit_time?, last_slot: self.slot_before_edit })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Failure { namespace, message, .. } = self;
        match &self.claim {
            Some(claim) => write!(f, "PVC {namespace}/{claim}: {message}"),
            None => write!(f, "The group in {namespace}: {message}"),
        }
    }
}
