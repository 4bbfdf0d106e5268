//! The checks of a cluster's snapshot set-up. They only read, and in lists: the number of requests does not grow with each snapshot.

mod bin;
mod classes;
mod copies;
mod crds;
mod finding;
mod leaders;
mod objects;
mod rollbacks;
mod schedules;
mod thaws;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use api::VolumeSnapshot;

pub use finding::{Check, Finding, Level};

use crate::cluster::{Cluster, Error, if_allowed};
use crate::domain::diagnosis::Remedy;
use crate::domain::survey::Survey;
use snapshot_core::api::{Family, Kind, Scope};

pub struct Request {
    /// How long any wait may last.
    pub stuck_after: Duration,
    /// Leaves out the snapshots, contents, PVCs and schedules of all but the cluster's namespace.
    pub only_namespace: bool,
}

impl Request {
    /// In order of check, the worst first.
    pub async fn run(&self, cluster: &Cluster) -> Result<Vec<Finding>> {
        let mut findings = all(cluster, self).await?;
        for finding in &mut findings {
            finding.remedy = finding.remedy.take().map(|remedy| remedy.aimed(cluster));
        }
        findings.sort_by_key(|finding| (finding.check, finding.level));
        Ok(findings)
    }
}

async fn all(cluster: &Cluster, request: &Request) -> Result<Vec<Finding>> {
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
    if request.only_namespace {
        findings.extend(check_namespace(cluster).await?);
    }
    findings.extend(leaders::check(cluster, &survey).await?);
    findings.extend(classes::check(cluster, &survey).await?);
    findings.extend(bin::check(cluster, &survey, request).await?);
    findings.extend(copies::check(cluster, &survey, request.only_namespace).await?);
    findings.extend(rollbacks::check(cluster, request.only_namespace).await?);
    findings.extend(schedules::check(cluster, &survey, request.only_namespace).await?);
    findings.extend(thaws::check(cluster, request.only_namespace).await?);

    let mut about_objects = check_objects(cluster, &survey, request);
    if about_objects.iter().any(Finding::is_trouble) {
        // The lists are not of one instant, so work in progress can look like trouble. Real trouble is there twice.
        let key = |finding: &Finding| (finding.check, finding.object.clone());
        let first: BTreeSet<_> = about_objects.iter().map(key).collect();
        drop(survey);
        about_objects = check_objects(cluster, &self::survey(cluster).await?, request);
        about_objects.retain(|finding| !finding.is_trouble() || first.contains(&key(finding)));
    }
    findings.extend(about_objects);
    Ok(findings)
}

/// With no such namespace, or no rights in it, every other check would find nothing wrong.
async fn check_namespace(cluster: &Cluster) -> Result<Option<Finding>> {
    let name = &cluster.namespace;
    let (message, remedy) = match cluster.namespace_absence().await? {
        Some(absence) => (absence, Remedy::new("See which exist", "kubectl get namespaces")),
        None if if_allowed(cluster.api::<VolumeSnapshot>(name).probe().await)?.is_some() => return Ok(None),
        None => (
            format!("Namespace \"{name}\" does not exist, or you may not read its snapshots"),
            Remedy::new("See what you may do there", format!("kubectl auth can-i --list -n {name}")),
        ),
    };
    Ok(Some(Check::Namespace.finds(Level::Fault, message, remedy)))
}

fn check_objects(cluster: &Cluster, survey: &Survey, request: &Request) -> Vec<Finding> {
    let namespace = request.only_namespace.then_some(&cluster.namespace);
    objects::ObjectChecks { survey, now: cluster.now(), stuck_after: request.stuck_after, namespace }.findings()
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
    survey.investigate(cluster).await?;
    Ok(survey)
}
