//! What came of a rollback, and what the user can do next.

use anyhow::Result;
use api::VolumeSnapshotContent;
use k8s_openapi::api::core::v1::CSIPersistentVolumeSource;
use serde::Serialize;

use super::kept;
use super::record::{ClaimName, Move};
use super::swap::Swap;
use crate::cluster::storage::{Pv, Pvc, VolumeExt};
use crate::cluster::{Cluster, ObjectExt};
use crate::domain::diagnosis::Remedy;
use crate::domain::filling::{self, Readers};
use crate::domain::longhorn;
use crate::domain::role::Role;
use crate::domain::survey::record;

use snapshot_core::api::{Content, Family, Kind};
use snapshot_core::drivers;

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
    /// `all` names the PVCs that were swapped together, as `rollback` takes them.
    pub(super) async fn new(cluster: &Cluster, claim: &ClaimName, swap: Option<&Swap>, all: Option<&str>) -> Report {
        let record = swap.map(|swap| &swap.record);
        let done = record.filter(|record| !record.aborted);
        let outcome = match done.map(|record| &record.snapshot) {
            Some(Some(snapshot)) if claim.namespace != *cluster.namespace => format!("restored from {snapshot}"),
            Some(Some(snapshot)) => format!("rolled back to {snapshot}"),
            Some(None) => "has its earlier volume again".into(),
            None if matches!(cluster.api::<Pvc>(&claim.namespace).get(&claim.name).await, Ok(None)) => {
                "does not exist, and the rollback is taken back".into()
            }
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
        let last = done.map(|_| match all {
            Some(all) => Remedy::new("To swap all members back", undo(&format!("{all} --undo"))),
            None => Remedy::new("To swap the two back", undo(&format!("{} --undo", claim.name))),
        });
        let mut others = kept::all_of(cluster, claim).await.unwrap_or_default();
        others.retain(|other| last.is_none() || other.name() != kept.to.name.name);
        let others = others.iter().map(|other| {
            let advice = format!("To bring back {}", kept::description(other));
            Remedy::new(advice, undo(&format!("{} --undo --kept {}", claim.name, other.name())))
        });
        let was_mounted = !(order.no_verify || order.replace) || done.is_none_or(|done| done.snapshot.is_none());
        let discard = report.discard(cluster, kept, was_mounted).await.unwrap_or_else(|error| {
            report.warnings.push(format!("whether PVC {} can be discarded is not known: {error:#}", kept.to.name.name));
            None
        });
        let next = last.into_iter().chain(others).chain(discard);
        report.next = next.map(|remedy| remedy.aimed(cluster)).collect();
        report.kept = Some(kept.to.name.clone());
        report
    }

    /// None, and a warning, while a copy may still read the volume.
    async fn discard(&mut self, cluster: &Cluster, kept: &Move, was_mounted: bool) -> Result<Option<Remedy>> {
        let ClaimName { namespace, name } = &kept.to.name;
        let volume = cluster.api::<Pv>("").get(&kept.volume).await?.unwrap_or_default();
        let csi = volume.csi().cloned().unwrap_or_default();
        let caveat = drivers::profile(&csi.driver).kept_volume_caveat();
        self.warnings.extend(caveat.map(|caveat| format!("of the volume that PVC {name} keeps: {caveat}")));
        let when = match filling::readers(cluster, &kept.to.manifest(&kept.volume)).await? {
            Readers::None => String::new(),
            Readers::Unseen(condition) if was_mounted => format!(" once {condition}"),
            Readers::Unseen(condition) => {
                self.warnings.push(format!("keep PVC {name} until {condition}"));
                return Ok(None);
            }
            Readers::Some(why) => {
                self.warnings.push(format!("keep PVC {name} for now: {why}"));
                return Ok(None);
            }
        };
        let stays = if volume.is_retained() { " (its PersistentVolume stays, by its reclaim policy)" } else { "" };
        let loss = match snapshots_within(cluster, &csi).await {
            Ok(names) if names.is_empty() => String::new(),
            Ok(names) => format!(", and with it the snapshots that Longhorn keeps inside it, {}", names.join(", ")),
            Err(_) => ", and with it the snapshots that Longhorn keeps inside it".into(),
        };
        let command = format!("kubectl delete pvc/{name} -n {namespace}");
        Ok(Some(Remedy::new(format!("To discard the kept volume{stays}{when}{loss}"), command)))
    }
}

async fn snapshots_within(cluster: &Cluster, volume: &CSIPersistentVolumeSource) -> Result<Vec<String>> {
    if volume.driver != longhorn::DRIVER {
        return Ok(Vec::new());
    }
    let within = |it: &VolumeSnapshotContent| {
        let content: Content = record(Kind::Content(Family::Single), it).ok()?;
        (longhorn::host_volume(&content)? == volume.volume_handle).then(|| content.snapshot.id.name.to_string())
    };
    let mut names = Vec::from_iter(cluster.api::<VolumeSnapshotContent>("").list("").await?.iter().filter_map(within));
    names.sort();
    Ok(names)
}
