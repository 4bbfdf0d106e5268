//! Finds what an interrupted command left.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use api::VolumeSnapshot;
use api::keys::PREVIOUS_UIDS;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::order::{ORDER, Order};
use super::record::{ClaimName, KEPT_FOR, Peer, Record, VOLUME_ORIGIN};
use super::stop::Stop;
use crate::cluster::storage::{ClaimExt, Pv, Pvc, is_bound};
use crate::cluster::{Cluster, ObjectExt, if_allowed, if_there};
use crate::domain::application::{Workload, WorkloadName};
use crate::domain::binding::{is_made_for, prove_volume};
use crate::domain::diagnosis::Remedy;
use crate::domain::lineage::FIRST_CREATED;
use crate::domain::role::{ROLE, Role};
use crate::domain::scratch::{RUN, SNAPSHOT_UID, Scratch};
use crate::domain::selection::{claim_of, cut, in_order_of_cuts, is_usable};
use crate::domain::survey::Survey;
use crate::support::failure::Failure;
use crate::support::shell::quoted;
use snapshot_core::api::text::some_of;
use snapshot_core::api::{Id, Snapshot};

#[derive(Clone, Debug)]
pub struct Unfinished {
    pub claim: ClaimName,
    pub stage: Stage,
    flaw: Option<Flaw>,
    /// Whether its snapshot is gone or going, so that the new volume is all that is left of it.
    has_last_copy: bool,
    /// Whether the PVC was deleted before the swap began, so that the copy may be all that is left of that too.
    pub has_lost_its_claim: bool,
    /// The workloads that it has stopped, or has yet to hand back.
    stops: Vec<(WorkloadName, Stop)>,
}

/// Why the command that began it cannot finish it.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
enum Flaw {
    #[error("its new volume is somebody else's")]
    ForeignVolume,
    #[error("it is from an earlier snapshot of that name")]
    Outdated,
    #[error("the snapshot has been deleted")]
    NoSnapshot,
}

#[derive(Clone, Debug)]
pub enum Stage {
    /// The claim is untouched. This is the scratch claim.
    Restoring(Box<Pvc>),
    Swapping(Box<Record>),
    /// All that is left is the label of the claim, or of a workload that uses it.
    Labelled,
    /// The same, to a user who may not read the records on the volumes.
    Hidden,
}

impl Unfinished {
    fn new(claim: ClaimName, stage: Stage) -> Unfinished {
        Unfinished { claim, stage, flaw: None, has_last_copy: false, has_lost_its_claim: false, stops: Vec::new() }
    }

    /// For a command that moves volumes. The scratch claim of `restore --to-namespace` is in another namespace.
    pub async fn all(cluster: &Cluster) -> Result<Vec<Unfinished>> {
        let volumes = cluster.api::<Pv>("").list(ROLE).await;
        let volumes = volumes.context("moving a volume takes the rights to get, list and patch PersistentVolumes")?;
        let claims = match if_allowed(cluster.api::<Pvc>("").list(ROLE).await)? {
            Some(claims) => claims,
            None => cluster.api::<Pvc>(&cluster.namespace).list(ROLE).await?,
        };
        let mut all = Unfinished::among(&claims, &volumes);
        Unfinished::add_stops(&mut all, &Workload::all(cluster, &cluster.namespace, ROLE).await?);
        for found in &mut all {
            found.find_flaw(cluster, &volumes).await?;
        }
        Ok(all)
    }

    /// As much as the user may read, in `namespace` or, if that is empty, in all. Also the labelled claims there.
    pub async fn visible(cluster: &Cluster, namespace: &str) -> Result<Option<(Vec<Unfinished>, Vec<Pvc>)>> {
        let Some(claims) = if_allowed(cluster.api::<Pvc>(namespace).list(ROLE).await)? else { return Ok(None) };
        let volumes = if_allowed(cluster.api::<Pv>("").list(ROLE).await)?;
        let (is_hidden, volumes) = (volumes.is_none(), volumes.unwrap_or_default());
        let mut all = Unfinished::among(&claims, &volumes);
        Unfinished::add_stops(&mut all, &Workload::all(cluster, namespace, ROLE).await?);
        for found in all.iter_mut().filter(|found| is_hidden && !found.stops.is_empty()) {
            found.stage = Stage::Hidden;
        }
        all.retain(|found| ["", &found.claim.namespace, found.source_namespace()].contains(&namespace));
        for found in &mut all {
            found.find_flaw(cluster, &volumes).await?;
        }
        Ok(Some((all, claims)))
    }

