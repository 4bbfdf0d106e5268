//! Scratch claims that stay for a while, for a second look, and then go with none of our programs running.
//!
//! Their owner is a Job that starts no pod. Kubernetes ends it at its deadline and deletes it, and the garbage collector
//! then deletes them. A command takes them over by removing that owner, so only one has them at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::PodTemplateSpec;
use kube::Resource;
use kube::core::ObjectMeta;
use serde_json::json;

use super::removal::delete_policy;
use super::{SNAPSHOT_UID, Scratch, ScratchPod};
use crate::cluster::storage::{ClaimExt, Pv, Pvc, VolumeExt};
use crate::cluster::{Cluster, Error, ObjectExt, if_allowed};
use crate::domain::binding::prove_volume;
use crate::domain::role::{ROLE, Role};
use crate::domain::selection::Selected;

/// Claims whose time ends within so many seconds are left to go.
const MARGIN: i64 = 10;

/// The name of the Job whose end is that of this scratch claim.
pub fn timer_of(claim: &Pvc) -> Option<&str> {
    let owners = claim.metadata.owner_references.as_deref().unwrap_or_default();
    owners.iter().find(|owner| owner.kind == "Job").map(|owner| &*owner.name)
}

impl Scratch {
    /// Its claims must have passed [`Scratch::provision`], and no pod may use them.
    pub async fn keep_for(&self, cluster: &Cluster, claims: &[Pvc], pod: &ScratchPod, period: Duration) -> Result<()> {
        let (api, mut live) = (cluster.api::<Pvc>(&self.namespace), Vec::new());
        for name in claims.iter().map(|claim| claim.name()) {
            let claim = api.get(name).await?.with_context(|| format!("PVC {name} was deleted"))?;
            prove_volume(&claim)?;
            ensure!(goes_with(cluster, &claim).await?, "its volume would be retained, and you may not change that");
            live.push(claim);
        }
        // Policies check a Job's pod even if it never runs, and this one has passed them.
        let pod = pod.stand_in().manifest;
        let ObjectMeta { labels, annotations, .. } = pod.metadata;
        let spec = JobSpec {
            parallelism: Some(0),
            active_deadline_seconds: Some(period.as_secs().max(1).try_into()?),
            ttl_seconds_after_finished: Some(0),
            template: PodTemplateSpec {
                metadata: Some(ObjectMeta { labels, annotations, ..Default::default() }),
                spec: pod.spec,
            },
            ..JobSpec::default()
        };
        let metadata = self.metadata(&self.name(&format!("timer-{:04x}", fastrand::u16(..))));
        let timer =
            cluster.api::<Job>(&self.namespace).create(&Job { metadata, spec: Some(spec), status: None }).await?;
        for claim in &live {
            let metadata = json!({"uid": claim.uid(), "ownerReferences": [timer.owner_ref(&())]});
            api.patch(claim.name(), &json!({"metadata": metadata})).await?;
        }
        Ok(())
    }

    /// The runs that have kept a copy of the first of these snapshots.
    pub async fn kept_for(cluster: &Cluster, selected: &Selected) -> Result<Vec<Scratch>> {
        let claims =
            cluster.api::<Pvc>(&cluster.namespace).list(&*format!("{ROLE}={}", Role::Scratch.as_str())).await?;
        let uid = selected.snapshots.first().map(|snapshot| snapshot.uid());
        let kept = claims.iter().filter(|claim| timer_of(claim).is_some() && claim.annotation(SNAPSHOT_UID) == uid);
        Ok(kept.filter_map(Scratch::of).collect())
    }

    /// Stops the timer of this run's claims, if they are the `wanted` ones and nobody else is faster.
    pub async fn take_over(&self, cluster: &Cluster, wanted: &[Pvc]) -> Result<bool> {
        let (claims, jobs) = (cluster.api::<Pvc>(&self.namespace), cluster.api::<Job>(&self.namespace));
        let live = claims.list(&*self.selector()).await?;
        let Some(timer) = live.first().and_then(timer_of) else { return Ok(false) };
        let Some(timer) = jobs.get(timer).await? else { return Ok(false) };
        let period = timer.spec.as_ref().and_then(|spec| spec.active_deadline_seconds).unwrap_or_default();
        let age = cluster.now().as_second() - timer.created().as_second();
        if age + MARGIN > period || live.iter().any(|claim| claim.is_terminating()) || shapes(&live) != shapes(wanted) {
            return Ok(false);
        }
        for claim in &live {
            match claims.patch_seen(&claim.metadata, json!({"metadata": {"ownerReferences": null}})).await {
                Err(Error::Conflict(_) | Error::Missing(_)) if claim.name() == live[0].name() => return Ok(false),
                outcome => outcome?,
            };
        }
        // If this fails, it ends by itself.
        jobs.delete(&timer.metadata).await.ok();
        Ok(true)
    }
}

/// What each claim is a copy of, and in which form.
fn shapes(claims: &[Pvc]) -> BTreeMap<&str, (Option<&str>, &str)> {
    claims.iter().map(|claim| (claim.name(), (claim.annotation(SNAPSHOT_UID), claim.volume_mode()))).collect()
}

/// Sees to it that the claim's volume is deleted with it, as far as the user may.
async fn goes_with(cluster: &Cluster, claim: &Pvc) -> Result<bool> {
    let volumes = cluster.api::<Pv>("");
    Ok(match if_allowed(volumes.get(claim.volume_name().unwrap_or_default()).await)?.flatten() {
        Some(volume) if volume.is_retained() => {
            volume.is_bound_to(claim)
                && if_allowed(volumes.patch_seen(&volume.metadata, delete_policy()).await)?.is_some()
        }
        Some(_) => true,
        // A user with only `edit` may read neither the volume nor its class, and `doctor` finds what is retained.
        None => cluster.class_of(claim).await?.is_none_or(|class| class.reclaim_policy.as_deref() != Some("Retain")),
    })
}
