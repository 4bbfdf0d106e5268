//! What uses a claim, and so keeps a swap from deleting it.

use anyhow::Result;
use serde_json::{Value, json};

use super::record::ClaimName;
use crate::cluster::json::Fields;
use crate::cluster::{Cluster, Resource, SNAPSHOTS, if_there};
use crate::commands::schedule::marks::{SCHEDULE, SCHEDULE_KIND};
use crate::domain::diagnosis::Remedy;
use crate::domain::survey::{Survey, record};
use crate::domain::workload;
use crate::support::failure::Failure;
use crate::support::shell::quoted;
use snapshot_core::api::text::some_of;
use snapshot_core::api::{Family, Kind, Snapshot, names};

const CLONE_SOURCE: &str = "provisioner.storage.kubernetes.io/cloning-protection";

/// Whether a snapshot or a clone of it is being made.
pub fn is_source(claim: &Value) -> bool {
    claim.items("/metadata/finalizers").iter().any(|held| held == names::CLAIM_AS_SOURCE || held == CLONE_SOURCE)
}

pub async fn in_use(cluster: &Cluster, claim: &Value, pods: &[Value]) -> Result<Option<Failure>> {
    let name = ClaimName::of(claim);
    let is_user = |pod: &&Value| pod.namespace() == name.namespace && workload::uses(pod, &name.name);
    let users = Vec::from_iter(pods.iter().filter(is_user));
    if users.is_empty() {
        return if is_source(claim) { as_source(cluster, &name).await.map(Some) } else { Ok(None) };
    }
    let message = format!("{name} is used by pod {}", some_of(&Vec::from_iter(users.iter().map(|pod| pod.name()))));
    Ok(Some(Failure::new(cluster, message, workload::stop(cluster, &users).await?)))
}

/// The snapshots of a broken volume keep failing, and hold its claim for as long as they exist.
async fn as_source(cluster: &Cluster, name: &ClaimName) -> Result<Failure> {
    let namespace = &name.namespace;
    let mut unready = if_there(cluster.of(SNAPSHOTS, namespace).list("").await)?.unwrap_or_default();
    unready.retain(|it| {
        it.text("/spec/source/persistentVolumeClaimName") == name.name && it["status"]["readyToUse"] != true
    });
    if let Some(groups) = cluster.groups().await? {
        let groups = if_there(cluster.of(Resource::groups(groups), namespace).list("").await)?.unwrap_or_default();
        for group in groups.into_iter().filter(|group| group["status"]["readyToUse"] != true) {
            let found: Snapshot = record(Kind::Snapshot(Family::Group), &group)?;
            if Survey::around(cluster, found.clone().into())
                .await?
                .selected(&found)
                .any(|it| *it.meta.id.name == name.name)
            {
                unready.push(group);
            }
        }
    }
    let failing = unready.iter().find_map(|it| Some((it.name(), it["status"]["error"]["message"].as_str()?)));
    let Some((failing, error)) = failing else {
        let see = Remedy::new("See what holds it", format!("kubectl volumesnapshot doctor -n {namespace}"));
        return Ok(Failure::new(
            cluster,
            format!("a snapshot or a clone of {name} is being made; wait until that is ready"),
            [see],
        ));
    };
    let mut remedies = Vec::from_iter(unready.iter().filter_map(|snapshot| {
        let labels = &snapshot["metadata"]["labels"];
        let schedule =
            quoted(&format!("{}/{}", labels[SCHEDULE_KIND].as_str()?.to_lowercase(), labels[SCHEDULE].as_str()?));
        let patch = quoted(&json!({"spec": {"suspend": true}}).to_string());
        let advice = "Suspend its schedule until the rollback is done, or that takes another";
        Some(Remedy::new(advice, format!("kubectl patch {schedule} --type=merge -p {patch} -n {namespace}")))
    }));
    remedies.dedup();
    remedies.extend(unready.iter().map(|snapshot| {
        let object = quoted(&format!("{}/{}", snapshot.text("/kind").to_lowercase(), snapshot.name()));
        let command = match snapshot.is_terminating() {
            true => {
                return Remedy::new(
                    "See why it has not gone yet",
                    format!("kubectl volumesnapshot explain {object} -n {namespace}"),
                );
            }
            false => format!("kubectl delete {object} -n {namespace}"),
        };
        Remedy::new(format!("Delete {}, which has not become ready", snapshot.name()), command)
    }));
    Ok(Failure::new(cluster, format!("{name} is held by snapshot {failing}, which keeps failing: {error}"), remedies))
}
