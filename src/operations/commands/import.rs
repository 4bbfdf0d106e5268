//! Makes a VolumeSnapshot for a snapshot on the backend, or for retained contents.
//!
//! The content's name follows from the arguments, and a step that is done already is passed over, so the same
//! command finishes an import that was interrupted. No step changes a deletion policy.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use api::origin::Origin;
use api::{ContentSource, ContentSpec, DeletionPolicy, Reference, SnapshotSource, SnapshotSpec};
use api::{VolumeSnapshot, VolumeSnapshotContent};
use kube::core::ObjectMeta;

use crate::cluster::{Cluster, NamespaceState, ObjectExt, if_allowed};
use crate::commands::restore::ALLOW_MODE_CHANGE;
use crate::domain::change::{Change, ChangeSet, DryRun, Notice};
use crate::domain::diagnosis::Remedy;
use crate::domain::drivers::KnownDrivers;
use crate::domain::provenance::{Histories, History};
use crate::domain::survey::{draft, record};
use crate::domain::{longhorn, orphans};
use crate::support::name;
use snapshot_core::api::text::sha256_hex;
use snapshot_core::api::{Content, Family, Id, Kind, Policy, SecretName, Snapshot, Text, names};

const SNAPSHOT: Kind = Kind::Snapshot(Family::Single);
const CONTENT: Kind = Kind::Content(Family::Single);
const NEEDS_RIGHTS: &str = "an import needs rights on contents";

pub struct Request {
    pub from: ImportFrom,
    pub deletion_policy: DeletionPolicy,
    /// What the user says of the source. It wins over what the cluster knows.
    pub origin: Origin,
    pub deletion_secret: Option<SecretName>,
    pub class: Option<String>,
    pub labels: Vec<(String, String)>,
    pub create_namespace: bool,
}

/// `name` is the one to give the snapshot.
pub enum ImportFrom {
    Handle {
        name: String,
        driver: String,
        handle: String,
    },
    /// A retained content whose snapshot is gone.
    Content {
        name: String,
        content: String,
    },
    /// Every content whose snapshot was in this namespace and is gone.
    Namespace(String),
}

pub struct Prepared {
    pub changes: ChangeSet,
    /// How many of a namespace's contents cannot be brought back. Each has a warning.
    pub skipped: usize,
}

/// A content that is to be replaced by an import of its backend snapshot, since its source is immutable.
struct Retained {
    content: Content,
    object: VolumeSnapshotContent,
    /// None if it is gone: upstream's sidecar stops at a class that it cannot find.
    class: Option<Id>,
}

/// One backend snapshot, and the VolumeSnapshot that it is to become.
struct Import<'a> {
    request: &'a Request,
    id: Id,
    driver: Text,
    handle: Text,
    old: Option<Retained>,
}

impl Request {
    /// The content and the snapshot, unchecked, for a dry run without a cluster. None if a content must be read first.
    pub fn manifests(&self, namespace: &str) -> Option<(VolumeSnapshotContent, VolumeSnapshot)> {
        let history = History { origin: self.origin.clone(), ..History::default() };
        Some(self.by_handle(&namespace.into())?.manifests(&history))
    }

