//! The writes that an operation has checked and not yet made.
//!
//! The caller applies them one by one, and so can report each at once, whatever becomes of the next.

use anyhow::{Context, Result};
use api::VolumeSnapshotContent;
use k8s_openapi::api::core::v1::Namespace;
use kube::core::ObjectMeta;
use serde::Serialize;
use serde_json::Value;

use crate::cluster::manifest::{json, typed};
use crate::cluster::{Cluster, ObjectExt};
use snapshot_core::api::Kind;

#[derive(Debug, Default)]
pub struct ChangeSet {
    /// In the order in which they must be applied.
    pub changes: Vec<Change>,
    pub notices: Vec<Notice>,
}

/// Something that the user should know, and that does not stop the operation.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    Note(String),
    Warning(String),
}

#[derive(Debug)]
pub enum Change {
    Create(Kind, Value),
    CreateNamespace(String),
    /// An earlier run has made it.
    Unchanged(Kind, Value),
    /// Removes a retained content that an import has replaced, only if it is still exactly as it is here.
    DeleteReplaced(Box<VolumeSnapshotContent>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DryRun {
    #[default]
    None,
    /// Sends no write.
    Client,
    /// The server checks each write, and stores nothing.
    Server,
}

impl Change {
    /// `found` is what an earlier run has made.
    pub fn create_unless<K: Serialize>(found: Option<K>, kind: Kind, manifest: &K) -> Change {
        found.map_or_else(|| Change::Create(kind, json(manifest)), |found| Change::Unchanged(kind, json(&found)))
    }

    /// Returns the object, as the server has it if it was asked.
    pub async fn apply(&self, cluster: &Cluster, dry_run: DryRun) -> Result<Value> {
        let is_trial = dry_run == DryRun::Server;
        match self {
            Change::Create(_, manifest) if dry_run == DryRun::Client => Ok(manifest.clone()),
            Change::Create(Kind::Claim, manifest) if !is_trial => {
                crate::commands::restore::create_claim(cluster, manifest).await
            }
            Change::Create(kind, manifest) => {
                let objects = cluster.of_kind(*kind, &cluster.namespace).await?.dry_run_if(is_trial);
                Ok(json(&objects.create(&typed(manifest)?).await?))
            }
            Change::CreateNamespace(name) => {
                let metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
                let mut namespace = Namespace { metadata, ..Namespace::default() };
                if dry_run != DryRun::Client {
                    namespace = cluster.api("").dry_run_if(is_trial).create(&namespace).await?;
                }
                Ok(json(&namespace))
            }
            Change::Unchanged(_, json) => Ok(json.clone()),
            Change::DeleteReplaced(old) => {
                if dry_run != DryRun::Client {
                    let deleted =
                        cluster.api::<VolumeSnapshotContent>("").dry_run_if(is_trial).delete(&old.metadata).await;
                    deleted.with_context(|| {
                        format!(
                            "the import is made, but VolumeSnapshotContent {} stays; run this command again",
                            old.name()
                        )
                    })?;
                }
                Ok(json(old))
            }
        }
    }
}
