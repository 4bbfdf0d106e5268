//! Backends that copy after a restored PVC is bound: whether a copy has failed, and whether anything guards its source.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use k8s_openapi::api::core::v1::Pod;

use super::finding::{Check, Finding, Level};
use super::leaders;
use crate::cluster::{Cluster, ObjectExt, Selector, if_allowed, if_there};
use crate::domain::diagnosis::Remedy;
use crate::domain::survey::Survey;
use crate::support::shell::quoted;
use snapshot_core::api::text::is_dns_subdomain;
use snapshot_core::api::{Class, Record, Volume, names};
use snapshot_core::cache::Index;
use snapshot_core::drivers::{self, Copies, CopyState, VolumeApi, VolumeCopy};

pub async fn check(cluster: &Cluster, survey: &Survey, only_namespace: bool) -> Result<Vec<Finding>> {
    let of_classes = survey.cache.objects().filter_map(Class::of).map(|class| &class.driver);
    let mut findings = Vec::new();
    for driver in BTreeSet::from_iter(of_classes.chain(survey.copies.keys())) {
        let Some(api) = drivers::profile(driver).volume_api() else { continue };
        match survey.copies.get(driver) {
            Some(Copies::Seen(copies)) => {
                let mut failed = Vec::from_iter(copies.iter().filter_map(|copy| failure(survey, driver, copy)));
                failed.retain(|it| !only_namespace || it.concerns.iter().any(|id| id.namespace == cluster.namespace));
                findings
                    .extend(Check::Copies.unless_any(failed, &format!("No copy into a volume of {driver} has failed")));
            }
            _ if survey.hidden.is_empty() && !survey.copies.contains_key(driver) => {}
            _ => findings.push(Check::Copies.skipped(&format!("Copies into volumes of {driver}"), &api.to_string())),
        }
        findings.push(guard(cluster, driver, api).await?);
    }
    Ok(findings)
}

fn failure(survey: &Survey, driver: &str, copy: &VolumeCopy) -> Option<Finding> {
    let outlook = match copy.state {
        CopyState::Running => return None,
        CopyState::Retrying => "It is tried again only while its source is in use",
        CopyState::Failed => "It is not tried again",
    };
    let mut volumes =
        survey.cache.indexed::<Volume>(Index::Volume { driver: driver.into(), handle: copy.volume.clone() });
    let claim = &volumes.find_map(|volume| volume.claim.as_ref())?.id;
    let source = copy.snapshot.as_ref().or(copy.source_volume.as_ref())?;
    let message = format!("{claim} is bound but lacks its data, as the copy from {source} has failed. {outlook}");
    let advice = "Restore into a new PVC. To see the volume's state";
    Some(
        Check::Copies
            .finds(Level::Fault, message, Remedy::show_backend_volume(advice, driver, &copy.volume)?)
            .about(claim),
    )
}

/// The service account of a leader that is this project's.
struct Account {
    namespace: String,
    name: String,
}

/// Whether the controller, or whoever calls the driver, delays a deletion while a copy runs.
async fn guard(cluster: &Cluster, driver: &str, api: &VolumeApi) -> Result<Finding> {
    let subject = format!("Whether a snapshot is kept while {driver} copies from it");
    let (mut forbidden, mut is_unknown) = (None, false);
    for lease in [names::CONTROLLER_LEASE.into(), names::driver_lease(driver)] {
        let Some(leases) = leaders::leases(cluster, &lease).await? else {
            return Ok(Check::Copies.skipped(&subject, "leases"));
        };
        is_unknown |= leases.is_empty();
        for pod in leases.iter().filter_map(leaders::holder).filter_map(names::host_of_identity) {
            let Some(account) = account_of(cluster, pod).await? else {
                is_unknown = true;
                continue;
            };
            match may_list(cluster, &account, api).await? {
                Some(true) => return Ok(Check::Copies.ok(format!("A snapshot is kept while {driver} copies from it"))),
                Some(false) => forbidden = forbidden.or(Some(account)),
                None => is_unknown = true,
            }
        }
    }
    let risk = format!("A restore fails if its snapshot is deleted while {driver} still copies from it");
    Ok(match forbidden {
        Some(Account { namespace, name }) => {
            let message = format!("{risk}, as service account {namespace}/{name} lacks the rule {}", api.rule());
            let (role, account) =
                (format!("snapshot-controller-{}", api.group), quoted(&format!("{namespace}:{name}")));
            // The user's flags are appended later, and so reach only the second command.
            let first = cluster.aim(&format!("kubectl create clusterrole {role} --verb=list --resource={api}"));
            let command = format!(
                "{first} && kubectl create clusterrolebinding {role} --clusterrole={role} --serviceaccount={account}"
            );
            Check::Copies.finds(Level::Warning, message, Remedy::new("Grant it", command))
        }
        None if is_unknown => {
            let message = format!("{subject}: no leader's service account was found. It needs the rule {}", api.rule());
            Check::Copies.says(Level::Skipped, message)
        }
        None => {
            let message = format!("{risk}. This project's controller would keep it, but another leads");
            Check::Copies.says(Level::Note, message)
        }
    })
}

/// None if no such pod can be seen.
async fn account_of(cluster: &Cluster, pod: &str) -> Result<Option<Account>> {
    if !is_dns_subdomain(pod) {
        return Ok(None);
    }
    // A lease need not be in its holder's namespace.
    let pods = if_there(cluster.api::<Pod>("").list(Selector::fields(format!("metadata.name={pod}"))).await)?;
    let account = |pod: Pod| Account {
        namespace: pod.namespace().into(),
        name: pod.spec.and_then(|spec| spec.service_account_name).unwrap_or_else(|| "default".into()),
    };
    Ok(pods.into_iter().flatten().map(account).next())
}

/// None if the user may not ask.
async fn may_list(cluster: &Cluster, Account { namespace, name }: &Account, api: &VolumeApi) -> Result<Option<bool>> {
    let [group, resource, verb] = [api.group, api.resource, "list"].map(|word| Some(word.into()));
    let groups = ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
    let spec = SubjectAccessReviewSpec {
        user: Some(format!("system:serviceaccount:{namespace}:{name}")),
        groups: Some(groups.map(String::from).into()),
        resource_attributes: Some(ResourceAttributes { group, resource, verb, ..Default::default() }),
        ..Default::default()
    };
    let review = if_allowed(cluster.api("").create(&SubjectAccessReview { spec, ..Default::default() }).await)?;
    Ok(review.map(|review| review.status.is_some_and(|status| status.allowed)))
}
