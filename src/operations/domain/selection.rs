//! Which snapshots a command is about: one by name, a group's, or a PVC's by the time of the cut.

use anyhow::{Result, bail, ensure};
use api::{VolumeGroupSnapshot, VolumeSnapshot};
use jiff::Timestamp;
use kube::core::DeserializeGuard;

use crate::cluster::storage::{ClaimExt, Pvc};
use crate::cluster::{Cluster, ObjectExt, if_allowed, if_there};
use crate::domain::diagnosis::Remedy;
use crate::domain::survey::record;
use crate::domain::{lineage, provenance};
use crate::support::failure::Failure;
use crate::support::name::{self, Target};
use crate::support::shell::quoted;
use crate::support::time::local;
use snapshot_core::api::{Family, Kind, Snapshot};

const SNAPSHOT: Kind = Kind::Snapshot(Family::Single);
const GROUP: Kind = Kind::Snapshot(Family::Group);

/// The snapshot or the group does not exist, or the PVC has none that is ready.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoSnapshot(pub(crate) String);

#[derive(Clone, Debug, PartialEq)]
pub enum Selection {
    Named(Target),
    /// The ready snapshot of this PVC that was cut last.
    Latest(String),
    /// The same, among those that were cut before this time.
    Before(String, Timestamp),
}

/// One snapshot, or a group's.
pub struct Selected {
    pub group: Option<VolumeGroupSnapshot>,
    pub snapshots: Vec<VolumeSnapshot>,
    /// For a PVC's latest snapshot: that of an earlier PVC of the same name, which may be the one that is meant.
    rival: Option<VolumeSnapshot>,
}

/// The name of the PVC that a snapshot was taken of. An import may have recorded one, which counts in its own namespace.
pub fn claim_of(snapshot: &VolumeSnapshot) -> Option<&str> {
    let is_home = snapshot.annotation(provenance::NAMESPACE) == Some(snapshot.namespace());
    let recorded = snapshot.annotation(provenance::CLAIM).filter(|_| is_home);
    snapshot.claim_name().or(recorded).filter(|name| name::name(name).is_ok())
}

/// Those of the cluster's namespace that can be decoded, in the order in which they were cut.
pub async fn in_order_of_cuts(cluster: &Cluster) -> Result<Vec<VolumeSnapshot>> {
    let all = cluster.api::<VolumeSnapshot>(&cluster.namespace).list_as::<DeserializeGuard<VolumeSnapshot>>("").await?;
    let mut all = Vec::from_iter(all.into_iter().filter_map(|guard| guard.0.ok()));
    // Times are whole seconds. Within one, the later snapshot is the one that was written later.
    let version = |it: &VolumeSnapshot| it.metadata.resource_version.as_ref()?.parse::<u64>().ok();
    all.sort_by_cached_key(|it| (cut(it), it.created(), version(it)));
    Ok(all)
}

/// A driver need not report the time.
pub fn cut(snapshot: &VolumeSnapshot) -> Timestamp {
    lineage::cut_at(snapshot).unwrap_or(snapshot.created())
}

/// Whether it can be restored, and is known to be from before that time. A cut's time is rounded down to a second, so
/// one within the same second may be later.
pub fn is_usable(snapshot: &VolumeSnapshot, before: Option<Timestamp>) -> bool {
    let is_in_time = |time: Timestamp| lineage::cut_at(snapshot).is_some_and(|cut| cut.as_second() < time.as_second());
    snapshot.is_ready() && !snapshot.is_terminating() && before.is_none_or(is_in_time)
}

/// Says that a PVC has no snapshot to go back to. `all` is in the order of the cuts.
pub fn none_of(cluster: &Cluster, claim: &str, before: Option<Timestamp>, all: &[VolumeSnapshot]) -> NoSnapshot {
    let first = all.iter().find(|it| claim_of(it) == Some(claim) && is_usable(it, None));
    let detail = before.zip(first).map(|(time, first)| {
        format!(" that was cut before {}; its first, {}, is of {}", local(time), first.name(), local(cut(first)))
    });
    NoSnapshot(format!("{} has no ready snapshot{}", cluster.id(Kind::Claim, claim), detail.unwrap_or_default()))
}

