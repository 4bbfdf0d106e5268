//! A part of the cluster in the controller's own cache, and what the user's rights kept out of it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::cluster::{Cluster, NamespaceState, if_allowed};
use crate::domain::drivers::KnownDrivers;
use crate::domain::{copies, longhorn};
use snapshot_core::api::{
    Claim, Class, Content, ContentStatus, Family, GroupApiVersion, Id, Kind, Object, Record, Scope, Snapshot,
    SnapshotSource, Text, Uid, Volume, decode,
};
use snapshot_core::cache::{Cache, Index};
use snapshot_core::drivers::{self, Copies};

/// Up to so many objects are fetched one by one. For more, a list is cheaper.
const FEW: usize = 10;

#[derive(Clone, Default)]
pub struct Survey {
    pub cache: Cache,
    /// The kinds that were asked for and forbidden. An object of one may exist although the cache lacks it.
    pub hidden: BTreeSet<Kind>,
    /// None if the group API is not served, or nothing here needed it.
    pub groups: Option<GroupApiVersion>,
    // The rest is empty until `investigate` has run.
    pub lost_volumes: BTreeSet<String>,
    pub drivers: KnownDrivers,
    /// By driver, of those that copy after a claim is bound.
    pub copies: BTreeMap<Text, Copies>,
    /// Those that hold the Secret of a failing content.
    pub namespaces: BTreeMap<Text, NamespaceState>,
}

pub fn record<T: Record>(kind: Kind, object: &impl Serialize) -> Result<T> {
    match decode::object(kind, &serde_json::to_string(object)?)? {
        Object::Unreadable(unreadable) => anyhow::bail!("{} cannot be read: {}", unreadable.meta.id, unreadable.why),
        object => T::of(&object).cloned().context("the API server sent an object of another kind"),
    }
}

/// The record of an object that may be yet to be created.
pub fn draft<T: Record>(kind: Kind, manifest: &impl Serialize) -> Result<T> {
    let mut json = serde_json::to_value(manifest)?;
    json["metadata"]["resourceVersion"] = "1".into();
    record(kind, &json)
}

impl Survey {
    /// Looks up causes that the controller cannot see: lost volumes, unknown drivers, failed copies, missing namespaces.
    pub async fn investigate(&mut self, cluster: &Cluster) -> Result<()> {
        self.find_lost(cluster).await?;
        let contents = || self.cache.objects().filter_map(Content::of);
        // A driver that has answered exists.
        let unanswered =
            contents().filter(|content| content.status == ContentStatus::default()).map(|content| &content.driver);
        let of_classes = self.cache.objects().filter_map(Class::of).map(|class| &class.driver);
        self.drivers = KnownDrivers::read(cluster, unanswered.chain(of_classes)).await?;
        let volumes =
            self.cache.objects().filter_map(Volume::of).filter_map(|volume| Some(&volume.csi.as_ref()?.driver));
        for driver in BTreeSet::from_iter(contents().map(|content| &content.driver).chain(volumes)) {
            if drivers::profile(driver).volume_api().is_some() {
                self.copies.insert(driver.clone(), copies::list(cluster, driver).await?);
            }
        }
        let failing = contents().filter(|content| content.status.error.is_some());
        let namespaces: BTreeSet<_> =
            failing.filter_map(|content| Some(content.secret.as_ref()?.namespace.clone())).collect();
        for namespace in namespaces {
            self.namespaces.extend(cluster.namespace_state(&namespace).await?.map(|state| (namespace, state)));
        }
        Ok(())
    }

    /// Finds the contents whose Longhorn snapshot went with its volume.
    pub async fn find_lost(&mut self, cluster: &Cluster) -> Result<()> {
        let hosts = self.cache.objects().filter_map(Content::of).filter_map(longhorn::host_volume);
        self.lost_volumes = longhorn::lost_volumes(cluster, hosts.map(String::from).collect()).await?;
        Ok(())
    }

