//! Stops a workload for a swap, and starts it again as it was.

use anyhow::{Result, bail, ensure};
use api::keys::{annotation, label};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::lockstep::{self, Change, Progress};
use super::order::Order;
use crate::cluster::storage::Pvc;
use crate::cluster::{Cluster, ObjectExt};
use crate::domain::application::Workload;
use crate::domain::change::Notice;
use crate::domain::role::{ROLE, Role};
use crate::domain::{managers, owners, restarters};
use crate::support::failure::Failure;
use snapshot_core::api::text::some_of;

/// On a workload, beside the role label: a [`Stop`].
const STOP: &str = "snapshot-controller/stop";
const POLICY: &[&str] = &["persistentVolumeClaimRetentionPolicy", "whenScaled"];
/// The fields of the spec that a stop changes.
const FIELDS: [&[&str]; 2] = [&["replicas"], POLICY];

/// What a workload had before it was stopped. This is a stored format: see docs/stored-format.md.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Stop {
    pub claims: Vec<String>,
    pub order: Order,
    replicas: i32,
    deletes_claims_when_scaled: bool,
    managers: Vec<ManagedFieldsEntry>,
    /// The workload's, once it is stopped. A later one shows that somebody has changed its spec.
    generation: i64,
    pub is_started: bool,
    /// Whether somebody has started it, or may have, while it was to be stopped.
    pub was_disturbed: bool,
}

impl Stop {
    /// Only beside the label: a Deployment's annotations go to its ReplicaSet, and `rollout undo` brings them back.
    pub fn on(workload: &Workload) -> Option<Stop> {
        let text = label(&workload.metadata, ROLE).and(annotation(&workload.metadata, STOP))?;
        let mut stop: Stop = serde_json::from_str(text).ok()?;
        let has_changed = workload.replicas > 0 || workload.metadata.generation > Some(stop.generation);
        stop.was_disturbed |= has_changed && !stop.is_started;
        // The stop took this field from its managers, so any that it has now has set it since.
        if !managers::of_spec_fields(&workload.metadata, &[POLICY]).is_empty() {
            stop.deletes_claims_when_scaled = workload.deletes_claims_when_scaled;
        }
        Some(stop)
    }

    /// What the next stop records. One that is not over yet knows better what the workload had.
    fn next(workload: &Workload, claims: &[String], order: &Order) -> Stop {
        let first = || Stop {
            claims: claims.into(),
            order: order.clone(),
            replicas: workload.replicas,
            deletes_claims_when_scaled: workload.deletes_claims_when_scaled,
            managers: managers::of_spec_fields(&workload.metadata, &FIELDS),
            ..Stop::default()
        };
        let stop = Stop::on(workload).unwrap_or_else(first);
        Stop {
            replicas: if stop.is_started { workload.replicas } else { stop.replicas_for(workload) },
            generation: workload.metadata.generation.unwrap_or_default() + 1,
            is_started: false,
            ..stop
        }
    }

    /// Never fewer than it has: with its policy back, that would delete PVCs.
    fn replicas_for(&self, workload: &Workload) -> i32 {
        self.replicas.max(workload.replicas)
    }

    /// Whether the next start gives it a policy that deletes PVCs.
    pub fn restores_deletion(&self) -> bool {
        self.deletes_claims_when_scaled && !self.is_started
    }

    fn patch(&self, replicas: i32, when_scaled: Option<&str>) -> Value {
        let metadata = json!({"labels": {ROLE: Role::RollingBack}, "annotations": {STOP: json!(self).to_string()}});
        let mut spec = json!({"replicas": replicas});
        if let Some(policy) = when_scaled {
            spec["persistentVolumeClaimRetentionPolicy"] = json!({"whenScaled": policy});
        }
        json!({"metadata": metadata, "spec": spec})
    }
}

fn stopping(workload: &Workload, claims: &[String], order: &Order) -> Value {
    Stop::next(workload, claims, order).patch(0, workload.deletes_claims_when_scaled.then_some("Retain"))
}

pub fn disturbance(workload: &Workload) -> Option<String> {
    Stop::on(workload).filter(|stop| stop.was_disturbed).map(|_| {
        format!(
            "somebody started or changed {} during the swap, so a pod may have run on a mix of old and new volumes, \
             and written to them. To be sure of the data, roll it back once more",
            workload.name
        )
    })
}

/// Starting it would let its pods see the other rollback's volumes half swapped.
pub fn ensure_is_ours(workload: &Workload, claims: &[String]) -> Result<()> {
    match Stop::on(workload).filter(|stop| !stop.claims.iter().any(|claim| claims.contains(claim))) {
        Some(Stop { claims, .. }) => {
            bail!("{} is part of the unfinished rollback of PVC {}; see doctor", workload.name, some_of(&claims))
        }
        None => Ok(()),
    }
}

