//! Reads the objects, asks the plan, and makes its write. It makes no choices.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::plan::{self, Claim, Obstacle, Phase, State, Step, Volume, Wait, Write};
use super::record::{ClaimName, Move, Peer, RECORD, RETAIN, Record, SWAPPED_WITH};
use super::users::{in_use, is_source};
use crate::cluster::json::Fields;
use crate::cluster::{CLAIMS, Cluster, Error, PODS, VOLUMES, if_allowed, storage};
use crate::domain::binding::BOUND_BY_CONTROLLER;
use crate::domain::diagnosis::Remedy;
use crate::domain::filling::{self, Readers};
use crate::domain::owners::Owner;
use crate::domain::provenance::{PREVIOUS_UIDS, SUCCESSOR_UID};
use crate::domain::role::{ROLE, Role};
use crate::domain::{managers, workload};
use crate::support::failure::Failure;
use crate::support::poll::{Poll, Polled, TimedOut};
use crate::support::quantity;
use crate::support::shell::quoted;

/// A swap takes about a dozen.
const MOST_WRITES: usize = 60;
/// A quota takes a moment to notice that the scratch claim is gone.
const MOST_EXPANSIONS: usize = 20;
/// How long a volume is given to grow before the command says that it has not.
const GROWTH: Duration = Duration::from_secs(30);

pub struct Swap {
    pub record: Record,
    is_stored: bool,
    wants_abort: bool,
    /// The UIDs of the claims that have been sent their template's metadata. A webhook may drop some of it.
    described: BTreeSet<String>,
    /// How often it may still ask for the claim's size.
    expansions: usize,
    pub warnings: BTreeSet<String>,
}

/// The members of a group pass each of these together.
#[derive(Clone, Copy, PartialEq)]
pub enum Milestone {
    Recorded,
    Arrived,
    Finished,
}

struct Seen {
    volumes: Vec<Value>,
    claims: Vec<Value>,
    pods: Vec<Value>,
}

impl Swap {
    pub fn begin(record: Record) -> Swap {
        Swap {
            record,
            is_stored: false,
            wants_abort: false,
            described: BTreeSet::new(),
            expansions: MOST_EXPANSIONS,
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
            let id = peers.iter().map(|peer| peer.volume.clone()).min().map(|id| (SWAPPED_WITH.into(), id));
            self.record.moves.iter_mut().take(1).for_each(|step| step.to.annotations.extend(id.clone()));
        }
    }

