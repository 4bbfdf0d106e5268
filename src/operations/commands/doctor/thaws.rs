//! Pods that were frozen for a snapshot, and not thawed.

use anyhow::Result;

use super::finding::{Check, Finding, Level};
use crate::cluster::Cluster;
use crate::domain::thaws::{self, Overdue};

pub async fn check(cluster: &Cluster, only_namespace: bool) -> Result<Vec<Finding>> {
    let mut overdue = if only_namespace { None } else { thaws::overdue(cluster, "").await? };
    if overdue.is_none() {
        overdue = thaws::overdue(cluster, &cluster.namespace).await?;
    }
    let Some(overdue) = overdue else { return Ok(vec![Check::Thaws.skipped("Frozen pods", "leases")]) };
    let finding = |Overdue { record, message, .. }| {
        Check::Thaws.finds(Level::Fault, message, thaws::remedy(&record.namespace, &record.pod))
    };
    Ok(Check::Thaws.unless_any(overdue.into_iter().map(finding).collect(), "No thaw is overdue"))
}