/// Refuses a workload that cannot be stopped, or would not stay so.
pub async fn check(cluster: &Cluster, workload: &Workload, claims: &[String], order: &Order) -> Result<Vec<Notice>> {
    let (name, namespace) = (&workload.name, workload.namespace());
    ensure_is_ours(workload, claims)?;
    name.api(cluster, namespace).dry_run().patch(&name.name, &stopping(workload, claims, order)).await?;
    cluster.api::<Pod>(namespace).try_delete(&name.name).await?;
    if workload.replicas > 0 && !order.assume_paused {
        let pauses = restarters::pause_commands(cluster, workload).await?;
        let message = format!(
            "{name} would be started again in the middle of the swap. Pause what does that, and run this again; where \
             that cannot be seen, as with an operator, add --assume-paused"
        );
        ensure!(pauses.is_empty(), Failure::new(cluster, message, pauses));
    }
    let mut others = workload.wanted_claims();
    others.retain(|claim| !claims.contains(claim));
    let has_ephemeral = workload.pod.volumes.iter().flatten().any(|volume| volume.ephemeral.is_some());
    let warnings = [
        (!others.is_empty()).then(|| format!("{name} also uses PVC {}, which stays as it is", some_of(&others))),
        has_ephemeral.then(|| format!("stopping {name} deletes the ephemeral PVCs of its pods")),
    ];
    Ok(warnings.into_iter().flatten().map(Notice::Warning).collect())
}

fn is_stuck(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    !pod.is_terminating() && !conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub fn state(workload: &Workload, pods: &[Pod]) -> lockstep::Workload {
    let own = || pods.iter().filter(|pod| workload.owns(pod));
    let stop = Stop::on(workload);
    let has_surplus =
        |stop: &Stop| !workload.is_observed || own().any(|pod| workload.is_beyond(pod, stop.replicas_for(workload)));
    lockstep::Workload {
        wants_pods: workload.replicas > 0,
        deletes_claims: workload.deletes_claims_when_scaled,
        has_surplus_pods: stop.as_ref().is_some_and(|stop| stop.restores_deletion() && has_surplus(stop)),
        stop: stop.map(|stop| if stop.is_started { Progress::Started } else { Progress::Stopped }),
        is_observed: workload.is_observed,
        has_pods: own().next().is_some(),
        has_stuck_pods: own().any(is_stuck),
    }
}

/// A pod that ended while the policy was back on owns its PVCs, and a slow garbage collector has yet to delete them.
async fn disown_from_pods(cluster: &Cluster, workload: &Workload) -> Result<()> {
    let claims = cluster.api::<Pvc>(workload.namespace());
    for claim in claims.list("").await?.iter().filter(|claim| workload.template_for(claim.name()).is_some()) {
        let (pods, others): (Vec<_>, Vec<_>) = owners::all_of(&claim.metadata).iter().partition(|it| it.kind == "Pod");
        if !pods.is_empty() {
            claims.patch_seen(&claim.metadata, json!({"metadata": {"ownerReferences": others}})).await?;
        }
    }
    Ok(())
}

/// Returns what it did, or None for a wait.
pub async fn apply(
    cluster: &Cluster,
    change: Change,
    workload: &Workload,
    pods: &[Pod],
    (claims, order): (&[String], &Order),
) -> Result<Option<String>> {
    let (name, stop) = (&workload.name, Stop::on(workload).unwrap_or_default());
    let (patch, done) = match change {
        Change::AwaitPods => return Ok(None),
        Change::DeleteStuckPods => {
            for pod in pods.iter().filter(|pod| workload.owns(pod) && is_stuck(pod)) {
                cluster.api::<Pod>(pod.namespace()).delete(&pod.metadata).await?;
            }
            return Ok(Some(format!("Deleted the pods of {name} that were not ready")));
        }
        Change::Stop => (stopping(workload, claims, order), format!("Scaled {name} to 0")),
        Change::Start => {
            if stop.was_disturbed && stop.restores_deletion() {
                disown_from_pods(cluster, workload).await?;
            }
            let replicas = stop.replicas_for(workload);
            let policy = stop.deletes_claims_when_scaled.then_some("Delete");
            (Stop { is_started: true, ..stop }.patch(replicas, policy), format!("Scaled {name} to {replicas}"))
        }
        Change::Release => {
            let managers = managers::with_spec_fields_back(&workload.metadata, &FIELDS, &stop.managers);
            let metadata = json!({"labels": {ROLE: null}, "annotations": {STOP: null}, "managedFields": managers});
            (json!({"metadata": metadata}), format!("Finished {name}"))
        }
    };
    name.api(cluster, workload.namespace()).patch_seen(&workload.metadata, patch).await?;
    Ok(Some(done))
}
