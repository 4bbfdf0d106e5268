//! Makes a VolumeSnapshot for a snapshot on the backend, or for a retained content.
//!
//! The content's name follows from the arguments, and a step that is done already is passed over, so the same
//! command finishes an import that was interrupted. No step changes a deletion policy.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::change::{Change, ChangeSet, DryRun, Notice};
use crate::cluster::{Cluster, if_allowed};
use crate::diagnosis::Remedy;
use crate::manifest::{Metadata, manifest};
use crate::origin::Origin;
use crate::restore::ALLOW_MODE_CHANGE;
use crate::survey::{Survey, record};
use snapshot_core::api::text::sha256_hex;
use snapshot_core::api::{Content, Family, GroupApiVersion, Id, Kind, Policy, SecretName, Snapshot, encode, names};
use snapshot_core::cache::Index;

const SNAPSHOT: Kind = Kind::Snapshot(Family::Single);
const CONTENT: Kind = Kind::Content(Family::Single);

pub struct Request {
    /// The name to give the snapshot.
    pub name: String,
    pub driver: Option<String>,
    pub handle: Option<String>,
    /// In place of a driver and a handle, a retained content whose snapshot is gone.
    pub content: Option<String>,
    pub deletion_policy: String,
    pub volume_mode: Option<String>,
    pub deletion_secret: Option<SecretName>,
    pub class: Option<String>,
    pub labels: Vec<(String, String)>,
}

/// A content that is to be replaced by an import of its backend snapshot, since its source is immutable.
struct Retained {
    content: Content,
    json: Value,
    /// None if it is gone: upstream's sidecar stops at a class that it cannot find.
    class: Option<Id>,
}

impl Request {
    /// The content and the snapshot, unchecked, for a dry run without a cluster. None if a content must be read first.
    pub fn manifests(&self, namespace: &str) -> Option<[Value; 2]> {
        self.content.is_none().then(|| self.build(namespace, None))
    }

    pub async fn prepare(&self, cluster: &Cluster, dry_run: DryRun) -> Result<ChangeSet> {
        let retained = match &self.content {
            Some(name) => Some(Retained::read(cluster, &CONTENT.named(name.as_str())).await?),
            None => None,
        };
        let mut set = ChangeSet::default();
        let [content, snapshot] = self.build(&cluster.namespace, retained.as_ref());
        let (found_content, found_snapshot) = match dry_run {
            DryRun::Client => (None, None),
            DryRun::None | DryRun::Server => self.check(cluster, &content, &snapshot, &mut set.notices).await?,
        };
        for (kind, manifest, found) in [(CONTENT, content, found_content), (SNAPSHOT, snapshot, found_snapshot)] {
            set.changes.push(found.map_or(Change::Create(kind, manifest), |found| Change::Unchanged(kind, found)));
        }
        // Last, so that some content always holds the handle, and only as we saw it, which is with policy Retain.
        if let Some(Retained { content, json, .. }) = retained.filter(|old| !old.content.meta.is_terminating()) {
            set.changes.push(Change::DeleteReplaced { seen: content.meta, json });
        }
        Ok(set)
    }

    fn build(&self, namespace: &str, retained: Option<&Retained>) -> [Value; 2] {
        let old = retained.map(|retained| &retained.content);
        let driver = self.driver.as_deref().or(old.map(|old| &*old.driver)).unwrap_or_default();
        let handle =
            self.handle.as_deref().or(old.and_then(|old| old.handle().map(|handle| &**handle))).unwrap_or_default();
        let mode = self.volume_mode.as_deref().or(old.and_then(|old| old.volume_mode.as_deref()));
        let secret = self.deletion_secret.as_ref().or(old.and_then(|old| old.secret.as_deref()));
        let class = self.class.as_deref().or(retained.and_then(|old| old.class.as_ref()).map(|class| &*class.name));
        let identity = [namespace, &self.name, driver, handle, old.map_or("", |old| &old.meta.uid)].join("\0");
        let content_name = format!("import-{:.32}", sha256_hex(&[&identity]));

        let keys = Family::Single.names();
        let metadata = json!({
            "name": content_name,
            "labels": {names::MANAGED_BY: old.map(|old| &old.node)},
            "annotations": {
                keys.secret_namespace: secret.map(|secret| &secret.namespace),
                keys.secret_name: secret.map(|secret| &secret.name),
                ALLOW_MODE_CHANGE: retained.map(|old| &old.json["metadata"]["annotations"][ALLOW_MODE_CHANGE]),
            },
        });
        let spec = json!({
            "driver": driver,
            "source": {"snapshotHandle": handle},
            "deletionPolicy": self.deletion_policy,
            "sourceVolumeMode": mode,
            "volumeSnapshotClassName": class,
            "volumeSnapshotRef": {"namespace": namespace, "name": self.name},
        });
        let content = manifest(CONTENT, GroupApiVersion::default(), metadata, spec);

        let spec = json!({"source": {"volumeSnapshotContentName": content_name}});
        let (name, namespace) = (Some(self.name.clone()), Some(namespace.into()));
        let metadata = Metadata { name, namespace, labels: self.labels.clone(), generate_name: None };
        let mut snapshot = manifest(SNAPSHOT, GroupApiVersion::default(), metadata.to_json(), spec);
        // A driver without ListSnapshots will not tell the size again.
        let size = old.and_then(|old| old.status.size).map(|size| encode::quantity(size).to_string());
        Origin { size, volume_mode: mode.map(String::from), ..Origin::default() }.record_on(&mut snapshot);
        [content, snapshot]
    }

