//! The content and the snapshot that one backend snapshot, or one group, is to become.

use anyhow::{Context, Result, ensure};
use api::{ContentSource, ContentSpec, Reference, SnapshotSource, SnapshotSpec, VolumeSnapshot, VolumeSnapshotContent};
use api::{GroupContentSource, GroupContentSpec, GroupHandles, GroupSource, GroupSpec, GroupVersion};
use api::{VolumeGroupSnapshot, VolumeGroupSnapshotContent};
use kube::core::ObjectMeta;
use serde::Serialize;

use super::old::Old;
use super::{NEEDS_RIGHTS, Request, Run};
use crate::cluster::ObjectExt;
use crate::cluster::manifest::typed;
use crate::commands::restore::ALLOW_MODE_CHANGE;
use crate::domain::change::{Change, DryRun, Notice};
use crate::domain::diagnosis::Remedy;
use crate::domain::provenance::History;
use crate::domain::survey::{draft, record};
use snapshot_core::api::text::sha256_hex;
use snapshot_core::api::{Content, Id, Kind, Snapshot, Text, names};

pub struct Import<'a> {
    pub request: &'a Request,
    /// Of the snapshot or group.
    pub id: Id,
    pub driver: Text,
    pub handle: Text,
    pub old: Option<Old>,
}

fn content_id(snapshot: &Id, driver: &str, handle: &str, old_uid: &str) -> Id {
    let identity = [&*snapshot.namespace, &snapshot.name, driver, handle, old_uid].join("\0");
    Kind::Content(snapshot.kind.family()).named(format!("import-{:.32}", sha256_hex(&[&identity])))
}

/// The content that takes the place of `old` if its data comes back as `snapshot`.
pub fn successor(old: &Content, snapshot: &Id) -> Id {
    content_id(snapshot, &old.driver, old.handle().map_or("", |handle| handle), &old.meta.uid.to_string())
}

