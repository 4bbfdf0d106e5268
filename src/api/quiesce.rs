//! Whether the application was quiesced when a snapshot was cut. This is a stored format.

use std::fmt;

use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::keys::annotation;

/// An annotation on a snapshot or a group for which quiescing was asked: a [`Verdict`], as JSON.
pub const VERDICT: &str = "snapshot-controller/quiesce";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub result: Outcome,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The snapshot's. A copy of its manifest has the annotation too, and other data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Quiesced,
    /// No running pod could write to it.
    AtRest,
    /// A pod that could write to it has no hook that holds it.
    NotQuiesced,
    Failed,
    /// Until the verdict is written, and for good if whoever took the snapshot was killed first.
    Unconfirmed,
}

impl Verdict {
    pub fn new(result: Outcome, reason: impl Into<String>) -> Verdict {
        Verdict { result, reason: reason.into(), uid: None }
    }

    pub fn on(snapshot: &ObjectMeta) -> Option<Verdict> {
        let verdict: Verdict = serde_json::from_str(annotation(snapshot, VERDICT)?).ok()?;
        let is_own = if verdict.uid.is_some() { verdict.uid == snapshot.uid } else { !verdict.result.is_consistent() };
        is_own.then_some(verdict)
    }

    pub fn record_on(&self, snapshot: &mut ObjectMeta) {
        snapshot.annotations.get_or_insert_default().insert(VERDICT.into(), json!(self).to_string());
    }
}

impl Outcome {
    /// Whether nothing was writing at the cut.
    pub fn is_consistent(self) -> bool {
        matches!(self, Outcome::Quiesced | Outcome::AtRest)
    }

    pub fn words(self) -> &'static str {
        match self {
            Outcome::Quiesced => "quiesced",
            Outcome::AtRest => "at rest",
            Outcome::NotQuiesced => "not quiesced",
            Outcome::Failed => "quiescing failed",
            Outcome::Unconfirmed => "quiescing unconfirmed",
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.result.words(), if self.reason.is_empty() { "" } else { ": " }, self.reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_a_manifest_is_not_quiesced() {
        let read = |text: &str| {
            let annotations = Some([(VERDICT.into(), text.into())].into());
            Verdict::on(&ObjectMeta { uid: Some("own".into()), annotations, ..ObjectMeta::default() })
                .map(|it| it.result)
        };
        assert_eq!(read(r#"{"result":"quiesced","uid":"own"}"#), Some(Outcome::Quiesced));
        assert_eq!(read(r#"{"result":"quiesced","uid":"other"}"#), None);
        assert_eq!(read(r#"{"result":"at-rest"}"#), None);
        assert_eq!(read(r#"{"result":"unconfirmed"}"#), Some(Outcome::Unconfirmed));
    }
}
