//! What must be true before a rollback changes anything.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{Pod, ResourceQuota};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::order::Order;
use super::record::{ClaimName, Move, Record, Template};
use super::swap;
use super::users::{in_use, is_source};
use crate::cluster::storage::{ClaimExt, Pv, Pvc, VolumeExt, WholeClaim, is_bound};
use crate::cluster::{Cluster, Error, ObjectExt, if_allowed};
use crate::domain::application::WorkloadName;
use crate::domain::change::Notice;
use crate::domain::diagnosis::Remedy;
use crate::domain::{managers, owners, workload};
use crate::support::failure::Failure;
use crate::support::quantity;
use snapshot_core::api::Kind;

/// A claim and the volume that it is bound to.
pub struct Bound {
    pub claim: WholeClaim,
    pub volume: Pv,
}

impl Bound {
    pub async fn read(cluster: &Cluster, name: &ClaimName) -> Result<Bound> {
        let Some(claim) = cluster.whole_claim(&name.namespace, &name.name).await? else {
            bail!(cluster.not_found(&Kind::Claim.within(&name.namespace.as_str().into(), name.name.as_str())).await);
        };
        ensure!(!claim.is_terminating(), "{name} is being deleted");
        let volume = cluster.api::<Pv>("").get(claim.volume_name().unwrap_or_default()).await?;
        let volume = volume.filter(|volume| is_bound(&claim) && volume.is_bound_to(&claim));
        let volume = volume.with_context(|| format!("{name} is not bound to a volume"))?;
        ensure!(!volume.is_terminating(), "the volume of {name} is being deleted, and would go with the claim");
        ensure!(Record::on(&volume)?.is_none(), "the volume of {name} is part of an unfinished rollback");
        Ok(Bound { claim, volume })
    }

    /// Only if nothing uses it but these workloads, as a deletion cannot be withdrawn.
    pub async fn unused(cluster: &Cluster, name: &ClaimName, stopped: &[WorkloadName]) -> Result<Bound> {
        let mut bound = Bound::read(cluster, name).await?;
        bound.outlives_its_users(cluster).await?;
        // The controller lets go of a PVC a moment after its snapshot has become ready.
        for _ in 0..30 {
            if is_source(&bound.claim) {
                tokio::time::sleep(Duration::from_millis(100)).await;
                bound = Bound::read(cluster, name).await?;
            }
        }
        let mut pods = cluster.api::<Pod>(&name.namespace).list("").await?;
        for workload in stopped {
            let workload = workload.read(cluster, &name.namespace).await?;
            pods.retain(|pod| !workload.as_ref().is_some_and(|workload| workload.owns(pod)));
        }
        in_use(cluster, &bound.claim, &pods).await?.map_or(Ok(bound), |failure| Err(failure.into()))
    }

    /// A claim that belongs to a pod, as a generic ephemeral volume does, goes when that is stopped.
    async fn outlives_its_users(&self, cluster: &Cluster) -> Result<()> {
        let name = ClaimName::of(&self.claim);
        for owner in owners::all_of(&self.claim.metadata) {
            let goes_with_it = match &*owner.kind {
                "Pod" if owner.controller != Some(true) => {
                    let pod = cluster.api::<Pod>(&name.namespace).get(&owner.name).await?;
                    pod.is_some_and(|pod| workload::uses(&pod, &name.name))
                }
                kind => matches!(kind, "Pod" | "VirtualMachineInstance"),
            };
            if goes_with_it {
                let copy = format!("{}-copy", name.name);
                let restore =
                    format!("kubectl volumesnapshot restore pvc/{} --to {copy} -n {}", name.name, name.namespace);
                let message = format!(
                    "{name} belongs to {}, and stopping that would delete it, so it cannot be rolled back",
                    owners::title(owner)
                );
                bail!(Failure::new(
                    cluster,
                    message,
                    [Remedy::new("Restore its latest snapshot into another PVC", restore)]
                ));
            }
        }
        Ok(())
    }

    pub fn move_to(&self, to: Template) -> Move {
        let (volume, reclaim_policy) = (self.volume.name().into(), self.volume.reclaim_policy().into());
        Move { volume, reclaim_policy, from: Template::of(&self.claim), to }
    }

    /// What may get in the way of deleting the claim and making it again.
    pub fn warnings(&self, order: &Order) -> Vec<Notice> {
        let name = ClaimName::of(&self.claim);
        let mut keys = self.claim.labels().keys().chain(self.claim.annotations().keys());
        let tools = ["argocd.argoproj.io/", "kustomize.toolkit.fluxcd.io/", "helm.toolkit.fluxcd.io/"];
        // The tools that manage a workload which is stopped have been seen to be paused.
        let is_synced = order.workloads().is_empty() && keys.any(|key| tools.iter().any(|tool| key.starts_with(tool)));
        let mut others = self.claim.metadata.finalizers.clone().unwrap_or_default();
        others.retain(|finalizer| finalizer != "kubernetes.io/pvc-protection");
        [
            is_synced.then(|| format!("a GitOps tool manages {name}; pause its sync, or it may start the pods again")),
            (!others.is_empty()).then(|| format!("the swap will wait for {} to let go of {name}", others.join(", "))),
        ]
        .into_iter()
        .flatten()
        .map(Notice::Warning)
        .collect()
    }
}