    fn add_stops(all: &mut Vec<Unfinished>, workloads: &[Workload]) {
        for (workload, stop) in workloads.iter().filter_map(|workload| Some((workload, Stop::on(workload)?))) {
            for claim in stop.claims.iter().map(|name| ClaimName::new(workload.namespace(), name)) {
                if all.iter().all(|found| found.claim != claim) {
                    all.push(Unfinished::new(claim.clone(), Stage::Labelled));
                }
                let found = all.iter_mut().filter(|found| found.claim == claim);
                found.for_each(|found| found.stops.push((workload.name.clone(), stop.clone())));
            }
        }
    }

    /// The commands for one PVC of an application act on all, so the PVC that has got furthest stands for them.
    pub fn one_for_each_command(mut all: Vec<Unfinished>) -> Vec<Unfinished> {
        all.sort_by_key(|found| (!found.is_swapping(), found.can_finish()));
        let mut seen = BTreeSet::new();
        all.retain(|found| {
            let scope = found.order().and_then(|order| order.scope);
            scope.is_none_or(|scope| seen.insert((found.claim.namespace.clone(), scope.application.words())))
        });
        all
    }

    /// For a swap to the latest snapshots, which may no longer be that.
    pub(super) async fn ensure_is_latest(&self, cluster: &Cluster, peers: &[Peer]) -> Result<()> {
        let all = in_order_of_cuts(cluster).await?;
        // The scratch claim was made just after the snapshots were chosen.
        let from = self.record().and_then(|record| record.moves.first()).map(|step| &step.from.annotations);
        let began = from.and_then(|it| it.get(FIRST_CREATED)?.parse::<Timestamp>().ok());
        let is_peers = |it: &VolumeSnapshot| {
            peers.iter().any(|peer| Some(&*peer.claim.name) == claim_of(it) && peer.snapshot != it.metadata.name)
        };
        let is_newer = |it: &VolumeSnapshot| began.is_some_and(|began| cut(it) > began) && is_usable(it, None);
        let newer = all.iter().find(|it| is_peers(it) && is_newer(it));
        let Some(newer) = newer.filter(|_| self.is_in_place()) else { return Ok(()) };
        bail!(self.refusal(cluster, &format!(", and {} has been taken since", newer.name())))
    }

    pub fn has_stopped_workloads(&self) -> bool {
        self.stops.iter().any(|(_, stop)| !stop.is_started)
    }

