//! Makes a new PVC from a snapshot, or one from each member of a group.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::cluster::json::Fields;
use crate::cluster::manifest::{Metadata, manifest};
use crate::cluster::storage::Claim;
use crate::cluster::{CLAIMS, Cluster, if_allowed};
use crate::commands::rollback::{ClaimName, Member, Order, Rollback, Unfinished};
use crate::domain::binding::refuse_free_volumes;
use crate::domain::change::{Change, ChangeSet, Notice};
use crate::domain::managers;
use crate::domain::scratch::{PodOptions, Scratch};
use crate::domain::secrets::{self, Fate};
use crate::domain::source::{NoSnapshot, Overrides, Selection, Source, claim_of};
use crate::support::failure::Failure;
use crate::support::name;
use crate::support::poll::{Poll, Polled, TimedOut};
use crate::support::shell::quoted;
use snapshot_core::api::{GroupApiVersion, Kind};

pub use crate::domain::source::ALLOW_MODE_CHANGE;

/// The binder takes moments to choose between a volume that exists and a new one.
const BINDER: Duration = Duration::from_secs(20);

pub struct Request {
    pub snapshot: Selection,
    /// The PVC to make or, for a group, the start of their names. Without it they are named as their sources were.
    pub to: Option<String>,
    pub overrides: Overrides,
    /// Its extras are for the new PVC too.
    pub pod: PodOptions,
}

impl Request {
    pub async fn prepare(&self, cluster: &Cluster) -> Result<ChangeSet> {
        let (mut set, mut manifests) = (ChangeSet::default(), Vec::new());
        for (snapshot, claim) in self.targets(cluster, &cluster.namespace, &mut self.order(), &mut set.notices).await? {
            let source = Source::read(cluster, &snapshot).await?;
            manifests.push(self.manifest(cluster, &source, &snapshot, &claim, &mut set.notices).await?);
            if !source.snapshot.is_ready() {
                let id = &source.snapshot.meta.id;
                set.notices.push(Notice::Warning(format!("{id} is not ready; the PVC stays Pending until it is")));
            }
        }
        refuse_free_volumes(cluster, &Vec::from_iter(&manifests)).await?;
        set.changes.extend(manifests.into_iter().map(|manifest| Change::Create(Kind::Claim, manifest)));
        Ok(set)
    }

    /// Restores beside the snapshot and then moves the volume, as a rollback does. So no second content ever names
    /// the backend's snapshot.
    pub async fn prepare_elsewhere(&self, cluster: &Cluster, namespace: &str) -> Result<Rollback> {
        let unfinished = Unfinished::all(cluster).await?;
        let (mut members, mut notices) = (Vec::new(), Vec::new());
        let mut order = self.order();
        let targets = match (self.targets(cluster, namespace, &mut order, &mut notices).await, &self.snapshot) {
            // To go on with a swap takes no snapshot.
            (Err(error), Selection::Named(target)) if error.is::<NoSnapshot>() => {
                for found in unfinished.iter().filter(|it| it.claim.namespace == namespace && it.is_from(&target.name))
                {
                    members.extend(Member::resume(cluster, Some(found), found.snapshot(), &order)?);
                }
                return if members.is_empty() { Err(error) } else { Rollback::new(cluster, members, notices).await };
            }
            (targets, _) => targets?,
        };
        let pending = |claim: &ClaimName| unfinished.iter().find(|found| found.claim == *claim);
        let is_moving = targets.iter().any(|(_, claim)| pending(claim).is_some_and(Unfinished::is_swapping));
        for (snapshot, claim) in &targets {
            let found = pending(claim);
            if let Some(member) = Member::resume(cluster, found, Some(snapshot.name()), &order)? {
                members.push(member);
            } else if found.is_some() || !is_moving {
                let source = Source::read_ready(cluster, snapshot).await?;
                let manifest = self.manifest(cluster, &source, snapshot, claim, &mut notices).await?;
                members.push(Member::new_claim(cluster, snapshot, &manifest, found, &order).await?);
            }
        }
        Rollback::new(cluster, members, notices).await
    }

    fn order(&self) -> Order {
        Order { overrides: self.overrides.clone(), pod: self.pod.clone(), prefix: self.to.clone(), ..Order::default() }
    }

