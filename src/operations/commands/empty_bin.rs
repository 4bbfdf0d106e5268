//! Ends the time of snapshots in the recycle bin. The controller then deletes them as at their expiry, with every check.

use anyhow::{Context, Result, ensure};
use kube::core::ObjectMeta;

use crate::cluster::Cluster;
use crate::domain::orphans;
use crate::support::name::{self, Target};
use snapshot_core::api::{Content, Meta, Text};

pub struct Request {
    pub all_namespaces: bool,
    /// With none, all. A name stands for every deleted snapshot that had it.
    pub targets: Vec<Target>,
}

impl Request {
    /// The contents to delete. A group's members go with it.
    pub async fn plan(&self, cluster: &Cluster) -> Result<Vec<Content>> {
        let namespace = if self.all_namespaces { Text::default() } else { cluster.namespace.clone() };
        let (orphans, _) = orphans::list(cluster, &namespace, "".into()).await?;
        let mut all = Vec::from_iter(orphans.into_iter().map(|orphan| orphan.content));
        all.retain(|content| content.is_in_bin() && content.group_handle().is_none());
        let names = |target: &Target, content: &Content| {
            *content.snapshot.id.name == *target.name && target.family.is_none_or(|it| it == content.meta.family())
        };
        for target in &self.targets {
            let hint = name::suggestion(&target.name, &Vec::from_iter(all.iter().map(|it| &*it.snapshot.id.name)));
            ensure!(
                all.iter().any(|it| names(target, it)),
                "\"{}\" is not in the recycle bin of namespace {namespace}.{hint}",
                target.name
            );
        }
        all.retain(|content| self.targets.is_empty() || self.targets.iter().any(|target| names(target, content)));
        Ok(all)
    }
}

/// Fails if the content has changed since the plan, as it does when it is undeleted.
pub async fn delete(cluster: &Cluster, content: &Content) -> Result<()> {
    let Meta { id, uid, version, .. } = &content.meta;
    let [name, uid, resource_version] = [id.name.to_string(), uid.to_string(), version.to_string()].map(Some);
    let seen = ObjectMeta { name, uid, resource_version, ..ObjectMeta::default() };
    cluster.of_kind(id.kind, "").await?.delete(&seen).await.with_context(|| format!("{} stays", content.snapshot.id))
}
