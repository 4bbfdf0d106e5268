//! What a check reports.

use serde::Serialize;

use crate::domain::diagnosis::Remedy;
use snapshot_core::api::Id;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: Check,
    pub level: Level,
    /// What it is about, if that is one object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    /// The objects that it concerns, by which a report is narrowed to a namespace.
    #[serde(skip)]
    pub(super) concerns: Vec<Id>,
    pub message: String,
    /// Every fault and warning has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<Remedy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Namespace,
    Crds,
    Leader,
    Classes,
    Cdi,
    Velero,
    LonghornType,
    LonghornVolume,
    Copies,
    Stuck,
    Orphans,
    RecycleBin,
    SharedHandles,
    PinnedClaims,
    PendingDeletions,
    Rollbacks,
    Schedules,
    Thaws,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    /// Something does not work, or data is in danger.
    Fault,
    Warning,
    Note,
    Skipped,
    Ok,
}

impl Check {
    pub(super) fn says(self, level: Level, message: impl Into<String>) -> Finding {
        Finding { check: self, level, object: None, concerns: Vec::new(), message: message.into(), remedy: None }
    }

    pub(super) fn ok(self, message: impl Into<String>) -> Finding {
        self.says(Level::Ok, message)
    }

    pub(super) fn skipped(self, subject: &str, resource: &str) -> Finding {
        self.says(Level::Skipped, format!("{subject}: you may not read the cluster's {resource}"))
    }

    pub(super) fn finds(self, level: Level, message: impl Into<String>, remedy: Remedy) -> Finding {
        Finding { remedy: Some(remedy), ..self.says(level, message) }
    }

    /// The findings, or that all is well.
    pub(super) fn unless_any(self, findings: Vec<Finding>, all_well: &str) -> Vec<Finding> {
        if findings.is_empty() { vec![self.ok(all_well)] } else { findings }
    }
}

impl Finding {
    pub(super) fn about(self, id: &Id) -> Finding {
        Finding {
            object: Some(id.to_string()),
            concerns: [&self.concerns[..], std::slice::from_ref(id)].concat(),
            ..self
        }
    }

    pub(super) fn is_trouble(&self) -> bool {
        self.level <= Level::Warning
    }
}
