//! The CRDs: that they are there, in versions that work, and safe from deletion.

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicyBinding as Binding;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;

use super::finding::{Check, Finding, Level};
use crate::cluster::{Cluster, ObjectExt, if_allowed, if_there};
use crate::domain::diagnosis::Remedy;
use snapshot_core::api::{Family, Kind};

/// The binding of the admission policy that refuses to delete the CRDs.
const PROTECTION: &str = "protect-snapshot-crds";

/// The annotations that keep Helm, Flux and Argo CD from deleting an object that has left their manifests.
const GUARDS: [(&str, &str); 3] = [
    ("helm.sh/resource-policy", "keep"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"),
];

pub fn install(family: Family) -> Remedy {
    let file = family.pick("snapshots", "groups");
    Remedy::new(
        "With Helm, upgrade the release with the chart's crds.install and, for groups, groups.enabled. Otherwise, from a \
         checkout of this project",
        format!("kubectl apply --server-side --force-conflicts -f deploy/crds/{file}.yaml"),
    )
}

pub async fn check(cluster: &Cluster) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let mut unguarded = Vec::new();
    for family in Family::ALL {
        let mut crds = Vec::new();
        for kind in [Kind::Snapshot(family), Kind::Content(family), Kind::Class(family)] {
            let name = format!("{}.{}", kind.resource(), family.names().api_group);
            let Some(crd) = if_allowed(cluster.api::<Crd>("").get(&name).await)? else {
                return Ok(vec![Check::Crds.skipped("CRDs", "customresourcedefinitions")]);
            };
            crds.push((name, crd));
        }
        if family == Family::Group && crds.iter().all(|(_, crd)| crd.is_none()) {
            findings.push(
                Check::Crds.says(Level::Note, "The group CRDs are not installed, so there are no group snapshots"),
            );
            continue;
        }
        let flaws = crds.iter().filter_map(|(name, crd)| flaw(family, name, crd.as_ref())).collect();
        findings.extend(Check::Crds.unless_any(flaws, &format!("The {} CRDs are installed and served", family.noun())));
        unguarded.extend(
            crds.into_iter().filter(|(_, crd)| crd.as_ref().is_some_and(|crd| !is_guarded(crd))).map(|(name, _)| name),
        );
    }
    if !unguarded.is_empty() && if_there(cluster.api::<Binding>("").get(PROTECTION).await)?.flatten().is_none() {
        let guards = GUARDS.map(|(key, value)| format!("{key}={value}")).join(" ");
        let remedy =
            Remedy::new("Guard them", format!("kubectl annotate --overwrite crd {} {guards}", unguarded.join(" ")));
        let message = format!(
            "Helm, Flux or Argo CD may prune {} of the CRDs, which deletes every snapshot, on the backend too",
            unguarded.len()
        );
        findings.push(Check::Crds.finds(Level::Warning, message, remedy));
    }
    Ok(findings)
}

fn flaw(family: Family, name: &str, crd: Option<&Crd>) -> Option<Finding> {
    let finding = |level, what: &str, remedy| {
        let object = format!("CustomResourceDefinition {name}");
        Some(Finding { object: Some(object), ..Check::Crds.finds(level, format!("CRD {name} {what}"), remedy) })
    };
    let Some(crd) = crd else { return finding(Level::Fault, "is not installed", install(family)) };
    let serves = |name: &str| crd.spec.versions.iter().any(|version| version.name == name && version.served);
    let status = crd.status.clone().unwrap_or_default();
    if crd.is_terminating() {
        let contents = Kind::Content(family).resource();
        let remedy = Remedy::new(
            "Stop the snapshot controller, and any other pod that calls a driver for snapshots, at once, then save the handles",
            format!("kubectl get {contents} -o yaml"),
        );
        return finding(Level::Fault, "is being deleted, and every object of its kind with it", remedy);
    }
    let is_usable = serves("v1") || (family == Family::Group && serves("v1beta2"));
    if !is_usable {
        // Upstream v8.2 and v8.3 work with such group CRDs.
        let (level, needed) = family.pick((Level::Fault, "v1"), (Level::Warning, "v1 or v1beta2"));
        return finding(level, &format!("does not serve {needed}, which this project needs"), install(family));
    }
    if !status.conditions.iter().flatten().any(|it| it.type_ == "Established" && it.status == "True") {
        return finding(
            Level::Fault,
            "is not established",
            Remedy::new("See its conditions", format!("kubectl describe crd {name}")),
        );
    }
    let old = status.stored_versions.iter().flatten().find(|version| !serves(version))?;
    let remedy = Remedy::new(
        "Rewrite its objects, then take that version out of status.storedVersions",
        format!("kubectl edit crd {name} --subresource=status"),
    );
    finding(
        Level::Warning,
        &format!("may hold objects stored as {old}, which blocks an upgrade to CRDs without it"),
        remedy,
    )
}

fn is_guarded(crd: &Crd) -> bool {
    GUARDS.iter().all(|(key, wanted)| {
        let found = crd.annotation(key).or(crd.label(key));
        wanted.split(',').all(|part| found.unwrap_or_default().split(',').any(|found| found.trim() == part))
    })
}
