//! What uses a claim, and so keeps a swap from deleting it.

use anyhow::Result;
use serde_json::Value;

use super::record::ClaimName;
use crate::cluster::Cluster;
use crate::diagnosis::Remedy;
use crate::failure::Failure;
use crate::json::Fields;
use crate::workload;
use snapshot_core::api::names;
use snapshot_core::api::text::some_of;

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
        let see = Remedy::new("See what holds it", format!("kubectl volumesnapshot doctor -n {}", name.namespace));
        let message = format!("a snapshot or a clone of {name} is being made; wait until that is ready");
        return Ok(is_source(claim).then(|| Failure::new(cluster, message, [see])));
    }
    let message = format!("{name} is used by pod {}", some_of(&Vec::from_iter(users.iter().map(|pod| pod.name()))));
    Ok(Some(Failure::new(cluster, message, workload::stop(cluster, &users).await?)))
}