    pub async fn prepare(&self, cluster: &Cluster, dry_run: DryRun) -> Result<Prepared> {
        let histories = Histories::read(cluster).await?;
        let mut set = ChangeSet::default();
        let (imports, skipped) = match &self.from {
            ImportFrom::Handle { .. } => (Vec::from_iter(self.by_handle(&cluster.namespace)), 0),
            ImportFrom::Content { name, content } => {
                let old = Retained::read(cluster, &CONTENT.named(content.as_str())).await?;
                (vec![self.replacing(old, cluster.id(SNAPSHOT, name))], 0)
            }
            ImportFrom::Namespace(namespace) => {
                self.of_namespace(cluster, namespace, &histories, &mut set.notices).await?
            }
        };
        let is_namespace_new = !imports.is_empty() && self.needs_namespace(cluster, dry_run).await?;
        set.changes.extend(is_namespace_new.then(|| Change::CreateNamespace(cluster.namespace.to_string())));
        if let Some(class) = self.class.as_deref().map(|name| Kind::Class(Family::Single).named(name))
            && if_allowed(cluster.find(&class).await)? == Some(None)
        {
            bail!(cluster.not_found(&class).await);
        }

        let drivers = KnownDrivers::read(cluster, imports.iter().map(|import| &import.driver)).await?;
        let unknown: BTreeSet<_> = imports
            .iter()
            .filter_map(|import| drivers.unknown(&import.driver))
            .map(|unknown| unknown.to_string())
            .collect();
        set.notices.extend(unknown.into_iter().map(Notice::Warning));
        let mut contents = Vec::new();
        for import in imports {
            let history = import.history(cluster, &histories, &mut set.notices).await?;
            let (content, snapshot) = import.manifests(&history);
            let (found_content, found_snapshot) = match dry_run {
                DryRun::Client => (None, None),
                DryRun::None | DryRun::Server => import.check(cluster, &snapshot, is_namespace_new).await?,
            };
            let draft: Content = draft(CONTENT, &content)?;
            check_sharers(&draft, &histories, &mut set.notices)?;
            contents.push((import.id, draft));
            set.changes.push(Change::create_unless(found_content, CONTENT, &content));
            set.changes.push(Change::create_unless(found_snapshot, SNAPSHOT, &snapshot));
            // Last, so that some content always holds the handle, and only as we saw it, which is with policy Retain.
            if let Some(old) = import.old.filter(|old| !old.object.is_terminating()) {
                set.changes.push(Change::DeleteReplaced(old.object.into()));
            }
        }
        let hosts = contents.iter().filter_map(|(id, content)| Some((id, longhorn::host_volume(content)?)));
        let lost = longhorn::lost_volumes(cluster, hosts.clone().map(|(_, volume)| volume.into()).collect()).await?;
        let warning = |(id, volume)| Notice::Warning(format!("{id} cannot be restored: {}", longhorn::loss(volume)));
        set.notices.extend(hosts.filter(|(_, volume)| lost.contains(*volume)).map(warning));
        Ok(Prepared { changes: set, skipped })
    }

    fn by_handle(&self, namespace: &Text) -> Option<Import<'_>> {
        let ImportFrom::Handle { name, driver, handle } = &self.from else { return None };
        let (id, driver, handle) =
            (SNAPSHOT.within(namespace, name.as_str()), driver.as_str().into(), handle.as_str().into());
        Some(Import { request: self, id, driver, handle, old: None })
    }

    fn replacing(&self, old: Retained, id: Id) -> Import<'_> {
        let (driver, handle) = (old.content.driver.clone(), old.content.handle().cloned().unwrap_or_default());
        Import { request: self, id, driver, handle, old: Some(old) }
    }

    /// Each gets its old name. If several had one name, or it is taken by now, the newest or none keeps it.
    async fn of_namespace(
        &self,
        cluster: &Cluster,
        namespace: &str,
        histories: &Histories,
        notices: &mut Vec<Notice>,
    ) -> Result<(Vec<Import<'_>>, usize)> {
        ensure!(histories.contents.sees(CONTENT), NEEDS_RIGHTS);
        let mut survey = histories.contents.clone();
        for namespace in BTreeSet::from([namespace.into(), cluster.namespace.clone()]) {
            survey.list(cluster, SNAPSHOT.within(&namespace, "").neighbours(SNAPSHOT)).await?;
        }
        // One that was never bound was never a snapshot there. It may be the first step of an interrupted run.
        let was_there =
            |content: &&Content| *content.snapshot.id.namespace == *namespace && content.snapshot.uid.is_some();
        let mut orphans: Vec<_> = orphans::among(&survey).filter(was_there).collect();
        if orphans.is_empty() {
            let list = cluster.aim("kubectl volumesnapshot list --orphans -A");
            let none = format!("no content is left of a deleted snapshot in namespace {namespace}; see `{list}`");
            // After a run that went through, the same command has nothing left to do.
            let has_snapshots = survey.cache.all::<Snapshot>(SNAPSHOT.everywhere()).any(Snapshot::is_import);
            ensure!(has_snapshots, none);
            notices.push(Notice::Warning(none));
        }
        orphans.sort_by_key(|content| Reverse((content.status.cut_at, content.meta.created, &content.meta.id)));
        let (mut imports, mut skipped) = (Vec::<Import>::new(), 0);
        for content in orphans {
            let old = match Retained::read(cluster, &content.meta.id).await {
                Ok(old) => old,
                Err(why) => {
                    notices.push(Notice::Warning(format!("{} is passed over: {why:#}", content.snapshot.id)));
                    skipped += 1;
                    continue;
                }
            };
            let mut import = self.replacing(old, cluster.id(SNAPSHOT, &content.snapshot.id.name));
            let is_ours = survey
                .cache
                .readable::<Snapshot>(&import.id)
                .is_some_and(|found| found.content_id() == import.content_id());
            let is_taken = survey.cache.object(&import.id).is_some() && !is_ours;
            if is_taken || name::name(&import.id.name).is_err() || imports.iter().any(|other| other.id == import.id) {
                import.id.name = orphans::spare_name(content).into();
                let (old, new) = (&content.snapshot.id.name, &import.id.name);
                notices
                    .push(Notice::Note(format!("The name {old} is taken, so {} comes back as {new}", content.meta.id)));
            }
            imports.push(import);
        }
        notices.extend(
            (!imports.is_empty()).then(|| Notice::Note(format!("Importing into namespace {}", cluster.namespace))),
        );
        Ok((imports, skipped))
    }

    async fn needs_namespace(&self, cluster: &Cluster, dry_run: DryRun) -> Result<bool> {
        let namespace = &cluster.namespace;
        match cluster.namespace_state(namespace).await? {
            Some(NamespaceState::Gone) if !self.create_namespace => {
                bail!("namespace \"{namespace}\" not found; pass --create-namespace, or name another with -n")
            }
            Some(NamespaceState::Gone) if dry_run == DryRun::Server => {
                bail!(
                    "the server cannot check a snapshot in namespace {namespace} before that exists; use --dry-run=client"
                )
            }
            Some(NamespaceState::Terminating) => {
                bail!("namespace {namespace} is being deleted; wait until it is gone, or name another with -n")
            }
            state => Ok(state == Some(NamespaceState::Gone)),
        }
    }
}