    /// Refuses what would fail half-way or endanger the backend snapshot. Returns what an earlier run has made.
    async fn check(
        &self,
        cluster: &Cluster,
        content: &Value,
        snapshot: &Value,
        notices: &mut Vec<Notice>,
    ) -> Result<(Option<Value>, Option<Value>)> {
        let text = |pointer| content.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let (id, content_id) = (cluster.id(SNAPSHOT, &self.name), CONTENT.named(text("/metadata/name")));
        let found_content = cluster.object(&content_id).await.context("an import needs rights on contents")?;
        let found_snapshot = cluster.object(&id).await?;
        if let Some(found) = &found_snapshot {
            let is_ours = found["spec"]["source"] == snapshot["spec"]["source"]
                && found["metadata"]["deletionTimestamp"].is_null();
            ensure!(is_ours, "{id} already exists; choose another name");
        } else {
            cluster.create(SNAPSHOT, snapshot, true).await?;
        }
        if let Some(found) = &found_content {
            let bound_to = &found["spec"]["volumeSnapshotRef"]["uid"];
            let is_free = bound_to.is_null()
                || found_snapshot.as_ref().is_some_and(|found| found["metadata"]["uid"] == *bound_to);
            let remedy = Remedy::bring_back("", &id, &content_id).aimed(cluster).command;
            ensure!(
                is_free,
                "{content_id} is left from an earlier import of this handle; bring it back with `{remedy}`"
            );
            let is_same = ["deletionPolicy", "sourceVolumeMode"]
                .iter()
                .all(|field| found["spec"][field] == content["spec"][field]);
            ensure!(is_same, "{content_id} already imports this handle, with another deletion policy or volume mode");
        }
        if let Some(class) = self.class.as_deref().map(|name| Kind::Class(Family::Single).named(name))
            && if_allowed(cluster.object(&class).await)? == Some(None)
        {
            bail!(cluster.not_found(&class).await);
        }

        let mut survey = Survey::default();
        survey.list(cluster, CONTENT.everywhere()).await?;
        let (driver, handle) = (text("/spec/driver").into(), text("/spec/source/snapshotHandle").into());
        let sharers = survey.cache.indexed::<Content>(Index::Handle { family: Family::Single, driver, handle });
        for other in sharers.filter(|other| other.meta.id != content_id) {
            let other_id = &other.meta.id;
            ensure!(
                self.deletion_policy == "Retain",
                "{other_id} has this handle too, and would lose its data; import with policy Retain"
            );
            if other.policy == Policy::Delete {
                notices.push(Notice::Warning(format!(
                    "{other_id} has this handle too, with policy Delete: deleting that deletes this data"
                )));
            }
        }
        Ok((found_content, found_snapshot))
    }
}

impl Retained {
    async fn read(cluster: &Cluster, id: &Id) -> Result<Retained> {
        let Some(json) = cluster.object(id).await.context("an import needs rights on contents")? else {
            bail!(cluster.not_found(id).await);
        };
        let content: Content = record(CONTENT, &json)?;
        if let Some(owner) = cluster.object(&content.snapshot.id).await? {
            let owner: Snapshot = record(SNAPSHOT, &owner)?;
            let is_its_own =
                content.snapshot.uid.as_ref().map_or(owner.content_id() == *id, |uid| *uid == owner.meta.uid);
            ensure!(!is_its_own, "{id} still belongs to {}", owner.meta.id);
        }
        if content.policy == Policy::Delete {
            ensure!(
                !content.meta.is_terminating(),
                "{id} is being deleted with policy Delete, so its backend snapshot may be gone"
            );
            bail!("{id} has policy Delete. First make it safe: {}", Remedy::retain("", id).aimed(cluster).command);
        }
        ensure!(content.handle().is_some(), "{id} has no handle, so no backend snapshot is known for it");
        // Its import would be taken on trust by a driver without ListSnapshots.
        ensure!(
            content.is_import() || content.is_ready(),
            "{id} is not ready, so its backend snapshot may be incomplete"
        );
        let class = match content.class_id() {
            Some(class) if if_allowed(cluster.object(&class).await)? != Some(None) => Some(class),
            _ => None,
        };
        Ok(Retained { content, json, class })
    }
}