impl<'a> Import<'a> {
    pub fn replacing(request: &'a Request, old: Old, id: Id) -> Import<'a> {
        let (driver, handle) = (old.content.driver.clone(), old.content.handle().cloned().unwrap_or_default());
        Import { request, id, driver, handle, old: Some(old) }
    }

    pub fn content_id(&self) -> Id {
        let old = self.old.as_ref().map(|old| old.object.uid()).unwrap_or_default();
        content_id(&self.id, &self.driver, &self.handle, old)
    }

    pub(super) async fn history(&self, run: &Run<'_>, notices: &mut Vec<Notice>) -> Result<History> {
        let content = match &self.old {
            Some(old) => typed(&old.object)?,
            None => self.manifests(&History::default()).0,
        };
        let mut history = run.histories.history(run.cluster, &content).await?;
        if let Some((said, known)) = self.request.origin.volume_mode.as_ref().zip(history.origin.volume_mode.as_ref())
            && said != known
        {
            notices.push(Notice::Warning(format!("the source of {} was a {known} volume, not {said}", self.id.name)));
        }
        history.origin = self.request.origin.clone().or(history.origin);
        notices.extend(history.origin.gaps(&self.id.name).map(Notice::Warning));
        Ok(history)
    }

    /// Both record the history: the snapshot for those who may not read contents, and the content to outlast it.
    pub fn manifests(&self, history: &History) -> (VolumeSnapshotContent, VolumeSnapshot) {
        let spec = ContentSpec {
            driver: self.driver.to_string(),
            source: ContentSource { snapshot_handle: Some(self.handle.to_string()), volume_handle: None },
            deletion_policy: self.request.deletion_policy,
            source_volume_mode: history.origin.volume_mode.clone(),
            volume_snapshot_class_name: self.request.class.clone().or_else(|| self.old.as_ref()?.class.clone()),
            volume_snapshot_ref: self.reference(),
        };
        let mut content = VolumeSnapshotContent::new(self.content_metadata(), spec);
        let source =
            SnapshotSource { volume_snapshot_content_name: content.metadata.name.clone(), ..Default::default() };
        let spec = SnapshotSpec { source, volume_snapshot_class_name: None };
        let mut snapshot = VolumeSnapshot::new(self.snapshot_metadata(), spec);
        history.record_on(&mut content);
        history.record_on(&mut snapshot);
        (content, snapshot)
    }

    pub fn group_manifests(
        &self,
        version: GroupVersion,
        members: &[Text],
    ) -> (VolumeGroupSnapshotContent, VolumeGroupSnapshot) {
        let handles = GroupHandles {
            volume_group_snapshot_handle: self.handle.to_string(),
            volume_snapshot_handles: members.iter().map(Text::to_string).collect(),
        };
        let class = self.old.as_ref().and_then(|old| old.class.clone());
        let spec = GroupContentSpec {
            driver: self.driver.to_string(),
            source: GroupContentSource { group_snapshot_handles: Some(handles), volume_handles: None },
            deletion_policy: self.request.deletion_policy,
            volume_group_snapshot_class_name: class.clone(),
            volume_group_snapshot_ref: self.reference(),
        };
        let content = VolumeGroupSnapshotContent::new(version, self.content_metadata(), spec);
        let source = GroupSource { volume_group_snapshot_content_name: content.metadata.name.clone(), selector: None };
        let spec = GroupSpec { source, volume_group_snapshot_class_name: class };
        (content, VolumeGroupSnapshot::new(version, self.snapshot_metadata(), spec))
    }

    fn reference(&self) -> Reference {
        let ObjectMeta { namespace, name, .. } = self.snapshot_metadata();
        Reference { namespace, name, ..Reference::default() }
    }

    fn snapshot_metadata(&self) -> ObjectMeta {
        let labels = (!self.request.labels.is_empty()).then(|| self.request.labels.iter().cloned().collect());
        let (namespace, name) = (Some(self.id.namespace.to_string()), Some(self.id.name.to_string()));
        ObjectMeta { name, namespace, labels, ..ObjectMeta::default() }
    }

    fn content_metadata(&self) -> ObjectMeta {
        let (old, keys) = (self.old.as_ref(), self.id.kind.family().names());
        let secret = self.request.deletion_secret.as_ref().or_else(|| old?.content.secret.as_deref());
        let secret =
            secret.into_iter().flat_map(|it| [(keys.secret_namespace, &*it.namespace), (keys.secret_name, &it.name)]);
        let kept = [ALLOW_MODE_CHANGE, names::UNDELETE_FOR].into_iter();
        let kept = kept.filter_map(|key| Some((key, old?.object.annotation(key)?)));
        let annotations = Vec::from_iter(secret.chain(kept).map(|(key, value)| (key.into(), value.into())));
        let node = old.and_then(|old| old.content.node.as_ref());
        ObjectMeta {
            name: Some(self.content_id().name.to_string()),
            labels: node.map(|node| [(names::MANAGED_BY.into(), node.to_string())].into()),
            annotations: (!annotations.is_empty()).then(|| annotations.into_iter().collect()),
            ..ObjectMeta::default()
        }
    }

    /// Of the content and of the snapshot, unless an earlier run has made them. Refuses what would fail half-way.
    pub(super) async fn creations(
        &self,
        run: &Run<'_>,
        content: &impl Serialize,
        snapshot: &impl Serialize,
    ) -> Result<[Change; 2]> {
        let (cluster, id, content_id) = (run.cluster, &self.id, self.content_id());
        if run.dry_run == DryRun::Client {
            return Ok([
                Change::create_unless(None, content_id.kind, content),
                Change::create_unless(None, id.kind, snapshot),
            ]);
        }
        let (found_content, found_snapshot) =
            (cluster.find(&content_id).await.context(NEEDS_RIGHTS)?, cluster.find(id).await?);
        if let Some(found) = &found_snapshot {
            let found: Snapshot = record(id.kind, found)?;
            let is_ours = found.is_import() && found.content_id() == content_id && !found.meta.is_terminating();
            ensure!(is_ours, "{id} already exists; choose another name");
        } else if !run.is_namespace_new {
            cluster.of_kind(id.kind, &id.namespace).await?.dry_run().create(&typed(snapshot)?).await?;
        }
        if let Some(found) = &found_content {
            let (found, wanted): (Content, Content) =
                (record(content_id.kind, found)?, draft(content_id.kind, content)?);
            let bound_to = found.snapshot.uid.as_ref().map(ToString::to_string);
            let is_free = bound_to.is_none() || bound_to.as_deref() == found_snapshot.as_ref().map(ObjectExt::uid);
            let remedy = Remedy::bring_back("", id, &content_id).aimed(cluster).command;
            ensure!(
                is_free,
                "{content_id} is left from an earlier import of this handle; bring it back with `{remedy}`"
            );
            ensure!(!found.meta.is_terminating(), "{content_id} is being deleted; run this again once it is gone");
            let is_same = (found.policy == wanted.policy || self.old.as_ref().is_some_and(Old::is_to_be_deletable))
                && (self.request.origin.volume_mode.is_none() || found.volume_mode == wanted.volume_mode);
            ensure!(is_same, "{content_id} already imports this handle, with another deletion policy or volume mode");
        }
        Ok([
            Change::create_unless(found_content, content_id.kind, content),
            Change::create_unless(found_snapshot, id.kind, snapshot),
        ])
    }
}
