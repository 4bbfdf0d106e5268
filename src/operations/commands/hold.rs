//! A user's hold, which keeps retention from deleting a snapshot.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::cluster::object::ObjectMeta;
use crate::support::name::Target;

/// A label or an annotation, with any value. It is a stored format.
pub const HOLD: &str = "snapshot-controller/hold";

pub fn is_held(snapshot: &ObjectMeta) -> bool {
    snapshot.labels.contains_key(HOLD) || snapshot.annotations.contains_key(HOLD)
}

/// Sets or lifts the hold on a snapshot or group, and returns that.
pub async fn set(cluster: &Cluster, target: &Target, hold: bool) -> Result<Value> {
    let (found, _) = crate::commands::explain::find(cluster, target).await?;
    let id = &found.meta().id;
    let marks = if hold {
        json!({"labels": {HOLD: "true"}})
    } else {
        json!({"labels": {HOLD: null}, "annotations": {HOLD: null}})
    };
    let path = format!("{}/{}", cluster.path(&id.neighbours(id.kind)).await?, id.name);
    let patched = cluster.patch(&path, &json!({"metadata": marks})).await?;
    if hold && patched["metadata"]["deletionTimestamp"].is_string() {
        bail!("{id} is already being deleted, and a hold cannot stop that; see `kubectl volumesnapshot explain`");
    }
    Ok(patched)
}