    /// Checks that the new volume holds what the snapshot's name stands for now.
    async fn find_flaw(&mut self, cluster: &Cluster, volumes: &[Pv]) -> Result<()> {
        let Some(name) = self.snapshot().filter(|_| !self.is_aborted()) else { return Ok(()) };
        let (uid, made) = match (&self.stage, self.record().and_then(|record| record.moves.first())) {
            (Stage::Restoring(scratch), _) => (scratch.annotation(SNAPSHOT_UID), Some(scratch.created())),
            (_, Some(step)) => {
                // Earlier releases took any volume that the scratch claim was bound to.
                let uids = step.from.annotations.get(PREVIOUS_UIDS);
                if uids.is_some_and(|uids| !uids.split(',').any(|uid| is_made_for(&step.volume, uid))) {
                    self.flaw = Some(Flaw::ForeignVolume);
                    return Ok(());
                }
                let uid = step.from.annotations.get(SNAPSHOT_UID).map(String::as_str);
                (uid, volumes.iter().find(|volume| volume.name() == step.volume).map(Pv::created))
            }
            _ => return Ok(()),
        };
        let now = if_there(cluster.api::<VolumeSnapshot>(self.source_namespace()).get(name).await)?;
        let is_going = now.as_ref().is_some_and(|now| now.as_ref().is_none_or(VolumeSnapshot::is_terminating));
        self.flaw = match now {
            _ if is_going && self.is_restoring() => Some(Flaw::NoSnapshot),
            Some(Some(now)) => {
                let is_other = uid.map_or(made.is_some_and(|made| now.created() > made), |uid| uid != now.uid());
                is_other.then_some(Flaw::Outdated)
            }
            _ => None,
        };
        let has_copy = match &self.stage {
            Stage::Restoring(scratch) => is_bound(scratch) && prove_volume(scratch).is_ok(),
            _ => true,
        };
        self.has_last_copy = has_copy && (is_going || self.flaw == Some(Flaw::Outdated));
        if self.has_last_copy && self.is_restoring() && self.is_in_place() {
            let claim = cluster.api::<Pvc>(&self.claim.namespace).get(&self.claim.name).await?;
            self.has_lost_its_claim = claim.is_none_or(|claim| claim.is_terminating());
        }
        Ok(())
    }

    /// One for each claim. A record that cannot be read stops the rollbacks of its own volume, and no other.
    fn among(claims: &[Pvc], volumes: &[Pv]) -> Vec<Unfinished> {
        let mut records = Vec::from_iter(volumes.iter().filter_map(|volume| Record::on(volume).ok()?));
        records.sort_by_key(|record| !record.aborted);
        let is_recorded =
            |claim: &Pvc| records.iter().flat_map(Record::names).any(|name| *name == ClaimName::of(claim));
        let of_claim = |claim: &Pvc| match claim.role()? {
            Role::Scratch => {
                let run = Scratch::of(claim)?;
                let (namespace, name) = run.purpose().split_once('/')?;
                Some(Unfinished::new(ClaimName::new(namespace, name), Stage::Restoring(claim.clone().into())))
            }
            Role::RollingBack => Some(Unfinished::new(ClaimName::of(claim), Stage::Labelled)),
            Role::Kept => None,
        };
        let of_record = |record: &Record| Unfinished::new(record.claim.clone(), Stage::Swapping(record.clone().into()));
        let unrecorded = claims.iter().filter(|claim| !is_recorded(claim)).filter_map(of_claim);
        let mut all = Vec::from_iter(records.iter().map(of_record).chain(unrecorded));
        all.sort_by(|a, b| a.claim.cmp(&b.claim));
        all.dedup_by(|later, first| later.claim == first.claim);
        all
    }

    pub fn is_restoring(&self) -> bool {
        matches!(self.stage, Stage::Restoring(_))
    }

    pub fn is_swapping(&self) -> bool {
        matches!(self.stage, Stage::Swapping(_))
    }

    pub fn record(&self) -> Option<&Record> {
        if let Stage::Swapping(record) = &self.stage { Some(record) } else { None }
    }

    /// None if an earlier release began it.
    pub fn order(&self) -> Option<Order> {
        match &self.stage {
            Stage::Restoring(scratch) => serde_json::from_str(scratch.annotation(ORDER)?).ok(),
            Stage::Swapping(record) => record.order.clone(),
            Stage::Labelled | Stage::Hidden => Some(self.stops.first()?.1.order.clone()),
        }
    }

    /// Whether it is about the snapshot or the group of that name.
    pub fn is_from(&self, name: &str) -> bool {
        self.snapshot() == Some(name) || self.order().is_some_and(|order| order.group.as_deref() == Some(name))
    }

    /// None for an undo.
    pub fn snapshot(&self) -> Option<&str> {
        match &self.stage {
            Stage::Restoring(scratch) => scratch.data_source(),
            Stage::Swapping(record) => record.snapshot.as_deref(),
            Stage::Labelled | Stage::Hidden => None,
        }
    }

