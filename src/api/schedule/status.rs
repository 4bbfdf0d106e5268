//! What the scheduler reports. An absent field is written as null, which a merge patch takes for "remove it".

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::crd::schema::Time;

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

impl Status {
    pub fn ready(&self) -> Option<&Condition> {
        self.conditions.iter().flatten().find(|condition| condition.r#type == "Ready")
    }

    /// The condition Ready, if it is False.
    pub fn trouble(&self) -> Option<&Condition> {
        self.ready().filter(|ready| ready.status == "False")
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