impl Import<'_> {
    fn content_id(&self) -> Id {
        let old = self.old.as_ref().map(|old| old.content.meta.uid.to_string()).unwrap_or_default();
        let identity = [&*self.id.namespace, &self.id.name, &self.driver, &self.handle, &old].join("\0");
        CONTENT.named(format!("import-{:.32}", sha256_hex(&[&identity])))
    }

    async fn history(&self, cluster: &Cluster, histories: &Histories, notices: &mut Vec<Notice>) -> Result<History> {
        let (bare, _) = self.manifests(&History::default());
        let mut history = histories.history(cluster, self.old.as_ref().map_or(&bare, |old| &old.object)).await?;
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
    fn manifests(&self, history: &History) -> (VolumeSnapshotContent, VolumeSnapshot) {
        let (request, retained, content_name) = (self.request, self.old.as_ref(), self.content_id().name);
        let old = retained.map(|retained| &retained.content);
        let secret = request.deletion_secret.as_ref().or(old.and_then(|old| old.secret.as_deref()));
        let class = request.class.as_deref().or(retained.and_then(|old| old.class.as_ref()).map(|class| &*class.name));

        let (keys, Id { namespace, name, .. }) = (Family::Single.names(), &self.id);
        let (namespace, name) = (Some(namespace.to_string()), Some(name.to_string()));
        let metadata = ObjectMeta {
            name: Some(content_name.to_string()),
            labels: old
                .and_then(|old| old.node.as_ref())
                .map(|node| [(names::MANAGED_BY.into(), node.to_string())].into()),
            ..ObjectMeta::default()
        };
        let spec = ContentSpec {
            driver: self.driver.to_string(),
            source: ContentSource { snapshot_handle: Some(self.handle.to_string()), volume_handle: None },
            deletion_policy: request.deletion_policy,
            source_volume_mode: history.origin.volume_mode.clone(),
            volume_snapshot_class_name: class.map(String::from),
            volume_snapshot_ref: Reference { namespace: namespace.clone(), name: name.clone(), ..Reference::default() },
        };
        let mut content = VolumeSnapshotContent::new(metadata, spec);
        if let Some(secret) = secret {
            content.annotate(keys.secret_namespace, &*secret.namespace);
            content.annotate(keys.secret_name, &*secret.name);
        }
        if let Some(allowed) = retained.and_then(|old| old.object.annotation(ALLOW_MODE_CHANGE)) {
            content.annotate(ALLOW_MODE_CHANGE, allowed);
        }

        let labels = (!request.labels.is_empty()).then(|| request.labels.iter().cloned().collect());
        let source =
            SnapshotSource { volume_snapshot_content_name: Some(content_name.to_string()), ..Default::default() };
        let metadata = ObjectMeta { name, namespace, labels, ..ObjectMeta::default() };
        let mut snapshot = VolumeSnapshot::new(metadata, SnapshotSpec { source, volume_snapshot_class_name: None });
        history.record_on(&mut content);
        history.record_on(&mut snapshot);
        (content, snapshot)
    }

    /// Refuses what would fail half-way. Returns what an earlier run has made.
    async fn check(
        &self,
        cluster: &Cluster,
        snapshot: &VolumeSnapshot,
        is_namespace_new: bool,
    ) -> Result<(Option<VolumeSnapshotContent>, Option<VolumeSnapshot>)> {
        let (id, content_id, snapshots) = (&self.id, self.content_id(), cluster.api(&self.id.namespace));
        let found_content =
            cluster.api::<VolumeSnapshotContent>("").get(&content_id.name).await.context(NEEDS_RIGHTS)?;
        let found_snapshot: Option<VolumeSnapshot> = snapshots.get(&id.name).await?;
        if let Some(found) = &found_snapshot {
            let is_ours = found.spec.source == snapshot.spec.source && !found.is_terminating();
            ensure!(is_ours, "{id} already exists; choose another name");
        } else if !is_namespace_new {
            snapshots.dry_run().create(snapshot).await?;
        }
        if let Some(VolumeSnapshotContent { spec, .. }) = &found_content {
            let bound_to = spec.volume_snapshot_ref.uid.as_deref();
            let is_free = bound_to.is_none() || bound_to == found_snapshot.as_ref().map(ObjectExt::uid);
            let remedy = Remedy::bring_back("", id, &content_id).aimed(cluster).command;
            ensure!(
                is_free,
                "{content_id} is left from an earlier import of this handle; bring it back with `{remedy}`"
            );
            let mode = &self.request.origin.volume_mode;
            let is_same = spec.deletion_policy == self.request.deletion_policy
                && (mode.is_none() || spec.source_volume_mode == *mode);
            ensure!(is_same, "{content_id} already imports this handle, with another deletion policy or volume mode");
        }
        Ok((found_content, found_snapshot))
    }
}

