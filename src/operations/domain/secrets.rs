//! Storage classes that name their secrets after a claim. A volume keeps the names that its first claim gave.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use crate::cluster::storage::{ClaimExt, Pvc};
use crate::cluster::{Cluster, ObjectExt};

/// What becomes of the volume of a claim.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    /// It stays with the claim, which the user has named.
    Stays,
    Discarded,
    Renamed,
    LeavesNamespace,
}

/// Gives `claim` those of the source's annotations that its class asks for, or says why its secrets would be wrong.
pub async fn provide(cluster: &Cluster, claim: &mut Pvc, source: &BTreeMap<String, String>, fate: Fate) -> Result<()> {
    let Some(class) = cluster.class_of(claim).await? else { return Ok(()) };
    let is_secret = |key: &str| key.starts_with("csi.storage.k8s.io/") && key.contains("-secret-name");
    let is_used = |key: &str| fate != Fate::Discarded || !key.contains("-expand-");
    for (key, template) in class.parameters.iter().flatten().filter(|(key, _)| is_secret(key) && is_used(key)) {
        let class = format!("StorageClass {} has {key}: {template}", claim.class_name());
        let instead = "Use restore, which makes the PVC under the name that you give it, or another --storage-class";
        for token in template.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)) {
            let annotation = token.strip_prefix("pvc.annotations['").and_then(|rest| rest.strip_suffix("']"));
            if let Some(annotation) = annotation.filter(|key| claim.annotation(key).is_none()) {
                let Some(value) = source.get(annotation) else {
                    bail!("{class}, and that annotation is not known; pass --annotations {annotation}=VALUE");
                };
                claim.annotate(annotation, value);
            }
            ensure!(
                token != "pvc.name" || fate == Fate::Stays,
                "{class}, so a volume made for a scratch PVC would look for another secret. {instead}"
            );
            ensure!(
                token != "pvc.namespace" || fate != Fate::LeavesNamespace,
                "{class}, so the volume would go on using this namespace's secret. Choose another --storage-class"
            );
        }
    }
    Ok(())
}
