//! Makes a new PVC from a snapshot, or one from each member of a group.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use api::VolumeSnapshot;
use api::origin::Origin;
use kube::core::ObjectMeta;
use serde_json::{Value, json};

use crate::cluster::manifest::{json, typed, without_nulls};
use crate::cluster::storage::{ClaimExt, Pvc};
use crate::cluster::{Cluster, ObjectExt, if_allowed};
use crate::commands::rollback::{ClaimName, Member, Order, Rollback, Unfinished};
use crate::domain::binding::{awaits_consumer, prove_volume, provisioner, refuse_free_volumes};
use crate::domain::change::{Change, ChangeSet, Notice};
use crate::domain::managers;
use crate::domain::scratch::{Extras, PodOptions, Scratch};
use crate::domain::secrets::{self, Fate};
use crate::domain::selection::{NoSnapshot, Selection, claim_of};
use crate::domain::source::{DataSource, Overrides};
use crate::support::failure::Failure;
use crate::support::name;
use crate::support::poll::{Poll, Polled, TimedOut};
use crate::support::shell::quoted;
use snapshot_core::api::Kind;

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
            let source = DataSource::read(cluster, &snapshot).await?;
            manifests.push(self.manifest(cluster, &source, &snapshot, &claim, &mut set.notices).await?);
            if !source.snapshot.is_ready() {
                let id = &source.snapshot.meta.id;
                set.notices.push(Notice::Warning(format!("{id} is not ready; the PVC stays Pending until it is")));
            }
        }
        refuse_free_volumes(cluster, &manifests).await?;
        set.changes.extend(manifests.iter().map(|claim| Change::Create(Kind::Claim, without_nulls(json(claim)))));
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
                let source = DataSource::read_ready(cluster, snapshot).await?;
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
    ) -> Result<Vec<(VolumeSnapshot, ClaimName)>> {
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
        source: &DataSource,
        snapshot: &VolumeSnapshot,
        claim: &ClaimName,
        notices: &mut Vec<Notice>,
    ) -> Result<Pvc> {
        let exists = if_allowed(cluster.api::<Pvc>(&claim.namespace).get(&claim.name).await)?.flatten().is_some();
        ensure!(
            !exists,
            "{claim} already exists, and a restore never overwrites; choose another name for --to, or use rollback"
        );
        // Only a PVC that takes its source's place gets its labels and annotations. With them a copy would match the
        // source's selectors, and a GitOps tool would prune it.
        let is_comeback = claim_of(snapshot) == Some(&claim.name) && claim.namespace == snapshot.namespace();
        let old = if is_comeback { source.recorded.clone() } else { Origin::default() };
        let Extras { labels, annotations } = self.pod.extras.clone();
        let metadata = ObjectMeta {
            name: Some(claim.name.clone()),
            namespace: Some(claim.namespace.clone()),
            labels: Some(old.labels.into_iter().chain(labels).collect()),
            annotations: Some(old.annotations.into_iter().chain(annotations).collect()),
            ..ObjectMeta::default()
        };
        let mut manifest = Pvc { metadata, spec: Some(source.spec(cluster, &self.overrides, notices)?), status: None };
        secrets::provide(cluster, &mut manifest, &source.annotations(), Fate::Stays).await?;
        Ok(manifest)
    }
}

/// Makes the claim, leaves its fields to whoever will manage it, and sees that it gets no volume that exists.
pub(crate) async fn create_claim(cluster: &Cluster, manifest: &Value) -> Result<Value> {
    let claims = cluster.api::<Pvc>(&cluster.namespace);
    let created = claims.create(&typed(manifest)?).await?;
    let metadata = json!({"uid": created.uid(), "managedFields": managers::handed_back(&created.metadata, &[])});
    if_allowed(claims.patch(created.name(), &json!({"metadata": metadata})).await)?;
    let decided = async || -> Polled<Option<Pvc>> {
        let Some(claim) = if_allowed(claims.get(created.name()).await)?.flatten() else {
            return Ok(Break(None));
        };
        let is_decided =
            claim.volume_name().is_some() || provisioner(&claim).is_some() || awaits_consumer(cluster, &claim).await?;
        Ok(if is_decided { Break(Some(claim)) } else { Continue("Kubernetes has not taken it up".into()) })
    };
    match Poll::new(&(), BINDER).until("Provisioning", decided).await {
        Ok(Some(claim)) if claim.uid() == created.uid() => prove(cluster, &claim).await?,
        Err(error) if error.is::<TimedOut>() => {
            return Err(error.context(format!("PVC {} is made, but which volume it gets was not seen", created.name())));
        }
        outcome => drop(outcome?),
    }
    Ok(json(&created))
}

/// An error if a restored claim has somebody's volume, which is then given back.
pub(crate) async fn prove(cluster: &Cluster, claim: &Pvc) -> Result<()> {
    let Err(foreign) = prove_volume(claim) else { return Ok(()) };
    let run = Scratch::adopt(cluster, claim).await;
    let run = run.with_context(|| format!("{foreign}. Do not delete the PVC, as that can destroy the volume"))?;
    bail!(match run.remove(cluster, Poll::new(&(), BINDER)).await {
        Ok(_) => Failure::after(cluster, foreign.into(), "The volume was given back, and the PVC removed", []),
        Err(error) => Failure::after(cluster, foreign.into(), &format!("{error:#}"), [run.removal("To give it back")]),
    })
}
