//! What uses a PVC: how to stop it, and where and as whom it runs.

use anyhow::Result;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::core::ObjectMeta;
use serde_json::{Value, json};

use crate::cluster::{Cluster, ObjectExt, if_there};
use crate::domain::application::Workload;
use crate::domain::diagnosis::Remedy;
use crate::domain::owners;
use crate::support::shell::quoted;

/// Those that have ended count, as they keep a PVC from being deleted. So do those that are yet to start.
pub fn uses(pod: &Pod, claim: &str) -> bool {
    pod.spec.as_ref().is_some_and(|spec| volume_for(spec, pod.name(), claim).is_some())
}

/// The name that a pod has for the claim.
fn volume_for<'a>(spec: &'a PodSpec, pod: &str, claim: &str) -> Option<&'a str> {
    let found = spec.volumes.iter().flatten().find(|volume| {
        volume.persistent_volume_claim.as_ref().is_some_and(|source| source.claim_name == claim)
            || (volume.ephemeral.is_some() && format!("{pod}-{}", volume.name) == claim)
    });
    Some(&found?.name)
}

/// The spec of a pod that uses the claim or, for a workload that is scaled down, would use it, with only the container
/// that mounts it: a mesh puts its proxy first. It is empty if none is found.
pub async fn pod_spec(cluster: &Cluster, namespace: &str, claim: &str) -> Result<PodSpec> {
    let narrowed = |spec: &PodSpec, pod: &str, template: Option<&str>| {
        let volume = volume_for(spec, pod, claim).or(template)?;
        Some(PodSpec { containers: Vec::from_iter(container_for(spec, volume).cloned()), ..spec.clone() })
    };
    let workloads = Workload::all(cluster, namespace, "").await?;
    let mut found = workloads.iter().find_map(|it| narrowed(&it.pod, "", it.template_for(claim).map(|(name, _)| name)));
    if found.is_none() {
        let all = if_there(cluster.api::<Pod>(namespace).list("").await)?.unwrap_or_default();
        found = all.iter().find_map(|pod| narrowed(pod.spec.as_ref()?, pod.name(), None));
    }
    Ok(found.unwrap_or_default())
}

/// One that writes to the volume comes before one that only reads it.
fn container_for<'a>(spec: &'a PodSpec, volume: &str) -> Option<&'a Container> {
    spec.containers.iter().chain(spec.init_containers.iter().flatten()).min_by_key(|container| {
        let has_device = container.volume_devices.iter().flatten().any(|device| device.name == volume);
        let mount = container.volume_mounts.iter().flatten().find(|mount| mount.name == volume);
        mount.map(|mount| u8::from(mount.read_only == Some(true))).unwrap_or(if has_device { 0 } else { 2 })
    })
}

/// The commands that stop these pods for good, in the order in which to run them.
pub async fn stop(cluster: &Cluster, pods: &[&Pod]) -> Result<Vec<Remedy>> {
    let mut all = Vec::new();
    for pod in pods {
        for remedy in stop_one(cluster, pod).await? {
            if !all.contains(&remedy) {
                all.push(remedy);
            }
        }
    }
    Ok(all)
}

async fn stop_one(cluster: &Cluster, pod: &Pod) -> Result<Vec<Remedy>> {
    let namespace = pod.namespace();
    let on = |verb: &str, kind: &str, name: &str| {
        format!("kubectl {verb} {} -n {namespace}", quoted(&format!("{kind}/{name}")))
    };
    let patch = |kind, name, spec: Value| {
        format!("{} --type=merge -p {}", on("patch", kind, name), quoted(&json!({"spec": spec}).to_string()))
    };
    let loss = ephemeral_loss(pod);
    let scale = |kind: &str, name: &str| {
        Remedy::new(format!("Scale it down{loss}"), format!("{} --replicas=0", on("scale", kind, name)))
    };
    let delete = |advice: &str| Remedy::new(format!("{advice}{loss}"), on("delete", "pod", pod.name()));
    if pod.is_terminating() {
        return Ok(vec![Remedy::new("Wait until it is gone", on("wait --for=delete", "pod", pod.name()))]);
    }
    let has_ended = matches!(pod.status.as_ref().and_then(|it| it.phase.as_deref()), Some("Succeeded" | "Failed"));
    let Some(owner) = owners::controller(&pod.metadata).filter(|_| !has_ended) else {
        return Ok(vec![delete("Delete the pod")]);
    };
    let name = &*owner.name;
    Ok(match &*owner.kind {
        "StatefulSet" => {
            let set = if_there(cluster.api::<StatefulSet>(namespace).get(name).await)?.flatten().map(Workload::from);
            let retain = json!({"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Retain"}});
            let advice = "First have the StatefulSet keep its PVCs, or scaling down would delete them";
            let keep = set.as_ref().is_none_or(|set| set.deletes_claims_when_scaled);
            let keep = keep.then(|| Remedy::new(advice, patch("statefulset", name, retain)));
            let pause = set.and_then(|set| operator(&set.metadata));
            pause.into_iter().chain(keep).chain([scale("statefulset", name)]).collect()
        }
        "ReplicaSet" => {
            let set = if_there(cluster.api::<ReplicaSet>(namespace).get(name).await)?.flatten();
            let top = set.as_ref().and_then(|set| owners::controller(&set.metadata)).unwrap_or(owner);
            let deployment = match &*top.kind {
                "Deployment" => if_there(cluster.api::<Deployment>(namespace).get(&top.name).await)?.flatten(),
                _ => None,
            };
            let pause = deployment.and_then(|deployment| operator(&deployment.metadata));
            pause.into_iter().chain([scale(&top.kind.to_lowercase(), &top.name)]).collect()
        }
        "Job" => vec![Remedy::new(format!("Suspend the Job{loss}"), patch("job", name, json!({"suspend": true})))],
        "VirtualMachineInstance" => {
            let halt = json!({"running": null, "runStrategy": "Halted"});
            vec![Remedy::new("Stop the virtual machine", patch("virtualmachine", name, halt))]
        }
        kind => vec![delete(&format!("Stop {kind} {name} from making the pod again, then delete it"))],
    })
}

/// An operator scales its workload back up, and only its own documentation says how to pause it.
pub fn operator(workload: &ObjectMeta) -> Option<Remedy> {
    let owner = owners::controller(workload).or(owners::all_of(workload).last())?;
    let group = owner.api_version.split_once('/').map(|(group, _)| format!(".{group}")).unwrap_or_default();
    let object = quoted(&format!("{}{group}/{}", owner.kind.to_lowercase(), owner.name));
    let advice = format!(
        "The operator of {} ({}) manages {} and would start it again, so first pause it or stop it there",
        owners::title(owner),
        owner.api_version,
        workload.name.as_ref()?
    );
    Some(Remedy::new(advice, format!("kubectl edit {object} -n {}", workload.namespace.as_ref()?)))
}

/// The end of a sentence about stopping `pod`.
fn ephemeral_loss(pod: &Pod) -> String {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).filter(|it| it.ephemeral.is_some());
    let claims = Vec::from_iter(volumes.map(|volume| format!("{}-{}", pod.name(), volume.name)));
    if claims.is_empty() { String::new() } else { format!(", which deletes the ephemeral PVC {}", claims.join(", ")) }
}
