//! Chooses a snapshot for each PVC of an application, by the time of the cut.
//!
//! A database whose data and log are from different times may not start. So the volumes of one pod get snapshots that
//! were taken together.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use api::VolumeSnapshot;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use retention::marks::Marks;
use serde::{Deserialize, Serialize};

use crate::cluster::storage::{ClaimExt, Pvc};
use crate::cluster::{Cluster, ObjectExt, if_allowed};
use crate::domain::application::{Workload, claims_of};
use crate::domain::change::Notice;
use crate::domain::lineage;
use crate::domain::selection::{claim_of, cut, in_order_of_cuts, is_usable, none_of};
use crate::support::age::span;
use crate::support::shell::quoted;
use crate::support::time::{Moment, local};
use snapshot_core::api::Family;
use snapshot_core::api::text::some_of;

/// On the snapshots that one `create` has made: a random word that they share. This is a stored format.
pub const SET: &str = "snapshot-controller/set";

/// This is a stored format: see docs/stored-format.md.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum When {
    Latest,
    Before(Moment),
    Group(String),
    /// A group, a set, or a snapshot that stands for those taken with it.
    Named(String),
}

/// Snapshots that were taken together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Batch<'a> {
    Group(&'a str),
    Run {
        schedule: String,
        slot: Timestamp,
    },
    /// They are named `NAME-PVC`, unless the server has chosen the names. Earlier releases gave them no `id`.
    Set {
        name: Option<&'a str>,
        id: Option<&'a str>,
    },
    Alone(&'a str),
}

/// By the name of the PVC.
type Choice<'a> = BTreeMap<&'a str, &'a VolumeSnapshot>;

impl When {
    /// As the user has typed it. `named` is the command's flag for a name.
    pub fn flag(&self, named: &str) -> String {
        match self {
            When::Latest => "--latest".into(),
            When::Before(moment) => format!("--before {}", quoted(&moment.text)),
            When::Group(name) => format!("{named} {}", quoted(&format!("vgs/{name}"))),
            When::Named(name) => format!("{named} {}", quoted(name)),
        }
    }
}

fn group_of(snapshot: &VolumeSnapshot) -> Option<&str> {
    snapshot.status.as_ref()?.volume_group_snapshot_name.as_deref()
}

impl Batch<'_> {
    fn of(snapshot: &VolumeSnapshot) -> Batch<'_> {
        let name = claim_of(snapshot).and_then(|claim| snapshot.name().strip_suffix(claim)?.strip_suffix('-'));
        match (group_of(snapshot), Marks::read(Family::Single, &snapshot.metadata), snapshot.annotation(SET)) {
            (Some(group), ..) => Batch::Group(group),
            (_, Some((marks, slot)), _) => {
                Batch::Run { schedule: format!("{}/{}", marks.kind.name(), marks.schedule), slot }
            }
            (.., id) if name.or(id).is_some() => Batch::Set { name, id },
            _ => Batch::Alone(snapshot.name()),
        }
    }
}

/// In the order of the claims. `force` allows a part of a group.
pub async fn choose(
    cluster: &Cluster,
    claims: &BTreeSet<String>,
    when: &When,
    force: bool,
    notices: &mut Vec<Notice>,
) -> Result<Vec<VolumeSnapshot>> {
    let all = in_order_of_cuts(cluster).await?;
    let before = if let When::Before(moment) = when { Some(moment.time) } else { None };
    let is_candidate =
        |it: &&VolumeSnapshot| is_usable(it, before) && claim_of(it).is_some_and(|it| claims.contains(it));
    let candidates = Vec::from_iter(all.iter().filter(is_candidate));
    if let Some(claim) = claims.iter().find(|claim| candidates.iter().all(|it| claim_of(it) != Some(claim))) {
        bail!(none_of(cluster, claim, before, &all));
    }
    if *when == When::Latest {
        refuse_namesakes(cluster, claims, &candidates).await?;
    }
    let chosen = match when {
        When::Group(name) => named(&candidates, claims, name, |batch| *batch == Batch::Group(name))?,
        When::Named(name) => {
            let own = all.iter().find(|snapshot| snapshot.name() == name).map(Batch::of);
            named(&candidates, claims, name, |batch| match batch {
                Batch::Group(other) | Batch::Set { name: Some(other), .. } if own.is_none() => other == name,
                batch => own.as_ref() == Some(batch),
            })?
        }
        When::Latest | When::Before(_) => newest(&candidates, by_pod(cluster, claims).await?, force, notices)?,
    };
    let chosen = Vec::from_iter(chosen.into_values().cloned());
    if !force {
        refuse_part_of_group(&all, &chosen)?;
    }
    if let (Some(first), Some(last), [_, _, ..]) =
        (chosen.iter().map(cut).min(), chosen.iter().map(cut).max(), &*chosen)
    {
        let apart = span(last.duration_since(first).unsigned_abs());
        notices.push(Notice::Note(format!("The cuts are {apart} apart; the last was at {}", local(last))));
    }
    Ok(chosen)
}

