//! Removes what a run has made, and nothing else. Every command's clean-up passes here.

use std::ops::ControlFlow::{Break, Continue};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use api::{DeletionPolicy, VolumeSnapshot, VolumeSnapshotContent};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::Scratch;
use super::disposal::{self, Sight, Step};
use crate::cluster::storage::{ClaimExt, Pv, Pvc, RETAIN, VolumeExt, is_bound};
use crate::cluster::{Cluster, ObjectExt, if_allowed, if_there};
use crate::domain::bin;
use crate::domain::binding::{BOUND_BY_CONTROLLER, awaits_consumer, is_made_for, prove_volume, provisioner};
use crate::domain::filling::{self, Readers};
use crate::domain::role::{ROLE, Role};
use crate::domain::workload;
use crate::support::poll::{Poll, Polled};

/// On a detached volume: the claim's name that it had been reserved for. This is a stored format.
const RESERVED_FOR: &str = "snapshot-controller/reserved-for";
/// The start of the name that a detached volume is reserved for.
const DETACHED: &str = "detached";
/// How long a claim without a volume is given to get one, which is then removed with it.
const GRACE: Duration = Duration::from_secs(10);

/// A volume that names a scratch claim which is gone.
#[derive(Clone, Copy, PartialEq)]
pub enum Leftover {
    /// It was made for that claim, and its class has retained it.
    Copy,
    /// It is somebody's, and on its way back.
    Detached,
    /// Nothing shows that it is ours.
    Unknown,
}

struct Removal<'a> {
    run: &'a Scratch,
    cluster: &'a Cluster,
    start: Instant,
    warnings: Vec<String>,
    may_leave_volumes: bool,
    /// The name of a claim that is to stay.
    spared: Option<&'a str>,
}

impl Leftover {
    /// With the run. The caller makes sure that the claim is gone.
    pub fn of(volume: &Pv) -> Option<(Leftover, Scratch)> {
        let claim = volume.claim_ref().filter(|_| volume.label(ROLE).is_none())?;
        let name = claim.name.as_deref()?;
        let run = Scratch::named_by(claim.namespace.as_ref()?, name)?;
        match volume.claim_uid() {
            None if name == run.name(DETACHED) => Some((Leftover::Detached, run)),
            _ if !volume.is_retained() => None,
            Some(uid) if is_made_for(volume.name(), uid) => Some((Leftover::Copy, run)),
            _ => Some((Leftover::Unknown, run)),
        }
    }
}

impl Scratch {
    pub async fn remove_pods(&self, cluster: &Cluster, poll: Poll<'_>) -> Result<()> {
        let pods = cluster.api::<Pod>(&self.namespace);
        let attempt = async || {
            let mut left = pods.list(&*self.selector()).await?;
            left.retain(|pod| self.has_named(pod.name()));
            for pod in left.iter().filter(|pod| !pod.is_terminating()) {
                pods.delete(&pod.metadata).await?;
            }
            Ok(left.first().map_or(Break(()), |pod| Continue(format!("Deleting pod {}", pod.name()))))
        };
        poll.until("Cleaning up", attempt).await
    }

    /// Removes its pods and claims, and the volumes that were made for them whatever their class says. Returns a
    /// warning for each volume that may stay.
    pub async fn remove(&self, cluster: &Cluster, poll: Poll<'_>) -> Result<Vec<String>> {
        self.removal_with(cluster, false).complete(poll).await
    }

    /// As [`Self::remove`], but for the claim of this name.
    pub async fn remove_except(&self, cluster: &Cluster, claim: &str, poll: Poll<'_>) -> Result<Vec<String>> {
        Removal { spared: Some(claim), ..self.removal_with(cluster, false) }.complete(poll).await
    }

