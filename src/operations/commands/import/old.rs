//! A content whose snapshot is gone, and which an import is to replace.

use anyhow::{Context, Result, bail, ensure};
use kube::core::DynamicObject;
use serde_json::json;

use super::NEEDS_RIGHTS;
use crate::cluster::{Cluster, Error, ObjectExt, if_allowed};
use crate::domain::bin::UNDELETING;
use crate::domain::change::Change;
use crate::domain::diagnosis::Remedy;
use crate::domain::survey::record;
use snapshot_core::api::{Content, Id, Policy, Snapshot};

pub struct Old {
    pub content: Content,
    pub object: DynamicObject,
    /// None if it is gone: upstream's sidecar stops at a class that it cannot find.
    pub class: Option<String>,
}

impl Old {
    pub async fn read(cluster: &Cluster, id: &Id) -> Result<Old> {
        let Some(object) = cluster.find(id).await.context(NEEDS_RIGHTS)? else { bail!(cluster.not_found(id).await) };
        let content: Content = record(id.kind, &object)?;
        if let Some(owner) = cluster.find(&content.snapshot.id).await? {
            let owner: Snapshot = record(content.snapshot.id.kind, &owner)?;
            let is_its_own =
                content.snapshot.uid.as_ref().map_or(owner.content_id() == *id, |uid| *uid == owner.meta.uid);
            let wait = if owner.meta.is_terminating() { "; run this again once that is gone" } else { "" };
            ensure!(!is_its_own, "{id} still belongs to {}{wait}", owner.meta.id);
        }
        ensure!(
            content.policy == Policy::Retain || !content.meta.is_terminating(),
            "{id} is being deleted with policy Delete, so its backend snapshot may be gone"
        );
        ensure!(content.handle().is_some(), "{id} has no handle, so no backend snapshot is known for it");
        // Its import would be taken on trust by a driver without ListSnapshots.
        ensure!(
            content.is_import() || content.is_ready(),
            "{id} is not ready, so its backend snapshot may be incomplete"
        );
        let class = match content.class_id() {
            Some(class) if if_allowed(cluster.find(&class).await)? != Some(None) => Some(class.name.to_string()),
            _ => None,
        };
        Ok(Old { content, object, class })
    }

    /// Refuses one that has policy Delete.
    pub fn retained(self, cluster: &Cluster) -> Result<Old> {
        let Content { meta, snapshot, policy, .. } = &self.content;
        if self.content.is_in_bin() {
            let undelete = Remedy::undelete("", &snapshot.id).aimed(cluster).command;
            bail!("{} is in the recycle bin; bring it back with `{undelete}`", meta.id);
        }
        let retain = Remedy::retain("", &meta.id).aimed(cluster).command;
        ensure!(*policy == Policy::Retain, "{} has policy Delete. First make it safe: `{retain}`", meta.id);
        Ok(self)
    }

    /// Whether its snapshot had policy Delete, and nobody has chosen another since.
    pub fn is_to_be_deletable(&self) -> bool {
        self.content.is_in_bin() || self.object.annotation(UNDELETING) == Some(self.object.uid())
    }

    /// Sets policy Retain on one that is in the recycle bin. This write and the controller's deletion at expiry each
    /// carry the content's version, so only one of them succeeds.
    pub async fn stop_expiry(&mut self, cluster: &Cluster) -> Result<()> {
        const TRIES: usize = 3;
        let id = self.content.meta.id.clone();
        for _ in 0..TRIES {
            if self.content.policy == Policy::Retain {
                return Ok(());
            }
            ensure!(self.content.is_in_bin(), "{id} is no longer in the recycle bin");
            let patch = json!({"metadata": {"annotations": {UNDELETING: self.object.uid()}}, "spec": {"deletionPolicy": "Retain"}});
            match cluster.of_kind(id.kind, "").await?.patch_seen(&self.object.metadata, patch).await {
                Err(Error::Conflict(_)) => *self = Old::read(cluster, &id).await?,
                Err(Error::Missing(_)) => bail!("{id} has just expired"),
                patched => {
                    self.object = patched?;
                    self.content = record(id.kind, &self.object)?;
                }
            }
        }
        ensure!(self.content.policy == Policy::Retain, "{id} keeps changing; run this again");
        Ok(())
    }

    pub fn removal(self) -> Option<Change> {
        (!self.object.is_terminating()).then(|| Change::DeleteReplaced(self.content.meta.id.kind, self.object.into()))
    }
}