pub fn refuse_part_of_group(all: &[VolumeSnapshot], chosen: &[VolumeSnapshot]) -> Result<()> {
    for group in chosen.iter().filter_map(group_of) {
        let left_out = all.iter().filter(|it| group_of(it) == Some(group) && !chosen.contains(it));
        let left_out = Vec::from_iter(left_out.filter_map(claim_of));
        ensure!(
            left_out.is_empty(),
            "group {group} also has a snapshot of PVC {}, which would stay at another time; name that too, or pass \
             --force",
            some_of(&left_out)
        );
    }
    Ok(())
}

async fn refuse_namesakes(cluster: &Cluster, claims: &BTreeSet<String>, all: &[&VolumeSnapshot]) -> Result<()> {
    for name in claims {
        let claim = cluster.api::<Pvc>(&cluster.namespace).get(name).await?;
        let snapshots = all.iter().filter(|it| claim_of(it) == Some(name)).map(|it| (*it).clone()).collect();
        let (own, earlier) = lineage::split(cluster, snapshots, claim.as_ref()).await?;
        let source = claim.as_ref().and_then(Pvc::data_source);
        if let Some(rival) = earlier.last().filter(|_| !own.is_empty()) {
            ensure!(
                earlier.iter().any(|snapshot| Some(snapshot.name()) == source),
                "two different PVCs have had the name {name}, and both have snapshots; the earlier one's last was cut \
                 at {}. Say which is meant with --before",
                local(cut(rival))
            );
        }
    }
    Ok(())
}

/// The claims that one pod mounts, whether it runs or is scaled down. Every claim is in one set at least.
async fn by_pod(cluster: &Cluster, claims: &BTreeSet<String>) -> Result<Vec<BTreeSet<String>>> {
    let workloads = Workload::all(cluster, &cluster.namespace, "").await?;
    let pods = if_allowed(cluster.api::<Pod>(&cluster.namespace).list("").await)?.unwrap_or_default();
    let of_pod =
        |pod: &Pod| Some(claims_of(pod.spec.as_ref()?).filter(|it| claims.contains(*it)).map(String::from).collect());
    let alone = claims.iter().map(|claim| BTreeSet::from([claim.clone()]));
    Ok(workloads
        .iter()
        .flat_map(|it| it.claims_by_pod(claims))
        .chain(pods.iter().filter_map(of_pod))
        .chain(alone)
        .collect())
}

/// Joins the sets that share a claim.
fn joined(sets: Vec<BTreeSet<String>>) -> Vec<BTreeSet<String>> {
    let mut all = Vec::<BTreeSet<String>>::new();
    for mut set in sets.into_iter().filter(|set| !set.is_empty()) {
        let others = Vec::from_iter(all.extract_if(.., |other| !other.is_disjoint(&set)));
        set.extend(others.into_iter().flatten());
        all.push(set);
    }
    all.sort();
    all
}

/// Those that have a snapshot of each of `claims`, in the order of their last cuts. `all` is in the order of the cuts.
fn batches<'a>(all: &[&'a VolumeSnapshot], claims: &BTreeSet<String>) -> Vec<(Batch<'a>, Choice<'a>)> {
    let (mut open, mut whole) = (BTreeMap::<_, Choice>::new(), Vec::new());
    for snapshot in all {
        let Some(claim) = claim_of(snapshot).filter(|claim| claims.contains(*claim)) else { continue };
        let choice = open.entry(Batch::of(snapshot)).or_default();
        choice.insert(claim, snapshot);
        if choice.len() == claims.len() {
            whole.push((Batch::of(snapshot), choice.clone()));
        }
    }
    whole
}