    /// For a run that was killed, and so may have left anything.
    pub async fn remove_all(&self, cluster: &Cluster, poll: Poll<'_>) -> Result<Vec<String>> {
        let snapshots = async {
            let all = if_there(cluster.api::<VolumeSnapshot>(&self.namespace).list(&*self.selector()).await)?;
            for snapshot in all.iter().flatten().filter(|snapshot| self.has_named(snapshot.name())) {
                self.remove_snapshot(cluster, snapshot.name(), poll).await?;
            }
            Ok(())
        };
        // Together: a pending copy blocks the deletion of its snapshot, and an unready snapshot that of its source.
        let (snapshots, rest): (Result<()>, _) =
            futures::join!(snapshots, self.removal_with(cluster, true).complete(poll));
        snapshots.and(rest)
    }

    fn removal_with<'a>(&'a self, cluster: &'a Cluster, may_leave_volumes: bool) -> Removal<'a> {
        Removal { run: self, cluster, start: Instant::now(), warnings: Vec::new(), may_leave_volumes, spared: None }
    }

    /// Deletes the backend's snapshot too, whatever the class says, and waits until the content is gone.
    pub(crate) async fn remove_snapshot(&self, cluster: &Cluster, name: &str, poll: Poll<'_>) -> Result<String> {
        let snapshots = cluster.api::<VolumeSnapshot>(&self.namespace);
        let (contents, mut content_name) = (cluster.api::<VolumeSnapshotContent>(""), String::new());
        let attempt = async || -> Polled<String> {
            let snapshot = snapshots.get(name).await?;
            if let Some(bound) = snapshot.as_ref().and_then(VolumeSnapshot::content_name) {
                content_name = bound.into();
            }
            let content = if_allowed(contents.get(&content_name).await)?;
            match (snapshot, content) {
                (Some(snapshot), Some(Some(content)))
                    if content.spec.deletion_policy == DeletionPolicy::Retain
                        && content.spec.volume_snapshot_ref.uid == snapshot.metadata.uid
                        && is_made_for(content.name(), snapshot.uid()) =>
                {
                    contents.patch_seen(&content.metadata, json!({"spec": {"deletionPolicy": "Delete"}})).await?;
                }
                (Some(snapshot), _) if !snapshot.is_terminating() => {
                    bin::delete_for_good(&snapshots, &snapshot.metadata).await?
                }
                (_, Some(Some(content))) => {
                    if let Some(error) = content.status.and_then(|status| status.error) {
                        return Ok(Continue(error.message.unwrap_or_default()));
                    }
                }
                (None, None) => {
                    return Ok(Break(
                        "the snapshot is gone; you may not read contents, so that was not looked at".into(),
                    ));
                }
                (None, Some(None)) => return Ok(Break("the snapshot and its content are gone".into())),
                _ => {}
            }
            Ok(Continue(format!("Waiting for snapshot {name} and its content to go")))
        };
        poll.until("Deleting", attempt).await
    }
}

