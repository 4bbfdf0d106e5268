//! What uses a PVC: how to stop it, and where and as whom it runs.

use anyhow::Result;
use serde_json::{Value, json};

use crate::cluster::json::Fields;
use crate::cluster::{Cluster, PODS, Resource, if_there};
use crate::domain::diagnosis::Remedy;
use crate::domain::owners::Owner;
use crate::support::shell::quoted;

const STATEFUL_SETS: Resource = Resource("/apis/apps/v1", "statefulsets");
const DEPLOYMENTS: Resource = Resource("/apis/apps/v1", "deployments");
const REPLICA_SETS: Resource = Resource("/apis/apps/v1", "replicasets");

/// Those that have ended count, as they keep a PVC from being deleted. So do those that are yet to start.
pub fn uses(pod: &Value, claim: &str) -> bool {
    volume_for(pod, claim).is_some()
}

/// The name that a pod has for the claim.
fn volume_for<'a>(pod: &'a Value, claim: &str) -> Option<&'a str> {
    let is_it = |volume: &&Value| {
        volume["persistentVolumeClaim"]["claimName"] == claim
            || (volume["ephemeral"].is_object() && format!("{}-{}", pod.name(), volume.text("/name")) == claim)
    };
    pod.items("/spec/volumes").iter().find(is_it).map(|volume| volume.text("/name"))
}

/// The spec of a pod that uses the claim or, for a workload that is scaled down, would use it, with only the container
/// that mounts it: a mesh puts its proxy first. Null if none is found.
pub async fn pod_spec(cluster: &Cluster, namespace: &str, claim: &str) -> Result<Value> {
    let is_made_from = |set: &Value, template: &Value| {
        let ordinal = claim.strip_prefix(&format!("{}-{}-", template.name(), set.name()));
        ordinal.is_some_and(|ordinal| ordinal.parse::<u32>().is_ok())
    };
    for resource in [STATEFUL_SETS, DEPLOYMENTS, PODS] {
        for object in if_there(cluster.of(resource, namespace).list("").await)?.into_iter().flatten() {
            let pod = object["spec"].get("template").unwrap_or(&object);
            let template = object.items("/spec/volumeClaimTemplates").iter().find(|it| is_made_from(&object, it));
            if let Some(volume) = volume_for(pod, claim).or(template.map(Value::name)) {
                let mut spec = pod["spec"].clone();
                spec["containers"] = json!([container_for(pod, volume)]);
                return Ok(spec);
            }
        }
    }
    Ok(Value::Null)
}

/// One that writes to the volume comes before one that only reads it.
fn container_for<'a>(pod: &'a Value, volume: &str) -> Option<&'a Value> {
    let rank = |container: &Value| {
        let mut mounts = container.items("/volumeMounts").iter().chain(container.items("/volumeDevices"));
        mounts.find(|mount| mount["name"] == volume).map_or(2, |mount| u8::from(mount["readOnly"] == true))
    };
    pod.items("/spec/containers").iter().chain(pod.items("/spec/initContainers")).min_by_key(|it| rank(it))
}

/// The commands that stop these pods for good, in the order in which to run them.
pub async fn stop(cluster: &Cluster, pods: &[&Value]) -> Result<Vec<Remedy>> {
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

async fn stop_one(cluster: &Cluster, pod: &Value) -> Result<Vec<Remedy>> {
    let namespace = pod.namespace();
    let on = |verb: &str, kind: &str, name: &str| {
        format!("kubectl {verb} {} -n {namespace}", quoted(&format!("{kind}/{name}")))
    };
    let patch = |kind, name, spec: Value| {
        format!("{} --type=merge -p {}", on("patch", kind, name), quoted(&json!({"spec": spec}).to_string()))
    };
    let loss = ephemeral_loss(pod);
    let scale =
        |kind, name| Remedy::new(format!("Scale it down{loss}"), format!("{} --replicas=0", on("scale", kind, name)));
    let delete = |advice: &str| Remedy::new(format!("{advice}{loss}"), on("delete", "pod", pod.name()));
    if pod.is_terminating() {
        return Ok(vec![Remedy::new("Wait until it is gone", on("wait --for=delete", "pod", pod.name()))]);
    }
    let has_ended = matches!(pod.text("/status/phase"), "Succeeded" | "Failed");
    let Some((kind, name)) = controller(pod).filter(|_| !has_ended) else { return Ok(vec![delete("Delete the pod")]) };
    Ok(match kind {
        "StatefulSet" => {
            let set = if_there(cluster.of(STATEFUL_SETS, namespace).get(name).await)?.flatten();
            let policy = set.as_ref().map(|set| set.text("/spec/persistentVolumeClaimRetentionPolicy/whenScaled"));
            let retain = json!({"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Retain"}});
            let advice = "First have the StatefulSet keep its PVCs, or scaling down would delete them";
            let keep = matches!(policy, None | Some("Delete"))
                .then(|| Remedy::new(advice, patch("statefulset", name, retain)));
            set.as_ref().and_then(operator).into_iter().chain(keep).chain([scale("statefulset", name)]).collect()
        }
        "ReplicaSet" => {
            let set = if_there(cluster.of(REPLICA_SETS, namespace).get(name).await)?.flatten();
            let (kind, name) = set.as_ref().and_then(controller).unwrap_or((kind, name));
            let deployment = match kind {
                "Deployment" => if_there(cluster.of(DEPLOYMENTS, namespace).get(name).await)?.flatten(),
                _ => None,
            };
            deployment.as_ref().and_then(operator).into_iter().chain([scale(&kind.to_lowercase(), name)]).collect()
        }
        "Job" => vec![Remedy::new(format!("Suspend the Job{loss}"), patch("job", name, json!({"suspend": true})))],
        "VirtualMachineInstance" => {
            let halt = json!({"running": null, "runStrategy": "Halted"});
            vec![Remedy::new("Stop the virtual machine", patch("virtualmachine", name, halt))]
        }
        _ => vec![delete(&format!("Stop {kind} {name} from making the pod again, then delete it"))],
    })
}

/// An operator scales its workload back up, and only its own documentation says how to pause it.
fn operator(workload: &Value) -> Option<Remedy> {
    let owner = Owner::all_of(workload).into_iter().max_by_key(Owner::is_controller)?;
    let group = owner.api_version.split_once('/').map(|(group, _)| format!(".{group}")).unwrap_or_default();
    let object = quoted(&format!("{}{group}/{}", owner.kind.to_lowercase(), owner.name));
    let advice = format!(
        "The operator of {owner} ({}) manages {} and would start it again, so first pause it or stop it there",
        owner.api_version,
        workload.name()
    );
    Some(Remedy::new(advice, format!("kubectl edit {object} -n {}", workload.namespace())))
}

/// The end of a sentence about stopping `pod`.
fn ephemeral_loss(pod: &Value) -> String {
    let volumes = pod.items("/spec/volumes").iter().filter(|volume| volume["ephemeral"].is_object());
    let claims = Vec::from_iter(volumes.map(|volume| format!("{}-{}", pod.name(), volume.text("/name"))));
    if claims.is_empty() { String::new() } else { format!(", which deletes the ephemeral PVC {}", claims.join(", ")) }
}

fn controller(object: &Value) -> Option<(&str, &str)> {
    let owner = object.items("/metadata/ownerReferences").iter().find(|owner| owner["controller"] == true)?;
    Some((owner.text("/kind"), owner.text("/name")))
}