    /// The Longhorn volume that held this content's snapshot, if [`Self::find_lost`] found it gone.
    pub fn lost_volume<'a>(&self, content: &'a Content) -> Option<&'a str> {
        longhorn::host_volume(content).filter(|volume| self.lost_volumes.contains(*volume))
    }

    /// The same for a snapshot, or for any member of a group.
    pub fn lost_volume_of<'a>(&'a self, snapshot: &'a Snapshot) -> Option<&'a str> {
        [snapshot]
            .into_iter()
            .chain(self.members(snapshot))
            .find_map(|snapshot| self.lost_volume(self.content_of(snapshot)?))
    }

    /// The content that the snapshot is bound to.
    pub fn content_of(&self, snapshot: &Snapshot) -> Option<&Content> {
        self.cache.readable(&snapshot.content_id()).filter(|content| snapshot.is_bound_to(content))
    }

    /// One snapshot, and all that its plan reads.
    pub async fn around(cluster: &Cluster, object: Object) -> Result<Survey> {
        let mut survey = Survey::default();
        survey.cache.put(object.clone());
        let Object::Snapshot(snapshot) = object else { return Ok(survey) };
        let (id, family) = (&snapshot.meta.id, snapshot.meta.family());
        if family == Family::Group || snapshot.group_id().is_some() {
            survey.groups = cluster.groups().await?;
        }
        let mut snapshots = vec![Snapshot::clone(&snapshot)];
        if let Some(group) = snapshot.group_id().filter(|_| survey.groups.is_some()) {
            survey.get(cluster, [group.clone()]).await?;
            snapshots.extend(survey.cache.readable(&group).cloned());
        }
        // One that is yet to be created has no UID, and neither members nor a content of its own.
        let exists = snapshot.meta.uid != Uid::default();
        if family == Family::Group && exists {
            survey.list(cluster, id.neighbours(Kind::Snapshot(Family::Single))).await?;
            snapshots.extend(survey.members(&snapshot).cloned());
        }
        if exists || snapshot.is_import() {
            survey.get(cluster, snapshots.iter().map(Snapshot::content_id)).await?;
        }

        let mut claims: Vec<_> = snapshots.iter().filter_map(Survey::source_of).collect();
        if family == Family::Group || snapshot.meta.is_terminating() {
            // Any claim may be selected, or be restoring from it.
            survey.list(cluster, id.neighbours(Kind::Claim)).await?;
            claims.extend(survey.selected(&snapshot).map(|claim| claim.meta.id.clone()));
        } else {
            survey.get(cluster, claims.clone()).await?;
        }
        if !snapshot.is_ready() && !snapshot.is_import() && survey.cache.object(&snapshot.content_id()).is_none() {
            let volumes = claims.iter().filter_map(|claim| survey.cache.readable::<Claim>(claim)?.volume_id());
            survey.get(cluster, volumes.collect::<Vec<_>>()).await?;
            survey.list(cluster, Kind::Class(family).everywhere()).await?;
            survey.add_backups_under_way(cluster, &snapshot).await?;
        }
        Ok(survey)
    }

    /// Adds the contents that may be ahead of the snapshot, if its driver limits how many backups run at once.
    async fn add_backups_under_way(&mut self, cluster: &Cluster, snapshot: &Snapshot) -> Result<()> {
        let class = snapshot.class_id().and_then(|id| self.cache.readable::<Class>(&id));
        let limit = class.and_then(|class| drivers::profile(&class.driver).backup_limit(&class.parameters));
        if limit.is_none() || !snapshot.is_protected() {
            return Ok(());
        }
        self.list(cluster, snapshot.meta.id.neighbours(Kind::Snapshot(Family::Single))).await?;
        self.groups = cluster.groups().await?;
        if self.groups.is_some() {
            self.list(cluster, snapshot.meta.id.neighbours(Kind::Snapshot(Family::Group))).await?;
        }
        let unready = self.cache.objects().filter_map(Snapshot::of).filter(|other| !other.is_ready());
        self.get(cluster, unready.map(Snapshot::content_id).collect::<Vec<_>>()).await
    }

    pub async fn get(&mut self, cluster: &Cluster, ids: impl IntoIterator<Item = Id>) -> Result<()> {
        let ids: BTreeSet<_> = ids.into_iter().collect();
        for scope in ids.iter().map(|id| id.neighbours(id.kind)).collect::<BTreeSet<_>>() {
            let wanted: Vec<_> = ids.iter().filter(|id| scope.contains(id)).collect();
            if wanted.len() > FEW {
                self.list(cluster, scope).await?;
                continue;
            }
            for id in wanted {
                let Some(found) = if_allowed(cluster.find(id).await)? else {
                    self.hidden.insert(id.kind);
                    break;
                };
                if let Some(object) = found {
                    self.add(id.kind, &serde_json::to_string(&object)?)?;
                }
            }
        }
        Ok(())
    }

    pub async fn list(&mut self, cluster: &Cluster, scope: Scope) -> Result<()> {
        match if_allowed(cluster.raw(&scope, "").await)? {
            Some(items) => items.iter().try_for_each(|item| self.add(scope.kind, item.get()).map(drop))?,
            None => drop(self.hidden.insert(scope.kind)),
        }
        Ok(())
    }

    pub fn add(&mut self, kind: Kind, json: &str) -> Result<Id> {
        let object = decode::object(kind, json)?;
        let id = object.meta().id.clone();
        self.cache.put(object);
        Ok(id)
    }

    pub fn sees(&self, kind: Kind) -> bool {
        !self.hidden.contains(&kind)
    }

    /// Whether the object, which was asked for, is known not to exist.
    pub fn lacks(&self, id: &Id) -> bool {
        self.sees(id.kind) && self.cache.object(id).is_none()
    }

    pub fn members<'a>(&'a self, group: &'a Snapshot) -> impl Iterator<Item = &'a Snapshot> {
        self.cache.indexed::<Snapshot>(Index::MemberOf(group.meta.id.clone())).filter(|member| member.belongs_to(group))
    }

    /// The claims that a group's selector matches now.
    pub fn selected<'a>(&'a self, group: &'a Snapshot) -> impl Iterator<Item = &'a Claim> {
        let claims = self.cache.all::<Claim>(group.meta.id.neighbours(Kind::Claim));
        claims.filter(
            |claim| matches!(&group.source, SnapshotSource::Claims(selector) if selector.matches(&claim.labels)),
        )
    }

    /// The claim that a single snapshot names.
    pub fn source_of(snapshot: &Snapshot) -> Option<Id> {
        match &snapshot.source {
            SnapshotSource::Claim(name) => Some(Kind::Claim.within(&snapshot.meta.id.namespace, name.clone())),
            SnapshotSource::Claims(_) | SnapshotSource::Content(_) => None,
        }
    }
}
