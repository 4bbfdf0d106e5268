//! What uses a claim, and so keeps a swap from deleting it.

use anyhow::Result;
use api::keys::{SCHEDULE, SCHEDULE_KIND};
use api::{VolumeGroupSnapshot, VolumeSnapshot};
use k8s_openapi::api::core::v1::Pod;
use kube::core::ObjectMeta;
use serde_json::json;

use super::record::ClaimName;
use crate::cluster::storage::Pvc;
use crate::cluster::{Cluster, ObjectExt, if_there};
use crate::domain::diagnosis::Remedy;
use crate::domain::survey::{Survey, record};
use crate::domain::workload;
use crate::support::failure::Failure;
use crate::support::shell::{kubectl, quoted};
use snapshot_core::api::text::some_of;
use snapshot_core::api::{Family, Kind, Snapshot, names};

const CLONE_SOURCE: &str = "provisioner.storage.kubernetes.io/cloning-protection";

/// Whether a snapshot or a clone of it is being made.
pub fn is_source(claim: &Pvc) -> bool {
    claim.metadata.finalizers.iter().flatten().any(|it| it == names::CLAIM_AS_SOURCE || it == CLONE_SOURCE)
}

pub async fn in_use(cluster: &Cluster, claim: &Pvc, pods: &[Pod]) -> Result<Option<Failure>> {
    let name = ClaimName::of(claim);
    let is_user = |pod: &&Pod| pod.namespace() == name.namespace && workload::uses(pod, &name.name);
    let users = Vec::from_iter(pods.iter().filter(is_user));
    if users.is_empty() {
        return if is_source(claim) { as_source(cluster, &name).await.map(Some) } else { Ok(None) };
    }
    let message = format!("{name} is used by pod {}", some_of(&Vec::from_iter(users.iter().map(|pod| pod.name()))));
    Ok(Some(Failure::new(cluster, message, workload::stop(cluster, &users).await?)))
}

/// The snapshots of a broken volume keep failing, and block the deletion of its claim for as long as they exist.
async fn as_source(cluster: &Cluster, name: &ClaimName) -> Result<Failure> {
    let (namespace, mut unready) = (&name.namespace, Vec::<(Snapshot, ObjectMeta)>::new());
    for it in if_there(cluster.api::<VolumeSnapshot>(namespace).list("").await)?.into_iter().flatten() {
        if it.claim_name() == Some(&name.name) && !it.is_ready() {
            unready.push((record(Kind::Snapshot(Family::Single), &it)?, it.metadata));
        }
    }
    let groups = async { cluster.group_api::<VolumeGroupSnapshot>(namespace).await?.list("").await };
    for it in if_there(groups.await)?.into_iter().flatten().filter(|group| !group.is_ready()) {
        let group: Snapshot = record(Kind::Snapshot(Family::Group), &it)?;
        let survey = Survey::around(cluster, group.clone().into()).await?;
        if survey.selected(&group).any(|claim| *claim.meta.id.name == name.name) {
            unready.push((group, it.metadata));
        }
    }
    let failing = unready.iter().find_map(|(it, _)| Some((&it.meta.id.name, it.status.error.as_ref()?)));
    let Some((failing, error)) = failing else {
        let see = Remedy::new("See what it waits for", format!("kubectl volumesnapshot doctor -n {namespace}"));
        let message = format!("a snapshot or a clone of {name} is being made; wait until that is ready");
        return Ok(Failure::new(cluster, message, [see]));
    };
    let mut remedies = Vec::from_iter(unready.iter().filter_map(|(_, metadata)| {
        let labels = metadata.labels.as_ref()?;
        let schedule = quoted(&format!("{}/{}", labels.get(SCHEDULE_KIND)?.to_lowercase(), labels.get(SCHEDULE)?));
        let patch = quoted(&json!({"spec": {"suspend": true}}).to_string());
        let advice = "Suspend its schedule until the rollback is done, or that takes another";
        Some(Remedy::new(advice, format!("kubectl patch {schedule} --type=merge -p {patch} -n {namespace}")))
    }));
    remedies.dedup();
    remedies.extend(unready.iter().map(|(Snapshot { meta, .. }, _)| match meta.is_terminating() {
        true => Remedy::new("See why it has not gone yet", kubectl("volumesnapshot explain", &meta.id)),
        false => {
            Remedy::new(format!("Delete {}, which has not become ready", meta.id.name), kubectl("delete", &meta.id))
        }
    }));
    Ok(Failure::new(cluster, format!("{name} is held by snapshot {failing}, which keeps failing: {error}"), remedies))
}