fn named<'a>(
    all: &[&'a VolumeSnapshot],
    claims: &BTreeSet<String>,
    name: &str,
    is_it: impl Fn(&Batch) -> bool,
) -> Result<Choice<'a>> {
    if let Some((_, choice)) = batches(all, claims).into_iter().rfind(|(batch, _)| is_it(batch)) {
        return Ok(choice);
    }
    let has = |claim: &&String| all.iter().any(|it| claim_of(it) == Some(claim) && is_it(&Batch::of(it)));
    match Vec::from_iter(claims.iter().filter(|claim| !has(claim))) {
        lacking if lacking.is_empty() => bail!("the snapshots that are named after {name} were not taken together"),
        lacking if lacking.len() < claims.len() => bail!("{name} has no ready snapshot of PVC {}", some_of(&lacking)),
        _ => bail!("no group or set named {name} has a ready snapshot of these PVCs; see kubectl volumesnapshot list"),
    }
}

fn newest<'a>(
    all: &[&'a VolumeSnapshot],
    pods: Vec<BTreeSet<String>>,
    force: bool,
    notices: &mut Vec<Notice>,
) -> Result<Choice<'a>> {
    let (units, mut chosen, mut notes) = (joined(pods), Choice::new(), Vec::new());
    for claims in &units {
        let (found, names) = (batches(all, claims), some_of(&Vec::from_iter(claims)));
        let Some((latest, later)) = found.last() else {
            bail!(
                "PVCs {names} belong together, and no group, run of a schedule or set has such a snapshot of them \
                 all. To mix times, roll each back by itself"
            );
        };
        // Only a group can have cut several volumes at one instant.
        let group = found.iter().rfind(|(batch, _)| claims.len() > 1 && matches!(batch, Batch::Group(_)));
        if let (Some((Batch::Group(group), _)), Some(other)) =
            (group.filter(|it| it.0 != *latest), later.values().next())
        {
            notes.push(Notice::Warning(format!(
                "PVCs {names} are taken from group {group}, although they have later snapshots, of {}, which are no \
                 group; naming {} takes those",
                local(cut(other)),
                other.name()
            )));
        }
        chosen.extend(group.map_or(later, |(_, choice)| choice));
    }
    // A group that is chosen for one pod ties all of its members together.
    let members = |group| all.iter().filter(move |it| group_of(it) == Some(group)).filter_map(|it| claim_of(it));
    let groups = chosen.values().filter_map(|it| group_of(it)).map(|group| members(group).map(String::from).collect());
    let tied = joined(units.iter().cloned().chain(groups).collect());
    if tied != units && !force {
        return newest(all, tied, force, notices);
    }
    notices.extend(notes);
    Ok(chosen)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::manifest::typed;

    /// `NAME PVC [GROUP]` for each snapshot, in the order of the cuts, and the PVCs of each pod.
    fn pick(snapshots: &[&str], pods: &[&str]) -> Result<String> {
        let snapshot = |words: &&str| {
            let words = Vec::from_iter(words.split(' '));
            typed(&json!({
                "apiVersion": "snapshot.storage.k8s.io/v1",
                "kind": "VolumeSnapshot",
                "metadata": {"name": words[0]},
                "spec": {"source": {"persistentVolumeClaimName": words[1]}},
                "status": {"volumeGroupSnapshotName": words.get(2)},
            }))
        };
        let all: Vec<VolumeSnapshot> = snapshots.iter().map(snapshot).collect::<Result<_>>()?;
        let pods = pods.iter().map(|claims| claims.split(' ').map(String::from).collect()).collect();
        let chosen = newest(&Vec::from_iter(&all), pods, false, &mut Vec::new())?;
        Ok(Vec::from_iter(chosen.values().map(|it| it.name())).join(" "))
    }

    #[test]
    fn the_volumes_of_a_pod_come_from_one_set() {
        let all = ["z-data data", "z-wal wal", "a-data data", "a-wal wal", "half-data data", "lone wal"];
        assert_eq!(pick(&all, &["data wal"]).unwrap(), "a-data a-wal");
        assert_eq!(pick(&all, &["data", "wal"]).unwrap(), "half-data lone");
        assert!(pick(&all[4..], &["data wal"]).unwrap_err().to_string().contains("data, wal belong together"));
    }

    #[test]
    fn a_group_comes_before_a_set_and_is_taken_whole() {
        let all = ["one a g", "two b g", "three c g", "set-a a", "set-b b", "lone c"];
        assert_eq!(pick(&all, &["a b", "c"]).unwrap(), "one two three");
        assert_eq!(pick(&all, &["a", "b", "c"]).unwrap(), "set-a set-b lone");
    }
}
