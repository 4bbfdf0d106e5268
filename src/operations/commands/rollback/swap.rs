//! Reads the objects of one swap for the plan, and makes its writes. It makes no choices.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use api::keys::{PREVIOUS_UIDS, SUCCESSOR_UID};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::plan::{self, Claim, Focus, Obstacle, State, Step, Volume, Wait, Write};
use super::record::{ClaimName, Move, NUDGE, Peer, RECORD, Record, SWAPPED_CLAIMS, SWAPPED_WITH};
use super::users::{in_use, is_source};
use crate::cluster::storage::{ClaimExt, Pv, Pvc, RETAIN, VolumeExt, VolumePhase, WholeClaim, is_bound};
use crate::cluster::{Cluster, Error, ObjectExt, if_allowed};
use crate::domain::binding::{BOUND_BY_CONTROLLER, prove_volume};
use crate::domain::diagnosis::Remedy;
use crate::domain::filling::{self, Readers};
use crate::domain::role::{ROLE, Role};
use crate::domain::{managers, owners, workload};
use crate::support::failure::Failure;
use crate::support::poll::{Poll, Polled, TimedOut};
use crate::support::quantity;
use crate::support::shell::quoted;

/// How long a claim is left to the binder before it is nudged. Each nudge doubles that.
const BINDING: Duration = Duration::from_millis(150);
/// A quota takes a moment to notice that the scratch claim is gone.
const MOST_EXPANSIONS: usize = 20;
/// How long a volume is given to grow before the command says that it has not.
const GROWTH: Duration = Duration::from_secs(30);

pub struct Swap {
    pub record: Record,
    is_stored: bool,
    is_done: bool,
    wants_abort: bool,
    /// The UIDs of the claims that have been sent their template's metadata. A webhook may drop some of it.
    described: BTreeSet<String>,
    /// How often it may still ask for the claim's size.
    expansions: usize,
    /// While it waits for the binder: what it saw, since when, and how often it has nudged since.
    unbound: Option<(State, Instant, u32)>,
    pub warnings: BTreeSet<String>,
}

/// The objects of a swap at one instant, and what the plan makes of them.
pub struct View {
    pub record: Record,
    pub state: State,
    seen: Seen,
}

struct Seen {
    volumes: Vec<Pv>,
    claims: Vec<WholeClaim>,
}

pub enum Outcome {
    /// With the words for what it did.
    Wrote(String),
    Waits(String),
    Blocked(Failure),
}

impl View {
    pub fn add_users(&mut self, pods: &[Pod]) {
        for Claim { name, is_in_use, .. } in &mut self.state.claims {
            *is_in_use |= pods.iter().any(|pod| pod.namespace() == name.namespace && workload::uses(pod, &name.name));
        }
    }
}

impl Swap {
    pub fn begin(record: Record) -> Swap {
        Swap {
            record,
            is_stored: false,
            is_done: false,
            wants_abort: false,
            described: BTreeSet::new(),
            expansions: MOST_EXPANSIONS,
            unbound: None,
            warnings: BTreeSet::new(),
        }
    }

    pub fn resume(record: Record, wants_abort: bool) -> Swap {
        Swap { is_stored: true, wants_abort, ..Swap::begin(record) }
    }

    /// A stored record knows its peers already.
    pub fn join(&mut self, peers: &[Peer]) {
        if !self.is_stored {
            self.record.peers = peers.into();
            let id = peers.iter().map(|peer| peer.volume.clone()).min();
            let names = Vec::from_iter(peers.iter().map(|peer| &*peer.claim.name)).join(",");
            let marks = [(SWAPPED_WITH.into(), id.unwrap_or_default()), (SWAPPED_CLAIMS.into(), names)];
            self.record.moves.iter_mut().take(1).for_each(|step| step.to.annotations.extend(marks.clone()));
        }
    }

