//! What interrupted runs of `rollback`, `verify` and `check` have left.

use anyhow::Result;

use super::finding::{Check, Finding, Level};
use crate::cluster::storage::{Pv, Pvc, VolumeExt};
use crate::cluster::{Cluster, ObjectExt};
use crate::commands::rollback::Unfinished;
use crate::domain::binding::prove_volume;
use crate::domain::diagnosis::Remedy;
use crate::domain::role::Role;
use crate::domain::scratch::{Leftover, Scratch, timer_of};
use crate::support::shell::quoted;
use snapshot_core::api::Kind;

pub async fn check(cluster: &Cluster, only_namespace: bool) -> Result<Vec<Finding>> {
    let mut seen = if only_namespace { None } else { Unfinished::visible(cluster, "").await? };
    let namespace = if seen.is_some() { "" } else { &cluster.namespace };
    if seen.is_none() {
        seen = Unfinished::visible(cluster, &cluster.namespace).await?;
    }
    let Some((unfinished, claims)) = seen else {
        return Ok(vec![Check::Rollbacks.skipped("Rollbacks", "persistentvolumeclaims")]);
    };
    let id = |namespace: &str, name: &str| Kind::Claim.within(&namespace.into(), name);

    let mut findings = Vec::new();
    for found in Unfinished::one_for_each_command(unfinished) {
        let level = if found.is_restoring() { Level::Warning } else { Level::Fault };
        let first = found.remedies().swap_remove(0);
        let remedy =
            Remedy { advice: format!("Unless the command is still running: {}", first.advice.to_lowercase()), ..first };
        findings.push(
            Check::Rollbacks
                .finds(level, found.message(), remedy)
                .about(&id(&found.claim.namespace, &found.claim.name)),
        );
    }
    for claim in claims.iter().filter(|claim| claim.role() == Some(Role::Scratch) && timer_of(claim).is_none()) {
        let Some(run) = Scratch::of(claim).filter(|run| !run.purpose().contains('/')) else { continue };
        let id = id(claim.namespace(), claim.name());
        let (message, advice) = match prove_volume(claim) {
            Ok(()) => (
                format!("{id} is left over from {}", run.purpose()),
                "Unless that is still running, remove what it made",
            ),
            Err(foreign) => (
                format!("{foreign}, and deleting the PVC can destroy that volume"),
                "Have someone who may patch PersistentVolumes give it back",
            ),
        };
        findings.push(Check::Rollbacks.finds(Level::Warning, message, run.removal(advice)).about(&id));
    }
    findings.extend(volumes(cluster, &claims, namespace).await?);
    Ok(Check::Rollbacks.unless_any(findings, "No rollback is half done, and no scratch PVC is left"))
}

/// The volumes whose scratch claims are gone, as far as the user may read them.
async fn volumes(cluster: &Cluster, claims: &[Pvc], namespace: &str) -> Result<Vec<Finding>> {
    let finding = |volume: &Pv| {
        let (leftover, run) = Leftover::of(volume).filter(|(_, run)| ["", &run.namespace].contains(&namespace))?;
        let (name, claim) = (volume.name(), volume.claim_ref()?.name.as_ref()?);
        if claims.iter().any(|other| other.namespace() == run.namespace && other.name() == claim) {
            return None;
        }
        let (what, remedy) = match leftover {
            Leftover::Copy => {
                (format!("was made for the scratch PVC {claim}, which is gone"), run.removal("Delete the volume"))
            }
            Leftover::Detached => {
                ("was taken by a scratch PVC, and is half given back".into(), run.removal("Give it back"))
            }
            Leftover::Unknown => (
                format!("names the scratch PVC {claim}, which is gone, but may be somebody's"),
                Remedy::new("See whose it is", format!("kubectl describe {}", quoted(&format!("pv/{name}")))),
            ),
        };
        let finding = Check::Rollbacks.finds(Level::Warning, format!("PersistentVolume {name} {what}"), remedy);
        Some(finding.about(&Kind::Claim.within(&run.namespace.as_str().into(), claim.as_str())))
    };
    Ok(cluster.volumes().await?.iter().flatten().filter_map(finding).collect())
}