impl Removal<'_> {
    async fn complete(mut self, poll: Poll<'_>) -> Result<Vec<String>> {
        let refusals = poll.until("Cleaning up", async || self.pass().await).await?;
        if self.may_leave_volumes {
            poll.until("Cleaning up", async || self.sweep().await.map(Break)).await?;
        }
        ensure!(refusals.is_empty(), "{}", refusals.join("; "));
        Ok(self.warnings)
    }

    /// One step for each claim and pod. Ends with the reasons for the claims that have to stay.
    async fn pass(&mut self) -> Polled<Vec<String>> {
        let (run, cluster) = (self.run, self.cluster);
        let mut claims = cluster.api::<Pvc>(&run.namespace).list(&*run.selector()).await?;
        claims.retain(|claim| run.has_named(claim.name()) || claim.uid().starts_with(&run.run));
        claims.retain(|claim| Some(claim.name()) != self.spared);
        let pods = if_allowed(cluster.api::<Pod>(&run.namespace).list("").await)?.unwrap_or_default();
        let is_ours = |pod: &&Pod| Scratch::of(*pod).is_some() && run.has_named(pod.name());
        let (ours, others): (Vec<_>, Vec<_>) = pods.iter().partition(is_ours);

        let (mut refusals, mut awaited) = (Vec::new(), None);
        for claim in &claims {
            let name = claim.name();
            // An earlier run may have detached it already.
            self.may_leave_volumes |= prove_volume(claim).is_err();
            let refusal = match others.iter().find(|pod| workload::uses(pod, name)) {
                Some(pod) => Some(format!("PVC {name} stays, as pod {} uses it", pod.name())),
                None if let Readers::Some(why) = self.readers(claim).await? => {
                    awaited = Some(format!("PVC {name} cannot go yet: {why}"));
                    continue;
                }
                None => self.step(claim, !ours.is_empty()).await?,
            };
            awaited = awaited.or(refusal.is_none().then(|| format!("Deleting PVC {name}")));
            refusals.extend(refusal);
        }
        for pod in ours.iter().filter(|pod| !pod.is_terminating()) {
            cluster.api::<Pod>(&run.namespace).delete(&pod.metadata).await?;
        }
        let pod = ours.first().map(|pod| format!("Deleting pod {}", pod.name()));
        Ok(pod.or(awaited).map_or(Break(refusals), Continue))
    }

    async fn readers(&self, claim: &Pvc) -> Result<Readers> {
        if prove_volume(claim).is_ok() { filling::readers(self.cluster, claim).await } else { Ok(Readers::None) }
    }

    /// Returns the reason if the claim has to stay.
    async fn step(&mut self, claim: &Pvc, has_pods: bool) -> Result<Option<String>> {
        let (name, volumes) = (claim.name(), self.cluster.api::<Pv>(""));
        let found = match claim.volume_name() {
            Some(volume) => if_allowed(volumes.get(volume).await)?,
            None => self.cluster.volumes().await?.map(|all| all.into_iter().find(|volume| volume.is_bound_to(claim))),
        };
        let sight = found.as_ref().map_or(Sight::Forbidden, |found| found.as_ref().map_or(Sight::None, Sight::Of));
        let is_idle = self.start.elapsed() > GRACE || awaits_consumer(self.cluster, claim).await?;
        let volume = found.as_ref().and_then(Option::as_ref);
        let volume_name = volume.map(Pv::name).or(claim.volume_name()).unwrap_or_default();
        let left = format!(
            "PVC {name} stays bound to PersistentVolume {volume_name}, which is not ours. Do not delete the PVC, as \
             that can destroy the volume: someone who may patch PersistentVolumes has to give it back"
        );
        match (disposal::next(claim, sight, is_idle), volume) {
            (Step::Refuse, _) => bail!("PersistentVolume {volume_name} is part of a rollback"),
            (Step::Leave, _) => return Ok(Some(left)),
            (Step::Detach, Some(volume)) => {
                if if_allowed(volumes.patch_seen(&volume.metadata, self.detachment(claim, volume)).await)?.is_none() {
                    return Ok(Some(left));
                }
                self.may_leave_volumes = true;
            }
            // A pod can still have the scheduler bind it.
            _ if has_pods => {}
            (Step::SetDelete, Some(volume)) => {
                let patched = if_allowed(volumes.patch_seen(&volume.metadata, delete_policy()).await)?;
                if patched.is_none() {
                    self.delete(claim, true).await?;
                }
            }
            (Step::Delete, Some(_)) => self.delete(claim, false).await?,
            (Step::Delete, None) => self.delete_unseen(claim).await?,
            _ => {}
        }
        Ok(None)
    }

    /// Its volume cannot be read, or may still be made: a provisioner stores one even if the claim went meanwhile.
    async fn delete_unseen(&mut self, claim: &Pvc) -> Result<()> {
        let may_be_made = claim.volume_name().is_none() && provisioner(claim).is_some();
        let class = self.cluster.class_of(claim).await?;
        let may_stay = (may_be_made || is_bound(claim))
            && class.is_none_or(|class| class.reclaim_policy.as_deref() == Some(RETAIN));
        if may_stay && may_be_made {
            let events = self.cluster.events_of(claim.namespace(), claim.uid()).await?;
            if self.start.elapsed() < GRACE && !events.iter().any(|event| event.warning) {
                return Ok(());
            }
            self.may_leave_volumes = true;
        }
        self.delete(claim, may_stay).await
    }

    async fn delete(&mut self, claim: &Pvc, volume_may_stay: bool) -> Result<()> {
        if claim.is_terminating() {
            return Ok(());
        }
        self.cluster.api::<Pvc>(claim.namespace()).delete(&claim.metadata).await?;
        if volume_may_stay {
            let volume = match claim.volume_name() {
                Some(name) => format!("PersistentVolume {name}"),
                None => format!("PersistentVolume pvc-{}, which may yet be made,", claim.uid()),
            };
            let command = self.run.removal("").aimed(self.cluster).command;
            self.warnings.push(format!(
                "{volume} stays if its reclaim policy is Retain. Someone who may patch PersistentVolumes can remove \
                 it with `{command}`"
            ));
        }
        Ok(())
    }

    fn detachment(&self, claim: &Pvc, volume: &Pv) -> Value {
        let was_reserved = volume.is_bound_to(claim) && volume.annotation(BOUND_BY_CONTROLLER).is_none();
        let reserved_for = was_reserved.then_some(claim.name());
        let (namespace, name) = (&self.run.namespace, self.run.name(DETACHED));
        json!({
            "metadata": {"annotations": {BOUND_BY_CONTROLLER: null, RESERVED_FOR: reserved_for}},
            "spec": {"claimRef": {
                "apiVersion": null, "kind": null, "namespace": namespace, "name": name, "uid": null, "resourceVersion": null,
            }},
        })
    }

    /// Ends what is left to do for the volumes whose claims are gone.
    async fn sweep(&mut self) -> Result<()> {
        let (run, volumes) = (self.run, self.cluster.api::<Pv>(""));
        let all = self.cluster.volumes().await?.unwrap_or_default();
        if all.is_empty() {
            return Ok(());
        }
        let claims = self.cluster.api::<Pvc>(&run.namespace).list("").await?;
        for volume in &all {
            let name = volume.name();
            let has_it = |claim: &Pvc| volume.is_bound_to(claim) || claim.volume_name() == Some(name);
            let found = Leftover::of(volume).filter(|(_, its)| its.namespace == run.namespace && its.run == run.run);
            match found.filter(|_| !claims.iter().any(has_it)) {
                Some((Leftover::Copy, _)) => drop(volumes.patch_seen(&volume.metadata, delete_policy()).await?),
                Some((Leftover::Detached, _)) => {
                    let claim = volume.annotation(RESERVED_FOR).map(|name| json!({"name": name}));
                    let patch = json!({"metadata": {"annotations": {RESERVED_FOR: null}}, "spec": {"claimRef": claim}});
                    volumes.patch_seen(&volume.metadata, patch).await?;
                    self.warnings.push(format!("PersistentVolume {name} is not ours, and was given back as it was"));
                }
                Some((Leftover::Unknown, _)) | None => {}
            }
        }
        Ok(())
    }
}

pub(super) fn delete_policy() -> Value {
    json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}})
}

impl Scratch {
    /// Labels a claim of `restore` that got somebody's volume as a scratch claim, so that the clean-up gives the volume
    /// back, now or when an administrator runs it.
    pub(crate) async fn adopt(cluster: &Cluster, claim: &Pvc) -> Result<Scratch> {
        let (namespace, name) = (claim.namespace(), claim.name());
        let run = Scratch::once_for(claim.uid(), namespace, "restore");
        let labels = json!({ROLE: Role::Scratch, super::RUN: run.run});
        let metadata =
            json!({"uid": claim.metadata.uid, "labels": labels, "annotations": {super::PURPOSE: run.purpose}});
        cluster.api::<Pvc>(namespace).patch(name, &json!({"metadata": metadata})).await?;
        Ok(run)
    }
}
