//! What a storage class has the provisioner put into a volume, and what it has the driver refuse.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::api::{Api, Fields, kind};

/// The fields of the PV's spec that follow from the class, or why it cannot be made.
pub(crate) async fn volume_spec(api: &Api, class: &Value, pvc: &Value) -> Result<Value> {
    check_size(api, class, pvc).await?;
    Ok(json!({
        "csi": {"nodeStageSecretRef": secret(class, pvc)?},
        "nodeAffinity": zone(api, class, pvc).await?,
        "volumeAttributesClassName": pvc["spec"]["volumeAttributesClassName"],
    }))
}

/// With the parameter `restoresAt: snapshot-size` the driver is as strict as ZFS LocalPV and vSphere.
async fn check_size(api: &Api, class: &Value, pvc: &Value) -> Result<()> {
    let snapshot = pvc.text("/spec/dataSource/name");
    if class["parameters"]["restoresAt"] == "snapshot-size" && !snapshot.is_empty() {
        let snapshot = api.object(kind::SNAPSHOT, pvc.namespace(), snapshot).try_get().await?.unwrap_or_default();
        ensure!(
            snapshot["status"]["restoreSize"] == pvc["spec"]["resources"]["requests"]["storage"],
            "rpc error: code = InvalidArgument desc = snapshot size mismatch"
        );
    }
    Ok(())
}

/// The selected node's, or else one of the class's by a hash of the claim's name.
async fn zone(api: &Api, class: &Value, pvc: &Value) -> Result<Option<Value>> {
    let Some(allowed) = class.pointer("/allowedTopologies/0/matchLabelExpressions/0") else { return Ok(None) };
    let (key, zones) = (allowed.text("/key"), allowed.items("/values"));
    let zone = match pvc.annotation("volume.kubernetes.io/selected-node") {
        Some(name) => {
            let node = api.object(kind::NODE, "", name).try_get().await?;
            node.with_context(|| format!("failed to get target node {name}"))?["metadata"]["labels"][key].clone()
        }
        None => zones[usize::from(Sha256::digest(pvc.name())[0]) % zones.len()].clone(),
    };
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [zone]}]});
    Ok(Some(json!({"required": {"nodeSelectorTerms": [term]}})))
}

fn secret(class: &Value, pvc: &Value) -> Result<Option<Value>> {
    let resolve = |field: &str| -> Result<Option<String>> {
        let template = class["parameters"][format!("csi.storage.k8s.io/node-stage-secret-{field}")].as_str();
        let Some(template) = template else { return Ok(None) };
        let mut text = template.replace("${pvc.name}", pvc.name()).replace("${pvc.namespace}", pvc.namespace());
        for (key, value) in pvc["metadata"]["annotations"].as_object().into_iter().flatten() {
            text = text.replace(&format!("${{pvc.annotations['{key}']}}"), value.text(""));
        }
        ensure!(!text.contains("${"), "error resolving value {template:?}: invalid tokens");
        Ok(Some(text))
    };
    Ok(resolve("name")?
        .zip(resolve("namespace")?)
        .map(|(name, namespace)| json!({"name": name, "namespace": namespace})))
}