impl Selection {
    pub fn before(self, time: Option<Timestamp>) -> Result<Selection> {
        match (self, time) {
            (selection, None) => Ok(selection),
            (Selection::Latest(claim) | Selection::Before(claim, _), Some(time)) => Ok(Selection::Before(claim, time)),
            (Selection::Named(_), Some(_)) => {
                bail!("--before chooses among the snapshots of a PVC; name it as pvc/NAME")
            }
        }
    }

    pub async fn resolve(&self, cluster: &Cluster) -> Result<Selected> {
        match self {
            Selection::Named(target) => Selected::named(cluster, target).await,
            Selection::Latest(claim) => Selected::latest(cluster, claim, None).await,
            Selection::Before(claim, time) => Selected::latest(cluster, claim, Some(*time)).await,
        }
    }
}

impl Selected {
    async fn named(cluster: &Cluster, Target { family, name }: &Target) -> Result<Selected> {
        if *family != Some(Family::Group)
            && let Some(snapshot) = cluster.api::<VolumeSnapshot>(&cluster.namespace).get(name).await?
        {
            return Ok(Selected { group: None, snapshots: vec![snapshot], rival: None });
        }
        let read = async { cluster.group_api::<VolumeGroupSnapshot>(&cluster.namespace).await?.get(name).await };
        let group = match family {
            Some(Family::Single) => None,
            Some(Family::Group) => read.await?,
            None => if_there(read.await)?.flatten(),
        };
        let Some(group) = group else {
            let id = cluster.id(Kind::Snapshot(family.unwrap_or(Family::Single)), name);
            bail!(NoSnapshot(cluster.not_found(&id).await));
        };
        let (id, parent) = (cluster.id(GROUP, name), record::<Snapshot>(GROUP, &group)?);
        ensure!(!group.is_terminating(), "{id} is being deleted, so no restore from it can start");
        ensure!(group.is_ready(), "{id} is not ready, so its members are not all known");
        let mut snapshots = in_order_of_cuts(cluster).await?;
        snapshots.retain(|it| record::<Snapshot>(SNAPSHOT, it).is_ok_and(|member| member.belongs_to(&parent)));
        ensure!(!snapshots.is_empty(), "{id} has no members");
        snapshots.sort_by(|a, b| claim_of(a).cmp(&claim_of(b)));
        Ok(Selected { group: Some(group), snapshots, rival: None })
    }

    async fn latest(cluster: &Cluster, name: &str, before: Option<Timestamp>) -> Result<Selected> {
        let all = in_order_of_cuts(cluster).await?;
        let usable = all.iter().filter(|it| claim_of(it) == Some(name) && is_usable(it, before)).cloned().collect();
        let claim = if_allowed(cluster.api::<Pvc>(&cluster.namespace).get(name).await)?.flatten();
        let (mut own, mut earlier) = lineage::split(cluster, usable, claim.as_ref()).await?;
        // A time leaves no doubt, and nor does a PVC that was restored from a snapshot of the earlier one.
        let source = claim.as_ref().and_then(Pvc::data_source);
        let is_clear = before.is_some() || earlier.iter().any(|snapshot| Some(snapshot.name()) == source);
        let latest = own.pop().or_else(|| std::mem::take(&mut earlier).pop());
        let latest = latest.ok_or_else(|| none_of(cluster, name, before, &all))?;
        Ok(Selected { group: None, snapshots: vec![latest], rival: earlier.pop().filter(|_| !is_clear) })
    }

    /// For a command that puts the data to use. `command` gives the one that names a snapshot.
    pub fn ensure_unambiguous(&self, cluster: &Cluster, command: impl Fn(&str) -> String) -> Result<()> {
        let (Some(rival), [latest]) = (&self.rival, &self.snapshots[..]) else { return Ok(()) };
        let choice = |whose: &str, snapshot: &VolumeSnapshot| {
            let command = format!("{} -n {}", command(&quoted(snapshot.name())), cluster.namespace);
            Remedy::new(format!("For the latest of the {whose} PVC, cut at {}", local(cut(snapshot))), command)
        };
        let name = claim_of(latest).unwrap_or_default();
        let message = format!("two different PVCs have had the name {name}, and both have snapshots. Which is meant?");
        bail!(Failure::new(cluster, message, [choice("earlier", rival), choice("later", latest)]))
    }
}