    /// Each snapshot, and the PVC to make of it. Notes a group in `order`.
    async fn targets(
        &self,
        cluster: &Cluster,
        namespace: &str,
        order: &mut Order,
        notices: &mut Vec<Notice>,
    ) -> Result<Vec<(Value, ClaimName)>> {
        let selected = self.snapshot.resolve(cluster).await?;
        order.group = selected.group.as_ref().map(|group| group.name().into());
        let to = self.to.as_ref().map(|to| format!(" --to {}", quoted(to))).unwrap_or_default();
        let place =
            if namespace == &*cluster.namespace { String::new() } else { format!(" --to-namespace {namespace}") };
        let flags = order.flags();
        selected
            .ensure_unambiguous(cluster, |name| format!("kubectl volumesnapshot restore {name}{to}{place}{flags}"))?;
        let mut targets = Vec::new();
        for snapshot in selected.snapshots {
            let name = match (&self.to, claim_of(&snapshot)) {
                (Some(to), old) if selected.group.is_some() => format!("{to}-{}", old.unwrap_or(snapshot.name())),
                (Some(to), _) => to.clone(),
                (None, old) => {
                    old.with_context(|| format!("{} names no source PVC; pass --to", snapshot.name()))?.into()
                }
            };
            ensure!(name::name(&name).is_ok(), "{name} is too long for a PVC; pass a shorter --to");
            if let Selection::Latest(claim) = &self.snapshot {
                notices.push(Notice::Note(format!("The latest ready snapshot of {claim} is {}", snapshot.name())));
            }
            targets.push((snapshot, ClaimName::new(namespace, &name)));
        }
        Ok(targets)
    }

    async fn manifest(
        &self,
        cluster: &Cluster,
        source: &Source,
        snapshot: &Value,
        claim: &ClaimName,
        notices: &mut Vec<Notice>,
    ) -> Result<Value> {
        let exists = if_allowed(cluster.of(CLAIMS, &claim.namespace).get(&claim.name).await)?.flatten().is_some();
        ensure!(
            !exists,
            "{claim} already exists, and a restore never overwrites; choose another name for --to, or use rollback"
        );
        // A copy beside its source must not get them: it would match its selectors, and a GitOps tool would prune it.
        let is_comeback = claim_of(snapshot) == Some(&claim.name) && claim.namespace == snapshot.namespace();
        let old_labels = source.recorded.labels.clone().into_iter().filter(|_| is_comeback);
        let metadata = Metadata {
            name: Some(claim.name.clone()),
            namespace: Some(claim.namespace.clone()),
            labels: old_labels.chain(self.pod.extras.labels.clone()).collect(),
            generate_name: None,
        };
        let spec = source.spec(cluster, &self.overrides, notices)?;
        let old_annotations = source.recorded.annotations.clone().into_iter().filter(|_| is_comeback);
        let mut metadata = metadata.to_json();
        metadata["annotations"] = old_annotations.chain(self.pod.extras.annotations.clone()).collect();
        let mut manifest = manifest(Kind::Claim, GroupApiVersion::default(), metadata, spec);
        secrets::provide(cluster, &mut manifest, &source.annotations(), Fate::Stays).await?;
        Ok(manifest)
    }
}

/// Makes the claim, leaves its fields to whoever will manage it, and sees that it gets no volume that exists.
pub(crate) async fn create_claim(cluster: &Cluster, manifest: &Value) -> Result<Value> {
    let claims = cluster.of(CLAIMS, &cluster.namespace);
    let created = claims.create(manifest).await?;
    let metadata = json!({"uid": created.uid(), "managedFields": managers::handed_back(&created, &[])});
    if_allowed(claims.patch(created.name(), &json!({"metadata": metadata})).await)?;
    let decided = async || -> Polled<Option<Claim>> {
        let Some(claim) = if_allowed(claims.read::<Claim>(created.name()).await)?.flatten() else {
            return Ok(Break(None));
        };
        let is_decided =
            claim.spec.volume_name.is_some() || claim.is_with_provisioner() || claim.awaits_consumer(cluster).await?;
        Ok(if is_decided { Break(Some(claim)) } else { Continue("Kubernetes has not taken it up".into()) })
    };
    match Poll::new(&(), BINDER).until("Provisioning", decided).await {
        Ok(Some(claim)) if claim.metadata.uid == created.uid() => prove(cluster, &claim).await?,
        Err(error) if error.is::<TimedOut>() => {
            return Err(error.context(format!("PVC {} is made, but which volume it gets was not seen", created.name())));
        }
        outcome => drop(outcome?),
    }
    Ok(created)
}

/// An error if a restored claim has somebody's volume, which is then given back.
pub(crate) async fn prove(cluster: &Cluster, claim: &Claim) -> Result<()> {
    let Err(foreign) = claim.prove_volume() else { return Ok(()) };
    let run = Scratch::adopt(cluster, claim).await;
    let run = run.with_context(|| format!("{foreign}. Do not delete the PVC, as that can destroy the volume"))?;
    bail!(match run.remove(cluster, Poll::new(&(), BINDER)).await {
        Ok(_) => Failure::after(cluster, foreign.into(), "The volume was given back, and the PVC removed", []),
        Err(error) => Failure::after(cluster, foreign.into(), &format!("{error:#}"), [run.removal("To give it back")]),
    })
}
