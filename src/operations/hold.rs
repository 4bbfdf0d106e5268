//! What keeps retention from deleting a snapshot: a user's hold, or a restore.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::name::Target;
use crate::object::ObjectMeta;
use crate::role::{ROLE, Role};
use snapshot_core::api::{Family, Kind, names};

/// A label or an annotation, with any value. It is a stored format.
pub const HOLD: &str = "snapshot-controller/hold";

pub fn is_held(snapshot: &ObjectMeta) -> bool {
    snapshot.labels.contains_key(HOLD) || snapshot.annotations.contains_key(HOLD)
}

/// By the provisioner's word. The first of several restores to end takes it back, so see [`restored_snapshot`] too.
pub fn is_being_restored(snapshot: &ObjectMeta) -> bool {
    snapshot.finalizers.iter().any(|finalizer| finalizer == names::PROVISIONER_RESTORING)
}

/// The namespace and name of the snapshot that a PVC still needs. A scratch PVC needs it even when bound: Longhorn
/// copies the data after that.
pub fn restored_snapshot<'a>(claim: &'a ObjectMeta, spec: &'a Value, status: &Value) -> Option<(&'a str, &'a str)> {
    let is_scratch = claim.labels.get(ROLE).is_some_and(|role| role == Role::Scratch.as_str());
    if !is_scratch && matches!(status["phase"].as_str(), Some("Bound" | "Lost")) {
        return None;
    }
    let is_snapshot = |source: &&Value| source["kind"] == Kind::Snapshot(Family::Single).name();
    let source = [&spec["dataSourceRef"], &spec["dataSource"]].into_iter().find(is_snapshot)?;
    Some((source["namespace"].as_str().unwrap_or(&claim.namespace), source["name"].as_str()?))
}

/// Sets or lifts the hold on a snapshot or group, and returns that.
pub async fn set(cluster: &Cluster, target: &Target, hold: bool) -> Result<Value> {
    let (found, _) = crate::explain::find(cluster, target).await?;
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
