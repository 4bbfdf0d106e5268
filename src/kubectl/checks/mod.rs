//! What `doctor` looks at. It only reads, and in lists: the number of requests does not grow with each snapshot.

mod classes;
mod crds;
mod leaders;
mod objects;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::cluster::{Cluster, Error, Survey, if_there};
use super::diagnosis::Remedy;
use snapshot_core::api::{Family, Id, Kind, Scope};

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: Check,
    pub level: Level,
    /// What it is about, if that is one object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    pub message: String,
    /// Every fault and warning has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<Remedy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Crds,
    Leader,
    Classes,
    Cdi,
    Velero,
    LonghornType,
    LonghornVolume,
    Stuck,
    Orphans,
    SharedHandles,
    PinnedClaims,
    PendingDeletions,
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
    fn says(self, level: Level, message: impl Into<String>) -> Finding {
        Finding { check: self, level, object: None, message: message.into(), remedy: None }
    }

    fn ok(self, message: impl Into<String>) -> Finding {
        self.says(Level::Ok, message)
    }

    fn skipped(self, subject: &str, resource: &str) -> Finding {
        self.says(Level::Skipped, format!("{subject}: you may not read the cluster's {resource}"))
    }

    fn finds(self, level: Level, message: impl Into<String>, remedy: Remedy) -> Finding {
        Finding { remedy: Some(remedy), ..self.says(level, message) }
    }

    /// The findings, or that all is well.
    fn unless_any(self, findings: Vec<Finding>, all_well: &str) -> Vec<Finding> {
        if findings.is_empty() { vec![self.ok(all_well)] } else { findings }
    }
}

impl Finding {
    fn about(self, id: &Id) -> Finding {
        Finding { object: Some(id.to_string()), ..self }
    }

    fn is_trouble(&self) -> bool {
        self.level <= Level::Warning
    }
}

pub async fn all(cluster: &Cluster, stuck_after: Duration) -> Result<Vec<Finding>> {
    let mut findings = crds::check(cluster).await?;
    let survey = match survey(cluster).await {
        Err(error) if matches!(error.downcast_ref(), Some(Error::Unserved(_))) => {
            if !findings.iter().any(|finding| finding.level == Level::Fault) {
                findings.push(Check::Crds.finds(Level::Fault, error.to_string(), crds::install(Family::Single)));
            }
            return Ok(findings);
        }
        survey => survey?,
    };
    findings.extend(leaders::check(cluster, &survey).await?);
    findings.extend(classes::check(cluster, &survey).await?);

    let mut about_objects = look_at_objects(cluster, &survey, stuck_after).await?;
    if about_objects.iter().any(Finding::is_trouble) {
        // The lists are not of one instant, so work in progress can look like trouble. Real trouble is there twice.
        let key = |finding: &Finding| (finding.check, finding.object.clone());
        let first: BTreeSet<_> = about_objects.iter().map(key).collect();
        drop(survey);
        about_objects = look_at_objects(cluster, &self::survey(cluster).await?, stuck_after).await?;
        about_objects.retain(|finding| !finding.is_trouble() || first.contains(&key(finding)));
    }
    findings.extend(about_objects);
    Ok(findings)
}

async fn look_at_objects(cluster: &Cluster, survey: &Survey, stuck_after: Duration) -> Result<Vec<Finding>> {
    let mut longhorn_volumes = BTreeSet::new();
    if objects::lost_snaps(survey, &longhorn_volumes).next().is_some() {
        // A Longhorn volume can outlive its PV.
        longhorn_volumes
            .extend(if_there(cluster.names_at("/apis/longhorn.io/v1beta2/volumes").await)?.into_iter().flatten());
    }
    Ok(objects::Look { survey, now: cluster.now(), stuck_after, longhorn_volumes }.findings())
}

/// Everything or, for a user of one namespace, what that holds.
async fn survey(cluster: &Cluster) -> Result<Survey> {
    let mut survey = Survey { groups: cluster.groups().await?, ..Survey::default() };
    let families = if survey.groups.is_some() { &Family::ALL[..] } else { &[Family::Single] };
    let of_families =
        [Kind::Snapshot, Kind::Content, Kind::Class].into_iter().flat_map(|kind| families.iter().copied().map(kind));
    for kind in of_families.chain([Kind::Claim, Kind::Volume]) {
        survey.list(cluster, kind.everywhere()).await?;
        if matches!(kind, Kind::Snapshot(_) | Kind::Claim) && !survey.sees(kind) {
            survey.list(cluster, Scope { kind, namespace: cluster.namespace.clone() }).await?;
        }
    }
    Ok(survey)
}
