//! What must hold before a rollback changes anything.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::record::{ClaimName, Move, Record, Template};
use super::swap;
use super::users::{in_use, is_source};
use crate::cluster::json::Fields;
use crate::cluster::{CLAIMS, Cluster, Error, PODS, Resource, VOLUMES, if_allowed};
use crate::domain::change::Notice;
use crate::domain::diagnosis::Remedy;
use crate::domain::owners::Owner;
use crate::support::failure::Failure;
use crate::support::quantity;
use snapshot_core::api::Kind;

const QUOTAS: Resource = Resource("/api/v1", "resourcequotas");

/// A claim and the volume that it is bound to.
pub struct Bound {
    pub claim: Value,
    pub volume: Value,
}

impl Bound {
    pub async fn read(cluster: &Cluster, name: &ClaimName) -> Result<Bound> {
        let Some(claim) = cluster.of(CLAIMS, &name.namespace).get(&name.name).await? else {
            bail!(cluster.not_found(&Kind::Claim.within(&name.namespace.as_str().into(), name.name.as_str())).await);
        };
        ensure!(!claim.is_terminating(), "{name} is being deleted");
        let volume = cluster.of(VOLUMES, "").get(claim.text("/spec/volumeName")).await?;
        let is_its_own = |volume: &Value| volume["spec"]["claimRef"]["uid"] == claim.uid();
        let volume = volume.filter(|volume| claim["status"]["phase"] == "Bound" && is_its_own(volume));
        let volume = volume.with_context(|| format!("{name} is not bound to a volume"))?;
        ensure!(!volume.is_terminating(), "the volume of {name} is being deleted, and would go with the claim");
        ensure!(Record::on(&volume)?.is_none(), "the volume of {name} is part of an unfinished rollback");
        Ok(Bound { claim, volume })
    }

    /// Only if nothing uses it, as a deletion cannot be withdrawn.
    pub async fn unused(cluster: &Cluster, name: &ClaimName) -> Result<Bound> {
        let mut bound = Bound::read(cluster, name).await?;
        bound.outlives_its_users(cluster).await?;
        // The controller lets go of a PVC a moment after its snapshot has become ready.
        for _ in 0..30 {
            if is_source(&bound.claim) {
                tokio::time::sleep(Duration::from_millis(100)).await;
                bound = Bound::read(cluster, name).await?;
            }
        }
        let pods = cluster.of(PODS, &name.namespace).list("").await?;
        in_use(cluster, &bound.claim, &pods).await?.map_or(Ok(bound), |failure| Err(failure.into()))
    }

