//! The thaws that are owed, because whoever froze a pod was killed or its thaw failed.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use quiesce::{Record, Recovery};

use crate::cluster::{Cluster, if_allowed};
use crate::domain::diagnosis::Remedy;
use crate::support::shell::quoted;

pub struct Overdue {
    pub record: Record,
    /// The PVCs that its pod mounts, if the user may read that.
    pub claims: Vec<String>,
    pub message: String,
}

/// Of one namespace or, if that is empty, of all. None if the user may not list Leases there.
pub async fn overdue(cluster: &Cluster, namespace: &str) -> Result<Option<Vec<Overdue>>> {
    let Some(leases) = if_allowed(cluster.api::<Lease>(namespace).list(quiesce::LABEL).await)? else { return Ok(None) };
    let mut all = Vec::new();
    for record in leases.iter().filter_map(Record::of).filter(|record| record.is_overdue(cluster.now())) {
        let Record { namespace, pod: name, holder, began, .. } = &record;
        let pod = if_allowed(cluster.api::<Pod>(namespace).get(name).await)?.flatten();
        let mut message = format!("pod {namespace}/{name} may be frozen since {began:.0}, as {holder} did not thaw it");
        if let Some((container, words)) = pod.as_ref().and_then(Record::thaw_command) {
            let command = Vec::from_iter(words.iter().map(|word| quoted(word))).join(" ");
            message += &format!(" (its thaw is {command}, in container {container})");
        }
        all.push(Overdue { claims: pod.as_ref().map(quiesce::claims_of).unwrap_or_default(), message, record });
    }
    Ok(Some(all))
}

pub fn remedy(namespace: &str, pod: &str) -> Remedy {
    Remedy::new(format!("To thaw pod {pod}"), format!("kubectl volumesnapshot thaw {pod} -n {namespace}"))
}

/// Runs the thaw that a pod is owed. If its freeze may still land, it says for how long, waits, and thaws again.
pub async fn finish(cluster: &Cluster, pod: &str, mut on_wait: impl FnMut(Duration)) -> Result<()> {
    let read = async || {
        let leases = cluster.api::<Lease>(&cluster.namespace).list(quiesce::LABEL).await?;
        anyhow::Ok(leases.iter().filter_map(Record::of).find(|record| record.pod == pod))
    };
    let first =
        read().await?.with_context(|| format!("no thaw is owed to a pod {pod} in namespace {}", cluster.namespace))?;
    let mut next = Some(first.clone());
    while let Some(record) = next.filter(|record| record.holder == first.holder) {
        let recovery = record.recovery(cluster.now(), true);
        if quiesce::recover(cluster.client(), &record, recovery).await? && recovery == Recovery::Thaw {
            let pause = record.settles_in(cluster.now()) + Duration::from_secs(1);
            on_wait(pause);
            tokio::time::sleep(pause).await;
        }
        next = read().await?;
    }
    Ok(())
}
