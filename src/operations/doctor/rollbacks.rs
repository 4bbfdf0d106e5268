//! What interrupted runs of `rollback`, `verify` and `check` have left.

use anyhow::Result;

use super::finding::{Check, Finding, Level};
use crate::cluster::{CLAIMS, Cluster};
use crate::diagnosis::Remedy;
use crate::json::Fields;
use crate::role::Role;
use crate::rollback::Unfinished;
use crate::scratch::Scratch;
use snapshot_core::api::Kind;

pub async fn check(cluster: &Cluster, only_namespace: bool) -> Result<Vec<Finding>> {
    let mut seen = if only_namespace { None } else { Unfinished::visible(cluster, "").await? };
    if seen.is_none() {
        seen = Unfinished::visible(cluster, &cluster.namespace).await?;
    }
    let Some((unfinished, claims)) = seen else { return Ok(vec![Check::Rollbacks.skipped("Rollbacks", CLAIMS.1)]) };
    let id = |namespace: &str, name: &str| Kind::Claim.within(&namespace.into(), name);

    let mut findings = Vec::new();
    for found in unfinished {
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
    for claim in claims.iter().filter(|claim| Role::of(claim) == Some(Role::Scratch)) {
        let Some(run) = Scratch::of(claim).filter(|run| !run.purpose().contains('/')) else { continue };
        let id = id(claim.namespace(), claim.name());
        let remedy = run.removal("Unless that is still running, remove what it made");
        findings.push(
            Check::Rollbacks
                .finds(Level::Warning, format!("{id} is left over from {}", run.purpose()), remedy)
                .about(&id),
        );
    }
    Ok(Check::Rollbacks.unless_any(findings, "No rollback is half done, and no scratch PVC is left"))
}
