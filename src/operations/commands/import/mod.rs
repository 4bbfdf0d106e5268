//! Makes a VolumeSnapshot for a snapshot on the backend, or for contents whose snapshot is gone.
//!
//! A content's source is immutable, so an old content is replaced by an import of its handle. The new content's name
//! follows from the arguments, a step that is done already is passed over, and the old content goes last. So the same
//! command finishes an import that was interrupted.

mod old;
mod pair;
mod undelete;

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use api::origin::Origin;
use api::{DeletionPolicy, VolumeSnapshot, VolumeSnapshotContent};

use crate::cluster::{Cluster, NamespaceState, if_allowed};
use crate::domain::change::{Change, ChangeSet, DryRun, Notice};
use crate::domain::drivers::KnownDrivers;
use crate::domain::longhorn;
use crate::domain::provenance::{Histories, History};
use crate::domain::survey::draft;
use crate::support::name::Target;
use old::Old;
use pair::Import;
use snapshot_core::api::{Content, Family, Id, Kind, Policy, SecretName, Text};

const SNAPSHOT: Kind = Kind::Snapshot(Family::Single);
const CONTENT: Kind = Kind::Content(Family::Single);
const NEEDS_RIGHTS: &str = "this needs rights on contents";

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
    /// Every retained content whose snapshot was in this namespace and is gone.
    Namespace(String),
    /// These snapshots and groups in the recycle bin of the cluster's namespace or, with none, all there.
    Bin(Vec<Target>),
}

pub struct Prepared {
    pub changes: ChangeSet,
    /// How many of a namespace's snapshots and groups cannot be brought back. Each has a warning.
    pub skipped: usize,
}

/// What the steps of one command share.
struct Run<'a> {
    cluster: &'a Cluster,
    request: &'a Request,
    histories: Histories,
    dry_run: DryRun,
    is_namespace_new: bool,
}

impl Request {
    /// With policy Retain, and nothing else said.
    pub fn new(from: ImportFrom) -> Request {
        let (origin, deletion_secret, class, labels, create_namespace) = Default::default();
        Request {
            from,
            deletion_policy: DeletionPolicy::Retain,
            origin,
            deletion_secret,
            class,
            labels,
            create_namespace,
        }
    }

    /// The content and the snapshot, unchecked, for a dry run without a cluster. None if a content must be read first.
    pub fn manifests(&self, namespace: &str) -> Option<(VolumeSnapshotContent, VolumeSnapshot)> {
        let history = History { origin: self.origin.clone(), ..History::default() };
        Some(self.by_handle(&namespace.into())?.manifests(&history))
    }

    /// It makes one kind of write itself, which cannot wait: it stops the expiry of what leaves the recycle bin.
    pub async fn prepare(&self, cluster: &Cluster, dry_run: DryRun) -> Result<Prepared> {
        if let Some(class) = self.class.as_deref().map(|name| Kind::Class(Family::Single).named(name))
            && if_allowed(cluster.find(&class).await)? == Some(None)
        {
            bail!(cluster.not_found(&class).await);
        }
        let histories = Histories::read(cluster).await?;
        let mut run = Run { cluster, request: self, histories, dry_run, is_namespace_new: false };
        let import = match &self.from {
            ImportFrom::Handle { .. } => self.by_handle(&cluster.namespace),
            ImportFrom::Content { name, content } => {
                let old = Old::read(cluster, &CONTENT.named(content.as_str())).await?.retained(cluster)?;
                Some(Import::replacing(self, old, cluster.id(SNAPSHOT, name)))
            }
            ImportFrom::Namespace(namespace) => return run.bring_back(&namespace.as_str().into(), None).await,
            ImportFrom::Bin(targets) => return run.bring_back(&cluster.namespace, Some(targets)).await,
        };
        let mut changes = run.begin().await?;
        if let Some(import) = import {
            run.import(import, &mut changes).await?;
        }
        Ok(Prepared { changes, skipped: 0 })
    }

    fn by_handle(&self, namespace: &Text) -> Option<Import<'_>> {
        let ImportFrom::Handle { name, driver, handle } = &self.from else { return None };
        let id = SNAPSHOT.within(namespace, name.as_str());
        Some(Import { request: self, id, driver: driver.as_str().into(), handle: handle.as_str().into(), old: None })
    }
}

impl Run<'_> {
    /// Sees to the namespace.
    async fn begin(&mut self) -> Result<ChangeSet> {
        let namespace = &self.cluster.namespace;
        self.is_namespace_new = match self.cluster.namespace_state(namespace).await? {
            Some(NamespaceState::Gone) if !self.request.create_namespace => {
                bail!("namespace \"{namespace}\" not found; pass --create-namespace, or name another with -n")
            }
            Some(NamespaceState::Gone) if self.dry_run == DryRun::Server => {
                bail!(
                    "the server cannot check a snapshot in namespace {namespace} before that exists; use --dry-run=client"
                )
            }
            Some(NamespaceState::Terminating) => {
                bail!("namespace {namespace} is being deleted; wait until it is gone, or name another with -n")
            }
            state => state == Some(NamespaceState::Gone),
        };
        let changes = Vec::from_iter(self.is_namespace_new.then(|| Change::CreateNamespace(namespace.to_string())));
        Ok(ChangeSet { changes, notices: Vec::new() })
    }

    async fn import(&self, import: Import<'_>, set: &mut ChangeSet) -> Result<()> {
        let (content, snapshot) = import.manifests(&import.history(self, &mut set.notices).await?);
        let record: Content = draft(CONTENT, &content)?;
        set.changes.extend(import.creations(self, &content, &snapshot).await?);
        for other in self.histories.sharers(&record) {
            let other_id = &other.meta.id;
            ensure!(
                record.policy == Policy::Retain,
                "{other_id} has this handle too, and would lose its data; import with policy Retain"
            );
            set.notices.extend(danger_from(other));
        }
        set.changes.extend(import.old.and_then(Old::removal));
        self.warn_of_backend(&[(import.id, record)], &mut set.notices).await
    }

    /// Of drivers that the cluster does not know, and of snapshots that went with their volume.
    async fn warn_of_backend(&self, contents: &[(Id, Content)], notices: &mut Vec<Notice>) -> Result<()> {
        let names = BTreeSet::from_iter(contents.iter().map(|(_, content)| &content.driver));
        let drivers = KnownDrivers::read(self.cluster, names.iter().copied()).await?;
        notices.extend(names.iter().filter_map(|name| Some(Notice::Warning(drivers.unknown(name)?.to_string()))));
        let hosts = contents.iter().filter_map(|(id, content)| Some((id, longhorn::host_volume(content)?)));
        let lost =
            longhorn::lost_volumes(self.cluster, hosts.clone().map(|(_, volume)| volume.into()).collect()).await?;
        let warning = |(id, volume)| Notice::Warning(format!("{id} cannot be restored: {}", longhorn::loss(volume)));
        notices.extend(hosts.filter(|(_, volume)| lost.contains(*volume)).map(warning));
        Ok(())
    }
}

/// `other` has the same handle as an import.
fn danger_from(other: &Content) -> Option<Notice> {
    let warning = format!("{} has this handle too, with policy Delete: deleting that deletes this data", other.meta.id);
    (other.policy == Policy::Delete).then_some(Notice::Warning(warning))
}
