//! A user's hold, which keeps retention from deleting a snapshot. The controller does not heed it.

use anyhow::{Result, bail};
use api::keys::HOLD;
use serde_json::{Value, json};

use crate::cluster::{Cluster, ObjectExt};
use crate::commands::explain;
use crate::support::name::Target;

/// Sets or lifts the hold on a snapshot or group, and returns that.
pub async fn set(cluster: &Cluster, target: &Target, hold: bool) -> Result<Value> {
    let (found, _) = explain::find(cluster, target).await?;
    let id = &found.meta().id;
    let marks = if hold {
        json!({"labels": {HOLD: "true"}})
    } else {
        json!({"labels": {HOLD: null}, "annotations": {HOLD: null}})
    };
    let patched = cluster.of_kind(id.kind, &id.namespace).await?.patch(&id.name, &json!({"metadata": marks})).await?;
    if hold && patched.is_terminating() {
        bail!("{id} is already being deleted, and a hold cannot stop that; see `kubectl volumesnapshot explain`");
    }
    Ok(json!(patched))
}
