//! The labels and annotations that both the plugins and the scheduler read. Each is in docs/stored-format.md.

use jiff::Timestamp;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

/// A label or an annotation on a snapshot, with any value: retention does not delete it.
pub const HOLD: &str = "snapshot-controller/hold";
/// A label on a snapshot: the name of the schedule that made it.
pub const SCHEDULE: &str = "snapshot-controller/schedule";
/// A label on a snapshot: that schedule's kind.
pub const SCHEDULE_KIND: &str = "snapshot-controller/schedule-kind";
/// An annotation on a snapshot: how its last verification ended.
pub const VERIFY_RESULT: &str = "snapshot-controller/verify-result";
/// An annotation on a snapshot or group: an [`Undeleted`], as JSON.
pub const UNDELETED: &str = "snapshot-controller/undeleted";

/// An annotation on a schedule: a time at which it is to run, besides its slots.
pub const RUN_AT: &str = "snapshot-controller/run-at";

/// A label or an annotation on a PVC, with any value: it needs no schedule.
pub const UNPROTECTED: &str = "snapshot-controller/unprotected";
/// A label or an annotation with the value `true`, on a PVC that is empty on purpose.
pub const MAY_BE_EMPTY: &str = "snapshot-controller/may-be-empty";
/// An annotation on a PVC: the UIDs of those that it replaced in rollbacks, oldest first, with commas between them.
pub const PREVIOUS_UIDS: &str = "snapshot-controller/previous-claim-uids";
/// An annotation on a PVC that a rollback made: its own UID. A copy of its manifest has another, and so proves nothing.
pub const SUCCESSOR_UID: &str = "snapshot-controller/successor-uid";
/// A label on what the plugins make or use for their own ends.
pub const ROLE: &str = "snapshot-controller/role";
/// The role of a user's PVC during a rollback.
pub const ROLLING_BACK: &str = "rolling-back";

pub fn label<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.labels.as_ref()?.get(key).map(String::as_str)
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

pub fn is_held(snapshot: &ObjectMeta) -> bool {
    label(snapshot, HOLD).or(annotation(snapshot, HOLD)).is_some()
}

pub fn is_exempt(claim: &ObjectMeta) -> bool {
    label(claim, UNPROTECTED).or(annotation(claim, UNPROTECTED)).is_some()
}

/// What a snapshot was before it was deleted and brought back as an import. Retention goes by it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Undeleted {
    /// The content that was made for it. A backup tool's copy of the snapshot names another.
    pub content: String,
    pub created: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pvc: Option<String>,
    /// The handle of that PVC's volume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<String>,
}

impl Undeleted {
    /// `content` is the one that the snapshot imports.
    pub fn on(snapshot: &ObjectMeta, content: Option<&str>) -> Option<Undeleted> {
        let recorded: Undeleted = serde_json::from_str(annotation(snapshot, UNDELETED)?).ok()?;
        (content == Some(&recorded.content)).then_some(recorded)
    }

    pub fn record_on(&self, snapshot: &mut ObjectMeta) {
        snapshot.annotations.get_or_insert_default().insert(UNDELETED.into(), serde_json::json!(self).to_string());
    }
}
