//! The writes that an operation has checked and not yet made.
//!
//! The caller applies them one by one, and so can report each at once, whatever becomes of the next.

use anyhow::{Context, Result};
use api::quiesce::Verdict;
use k8s_openapi::api::core::v1::Namespace;
use kube::Resource;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta};
use serde::Serialize;
use serde_json::Value;

use crate::cluster::manifest::{json, typed};
use crate::cluster::{Cluster, Error, ObjectExt, if_allowed};
use snapshot_core::api::{Id, Kind};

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
    /// Removes a retained content that an import has replaced, only while its spec is as it is here.
    DeleteReplaced(Kind, Box<DynamicObject>),
    /// A snapshot that this group, which an earlier change has made, is to own.
    CreateMember {
        manifest: Value,
        group: Id,
    },
    /// Unless it `is_required`, it is left out if the user may not make it.
    SetStatus {
        content: Id,
        status: Value,
        is_required: bool,
    },
    /// Gives a content policy Delete.
    AllowDeletion(Id),
    /// Records it for the UID that this snapshot or group has got.
    SetVerdict(Id, Verdict),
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
    pub fn create_unless(found: Option<DynamicObject>, kind: Kind, manifest: &impl Serialize) -> Change {
        found.map_or_else(|| Change::Create(kind, json(manifest)), |found| Change::Unchanged(kind, json(&found)))
    }

    /// Returns the object, as the server has it if it was asked. Null for a change to one that an earlier change made.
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
            Change::DeleteReplaced(kind, old) => {
                if dry_run != DryRun::Client {
                    let (contents, id) =
                        (cluster.of_kind(*kind, "").await?.dry_run_if(is_trial), kind.named(old.name()));
                    let mut deleted = contents.delete(&old.metadata).await;
                    // Its sidecar may have written to it since.
                    if let Err(Error::Conflict(_)) = deleted
                        && let Some(now) = cluster.find(&id).await?
                        && (now.uid(), &now.data["spec"]) == (old.uid(), &old.data["spec"])
                    {
                        deleted = contents.delete(&now.metadata).await;
                    }
                    deleted.with_context(|| format!("the import is made, but {id} stays; run this command again"))?;
                }
                Ok(json(old))
            }
            Change::CreateMember { manifest, .. } if dry_run != DryRun::None => Ok(manifest.clone()),
            Change::CreateMember { manifest, group } => {
                let owner = cluster.find(group).await?.with_context(|| format!("{group} was deleted"))?;
                let kind = ApiResource::from_gvk(&GroupVersionKind::try_from(owner.types.clone().unwrap_or_default())?);
                let mut member: DynamicObject = typed(manifest)?;
                member.metadata.owner_references = Some(Vec::from_iter(owner.owner_ref(&kind)));
                Ok(json(&cluster.api::<api::VolumeSnapshot>(&group.namespace).untyped().create(&member).await?))
            }
            Change::SetStatus { .. } | Change::AllowDeletion(_) | Change::SetVerdict(..) if dry_run != DryRun::None => {
                Ok(Value::Null)
            }
            Change::SetStatus { content, status, is_required } => {
                let patched = cluster.of_kind(content.kind, "").await?.patch_status(&content.name, status).await;
                if *is_required {
                    patched.map(drop)?
                } else {
                    if_allowed(patched).map(drop)?
                }
                Ok(Value::Null)
            }
            Change::SetVerdict(id, verdict) => {
                let uid = cluster.find(id).await?.with_context(|| format!("{id} was deleted"))?.metadata.uid;
                let mut metadata = ObjectMeta { uid: uid.clone(), ..ObjectMeta::default() };
                Verdict { uid, ..verdict.clone() }.record_on(&mut metadata);
                let patch = serde_json::json!({"metadata": metadata});
                cluster.of_kind(id.kind, &id.namespace).await?.patch(&id.name, &patch).await?;
                Ok(Value::Null)
            }
            Change::AllowDeletion(content) => {
                let patch = serde_json::json!({"spec": {"deletionPolicy": "Delete"}});
                cluster.of_kind(content.kind, "").await?.patch(&content.name, &patch).await?;
                Ok(Value::Null)
            }
        }
    }
}