    /// A claim that belongs to a pod, as a generic ephemeral volume does, goes when that is stopped.
    async fn outlives_its_users(&self, cluster: &Cluster) -> Result<()> {
        let name = ClaimName::of(&self.claim);
        for owner in Owner::all_of(&self.claim) {
            let goes_with_it = match &*owner.kind {
                "Pod" if !owner.is_controller() => {
                    let pod = cluster.of(PODS, &name.namespace).get(&owner.name).await?;
                    pod.is_some_and(|pod| crate::domain::workload::uses(&pod, &name.name))
                }
                kind => matches!(kind, "Pod" | "VirtualMachineInstance"),
            };
            if goes_with_it {
                let copy = format!("{}-copy", name.name);
                let restore =
                    format!("kubectl volumesnapshot restore pvc/{} --to {copy} -n {}", name.name, name.namespace);
                let message = format!(
                    "{name} belongs to {owner}, and stopping that would delete it, so it cannot be rolled back"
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
        let (volume, reclaim_policy) = (self.volume.name().into(), self.reclaim_policy().into());
        Move { volume, reclaim_policy, from: Template::of(&self.claim), to }
    }

    pub fn capacity(&self) -> &str {
        self.volume.text("/spec/capacity/storage")
    }

    pub fn reclaim_policy(&self) -> &str {
        self.volume.text("/spec/persistentVolumeReclaimPolicy")
    }

    /// What may get in the way of deleting the claim and making it again.
    pub fn warnings(&self) -> Vec<Notice> {
        let (name, metadata) = (ClaimName::of(&self.claim), &self.claim["metadata"]);
        let keys = ["labels", "annotations"].map(|field| metadata[field].as_object());
        let tools = ["argocd.argoproj.io/", "kustomize.toolkit.fluxcd.io/", "helm.toolkit.fluxcd.io/"];
        let is_synced =
            keys.iter().flatten().flat_map(|map| map.keys()).any(|key| tools.iter().any(|tool| key.starts_with(tool)));
        let finalizers = self.claim.items("/metadata/finalizers").iter().filter_map(Value::as_str);
        let others = Vec::from_iter(finalizers.filter(|finalizer| *finalizer != "kubernetes.io/pvc-protection"));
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
pub async fn admission(cluster: &Cluster, record: &Record, held: Option<&Bound>) -> Result<()> {
    let (volumes, patch) = (cluster.of(VOLUMES, "").dry_run(), swap::retain(record, None)?);
    for step in &record.moves {
        // A volume that is yet to be made is not found, but only by those who may patch it.
        match volumes.patch(&step.volume, &patch).await {
            Err(Error::Missing(_)) => {}
            outcome => outcome?,
        }
        let is_same_quota = step.from.name.namespace == step.to.name.namespace;
        for owner in &step.to.owners {
            let why = || format!("{owner} owns {}, and is written back only if it is seen to exist", step.to.name);
            owner.is_alive(cluster, &step.to.name.namespace).await.with_context(why)?;
        }
        let mut claim = step.to.manifest(&step.volume);
        claim["metadata"]["ownerReferences"] = serde_json::json!(step.to.owners);
        match cluster.of(CLAIMS, &step.to.name.namespace).dry_run().ensure(&claim).await {
            Err(Error::Forbidden(message)) if is_same_quota && message.contains("exceeded quota") => {}
            outcome => outcome?,
        }
    }
    if let Some(Bound { claim, .. }) = held {
        let claims = cluster.of(CLAIMS, claim.namespace()).dry_run();
        claims.patch(claim.name(), &serde_json::json!({})).await?;
        claims.delete(&serde_json::json!({"metadata": {"name": claim.name()}})).await?;
    }
    Ok(())
}

/// The fields that the swap changes though a manifest sets them, and that cannot be changed back. A tool that applies
/// that manifest would fail for ever or, told to force, delete the claim.
pub fn contested_fields(record: &Record) -> Option<String> {
    let [incoming, Move { from: old, .. }] = &record.moves[..] else { return None };
    let new = incoming.to.manifest(&incoming.volume);
    let mut changed = vec!["volumeName", "storageClassName", "dataSource", "dataSourceRef"];
    changed.retain(|field| old.spec[field] != new["spec"][field]);
    old.managers.iter().filter(|manager| manager.applies()).find_map(|manager| {
        let field = changed.iter().find(|field| manager.has_spec_field(field))?;
        Some(format!(
            "{} sets spec.{field} of {} from a manifest, and this changes it: the next apply would fail or, if forced, \
             delete the PVC",
            manager.manager, old.name
        ))
    })
}

/// Whether all of these new claims fit into their namespace's quotas together.
pub async fn quota(cluster: &Cluster, namespace: &str, claims: &[&Value]) -> Result<()> {
    let bytes = |amount: &Value| amount.as_str().and_then(quantity::bytes).unwrap_or_default();
    let charge = |resource: &str, claim: &Value| {
        let of_class = format!("{}.storageclass.storage.k8s.io/", claim.text("/spec/storageClassName"));
        match resource.strip_prefix(&of_class).unwrap_or(resource) {
            "persistentvolumeclaims" | "count/persistentvolumeclaims" => 1,
            "requests.storage" => bytes(&claim["spec"]["resources"]["requests"]["storage"]),
            _ => 0,
        }
    };
    let quotas = if_allowed(cluster.of(QUOTAS, namespace).list("").await)?.unwrap_or_default();
    for quota in quotas.iter().filter(|quota| quota["spec"]["scopeSelector"].is_null()) {
        for (resource, limit) in quota["status"]["hard"].as_object().into_iter().flatten() {
            let needed = claims.iter().map(|claim| charge(resource, claim)).fold(0, u64::saturating_add);
            let used = &quota["status"]["used"][resource];
            ensure!(
                needed == 0 || needed.saturating_add(bytes(used)) <= bytes(limit),
                "ResourceQuota {} has no room for {} more PVC: of {resource}, {} of {} are used; raise it",
                quota.name(),
                claims.len(),
                used.text(""),
                limit.text(""),
            );
        }
    }
    for claim in claims {
        cluster.of(CLAIMS, namespace).dry_run().ensure(claim).await?;
    }
    Ok(())
}
