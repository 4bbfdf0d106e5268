//! A PVC's last verification, kept on the PVC so that it outlasts the snapshot. This is a stored format.

use api::keys::annotation;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde::{Deserialize, Serialize};

use crate::evidence;

/// An annotation on a PVC: a [`Record`], as JSON.
pub const LAST_VERIFICATION: &str = "snapshot-controller/last-verification";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// A copy of the PVC's manifest has the annotation too, and another UID.
    pub claim_uid: String,
    pub result: Outcome,
    pub time: Timestamp,
    /// When the next drill should have replaced it. None for a verification by hand.
    pub stale_time: Option<Timestamp>,
    pub snapshot: Option<String>,
    /// Empty if every byte was read.
    pub command: Vec<String>,
    /// Why it did not pass.
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Passed,
    Failed,
    /// Nothing was learnt about the snapshot, or there was none.
    Untried,
}

impl Record {
    pub fn on(claim: &PersistentVolumeClaim) -> Option<Record> {
        let record: Record = serde_json::from_str(annotation(&claim.metadata, LAST_VERIFICATION)?).ok()?;
        evidence::claim(claim).continues(&record.claim_uid).then_some(record)
    }

    pub fn is_stale(&self, now: Timestamp) -> bool {
        self.stale_time.is_some_and(|end| end < now)
    }
}

impl Outcome {
    pub fn word(self) -> &'static str {
        match self {
            Outcome::Passed => "passed",
            Outcome::Failed => "failed",
            Outcome::Untried => "untried",
        }
    }
}
