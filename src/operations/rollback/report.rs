//! What came of a rollback, and what the user can do next.

use serde::Serialize;
use serde_json::Value;

use super::kept;
use super::record::{ClaimName, Move};
use super::swap::Swap;
use crate::cluster::{CONTENTS, Cluster, VOLUMES};
use crate::diagnosis::Remedy;
use crate::json::Fields;
use crate::longhorn;
use crate::role::Role;
use crate::shell::quoted;
use crate::survey::record;
use snapshot_core::api::{Content, Family, Kind};

#[derive(Serialize)]
pub struct Report {
    pub claim: ClaimName,
    /// What happened to it, as in `persistentvolumeclaim/data rolled back to nightly`.
    pub outcome: String,
    pub kept: Option<ClaimName>,
    pub warnings: Vec<String>,
    pub next: Vec<Remedy>,
}

impl Report {
    pub(super) async fn new(cluster: &Cluster, claim: &ClaimName, swap: Option<&Swap>) -> Report {
        let record = swap.map(|swap| &swap.record);
        let done = record.filter(|record| !record.aborted);
        let outcome = match done.map(|record| &record.snapshot) {
            Some(Some(snapshot)) => format!("rolled back to {snapshot}"),
            Some(None) => "has its earlier volume again".into(),
            None => "is as it was before the rollback".into(),
        };
        let warnings = swap.into_iter().flat_map(|swap| swap.warnings.clone()).collect();
        let mut report = Report { claim: claim.clone(), outcome, kept: None, warnings, next: Vec::new() };
        let kept = record.into_iter().flat_map(|record| &record.moves).find(|step| step.to.role == Some(Role::Kept));
        let Some(kept) = kept else { return report };

        let order = record.and_then(|record| record.order.clone()).unwrap_or_default();
        let undo = |what: &str| {
            format!("kubectl volumesnapshot rollback {what}{} -n {}", order.standing_flags(), claim.namespace)
        };
        let last = done.map(|done| match order.group.as_ref().filter(|_| done.snapshot.is_some()) {
            Some(group) => Remedy::new("To swap all members back", undo(&format!("--to vgs/{} --undo", quoted(group)))),
            None => Remedy::new("To swap the two back", undo(&format!("{} --undo", claim.name))),
        });
        let mut others = kept::all_of(cluster, claim).await.unwrap_or_default();
        others.retain(|other| last.is_none() || other.metadata.name != kept.to.name.name);
        let others = others.iter().map(|other| {
            let advice = format!("To bring back {}", kept::description(other));
            Remedy::new(advice, undo(&format!("{} --undo --kept {}", claim.name, other.metadata.name)))
        });
        let next = last.into_iter().chain(others).chain([discard(cluster, kept).await]);
        report.next = next.map(|remedy| remedy.aimed(cluster)).collect();
        report.kept = Some(kept.to.name.clone());
        report
    }
}

async fn discard(cluster: &Cluster, kept: &Move) -> Remedy {
    let stays =
        if kept.reclaim_policy == "Retain" { " (its PersistentVolume stays, by its reclaim policy)" } else { "" };
    let loss = match snapshots_within(cluster, &kept.volume).await {
        Ok(names) if names.is_empty() => String::new(),
        Ok(names) => format!(", and with it the snapshots that Longhorn keeps inside it, {}", names.join(", ")),
        Err(_) => ", and with it the snapshots that Longhorn keeps inside it".into(),
    };
    let ClaimName { namespace, name } = &kept.to.name;
    Remedy::new(format!("To discard the kept volume{stays}{loss}"), format!("kubectl delete pvc/{name} -n {namespace}"))
}

async fn snapshots_within(cluster: &Cluster, volume: &str) -> anyhow::Result<Vec<String>> {
    let volume = cluster.of(VOLUMES, "").get(volume).await?.unwrap_or_default();
    if volume["spec"]["csi"]["driver"] != longhorn::DRIVER {
        return Ok(Vec::new());
    }
    let within = |json: &Value| {
        let content: Content = record(Kind::Content(Family::Single), json).ok()?;
        (longhorn::host_volume(&content)? == volume.text("/spec/csi/volumeHandle"))
            .then(|| content.snapshot.id.name.to_string())
    };
    let mut names = Vec::from_iter(cluster.of(CONTENTS, "").list("").await?.iter().filter_map(within));
    names.sort();
    Ok(names)
}