    pub async fn await_growth(&mut self, cluster: &Cluster, poll: Poll<'_>) -> Result<()> {
        let Some(step) = self.record.moves.first().filter(|_| self.expansions > 0) else { return Ok(()) };
        let Some(size) = &step.to.expand_to else { return Ok(()) };
        let grown = async || -> Polled<()> {
            let volume: Option<storage::Volume> = cluster.of(VOLUMES, "").read(&step.volume).await?;
            let has_grown = volume.is_some_and(|volume| Some(volume.spec.capacity.bytes()) >= quantity::bytes(size));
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

    pub async fn advance(&mut self, cluster: &Cluster, to: Milestone, poll: Poll<'_>) -> Result<()> {
        for _ in 0..MOST_WRITES {
            // The time limit is for each wait, so that a short one does not stop a swap that is going well.
            match poll.renewed().until("Swapping", async || self.step(cluster, to).await).await? {
                Some(done) => poll.observer.progress("Swapping", &done),
                None => return Ok(()),
            }
        }
        bail!("something, such as a webhook or a GitOps tool, keeps undoing the swap's writes")
    }

    /// Ends with the words for the write that it made, or with none at the milestone.
    async fn step(&mut self, cluster: &Cluster, to: Milestone) -> Polled<Option<String>> {
        let mut seen = Seen::read(cluster, &self.record).await?;
        let mut state = self.state(&seen)?;
        let volumes = |record: &Record| Vec::from_iter(record.moves.iter().map(|step| step.volume.clone()));
        let mut stored = state.volumes.iter().filter_map(|volume| volume.record.as_deref());
        ensure!(stored.all(|other| volumes(other) == volumes(&self.record)), "another rollback of it has begun");
        match state.record() {
            Some(stored) if stored.aborted && !self.wants_abort => bail!("somebody is taking this back"),
            Some(stored) => (self.record, self.is_stored) = (Record::clone(stored), true),
            None if !self.is_stored => {}
            None if self.record.aborted == self.wants_abort && plan::next(&self.record, &state) == Step::Arrived => {
                return Ok(Break(None));
            }
            None => bail!("another command has ended this rollback"),
        }
        let turns_back = self.wants_abort && !self.record.aborted;
        if to == Milestone::Recorded && self.is_stored && !turns_back {
            return Ok(Break(None));
        }
        let mut record = plan::with_findings(&self.record, &state);
        if let (Ok(claim), Some(incoming)) = (seen.claim(&record.claim), record.moves.first())
            && let Ok(incoming) = seen.volume(&incoming.volume)
        {
            record.catch_up(claim, incoming.text("/spec/capacity/storage"));
        }
        if turns_back {
            record = plan::abort(&record, &state);
        }

        let mut step = plan::next(&record, &state);
        // Pods are many, and matter only to a deletion.
        if let Step::Write(Write::Mark(_) | Write::Delete(_)) | Step::Wait(Wait::Deletion(_)) = step {
            for namespace in BTreeSet::from_iter(record.names().map(|name| &name.namespace)) {
                seen.pods.extend(cluster.of(PODS, namespace).list("").await?);
            }
            state = self.state(&seen)?;
            step = plan::next(&record, &state);
        }
        if step == Step::Arrived && to == Milestone::Finished {
            state.live_owners = self.live_owners(cluster, &record).await?;
        }
        let write = match step {
            Step::Write(write) => write,
            Step::Arrived => match plan::finish(&record, &state).filter(|_| to == Milestone::Finished) {
                Some(write) => write,
                None => return Ok(Break(None)),
            },
            Step::Wait(Wait::Reservation(volume)) => {
                return Ok(Continue(format!("Waiting for volume {volume} to be Available")));
            }
            Step::Wait(Wait::Binding(name)) => return Ok(Continue(format!("Waiting for {name} to be bound"))),
            Step::Wait(Wait::Deletion(name)) => {
                let finalizers = seen.claim(&name)?.items("/metadata/finalizers").iter().filter_map(Value::as_str);
                return Ok(Continue(format!(
                    "Waiting for {name} to go, held by {}",
                    Vec::from_iter(finalizers).join(", ")
                )));
            }
            Step::Blocked(obstacle) => bail!(seen.failure(cluster, &record, obstacle).await?),
        };
        let done = self.write(cluster, &record, &seen, write).await?;
        self.record = record;
        Ok(Break(Some(done)))
    }

    /// One that the user may not read counts as gone: a claim without it is only left behind.
    async fn live_owners(&mut self, cluster: &Cluster, record: &Record) -> Result<Vec<String>> {
        let mut live = Vec::new();
        for Move { to, .. } in &record.moves {
            for owner in &to.owners {
                let why = match if_allowed(owner.is_alive(cluster, &to.name.namespace).await)? {
                    Some(true) => {
                        live.push(owner.uid.clone());
                        continue;
                    }
                    Some(false) => "has been deleted since",
                    None => "may be gone, and you may not read it",
                };
                self.warnings.insert(format!("{owner} owned {} but {why}, so it is not made its owner again", to.name));
            }
        }
        Ok(live)
    }

    /// Returns what it did.
    async fn write(&mut self, cluster: &Cluster, record: &Record, seen: &Seen, write: Write) -> Result<String> {
        let volumes = cluster.of(VOLUMES, "");
        let step = |volume: &str| record.moves.iter().find(|step| step.volume == volume).context("no such move");
        Ok(match write {
            Write::Retain { volume, reserve_for } => {
                volumes.patch_seen(seen.volume(&volume)?, retain(record, reserve_for.as_ref())?).await?;
                match reserve_for {
                    Some(name) => format!("Reserved volume {volume} for {name}"),
                    None => format!("Set volume {volume} to Retain"),
                }
            }
            Write::Mark(name) => {
                let patch = json!({"metadata": {"labels": {ROLE: Role::RollingBack}}});
                cluster.of(CLAIMS, &name.namespace).patch_seen(seen.claim(&name)?, patch).await?;
                format!("Labelled {name}")
            }
            Write::Delete(name) => {
                cluster.of(CLAIMS, &name.namespace).delete(seen.claim(&name)?).await?;
                format!("Deleted {name}, and kept its volume")
            }
            Write::Create { volume } => {
                let to = &step(&volume)?.to;
                cluster.of(CLAIMS, &to.name.namespace).ensure(&to.manifest(&volume)).await?;
                format!("Created {} for volume {volume}", to.name)
            }
            Write::Expand { volume } => {
                let Move { to, .. } = step(&volume)?;
                let size = to.expand_to.as_deref().unwrap_or_default();
                let patch = json!({"spec": {"resources": {"requests": {"storage": size}}}});
                match cluster.of(CLAIMS, &to.name.namespace).patch_seen(seen.claim(&to.name)?, patch).await {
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
                    outcome => outcome?,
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
                    let known = [Owner::all_of(claim), to.owners.clone()].concat();
                    let owners = owners.iter().filter_map(|uid| known.iter().find(|owner| owner.uid == *uid));
                    patch["metadata"]["ownerReferences"] = json!(Vec::from_iter(owners));
                    // A claim that somebody else has made is theirs to manage.
                    if managers::is_with_us(claim) {
                        patch["metadata"]["managedFields"] = managers::handed_back(claim, &to.managers);
                    }
                }
                patch["metadata"]["labels"][ROLE] = json!(to.role);
                cluster.of(CLAIMS, &to.name.namespace).patch_seen(claim, patch).await?;
                self.described.insert(claim.uid().into());
                format!("Finished {}", to.name)
            }
            Write::Release { volume } => {
                let policy = record.final_policy(step(&volume)?);
                let patch = json!({
                    "metadata": {"labels": {ROLE: null}, "annotations": {RECORD: null}},
                    "spec": {"persistentVolumeReclaimPolicy": policy},
                });
                volumes.patch_seen(seen.volume(&volume)?, patch).await?;
                format!("Set volume {volume} to {policy}")
            }
        })
    }

    fn state(&self, seen: &Seen) -> Result<State> {
        let some = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let volume = |volume: &Value| {
            let claim = volume["spec"].get("claimRef");
            Ok(Volume {
                name: volume.name().into(),
                reclaim_policy: volume.text("/spec/persistentVolumeReclaimPolicy").into(),
                claim: claim.map(|claim| ClaimName::new(claim.text("/namespace"), claim.text("/name"))),
                claim_uid: some(volume.text("/spec/claimRef/uid")),
                is_recovered: claim.is_none_or(|claim| claim["uid"].is_null() && claim["kind"].is_string()),
                phase: match volume.text("/status/phase") {
                    "Bound" => Phase::Bound,
                    "Released" | "Failed" => Phase::Released,
                    _ => Phase::Available,
                },
                is_terminating: volume.is_terminating(),
                record: Record::on(volume)?.map(Arc::new),
            })
        };
        let claim = |claim: &Value| {
            let name = ClaimName::of(claim);
            let mut templates = self.record.moves.iter().map(|step| &step.to).filter(|to| to.name == name);
            let size = quantity::bytes(claim.text("/spec/resources/requests/storage"));
            let wanted = templates.clone().find_map(|to| quantity::bytes(to.expand_to.as_ref()?));
            let is_user = |pod: &Value| pod.namespace() == name.namespace && workload::uses(pod, &name.name);
            Claim {
                uid: claim.uid().into(),
                volume: some(claim.text("/spec/volumeName")),
                is_bound: claim["status"]["phase"] == "Bound",
                is_terminating: claim.is_terminating(),
                role: Role::of(claim),
                is_described: self.described.contains(claim.uid()) || templates.all(|to| to.describes(claim)),
                is_too_small: self.expansions > 0 && size < wanted,
                owners: Owner::all_of(claim).into_iter().map(|owner| owner.uid).collect(),
                is_in_use: is_source(claim) || seen.pods.iter().any(is_user),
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
        // With no kind, which the binder adds, and which so shows later that a claim has had the volume.
        patch["spec"]["claimRef"] =
            json!({"namespace": namespace, "name": name, "kind": null, "uid": null, "resourceVersion": null});
    }
    Ok(patch)
}

impl Seen {
    /// The volumes are read before and after the claims, so that they were as seen all the while.
    async fn read(cluster: &Cluster, record: &Record) -> Result<Seen> {
        let read_volumes = async || -> Result<Vec<Value>> {
            let mut volumes = Vec::new();
            for step in &record.moves {
                volumes.extend(cluster.of(VOLUMES, "").get(&step.volume).await?);
            }
            Ok(volumes)
        };
        let mut volumes = read_volumes().await?;
        loop {
            let mut claims = Vec::new();
            for name in BTreeSet::from_iter(record.names()) {
                claims.extend(cluster.of(CLAIMS, &name.namespace).get(&name.name).await?);
            }
            if std::mem::replace(&mut volumes, read_volumes().await?) == volumes {
                return Ok(Seen { volumes, claims, pods: Vec::new() });
            }
        }
    }

    fn volume(&self, name: &str) -> Result<&Value> {
        self.volumes.iter().find(|volume| volume.name() == name).with_context(|| format!("volume {name} is gone"))
    }

    fn claim(&self, name: &ClaimName) -> Result<&Value> {
        self.claims.iter().find(|claim| ClaimName::of(claim) == *name).with_context(|| format!("{name} is gone"))
    }

    async fn failure(&self, cluster: &Cluster, record: &Record, obstacle: Obstacle) -> Result<Failure> {
        Ok(match obstacle {
            Obstacle::InUse(name) => in_use(cluster, self.claim(&name)?, &self.pods).await?.context("it is in use")?,
            Obstacle::NameTaken(name) => {
                let volume = self.claim(&name)?.text("/spec/volumeName");
                let advice =
                    "Stop what makes it, such as a StatefulSet or a GitOps sync. If it holds nothing that you need";
                let delete = Remedy::new(advice, format!("kubectl delete pvc/{} -n {}", name.name, name.namespace));
                let patch = json!({"spec": {"persistentVolumeReclaimPolicy": RETAIN}}).to_string();
                let keep = Remedy::new(
                    "That volume was not made for it, so first keep it from going with the PVC",
                    format!("kubectl patch {} --type=merge -p {}", quoted(&format!("pv/{volume}")), quoted(&patch)),
                );
                let claim = storage::Claim::of(self.claim(&name)?)?;
                let keep = claim.prove_volume().err().map(|_| keep);
                let message = format!("somebody has made a new {name}, with volume {volume}");
                match filling::readers(cluster, &claim).await? {
                    Readers::Some(why) => Failure::new(cluster, format!("{message}, and {why}"), []),
                    _ => Failure::new(cluster, message, keep.into_iter().chain([delete])),
                }
            }
            Obstacle::VolumeGone(volume) => Failure::new(cluster, format!("volume {volume} has been deleted"), []),
            Obstacle::VolumeTaken(volume, name) => {
                let seen = self.volume(&volume)?;
                let version = json!({"resourceVersion": seen["metadata"]["resourceVersion"]});
                let to = record.moves.iter().find(|step| step.volume == volume).map(|step| &step.to.name);
                let ClaimName { namespace, name: to } = to.context("no such move")?;
                let claim = json!({"namespace": namespace, "name": to, "uid": null, "kind": "PersistentVolumeClaim"});
                let patch = quoted(&json!({"metadata": version, "spec": {"claimRef": claim}}).to_string());
                let command = format!("kubectl patch {} --type=merge -p {patch}", quoted(&format!("pv/{volume}")));
                let advice = "No PVC has it, so reserve it for the swap again";
                let back = (seen["status"]["phase"] != "Bound").then(|| Remedy::new(advice, command));
                Failure::new(cluster, format!("somebody gave volume {volume} to {name}"), back)
            }
        })
    }
}
