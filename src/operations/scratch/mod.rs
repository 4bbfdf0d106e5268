//! Claims and pods that an operation makes for its own use, and removes again.

mod pod;

use std::ops::ControlFlow::{Break, Continue};

use anyhow::{Result, bail};
use serde_json::{Value, json};

pub use pod::{DEFAULT_IMAGE, Mount, Pod, PodOptions, READ_ALL, UNREADABLE, User};

use crate::cluster::{CLAIMS, CLASSES, Cluster, PODS, VOLUMES, if_allowed};
use crate::diagnosis::Remedy;
use crate::json::Fields;
use crate::poll::{Poll, Polled};
use crate::role::{ROLE, Role};
use crate::shell::quoted;

// These are a stored format: see docs/stored-format.md.
/// A label that all objects of one run share.
pub const RUN: &str = "snapshot-controller/run";
/// An annotation: `verify`, `check`, or the `NAMESPACE/NAME` of the claim that will get the volume.
pub const PURPOSE: &str = "snapshot-controller/scratch-for";

/// The scratch objects of one run.
#[derive(Clone, Debug)]
pub struct Scratch {
    pub namespace: String,
    run: String,
    purpose: String,
}

/// The storage failed, as opposed to the scheduler, an image or the API server.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StorageFailure(String);

impl Scratch {
    pub fn new(namespace: &str, purpose: &str) -> Scratch {
        Scratch { namespace: namespace.into(), run: format!("{:08x}", fastrand::u32(..)), purpose: purpose.into() }
    }

    /// The same for everyone who starts it for the object with this UID, so that a repeated create makes nothing more.
    pub fn once_for(uid: &str, namespace: &str, purpose: &str) -> Scratch {
        Scratch { run: format!("{uid:.8}"), ..Scratch::new(namespace, purpose) }
    }

    /// The run that made `object`.
    pub fn of(object: &Value) -> Option<Scratch> {
        let (run, purpose) = (object["metadata"]["labels"][RUN].as_str()?, object.annotation(PURPOSE)?);
        Some(Scratch { namespace: object.namespace().into(), run: run.into(), purpose: purpose.into() })
    }

    pub fn purpose(&self) -> &str {
        &self.purpose
    }

    pub fn name(&self, start: &str) -> String {
        Role::Scratch.name_for(start, &self.run)
    }

    pub fn selector(&self) -> String {
        format!("{ROLE}={},{RUN}={}", Role::Scratch.as_str(), self.run)
    }

    pub fn metadata(&self, name: &str) -> Value {
        json!({
            "namespace": self.namespace,
            "name": name,
            "labels": {ROLE: Role::Scratch, RUN: self.run},
            "annotations": {PURPOSE: self.purpose},
        })
    }

    pub fn claim(&self, start: &str, spec: Value) -> Value {
        let metadata = self.metadata(&self.name(start));
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec})
    }

    pub fn removal(&self, advice: &str) -> Remedy {
        let command =
            format!("kubectl delete pod,pvc,volumesnapshot -l {} -n {}", quoted(&self.selector()), self.namespace);
        Remedy::new(advice, command)
    }

    pub async fn remove_pods(&self, cluster: &Cluster, poll: Poll<'_>) -> Result<()> {
        let pods = cluster.of(PODS, &self.namespace);
        let attempt = async || {
            let left = pods.list(&self.selector()).await?;
            for pod in left.iter().filter(|pod| !pod.is_terminating()) {
                pods.delete(pod).await?;
            }
            Ok(left.first().map_or(Break(()), |pod| Continue(format!("Deleting pod {}", pod.name()))))
        };
        poll.until("Cleaning up", attempt).await
    }

    /// Removes its pods and claims, and their volumes whatever their class says. Returns a warning for each volume
    /// that may stay.
    pub async fn remove(&self, cluster: &Cluster, poll: Poll<'_>) -> Result<Vec<String>> {
        self.remove_pods(cluster, poll).await?;
        let (claims, mut warnings) = (cluster.of(CLAIMS, &self.namespace), Vec::new());
        let attempt = async || {
            let left = claims.list(&self.selector()).await?;
            for claim in left.iter().filter(|claim| !claim.is_terminating()) {
                let warning = let_volume_go(cluster, claim).await?;
                claims.delete(claim).await?;
                warnings.extend(warning);
            }
            Ok(left.first().map_or(Break(()), |claim| Continue(format!("Deleting PVC {}", claim.name()))))
        };
        poll.until("Cleaning up", attempt).await?;
        Ok(warnings)
    }
}

async fn let_volume_go(cluster: &Cluster, claim: &Value) -> Result<Option<String>> {
    let (volumes, name) = (cluster.of(VOLUMES, ""), claim.text("/spec/volumeName"));
    let may_stay = format!("PersistentVolume {name} stays if its reclaim policy is Retain, which you may not change");
    let volume = match if_allowed(volumes.get(name).await)? {
        None => return Ok(class_retains(cluster, claim).await?.then_some(may_stay)),
        Some(volume) => volume.filter(|volume| volume["spec"]["claimRef"]["uid"] == claim.uid()),
    };
    match volume.filter(|volume| volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain") {
        Some(volume) if Role::of(&volume).is_some() => bail!("PersistentVolume {name} is part of a rollback"),
        Some(volume) => {
            let delete = json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}});
            Ok(if_allowed(volumes.patch_seen(&volume, delete).await)?.is_none().then_some(may_stay))
        }
        None => Ok(None),
    }
}

/// True if that is not known.
async fn class_retains(cluster: &Cluster, claim: &Value) -> Result<bool> {
    let class = cluster.of(CLASSES, "").get(claim.text("/spec/storageClassName")).await;
    Ok(if_allowed(class)?.flatten().is_none_or(|class| class["reclaimPolicy"] == "Retain"))
}

/// Why a claim is not bound yet.
enum Unbound {
    Waiting(String),
    Failing(String),
}

async fn unbound(cluster: &Cluster, namespace: &str, name: &str) -> Result<Option<Unbound>> {
    let Some(claim) = cluster.of(CLAIMS, namespace).get(name).await?.filter(|claim| !claim.is_terminating()) else {
        bail!("PVC {name} was deleted");
    };
    if claim["status"]["phase"] == "Bound" {
        return Ok(None);
    }
    Ok(Some(match cluster.events_of(namespace, claim.uid()).await?.into_iter().rfind(|event| event.warning) {
        // The driver's own word that the snapshot does not exist. The provisioner would go on asking for ever.
        Some(event) if event.message.contains("code = NotFound") => bail!(StorageFailure(event.message)),
        // A backend that is full says nothing about the snapshot.
        Some(event) if event.message.contains("code = ResourceExhausted") => Unbound::Waiting(event.message),
        Some(event) => Unbound::Failing(event.message),
        None => Unbound::Waiting(format!("Waiting for the provisioner to make the volume of PVC {name}")),
    }))
}

pub async fn until_bound(cluster: &Cluster, claim: &Value, poll: Poll<'_>) -> Result<()> {
    let attempt = async || -> Polled<()> {
        Ok(match unbound(cluster, claim.namespace(), claim.name()).await? {
            Some(Unbound::Waiting(reason) | Unbound::Failing(reason)) => Continue(reason),
            None => Break(()),
        })
    };
    poll.until("Restoring", attempt).await
}