/// Two contents with one handle endanger each other's data, if either has policy Delete.
fn check_sharers(content: &Content, histories: &Histories, notices: &mut Vec<Notice>) -> Result<()> {
    for other in histories.sharers(content) {
        let other_id = &other.meta.id;
        ensure!(
            content.policy == Policy::Retain,
            "{other_id} has this handle too, and would lose its data; import with policy Retain"
        );
        if other.policy == Policy::Delete {
            notices.push(Notice::Warning(format!(
                "{other_id} has this handle too, with policy Delete: deleting that deletes this data"
            )));
        }
    }
    Ok(())
}

impl Retained {
    async fn read(cluster: &Cluster, id: &Id) -> Result<Retained> {
        let Some(object) = cluster.api::<VolumeSnapshotContent>("").get(&id.name).await.context(NEEDS_RIGHTS)? else {
            bail!(cluster.not_found(id).await);
        };
        let content: Content = record(CONTENT, &object)?;
        if let Some(owner) = cluster.find(&content.snapshot.id).await? {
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
            bail!("{id} has policy Delete. First make it safe: `{}`", Remedy::retain("", id).aimed(cluster).command);
        }
        ensure!(content.handle().is_some(), "{id} has no handle, so no backend snapshot is known for it");
        // Its import would be taken on trust by a driver without ListSnapshots.
        ensure!(
            content.is_import() || content.is_ready(),
            "{id} is not ready, so its backend snapshot may be incomplete"
        );
        let class = match content.class_id() {
            Some(class) if if_allowed(cluster.find(&class).await)? != Some(None) => Some(class),
            _ => None,
        };
        Ok(Retained { content, object, class })
    }
}