    pub async fn await_growth(&mut self, cluster: &Cluster, poll: Poll<'_>) -> Result<()> {
        let Some(step) = self.record.moves.first().filter(|_| self.expansions > 0) else { return Ok(()) };
        let Some(size) = &step.to.expand_to else { return Ok(()) };
        let grown = async || -> Polled<()> {
            let volume = cluster.api::<Pv>("").get(&step.volume).await?;
            let has_grown = volume.is_some_and(|volume| quantity::bytes(volume.capacity()) >= quantity::bytes(size));
            Ok(if has_grown { Break(()) } else { Continue(format!("Waiting for volume {} to grow", step.volume)) })
        };
        match poll.at_most(GROWTH).until("Expanding", grown).await {
            Err(error) if error.is::<TimedOut>() => {
                self.warnings.insert(format!("{} asks for {size}, but its volume has not grown yet", step.to.name));
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// None once it is done.
    pub async fn look(&mut self, cluster: &Cluster) -> Result<Option<View>> {
        if self.is_done {
            return Ok(None);
        }
        let seen = Seen::read(cluster, &self.record).await?;
        let mut state = self.state(&seen)?;
        let volumes = |record: &Record| Vec::from_iter(record.moves.iter().map(|step| step.volume.clone()));
        let mut stored = state.volumes.iter().filter_map(|volume| volume.record.as_deref());
        ensure!(stored.all(|other| volumes(other) == volumes(&self.record)), "another rollback of it has begun");
        let has_arrived = |record: &Record, state: &State| plan::next(record, state, Focus::All) == Step::Arrived;
        match state.record() {
            Some(stored) if stored.aborted && !self.wants_abort => bail!("somebody is taking this back"),
            Some(stored) => (self.record, self.is_stored) = (Record::clone(stored), true),
            None if !self.is_stored => {}
            None if self.record.aborted == self.wants_abort && has_arrived(&self.record, &state) => {
                self.is_done = true;
                return Ok(None);
            }
            None => bail!("another command has ended this rollback"),
        }
        let mut record = plan::with_findings(&self.record, &state);
        if let (Ok(claim), Some(incoming)) = (seen.claim(&record.claim), record.moves.first())
            && let Ok(incoming) = seen.volume(&incoming.volume)
        {
            record.catch_up(claim, incoming.capacity());
        }
        if self.wants_abort && !record.aborted {
            record = plan::abort(&record, &state);
        }
        if has_arrived(&record, &state) {
            state.live_owners = self.live_owners(cluster, &record).await?;
        }
        Ok(Some(View { record, state, seen }))
    }

    /// `pods` are those that nothing in this command stops.
    pub async fn take(&mut self, cluster: &Cluster, view: &View, step: Step, pods: &[Pod]) -> Result<Outcome> {
        let View { record, seen, .. } = view;
        Ok(Outcome::Waits(match step {
            Step::Write(write) => {
                let done = self.write(cluster, record, seen, write).await?;
                self.record = record.clone();
                return Ok(Outcome::Wrote(done));
            }
            Step::Arrived => "Waiting for the other volumes".into(),
            Step::Wait(Wait::Reservation(volume)) => format!("Waiting for volume {volume} to be Available"),
            Step::Wait(Wait::Binding(name)) => {
                self.nudge(cluster, view).await?;
                format!("Waiting for {name} to be bound")
            }
            Step::Wait(Wait::Deletion(name)) => {
                let finalizers = seen.claim(&name)?.metadata.finalizers.clone().unwrap_or_default();
                format!("Waiting for {name} to go, held by {}", finalizers.join(", "))
            }
            // While the application ran, its schedule may have begun another snapshot.
            Step::Blocked(Obstacle::InUse(name))
                if record.order.as_ref().is_some_and(|it| it.scope.is_some()) && is_source(seen.claim(&name)?) =>
            {
                format!("Waiting for a snapshot or a clone of {name} to be made")
            }
            Step::Blocked(obstacle) => {
                return Ok(Outcome::Blocked(seen.failure(cluster, record, obstacle, pods).await?));
            }
        }))
    }

    /// The binder writes the volume first and the claim second. If one of its own writes to the volume conflicts, or its
    /// cache is behind, it drops the claim until its next pass over all claims, 15 s later, or until the claim changes.
    async fn nudge(&mut self, cluster: &Cluster, View { record, state, seen }: &View) -> Result<()> {
        let (since, nudges) = match &mut self.unbound {
            Some((before, since, nudges)) if before == state => (since, nudges),
            unbound => return Ok(_ = unbound.insert((state.clone(), Instant::now(), 0))),
        };
        if since.elapsed() < BINDING * 2_u32.pow(*nudges) {
            return Ok(());
        }
        (*since, *nudges) = (Instant::now(), (*nudges + 1).min(7));
        for step in &record.moves {
            let (Ok(claim), Ok(volume)) = (seen.claim(&step.to.name), seen.volume(&step.volume)) else { continue };
            if !is_bound(claim) && (claim.volume_name() == Some(&step.volume) || volume.is_bound_to(claim)) {
                let patch = json!({"metadata": {"annotations": {NUDGE: claim.metadata.resource_version}}});
                cluster.api::<Pvc>(claim.namespace()).patch_seen(&claim.metadata, patch).await?;
            }
        }
        Ok(())
    }

    /// One that the user may not read counts as gone: a claim without it is only left behind.
    async fn live_owners(&mut self, cluster: &Cluster, record: &Record) -> Result<Vec<String>> {
        let mut live = Vec::new();
        for Move { to, .. } in &record.moves {
            for owner in &to.owners {
                let why = match if_allowed(owners::is_alive(cluster, owner, &to.name.namespace).await)? {
                    Some(true) => {
                        live.push(owner.uid.clone());
                        continue;
                    }
                    Some(false) => "has been deleted since",
                    None => "may be gone, and you may not read it",
                };
                let owner = owners::title(owner);
                self.warnings.insert(format!("{owner} owned {} but {why}, so it is not made its owner again", to.name));
            }
        }
        Ok(live)
    }

    /// Returns what it did.
    async fn write(&mut self, cluster: &Cluster, record: &Record, seen: &Seen, write: Write) -> Result<String> {
        let volumes = cluster.api::<Pv>("");
        let step = |volume: &str| record.moves.iter().find(|step| step.volume == volume).context("no such move");
        Ok(match write {
            Write::Retain { volume, reserve_for } => {
                volumes.patch_seen(&seen.volume(&volume)?.metadata, retain(record, reserve_for.as_ref())?).await?;
                match reserve_for {
                    Some(name) => format!("Reserved volume {volume} for {name}"),
                    None => format!("Set volume {volume} to Retain"),
                }
            }
            Write::Mark(name) => {
                let patch = json!({"metadata": {"labels": {ROLE: Role::RollingBack}}});
                cluster.api::<Pvc>(&name.namespace).patch_seen(&seen.claim(&name)?.metadata, patch).await?;
                format!("Labelled {name}")
            }
            Write::Delete(name) => {
                cluster.api::<Pvc>(&name.namespace).delete(&seen.claim(&name)?.metadata).await?;
                format!("Deleted {name}, and kept its volume")
            }
            Write::Create { volume } => {
                let to = &step(&volume)?.to;
                cluster.api::<Pvc>(&to.name.namespace).untyped().ensure(&to.manifest(&volume).untyped()).await?;
                format!("Created {} for volume {volume}", to.name)
            }
            Write::Expand { volume } => {
                let Move { to, .. } = step(&volume)?;
                let size = to.expand_to.as_deref().unwrap_or_default();
                let patch = json!({"spec": {"resources": {"requests": {"storage": size}}}});
                match cluster.api::<Pvc>(&to.name.namespace).patch_seen(&seen.claim(&to.name)?.metadata, patch).await {
                    Err(Error::Forbidden(why)) if why.contains("exceeded quota") && self.expansions > 1 => {
                        self.expansions -= 1;
                        bail!(Error::Forbidden(why));
                    }
                    Err(Error::Forbidden(why) | Error::Other(why)) => {
                        self.expansions = 0;
                        self.warnings.insert(format!(
                            "{} has {}, and was not expanded to {size}: {why}",
                            to.name,
                            to.size()
                        ));
                    }
                    outcome => drop(outcome?),
                }
                format!("Asked for {size} for {}", to.name)
            }
            Write::Describe { volume, owners } => {
                let Move { to, .. } = step(&volume)?;
                let (claim, mut patch) = (seen.claim(&to.name)?, json!({}));
                if to.uid.as_deref() != Some(claim.uid()) {
                    let [labels, annotations] = to.missing_on(claim);
                    patch["metadata"] = json!({"labels": labels, "annotations": annotations});
                    if to.annotations.contains_key(PREVIOUS_UIDS) {
                        patch["metadata"]["annotations"][SUCCESSOR_UID] = claim.uid().into();
                    }
                    let known = [owners::all_of(&claim.metadata), &to.owners].concat();
                    let owners = owners.iter().filter_map(|uid| known.iter().find(|owner| owner.uid == *uid));
                    patch["metadata"]["ownerReferences"] = json!(Vec::from_iter(owners));
                    // A claim that somebody else has made is theirs to manage.
                    if managers::is_managed_by_us(&claim.metadata) {
                        patch["metadata"]["managedFields"] =
                            json!(managers::handed_back(&claim.metadata, &to.managers));
                    }
                }
                patch["metadata"]["labels"][ROLE] = json!(to.role);
                patch["metadata"]["annotations"][NUDGE] = Value::Null;
                cluster.api::<Pvc>(&to.name.namespace).patch_seen(&claim.metadata, patch).await?;
                self.described.insert(claim.uid().into());
                format!("Finished {}", to.name)
            }
            Write::Release { volume } => {
                let policy = record.final_policy(step(&volume)?);
                let patch = json!({
                    "metadata": {"labels": {ROLE: null}, "annotations": {RECORD: null}},
                    "spec": {"persistentVolumeReclaimPolicy": policy},
                });
                volumes.patch_seen(&seen.volume(&volume)?.metadata, patch).await?;
                format!("Set volume {volume} to {policy}")
            }
        })
    }

    fn state(&self, seen: &Seen) -> Result<State> {
        let volume = |volume: &Pv| {
            let claim = volume.claim_ref();
            let text = |field: &Option<String>| field.clone().unwrap_or_default();
            Ok(Volume {
                name: volume.name().into(),
                reclaim_policy: volume.reclaim_policy().into(),
                claim: claim.map(|claim| ClaimName { namespace: text(&claim.namespace), name: text(&claim.name) }),
                claim_uid: volume.claim_uid().map(String::from),
                is_recovered: claim.is_none_or(|claim| volume.claim_uid().is_none() && claim.kind.is_some()),
                phase: volume.phase(),
                is_terminating: volume.is_terminating(),
                record: Record::on(volume)?.map(Arc::new),
            })
        };
        let claim = |claim: &WholeClaim| {
            let name = ClaimName::of(claim);
            let mut templates = self.record.moves.iter().map(|step| &step.to).filter(|to| to.name == name);
            let size = quantity::bytes(claim.size());
            let wanted = templates.clone().find_map(|to| quantity::bytes(to.expand_to.as_ref()?));
            let is_described = self.described.contains(claim.uid()) || templates.all(|to| to.describes(claim));
            Claim {
                uid: claim.uid().into(),
                volume: claim.volume_name().map(String::from),
                is_bound: is_bound(claim),
                is_terminating: claim.is_terminating(),
                role: claim.role(),
                is_described: is_described && claim.annotation(NUDGE).is_none(),
                is_too_small: self.expansions > 0 && size < wanted,
                owners: owners::all_of(&claim.metadata).iter().map(|owner| owner.uid.clone()).collect(),
                is_in_use: is_source(claim),
                name,
            }
        };
        let volumes = seen.volumes.iter().map(volume).collect::<Result<_>>()?;
        Ok(State { volumes, claims: seen.claims.iter().map(claim).collect(), live_owners: Vec::new() })
    }
}

/// The patch of a volume for [`Write::Retain`].
pub fn retain(record: &Record, reserve_for: Option<&ClaimName>) -> Result<Value> {
    let mut patch = json!({
        "metadata": {
            "labels": {ROLE: Role::RollingBack},
            "annotations": {RECORD: serde_json::to_string(record)?, BOUND_BY_CONTROLLER: null},
        },
        "spec": {"persistentVolumeReclaimPolicy": RETAIN},
    });
    if let Some(ClaimName { namespace, name }) = reserve_for {
        // The binder adds the kind when it binds. Left out here, its presence shows later that a claim had the volume.
        patch["spec"]["claimRef"] =
            json!({"namespace": namespace, "name": name, "kind": null, "uid": null, "resourceVersion": null});
    }
    Ok(patch)
}

impl Seen {
    /// The volumes are read before and after the claims, so that they were as seen all the while.
    async fn read(cluster: &Cluster, record: &Record) -> Result<Seen> {
        let read_volumes = async || -> Result<Vec<Pv>> {
            let volumes = cluster.api::<Pv>("");
            Ok(try_join_all(record.moves.iter().map(|step| volumes.get(&step.volume)))
                .await?
                .into_iter()
                .flatten()
                .collect())
        };
        let mut volumes = read_volumes().await?;
        loop {
            let names = BTreeSet::from_iter(record.names()).into_iter();
            let claims = try_join_all(names.map(|name| cluster.whole_claim(&name.namespace, &name.name))).await?;
            let claims = claims.into_iter().flatten().collect();
            if std::mem::replace(&mut volumes, read_volumes().await?) == volumes {
                return Ok(Seen { volumes, claims });
            }
        }
    }

    fn volume(&self, name: &str) -> Result<&Pv> {
        self.volumes.iter().find(|volume| volume.name() == name).with_context(|| format!("volume {name} is gone"))
    }

    fn claim(&self, name: &ClaimName) -> Result<&WholeClaim> {
        self.claims.iter().find(|claim| ClaimName::of(claim) == *name).with_context(|| format!("{name} is gone"))
    }

    async fn failure(&self, cluster: &Cluster, record: &Record, obstacle: Obstacle, pods: &[Pod]) -> Result<Failure> {
        Ok(match obstacle {
            Obstacle::InUse(name) => in_use(cluster, self.claim(&name)?, pods).await?.context("it is in use")?,
            Obstacle::NameTaken(name) => {
                let volume = self.claim(&name)?.volume_name().unwrap_or_default();
                let advice =
                    "Stop what makes it, such as a StatefulSet or a GitOps sync. If it holds nothing that you need";
                let delete = Remedy::new(advice, format!("kubectl delete pvc/{} -n {}", name.name, name.namespace));
                let patch = json!({"spec": {"persistentVolumeReclaimPolicy": RETAIN}}).to_string();
                let keep = Remedy::new(
                    "That volume was not made for it, so first keep it from going with the PVC",
                    format!("kubectl patch {} --type=merge -p {}", quoted(&format!("pv/{volume}")), quoted(&patch)),
                );
                let claim = self.claim(&name)?;
                let keep = prove_volume(claim).err().map(|_| keep);
                let message = format!("somebody has made a new {name}, with volume {volume}");
                match filling::readers(cluster, claim).await? {
                    Readers::Some(why) => Failure::new(cluster, format!("{message}, and {why}"), []),
                    _ => Failure::new(cluster, message, keep.into_iter().chain([delete])),
                }
            }
            Obstacle::VolumeGone(volume) => Failure::new(cluster, format!("volume {volume} has been deleted"), []),
            Obstacle::VolumeTaken(volume, name) => {
                let seen = self.volume(&volume)?;
                let version = json!({"resourceVersion": seen.metadata.resource_version});
                let to = record.moves.iter().find(|step| step.volume == volume).map(|step| &step.to.name);
                let ClaimName { namespace, name: to } = to.context("no such move")?;
                let claim = json!({"namespace": namespace, "name": to, "uid": null, "kind": "PersistentVolumeClaim"});
                let patch = quoted(&json!({"metadata": version, "spec": {"claimRef": claim}}).to_string());
                let command = format!("kubectl patch {} --type=merge -p {patch}", quoted(&format!("pv/{volume}")));
                let advice = "No PVC has it, so reserve it for the swap again";
                let back = (seen.phase() != VolumePhase::Bound).then(|| Remedy::new(advice, command));
                Failure::new(cluster, format!("somebody gave volume {volume} to {name}"), back)
            }
        })
    }
}
