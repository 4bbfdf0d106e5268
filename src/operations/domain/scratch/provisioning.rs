//! Gets scratch claims their volumes. No pod of ours mounts one, and no swap moves one, before it has passed here.

use std::ops::ControlFlow::{Break, Continue};

use anyhow::{Result, bail, ensure};
use api::VolumeSnapshot;
use k8s_openapi::api::core::v1::Pod;

use super::blame::Blame;
use super::{SNAPSHOT_UID, Scratch, ScratchPod, StorageFailure, WrongSize};
use crate::cluster::storage::{ClaimExt, Pvc, is_bound};
use crate::cluster::{Cluster, ObjectExt};
use crate::domain::binding::{awaits_consumer, prove_volume, provisioner};
use crate::domain::filling::{self, Filling};
use crate::support::poll::{Poll, Polled, TimedOut};

impl Scratch {
    /// Makes the claims that do not exist yet. To send one that does would count against the quota.
    pub(crate) async fn request(&self, cluster: &Cluster, manifests: &[Pvc]) -> Result<()> {
        let claims = cluster.api::<Pvc>(&self.namespace);
        for manifest in manifests.iter().filter(|manifest| manifest.uid().is_empty()) {
            if claims.get(manifest.name()).await?.is_none() {
                claims.ensure(manifest).await?;
            }
        }
        Ok(())
    }

    /// Makes the claims unless they exist, and waits until each has a volume that was made for it from its snapshot.
    /// A class that waits for a pod gets a stand-in for `consumer`. Returns a warning if the user may not see whether
    /// the backend has finished its copy, which then only a mount proves.
    pub async fn provision(
        &self,
        cluster: &Cluster,
        manifests: &[Pvc],
        consumer: Option<&ScratchPod>,
        poll: Poll<'_>,
    ) -> Result<Option<String>> {
        self.request(cluster, manifests).await?;
        let mut provisioning = Provisioning { cluster, consumer, has_stand_in: false, is_failing: false, unseen: None };
        let attempt = async || -> Polled<()> {
            let mut reasons = Vec::new();
            provisioning.is_failing = false;
            for manifest in manifests {
                reasons.extend(provisioning.obstacle(manifest).await?);
            }
            Ok(reasons.into_iter().next().map_or(Break(()), Continue))
        };
        match poll.until("Provisioning", attempt).await {
            Err(error) if provisioning.is_failing && error.is::<TimedOut>() => {
                Err(error.context(StorageFailure("the storage keeps failing".into())))
            }
            Ok(()) if provisioning.has_stand_in => self.remove_pods(cluster, poll).await.map(|()| provisioning.unseen),
            outcome => outcome.map(|()| provisioning.unseen),
        }
    }
}

struct Provisioning<'a> {
    cluster: &'a Cluster,
    consumer: Option<&'a ScratchPod>,
    has_stand_in: bool,
    /// Whether it is the driver's failure that a claim waits for.
    is_failing: bool,
    unseen: Option<String>,
}

impl Provisioning<'_> {
    /// What the claim waits for, if anything.
    async fn obstacle(&mut self, manifest: &Pvc) -> Result<Option<String>> {
        let (cluster, namespace, name) = (self.cluster, manifest.namespace(), manifest.name());
        let claim = cluster.api::<Pvc>(namespace).get(name).await?;
        let Some(claim) = claim.filter(|claim| !claim.is_terminating()) else {
            bail!("PVC {name} was deleted");
        };
        prove_volume(&claim)?;
        prove_source(cluster, &claim, manifest).await?;
        if is_bound(&claim) {
            match filling::of(cluster, &claim).await? {
                Filling::Running(reason) => return Ok(Some(reason)),
                Filling::Unseen(warning) => self.unseen = Some(warning),
                Filling::Complete => {}
            }
            return Ok(None);
        }
        if let Some(consumer) = self.consumer
            && awaits_consumer(cluster, &claim).await?
        {
            let stand_in = consumer.stand_in();
            if !self.has_stand_in {
                cluster.api::<Pod>(namespace).ensure(&stand_in.manifest).await?;
                self.has_stand_in = true;
            }
            return stand_in.why_unscheduled(cluster).await.map(Some);
        }
        let warning = cluster.events_of(namespace, claim.uid()).await?.into_iter().rfind(|it| it.warning);
        let Some(message) = warning.map(|event| event.message) else {
            return Ok(Some(format!("Waiting for the provisioner to make the volume of PVC {name}")));
        };
        // The provisioner would go on asking for ever.
        match Blame::for_provisioning(provisioner(&claim).unwrap_or_default(), &message) {
            Blame::Lost if claim.data_source().is_some() => bail!(StorageFailure(message)),
            Blame::Size => bail!(WrongSize(message)),
            Blame::Template => bail!("{message}; pass the annotation that the class asks for to --annotations"),
            Blame::Lost | Blame::Backend => self.is_failing = true,
            Blame::Nothing => {}
        }
        Ok(Some(message))
    }
}

/// A claim names its snapshot only by name. If that has the same UID now as before the claim was made, it had it
/// throughout.
async fn prove_source(cluster: &Cluster, claim: &Pvc, wanted: &Pvc) -> Result<()> {
    let Some(snapshot) = wanted.data_source() else { return Ok(()) };
    let (name, uid) = (claim.name(), wanted.annotation(SNAPSHOT_UID));
    let is_its_copy = claim.data_source() == Some(snapshot) && claim.annotation(SNAPSHOT_UID) == uid;
    ensure!(is_its_copy, "PVC {name} is no copy of {snapshot}");
    match cluster.api::<VolumeSnapshot>(claim.namespace()).get(snapshot).await? {
        Some(now) => ensure!(
            uid.is_none_or(|uid| uid == now.uid()),
            "snapshot {snapshot} was taken again while PVC {name} was restored from it"
        ),
        None => ensure!(claim.volume_name().is_some(), "snapshot {snapshot} was deleted"),
    }
    Ok(())
}
