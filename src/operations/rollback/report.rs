//! What came of a rollback, and what the user can do next.

use serde_json::Value;

use super::record::{ClaimName, Move, Record};
use crate::cluster::{CONTENTS, Cluster, VOLUMES};
use crate::diagnosis::Remedy;
use crate::json::Fields;
use crate::longhorn;
use crate::role::Role;
use crate::survey::record;
use snapshot_core::api::{Content, Family, Kind};

pub struct Report {
    pub claim: ClaimName,
    /// What happened to it, as in `persistentvolumeclaim/data rolled back to nightly`.
    pub outcome: String,
    pub kept: Option<ClaimName>,
    pub warnings: Vec<String>,
    pub next: Vec<Remedy>,
}

impl Report {
    pub(super) async fn new(cluster: &Cluster, claim: &ClaimName, record: Option<&Record>) -> Report {
        let done = record.filter(|record| !record.aborted);
        let outcome = match done.map(|record| &record.snapshot) {
            Some(Some(snapshot)) => format!("rolled back to {snapshot}"),
            Some(None) => "has its earlier volume again".into(),
            None => "is as it was before the rollback".into(),
        };
        let kept = record.into_iter().flat_map(|record| &record.moves).find(|step| step.to.role == Some(Role::Kept));
        let mut next = Vec::new();
        if let Some(kept) = kept {
            let undo = format!("kubectl volumesnapshot rollback {} --undo -n {}", claim.name, claim.namespace);
            next.extend(done.map(|_| Remedy::new("To swap the two back", undo)));
            next.push(discard(cluster, kept).await);
        }
        let next = next.into_iter().map(|remedy| remedy.aimed(cluster)).collect();
        Report {
            claim: claim.clone(),
            outcome,
            kept: kept.map(|step| step.to.name.clone()),
            warnings: Vec::new(),
            next,
        }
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