/// Has the server try each kind of write of a swap, so that RBAC and webhooks refuse now and not halfway. Quota is
/// left to [`quota`], as a swap deletes each claim before it makes another.
pub async fn admission(cluster: &Cluster, record: &Record, current: Option<&Bound>) -> Result<()> {
    let (volumes, patch) = (cluster.api::<Pv>("").dry_run(), swap::retain(record, None)?);
    for step in &record.moves {
        // A volume that is yet to be made is not found, but only by those who may patch it.
        match volumes.patch(&step.volume, &patch).await {
            Err(Error::Missing(_)) => {}
            outcome => drop(outcome?),
        }
        let is_same_quota = step.from.name.namespace == step.to.name.namespace;
        for owner in &step.to.owners {
            let why = || {
                format!(
                    "{} owns {}, and is written back only if it is seen to exist",
                    owners::title(owner),
                    step.to.name
                )
            };
            owners::is_alive(cluster, owner, &step.to.name.namespace).await.with_context(why)?;
        }
        let mut claim = step.to.manifest(&step.volume).untyped();
        claim.metadata.owner_references = Some(step.to.owners.clone());
        match cluster.api::<Pvc>(&step.to.name.namespace).untyped().dry_run().ensure(&claim).await {
            Err(Error::Forbidden(message)) if is_same_quota && message.contains("exceeded quota") => {}
            outcome => outcome?,
        }
    }
    if let Some(Bound { claim, .. }) = current {
        let claims = cluster.api::<Pvc>(claim.namespace()).dry_run();
        claims.patch(claim.name(), &serde_json::json!({})).await?;
        claims.try_delete(claim.name()).await?;
    }
    Ok(())
}

/// The fields that the swap changes though a manifest sets them, and that cannot be changed back. A tool that applies
/// that manifest would fail for ever or, told to force, delete the claim.
pub fn contested_fields(record: &Record) -> Option<String> {
    let [incoming, Move { from: old, .. }] = &record.moves[..] else { return None };
    let (was, new) = (old.spec.typed(), incoming.to.spec.typed());
    let fields = [
        ("volumeName", true),
        ("storageClassName", was.storage_class_name != new.storage_class_name),
        ("dataSource", was.data_source != new.data_source),
        ("dataSourceRef", was.data_source_ref != new.data_source_ref),
    ];
    old.managers.iter().filter(|manager| managers::applies(manager)).find_map(|manager| {
        let (field, _) = fields.iter().find(|(field, changes)| *changes && managers::has_spec_field(manager, field))?;
        Some(format!(
            "{} sets spec.{field} of {} from a manifest, and this changes it: the next apply would fail or, if forced, \
             delete the PVC",
            managers::name(manager),
            old.name
        ))
    })
}

/// Whether all of these new claims fit into their namespace's quotas together.
pub async fn quota(cluster: &Cluster, namespace: &str, claims: &[Pvc]) -> Result<()> {
    let bytes = |amount: &str| quantity::bytes(amount).unwrap_or_default();
    let charge = |resource: &str, claim: &Pvc| {
        let of_class = format!("{}.storageclass.storage.k8s.io/", claim.class_name());
        match resource.strip_prefix(&of_class).unwrap_or(resource) {
            "persistentvolumeclaims" | "count/persistentvolumeclaims" => 1,
            "requests.storage" => bytes(claim.size()),
            _ => 0,
        }
    };
    let quotas = if_allowed(cluster.api::<ResourceQuota>(namespace).list("").await)?.unwrap_or_default();
    for quota in quotas.iter().filter(|quota| quota.spec.as_ref().is_none_or(|spec| spec.scope_selector.is_none())) {
        let Some(status) = &quota.status else { continue };
        for (resource, Quantity(limit)) in status.hard.iter().flatten() {
            let needed = claims.iter().map(|claim| charge(resource, claim)).fold(0, u64::saturating_add);
            let used = status.used.as_ref().and_then(|used| used.get(resource)).map_or("0", |Quantity(used)| used);
            ensure!(
                needed == 0 || needed.saturating_add(bytes(used)) <= bytes(limit),
                "ResourceQuota {} has no room for {} more PVC: of {resource}, {used} of {limit} are used; raise it",
                quota.name(),
                claims.len(),
            );
        }
    }
    for claim in claims {
        cluster.api::<Pvc>(namespace).dry_run().ensure(claim).await?;
    }
    Ok(())
}
