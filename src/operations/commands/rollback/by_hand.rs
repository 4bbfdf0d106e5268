//! The way back for a user who may not move volumes: the built-in role `edit` is enough for these commands.

use std::collections::BTreeSet;

use anyhow::Result;
use api::VolumeSnapshot;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::targets::Target;
use crate::cluster::storage::Pvc;
use crate::cluster::{Cluster, ObjectExt};
use crate::domain::application::Workload;
use crate::domain::binding::provisioner;
use crate::domain::diagnosis::Remedy;
use crate::domain::{owners, workload};
use crate::support::shell::quoted;
use snapshot_core::drivers;

pub async fn remedies(cluster: &Cluster, targets: &[Target]) -> Result<Vec<Remedy>> {
    let namespace = &*cluster.namespace;
    let kubectl = |words: String| format!("kubectl {words} -n {namespace}");
    let pairs = Vec::from_iter(targets.iter().filter_map(|it| Some((&it.claim.name, it.snapshot.as_ref()?))));
    let restores = |advice: &str, end: &str| {
        let restore =
            |(claim, snapshot)| kubectl(format!("volumesnapshot restore {snapshot} --to {claim}{end} --wait"));
        Vec::from_iter(pairs.iter().map(|pair| Remedy::new(advice, restore(*pair))))
    };
    let names = BTreeSet::from_iter(pairs.iter().map(|(claim, _)| (*claim).clone()));
    let mut claims = cluster.api::<Pvc>(namespace).list("").await?;
    claims.retain(|claim| names.contains(claim.name()));
    // Some drivers lose a volume's snapshots with it, and an owner may make its PVC again at once.
    let can_be_deleted = |claim: &Pvc| {
        provisioner(claim).is_some_and(|driver| drivers::profile(driver).kept_volume_caveat().is_none())
            && owners::all_of(&claim.metadata).iter().all(|owner| owner.kind == "StatefulSet")
    };
    let Some((_, first)) = pairs.first().filter(|_| claims.len() == names.len() && claims.iter().all(can_be_deleted))
    else {
        return Ok(restores("Or restore into a new PVC, and have your pods use that", "-restored"));
    };

    let verify = |(_, snapshot): &(_, &String)| {
        Remedy::new(
            "Or go back by hand. See that the snapshot restores",
            kubectl(format!("volumesnapshot verify {snapshot}")),
        )
    };
    let mut remedies = Vec::from_iter(pairs.iter().map(verify));
    let pods = cluster.api::<Pod>(namespace).list("").await?;
    let users = Vec::from_iter(pods.iter().filter(|pod| names.iter().any(|claim| workload::uses(pod, claim))));
    remedies.extend(workload::stop(cluster, &users).await?);
    if !users.is_empty() {
        let pods = String::from_iter(users.iter().map(|pod| format!(" pod/{}", pod.name())));
        remedies.push(Remedy::new(
            "Wait until the pods are gone",
            kubectl(format!("wait --for=delete --timeout=1h{pods}")),
        ));
    }
    let class =
        cluster.api::<VolumeSnapshot>(namespace).get(first).await?.and_then(|it| it.spec.volume_snapshot_class_name);
    let class = class.map(|class| format!(" --class {}", quoted(&class))).unwrap_or_default();
    let list = Vec::from_iter(names.iter().map(String::as_str));
    let name = cluster.now().strftime("before-rollback-%Y%m%d%H%M%S");
    let save = cluster.aim(&kubectl(format!("volumesnapshot create {name} --pvc {}{class} --wait", list.join(","))));
    let delete = kubectl(format!("delete pvc {}", list.join(" ")));
    remedies.push(Remedy::new(
        "Take a snapshot of the present data, then delete the PVCs and their volumes",
        format!("{save} && {delete}"),
    ));
    remedies.extend(restores("Make the PVC again from the snapshot", ""));
    for workload in Workload::using(cluster, namespace, &names).await?.iter().filter(|it| it.replicas > 0) {
        let mut spec = json!({"replicas": workload.replicas});
        if workload.deletes_claims_when_scaled {
            spec["persistentVolumeClaimRetentionPolicy"] = json!({"whenScaled": "Delete"});
        }
        let patch = quoted(&json!({"spec": spec}).to_string());
        remedies
            .push(Remedy::new("Start it again", kubectl(format!("patch {} --type=merge -p {patch}", workload.name))));
    }
    Ok(remedies)
}