    pub fn concerns(&self, snapshot: &Snapshot) -> bool {
        let is_claim = |id: Id| *id.name == self.claim.name && *id.namespace == self.claim.namespace;
        self.snapshot() == Some(&snapshot.meta.id.name) || Survey::source_of(snapshot).is_some_and(is_claim)
    }

    /// The snapshot's namespace, which is not the claim's for `restore --to-namespace`.
    pub fn source_namespace(&self) -> &str {
        match &self.stage {
            Stage::Restoring(scratch) => scratch.namespace(),
            Stage::Swapping(record) => {
                let mut names = record.names().map(|name| &name.namespace);
                names.find(|namespace| **namespace != self.claim.namespace).unwrap_or(&self.claim.namespace)
            }
            Stage::Labelled | Stage::Hidden => &self.claim.namespace,
        }
    }

    /// If not, only an abort can end it.
    pub fn can_finish(&self) -> bool {
        !self.is_aborted() && self.flaw.is_none()
    }

    pub fn is_outdated(&self) -> bool {
        self.flaw == Some(Flaw::Outdated)
    }

    /// The end of a sentence about an abort.
    pub fn loss(&self) -> String {
        match (&self.stage, self.snapshot().filter(|_| self.has_last_copy)) {
            (Stage::Restoring(scratch), Some(name)) if self.has_lost_its_claim => {
                format!(", and keep the last copy of the deleted snapshot {name} as PVC {}", scratch.name())
            }
            (_, Some(name)) => format!(", which can delete the last copy of the deleted snapshot {name}"),
            (_, None) => String::new(),
        }
    }

    /// The patch that makes a kept claim of the scratch claim, if that has the last copy of its snapshot.
    pub fn last_copy_patch(&self) -> Option<Value> {
        let origin = format!("the volume restored from {}", self.snapshot().filter(|_| self.has_last_copy)?);
        let annotations = json!({KEPT_FOR: self.claim.name, VOLUME_ORIGIN: origin});
        Some(json!({"metadata": {"labels": {ROLE: Role::Kept, RUN: null}, "annotations": annotations}}))
    }

    /// How to save the new volume where the command that began it cannot.
    fn rescue(&self) -> Option<Remedy> {
        let (name, patch) = (&self.claim.name, self.last_copy_patch()?);
        Some(match &self.stage {
            Stage::Restoring(scratch) => {
                let (object, patch) = (quoted(&format!("pvc/{}", scratch.name())), quoted(&patch.to_string()));
                Remedy::new(
                    "Keep the copy as a kept PVC, which --undo --kept can swap in",
                    format!("kubectl patch {object} --type=merge -p {patch} -n {}", quoted(scratch.namespace())),
                )
            }
            _ => Remedy::new(
                "Go on with the earlier snapshot's data",
                format!(
                    "kubectl volumesnapshot rollback {} --finish -n {}",
                    quoted(name),
                    quoted(&self.claim.namespace)
                ),
            ),
        })
    }

    fn is_aborted(&self) -> bool {
        match &self.stage {
            Stage::Restoring(scratch) => scratch.is_terminating(),
            Stage::Swapping(record) => record.aborted,
            Stage::Labelled => true,
            Stage::Hidden => false,
        }
    }

