//! The writes that an operation has checked and not yet made.
//!
//! The caller applies them one by one, and so can report each at once, whatever becomes of the next.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::cluster::{Cluster, NAMESPACES};
use snapshot_core::api::{Kind, Meta};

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
    /// Removes a retained content that an import has replaced, only if it is still exactly as `seen`.
    DeleteReplaced {
        seen: Meta,
        json: Value,
    },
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
    /// Returns the object, as the server has it if it was asked.
    pub async fn apply(&self, cluster: &Cluster, dry_run: DryRun) -> Result<Value> {
        let is_trial = dry_run == DryRun::Server;
        match self {
            Change::Create(_, manifest) if dry_run == DryRun::Client => Ok(manifest.clone()),
            Change::Create(Kind::Claim, manifest) if !is_trial => {
                crate::commands::restore::create_claim(cluster, manifest).await
            }
            Change::Create(kind, manifest) => Ok(cluster.create(*kind, manifest, is_trial).await?),
            Change::CreateNamespace(name) => {
                let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
                if dry_run == DryRun::Client {
                    return Ok(manifest);
                }
                Ok(cluster.create_at(NAMESPACES, &manifest, is_trial).await?)
            }
            Change::Unchanged(_, json) => Ok(json.clone()),
            Change::DeleteReplaced { seen, json } => {
                if dry_run != DryRun::Client {
                    let stays = || format!("the import is made, but {} stays; run this command again", seen.id);
                    cluster.delete(seen, is_trial).await.with_context(stays)?;
                }
                Ok(json.clone())
            }
        }
    }
}
