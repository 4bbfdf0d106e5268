//! Makes a new PVC from a snapshot, or one for each member of a group or each PVC of an application.

use std::collections::BTreeSet;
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
use crate::commands::rollback::{ClaimName, Member, Order, Rollback, Scope, Target, Unfinished};
use crate::domain::application::Application;
use crate::domain::binding::{awaits_consumer, prove_volume, provisioner, refuse_free_volumes};
use crate::domain::change::{Change, ChangeSet, Notice};
use crate::domain::cuts::{self, When};
use crate::domain::managers;
use crate::domain::scratch::{Extras, PodOptions, Scratch};
use crate::domain::secrets::{self, Fate};
use crate::domain::selection::{NoSnapshot, Selection, claim_of, cut};
use crate::domain::source::{DataSource, Overrides};
use crate::support::failure::Failure;
use crate::support::name;
use crate::support::poll::{Poll, Polled, TimedOut};
use crate::support::time::local;
use snapshot_core::api::Kind;

pub use crate::domain::source::ALLOW_MODE_CHANGE;

/// The binder takes moments to choose between a volume that exists and a new one.
const BINDER: Duration = Duration::from_secs(20);

pub struct Request {
    pub subject: Subject,
    /// The PVC to make or, for several, the start of their names. Without it they are named as their sources were.
    pub to: Option<String>,
    pub overrides: Overrides,
    /// Its extras are for the new PVC too.
    pub pod: PodOptions,
    /// In another namespace: swaps the volume of a PVC that exists, and keeps the one that it had.
    pub replace: bool,
    pub force: bool,
    pub assume_paused: bool,
}

pub enum Subject {
    Snapshots(Selection),
    Application(Application, When),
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
        let (mut order, mut members, mut notices) = (self.order(), Vec::new(), Vec::new());
        let targets = self.targets_elsewhere(cluster, namespace, &unfinished, &mut order, &mut notices).await?;
        let pending = |claim: &ClaimName| unfinished.iter().find(|found| found.claim == *claim);
        let swap = targets.iter().find_map(|target| pending(&target.claim)?.record());
        for Target { claim, snapshot } in &targets {
            let found = pending(claim);
            if let Some(member) = Member::resume(cluster, found, snapshot.as_deref(), &order)? {
                members.push(member);
            } else if found.is_some() || swap.is_none() {
                let name = snapshot.as_deref().unwrap_or_default();
                let snapshot = cluster.api::<VolumeSnapshot>(&cluster.namespace).get(name).await?;
                let snapshot = snapshot.with_context(|| format!("snapshot {name} has been deleted"))?;
                members.push(self.member(cluster, &snapshot, claim, found, &order, &mut notices).await?);
            }
        }
        Rollback::new(cluster, members, notices).await
    }

    async fn targets_elsewhere(
        &self,
        cluster: &Cluster,
        namespace: &str,
        unfinished: &[Unfinished],
        order: &mut Order,
        notices: &mut Vec<Notice>,
    ) -> Result<Vec<Target>> {
        if let Some(scope) = &mut order.scope
            && let Some(targets) = scope.resume(cluster, namespace, unfinished, notices).await?
        {
            return Ok(targets);
        }
        let targets = match (self.targets(cluster, namespace, order, notices).await, &self.subject) {
            // A swap can go on without its snapshot.
            (Err(error), Subject::Snapshots(Selection::Named(target))) if error.is::<NoSnapshot>() => {
                let begun = unfinished.iter().filter(|it| it.claim.namespace == namespace && it.is_from(&target.name));
                return Some(Vec::from_iter(begun.map(Target::of))).filter(|all| !all.is_empty()).ok_or(error);
            }
            (targets, _) => targets?,
        };
        if let Some(scope) = order.scope.as_mut().filter(|_| self.replace) {
            let mut present = BTreeSet::from_iter(cluster.api::<Pvc>(namespace).names().await?);
            present.retain(|name| targets.iter().any(|(_, claim)| claim.name == *name));
            scope.find_workloads(cluster, namespace, &present).await?;
        }
        Ok(targets.into_iter().map(|(snapshot, claim)| Target { claim, snapshot: snapshot.metadata.name }).collect())
    }

    async fn member(
        &self,
        cluster: &Cluster,
        snapshot: &VolumeSnapshot,
        claim: &ClaimName,
        found: Option<&Unfinished>,
        order: &Order,
        notices: &mut Vec<Notice>,
    ) -> Result<Member> {
        if self.replace && cluster.api::<Pvc>(&claim.namespace).get(&claim.name).await?.is_some() {
            return Member::roll_back(cluster, claim, snapshot, found, order, notices).await;
        }
        let source = DataSource::read_ready(cluster, snapshot).await?;
        let manifest = self.manifest(cluster, &source, snapshot, claim, notices).await?;
        Member::new_claim(cluster, snapshot, &manifest, found, order).await
    }

    fn order(&self) -> Order {
        let scope = match &self.subject {
            Subject::Application(application, when) => Some(Scope::new(application.clone(), Some(when.clone()))),
            Subject::Snapshots(_) => None,
        };
        Order {
            overrides: self.overrides.clone(),
            pod: self.pod.clone(),
            prefix: self.to.clone(),
            scope,
            replace: self.replace,
            force: self.force,
            assume_paused: self.assume_paused,

            ..Order::default()
        }
    }

    /// Each snapshot, and the PVC to make of it. Notes a group in `order`.
    async fn targets(
        &self,
        cluster: &Cluster,
        namespace: &str,
        order: &mut Order,
        notices: &mut Vec<Notice>,
    ) -> Result<Vec<(VolumeSnapshot, ClaimName)>> {
        let snapshots = match &self.subject {
            Subject::Application(application, when) => {
                // That of an interrupted run, if there is one.
                let when = order.scope.as_ref().and_then(|scope| scope.when.as_ref()).unwrap_or(when);
                cuts::choose(cluster, &application.claims(cluster).await?, when, self.force, notices).await?
            }
            Subject::Snapshots(selection) => {
                let selected = selection.resolve(cluster).await?;
                order.group = selected.group.as_ref().map(|group| group.name().into());
                let place = (namespace != &*cluster.namespace).then_some(namespace);
                selected.ensure_unambiguous(cluster, |name| order.restore_command(name, self.to.as_deref(), place))?;
                selected.snapshots
            }
        };
        let (is_one_of_several, mut targets) = (order.group.is_some() || order.scope.is_some(), Vec::new());
        for snapshot in snapshots {
            let name = match (&self.to, claim_of(&snapshot)) {
                (Some(to), old) if is_one_of_several => format!("{to}-{}", old.unwrap_or(snapshot.name())),
                (Some(to), _) => to.clone(),
                (None, old) => {
                    old.with_context(|| format!("{} names no source PVC; pass --to", snapshot.name()))?.into()
                }
            };
            ensure!(name::name(&name).is_ok(), "{name} is too long for a PVC; pass a shorter --to");
            if !matches!(self.subject, Subject::Snapshots(Selection::Named(_))) {
                let (claim, cut) = (claim_of(&snapshot).unwrap_or_default(), local(cut(&snapshot)));
                notices.push(Notice::Note(format!("The snapshot of {claim} is {}, cut at {cut}", snapshot.name())));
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
            "{claim} already exists, and a restore never overwrites; choose another name for --to, or {}",
            if claim.namespace == snapshot.namespace() { "use rollback" } else { "pass --replace" }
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