    pub fn message(&self) -> String {
        let (claim, scope) = (&self.claim, self.order().and_then(|order| order.scope));
        let application =
            scope.as_ref().map(|it| format!("{} in namespace {}", it.application.words(), claim.namespace));
        let what = match (application, self.snapshot()) {
            (Some(all), _) if scope.is_some_and(|it| it.when.is_none()) => format!("the undo of a rollback of {all}"),
            (Some(all), _) if self.is_in_place() => format!("a rollback of {all}"),
            (Some(all), _) => format!("a restore of {all}"),
            (_, None) if matches!(self.stage, Stage::Labelled) => return format!("a rollback of {claim} is half done"),
            (_, None) => format!("the undo of a rollback of {claim}"),
            (_, Some(snapshot)) if self.is_in_place() => format!("a rollback of {claim} to {snapshot}"),
            (_, Some(snapshot)) => format!("a restore of {snapshot} to {claim}"),
        };
        let mut message = match (&self.stage, self.flaw) {
            (_, Some(flaw)) => format!("{what} is half done, and cannot go on as asked: {flaw}"),
            (Stage::Labelled, _) => format!("{what} is half done"),
            _ if self.is_aborted() => format!("{what} is half taken back"),
            (Stage::Restoring(scratch), _) => format!("{what} is half done: it has only made PVC {}", scratch.name()),
            _ => format!("{what} is half done: no data is lost, but the PVC may be missing"),
        };
        let open = || self.stops.iter().filter(|(_, stop)| !stop.is_started);
        if self.has_stopped_workloads() {
            message +=
                &format!("; it has stopped {}", some_of(&Vec::from_iter(open().map(|(name, _)| name.to_string()))));
        }
        if let Some((name, _)) = open().find(|(_, stop)| stop.was_disturbed) {
            message += &format!(
                "; somebody has since started or changed {name}, whose pods may see a mix of old and new volumes"
            );
        }
        message
    }

    /// For a command that asks for something else. `how` ends the sentence.
    pub fn refusal(&self, cluster: &Cluster, how: &str) -> Failure {
        let message = self.message().replacen("half done", &format!("half done{how}"), 1);
        Failure::new(cluster, message, self.remedies())
    }

    pub fn remedies(&self) -> Vec<Remedy> {
        let order = self.order().unwrap_or_default();
        let what = match (&order.scope, order.group.filter(|_| self.is_restoring() && self.is_in_place())) {
            (Some(scope), _) => scope.application.words(),
            (None, Some(group)) => format!("--to {}", quoted(&format!("vgs/{group}"))),
            (None, None) => quoted(&self.claim.name),
        };
        let rollback =
            |how| format!("kubectl volumesnapshot rollback {what} {how} -n {}", quoted(&self.claim.namespace));
        let forward = match self.stage {
            Stage::Hidden => Some(Remedy::new("Have an administrator finish it", rollback("--finish"))),
            // Unlike the command that began it, this takes no other snapshots, whatever was taken since.
            Stage::Swapping(_) if self.can_finish() && order.scope.is_some() && self.is_in_place() => {
                Some(Remedy::new("Finish it", rollback("--finish")))
            }
            _ if self.can_finish() => Some(self.finish()),
            _ => self.rescue(),
        };
        forward.into_iter().chain([Remedy::new(format!("Take it back{}", self.loss()), rollback("--abort"))]).collect()
    }

    /// The command that began it.
    fn finish(&self) -> Remedy {
        let (order, name) = (self.order().unwrap_or_default(), quoted(&self.claim.name));
        let group = order.group.as_ref().map(|group| quoted(&format!("vgs/{group}")));
        let rollback = |words: String| format!("kubectl volumesnapshot rollback {words}{}", order.flags());
        let restore = |what: String, to| order.restore_command(&what, to, Some(&self.claim.namespace));
        let command = match (&order.scope, self.snapshot().map(quoted), group) {
            (Some(scope), ..) if self.is_in_place() => rollback(scope.words("--to")),
            (Some(scope), ..) => restore(scope.words("--from"), order.prefix.as_deref()),
            (_, None, _) => rollback(format!("{name} --undo")),
            (.., Some(group)) if self.is_in_place() && self.is_restoring() => rollback(format!("--to {group}")),
            (_, Some(snapshot), _) if self.is_in_place() => rollback(format!("{name} --to {snapshot}")),
            (.., Some(group)) => restore(group, order.prefix.as_deref()),
            (_, Some(snapshot), None) => restore(snapshot, Some(&self.claim.name)),
        };
        Remedy::new("Finish it", format!("{command} -n {}", quoted(self.source_namespace())))
    }

    fn is_in_place(&self) -> bool {
        self.source_namespace() == self.claim.namespace
    }
}
