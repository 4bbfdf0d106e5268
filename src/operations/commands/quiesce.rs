//! Takes the snapshots that `create` has checked, with their pods quiesced.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use api::quiesce::Verdict;
use api::{VolumeGroupSnapshot, VolumeSnapshot};
use futures::FutureExt;
use futures::future::join_all;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::ApiResource;
use kube::core::Selector;
use quiesce::{Patience, Refusal, Request, Survey, Taken};
use serde_json::Value;

use crate::cluster::manifest::typed;
use crate::cluster::{Cluster, ObjectExt, if_there};
use crate::domain::change::{Change, Notice};
use crate::domain::diagnosis::Remedy;
use crate::domain::thaws;
use snapshot_core::api::text::some_of;
use snapshot_core::api::{Family, Kind};

#[derive(Default)]
pub struct Report {
    pub taken: Vec<(Kind, Taken)>,
    /// Why the others were not.
    pub failures: Vec<String>,
    /// For the pods that may still be frozen.
    pub remedies: Vec<Remedy>,
}

/// An error means that nothing was frozen or made. Once `interrupt` ends, it thaws and makes no more.
pub async fn take(
    cluster: &Cluster,
    changes: &[Change],
    timeout: Duration,
    interrupt: impl Future<Output = ()>,
    tell: impl Fn(Notice),
) -> Result<Report> {
    let (mut requests, mut kind) = (Vec::new(), Kind::Snapshot(Family::Single));
    for change in changes {
        let Change::Create(of, manifest) = change else { bail!("only a new snapshot can be quiesced") };
        kind = *of;
        requests.push(Request { manifest: typed(manifest)?, claims: claims(cluster, kind.family(), manifest).await? });
    }
    let resource = match kind.family() {
        Family::Single => ApiResource::erase::<VolumeSnapshot>(&()),
        Family::Group => ApiResource::erase::<VolumeGroupSnapshot>(&cluster.group_version().await?),
    };
    let refused = |refusal| anyhow!("{}. Nothing was frozen or created.", reason(cluster, refusal));
    let survey = Survey::read(cluster.client().clone(), &cluster.namespace, resource).await.map_err(refused)?;
    let mut sets = Vec::new();
    for set in survey.sets(requests, |request| request.claims.iter().map(|claim| claim.name().into()).collect()) {
        let set = survey.prepare(set, cluster.now()).await.map_err(refused)?;
        set.notes.iter().for_each(|note| tell(Notice::Warning(note.clone())));
        sets.push(set);
    }
    let pods = Vec::from_iter(sets.iter().flat_map(|set| set.pods()));
    if !pods.is_empty() {
        tell(Notice::Note(format!("Quiescing pods: {}", some_of(&pods))));
    }

    let (holder, interrupt) = (format!("kubectl-volumesnapshot/{:012x}", fastrand::u64(..1 << 48)), interrupt.shared());
    let waits = || tell(Notice::Note("A freeze may still land. Waiting for that, to thaw again.".into()));
    let terms = (&*holder, cluster.now(), timeout);
    let mut report = Report::default();
    for outcome in
        join_all(sets.iter().map(|set| set.run(terms, Patience::UntilSettled, interrupt.clone(), waits))).await
    {
        let Ok(outcome) = outcome.map_err(|refusal| report.failures.push(reason(cluster, refusal))) else { continue };
        report.remedies.extend(outcome.unthawed.iter().map(|pod| thaws::remedy(&cluster.namespace, pod)));
        for snapshot in outcome.snapshots {
            match snapshot {
                Some(Ok(taken)) => report.taken.push((kind, taken)),
                Some(Err(error)) => report.failures.push(error.to_string()),
                None => report.failures.push("interrupted".into()),
            }
        }
    }
    report.failures.dedup();
    Ok(report)
}

/// What to tell someone who is about to rely on a snapshot. A member has its group's verdict.
pub async fn verdict(cluster: &Cluster, snapshot: &VolumeSnapshot) -> Result<Option<Notice>> {
    let mut metadata = snapshot.metadata.clone();
    if let Some(group) = snapshot.status.as_ref().and_then(|status| status.volume_group_snapshot_name.as_deref()) {
        let id = Kind::Snapshot(Family::Group).within(&snapshot.namespace().into(), group);
        metadata = if_there(cluster.find(&id).await)?.flatten().map_or(metadata, |group| group.metadata);
    }
    Ok(Verdict::on(&metadata).map(|verdict| {
        let notice = if verdict.result.is_consistent() { Notice::Note } else { Notice::Warning };
        notice(format!("snapshot {}: {verdict}", snapshot.name()))
    }))
}

async fn claims(cluster: &Cluster, family: Family, manifest: &Value) -> Result<Vec<PersistentVolumeClaim>> {
    let all = cluster.api::<PersistentVolumeClaim>(&cluster.namespace);
    if family == Family::Group {
        let selector = typed::<VolumeGroupSnapshot>(manifest)?.spec.source.selector.unwrap_or_default();
        return Ok(all.list(&*Selector::try_from(selector)?.to_string()).await?);
    }
    let snapshot = typed::<VolumeSnapshot>(manifest)?;
    let name = snapshot.claim_name().unwrap_or_default();
    Ok(vec![all.get(name).await?.with_context(|| format!("PVC {name} does not exist"))?])
}

fn reason(cluster: &Cluster, refusal: Refusal) -> String {
    match refusal {
        Refusal::Forbidden(rights) => {
            format!("--quiesce needs rights in namespace {} that you lack: {}", cluster.namespace, rights.join(", "))
        }
        Refusal::CannotQuiesce(reason) | Refusal::Busy(reason) => reason,
        Refusal::Rejected(_, error) => error.to_string(),
    }
}
