//! Takes a snapshot of each of some PVCs, or a group snapshot of them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use api::origin::Origin;
use api::{GroupSource, GroupSpec, GroupVersion, SnapshotSource, SnapshotSpec};
use api::{VolumeGroupSnapshot, VolumeSnapshot, VolumeSnapshotContent};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, ResourceQuota};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::Resource;
use kube::core::ObjectMeta;
use serde::Serialize;

use crate::cluster::manifest::json;
use crate::cluster::{Cluster, ObjectExt, if_allowed};
use crate::domain::change::{Change, ChangeSet, Notice};
use crate::domain::cuts;
use crate::domain::diagnosis::{Forecast, Remedy, Verdict};
use crate::domain::provenance::{Histories, History};
use crate::domain::survey::{Survey, draft};
use crate::support::{name, quantity};
use snapshot_core::api::text::some_of;
use snapshot_core::api::{Class, Family, Kind, Snapshot};
use snapshot_core::plan::{Cause, Reason};

const SNAPSHOT: Kind = Kind::Snapshot(Family::Single);
const GROUP: Kind = Kind::Snapshot(Family::Group);

pub struct Request {
    pub metadata: ObjectMeta,
    pub subject: Subject,
    pub class: Option<String>,
    /// Turns each refusal into a warning.
    pub force: bool,
}

/// What to take snapshots of.
pub enum Subject {
    /// One PVC's snapshot gets the plain name. Those of several are named `NAME-PVC`.
    Claims(BTreeSet<String>),
    /// The PVCs that match a label selector, or all. However many they are, the snapshots are named `NAME-PVC`.
    Selected(Option<String>),
    /// A content that was made for this snapshot.
    Content(String),
}

pub struct GroupRequest {
    pub metadata: ObjectMeta,
    pub selector: LabelSelector,
    pub class: Option<String>,
    /// Turns each refusal into a warning.
    pub force: bool,
}

impl Request {
    /// Unchecked, for a dry run without a cluster. None if only the cluster knows the PVCs.
    pub fn manifests(&self) -> Option<Result<Vec<VolumeSnapshot>>> {
        Some(match &self.subject {
            Subject::Content(name) => {
                let source = SnapshotSource { volume_snapshot_content_name: Some(name.clone()), ..Default::default() };
                Ok(vec![self.manifest(self.metadata.clone(), source)])
            }
            Subject::Claims(claims) => claims.iter().map(|claim| self.manifest_for(claim, claims.len() > 1)).collect(),
            Subject::Selected(_) => return None,
        })
    }

    /// Checks every snapshot, so that one that would be refused keeps all from being made.
    pub async fn prepare(&self, cluster: &Cluster) -> Result<ChangeSet> {
        let mut notices = Vec::new();
        let mut manifests = match self.manifests() {
            Some(manifests) => manifests?,
            None => self.select(cluster, &mut notices).await?,
        };
        let mut obstacles = Vec::new();
        for manifest in &mut manifests {
            let (snapshot, survey) = survey(cluster, SNAPSHOT, manifest).await?;
            obstacles.extend(obstacle(cluster, &snapshot, &survey, &mut notices).await);
            record_origin(cluster, manifest, &mut notices).await?;
        }
        refuse(obstacles, self.force, &mut notices)?;
        if manifests.len() > 1 {
            let set = format!("{:016x}", fastrand::u64(..));
            manifests.iter_mut().for_each(|manifest| manifest.annotate(cuts::SET, &set));
            check_admission(cluster, &manifests).await.context("nothing was created")?;
        }
        let changes = manifests.iter().map(|manifest| Change::Create(SNAPSHOT, json(manifest))).collect();
        Ok(ChangeSet { changes, notices })
    }

    async fn select(&self, cluster: &Cluster, notices: &mut Vec<Notice>) -> Result<Vec<VolumeSnapshot>> {
        let selector = if let Subject::Selected(selector) = &self.subject { selector } else { &None };
        let none = if selector.is_some() { "the selector matches no PVC" } else { "there is no PVC" };
        let claims = cluster.api::<PersistentVolumeClaim>(&cluster.namespace).list(selector).await?;
        let names = Vec::from_iter(claims.iter().map(ObjectExt::name));
        ensure!(!names.is_empty(), "{none} in namespace {}. Nothing was created.", cluster.namespace);
        notices.push(Notice::Note(format!("Selected PVCs: {}", some_of(&names))));
        names.into_iter().map(|claim| self.manifest_for(claim, true)).collect()
    }

    fn manifest_for(&self, claim: &str, is_named_after_it: bool) -> Result<VolumeSnapshot> {
        let mut metadata = self.metadata.clone();
        if is_named_after_it {
            let name = metadata.name.map(|name| name::name(&format!("{name}-{claim}"))).transpose();
            metadata.name =
                name.map_err(|_| anyhow!("the name is too long once \"-{claim}\" is added; the limit is 253"))?;
            metadata.generate_name = metadata.generate_name.map(|prefix| format!("{prefix}{claim}-"));
        }
        Ok(self.manifest(
            metadata,
            SnapshotSource { persistent_volume_claim_name: Some(claim.into()), ..Default::default() },
        ))
    }

    fn manifest(&self, metadata: ObjectMeta, source: SnapshotSource) -> VolumeSnapshot {
        VolumeSnapshot::new(metadata, SnapshotSpec { source, volume_snapshot_class_name: self.class.clone() })
    }
}

/// Notes on the new snapshot what a restore will need to know of its source.
async fn record_origin(cluster: &Cluster, snapshot: &mut VolumeSnapshot, notices: &mut Vec<Notice>) -> Result<()> {
    let SnapshotSource { persistent_volume_claim_name, volume_snapshot_content_name } = snapshot.spec.source.clone();
    if let Some(name) = persistent_volume_claim_name {
        let claim = if_allowed(cluster.api(&cluster.namespace).get(&name).await)?.flatten();
        claim.iter().for_each(|claim| Origin::of_claim(claim).record_on(&mut snapshot.metadata));
    } else if let Some(name) = volume_snapshot_content_name {
        let history = match if_allowed(cluster.api::<VolumeSnapshotContent>("").get(&name).await)?.flatten() {
            Some(content) => Histories::read(cluster).await?.history(cluster, &content).await?,
            None => History::default(),
        };
        history.record_on(snapshot);
        notices.extend(history.origin.gaps(snapshot.name()).map(Notice::Warning));
    }
    Ok(())
}

/// A server dry run finds a taken name and a refusal by admission. It tests each against a quota alone, not their sum.
async fn check_admission(cluster: &Cluster, manifests: &[VolumeSnapshot]) -> Result<()> {
    const COUNT: &str = "count/volumesnapshots.snapshot.storage.k8s.io";
    for manifest in manifests {
        cluster.api(&cluster.namespace).dry_run().create(manifest).await?;
    }
    for quota in if_allowed(cluster.api::<ResourceQuota>(&cluster.namespace).list("").await)?.into_iter().flatten() {
        let status = quota.status.clone().unwrap_or_default();
        let counts = [status.hard, status.used].map(|all| Some(quantity::bytes(&all?.get(COUNT)?.0).unwrap_or(0)));
        let [Some(hard), Some(used)] = counts else { continue };
        let (name, room, wanted) = (quota.name(), hard.saturating_sub(used), manifests.len() as u64);
        ensure!(wanted <= room, "ResourceQuota {name:?} has room for {room} more snapshots, not {wanted}");
    }
    Ok(())
}

impl GroupRequest {
    /// Unchecked, for a dry run without a cluster.
    pub fn manifest(&self, version: GroupVersion) -> VolumeGroupSnapshot {
        let source = GroupSource { selector: Some(self.selector.clone()), ..GroupSource::default() };
        let spec = GroupSpec { source, volume_group_snapshot_class_name: self.class.clone() };
        VolumeGroupSnapshot::new(version, self.metadata.clone(), spec)
    }

    /// Known without a cluster, and so not among the notices of [`Self::prepare`].
    pub fn selector_warning(&self) -> Option<Notice> {
        let warning = "upstream's controller heeds only the KEY=VALUE parts of a selector, and would take more PVCs";
        self.selector.match_expressions.as_ref().map(|_| Notice::Warning(warning.into()))
    }

    pub async fn prepare(&self, cluster: &Cluster) -> Result<ChangeSet> {
        let (mut manifest, mut notices) = (self.manifest(cluster.group_version().await?), Vec::new());
        let (group, survey) = survey(cluster, GROUP, &manifest).await?;
        refuse(obstacle(cluster, &group, &survey, &mut notices).await.into_iter().collect(), self.force, &mut notices)?;
        let claims: Vec<_> = survey.selected(&group).map(|claim| &*claim.meta.id.name).collect();
        if !claims.is_empty() {
            notices.push(Notice::Note(format!("Selected PVCs: {}", some_of(&claims))));
        }
        let all = if_allowed(cluster.api::<PersistentVolumeClaim>(&cluster.namespace).list("").await)?;
        let selected = all.iter().flatten().filter(|claim| claims.contains(&claim.name()));
        if !Origin::record_on_group(selected, &mut manifest.metadata) {
            notices.push(Notice::Warning("the PVCs are too many to record their labels, classes and sizes".into()));
        }
        Ok(ChangeSet { changes: vec![Change::Create(GROUP, json(&manifest))], notices })
    }
}

/// The snapshot that `manifest` would make, and what it would need.
async fn survey<K: Resource + Clone + Serialize>(
    cluster: &Cluster,
    kind: Kind,
    manifest: &K,
) -> Result<(Snapshot, Survey)> {
    let mut manifest = manifest.clone();
    manifest.meta_mut().namespace = Some(cluster.namespace.to_string());
    let snapshot: Snapshot = draft(kind, &manifest)?;
    let survey = Survey::around(cluster, snapshot.clone().into()).await?;
    Ok((snapshot, survey))
}

fn refuse(mut obstacles: Vec<String>, force: bool, notices: &mut Vec<Notice>) -> Result<()> {
    // A missing class stops every snapshot in the same words.
    obstacles.dedup();
    if !force && !obstacles.is_empty() {
        bail!("{} Nothing was created; --force creates it anyway.", obstacles.join(" "));
    }
    notices.extend(obstacles.into_iter().map(Notice::Warning));
    Ok(())
}

/// Why the controller could not take this snapshot.
async fn obstacle(
    cluster: &Cluster,
    snapshot: &Snapshot,
    survey: &Survey,
    notices: &mut Vec<Notice>,
) -> Option<String> {
    let named = if snapshot.is_import() {
        [Some(snapshot.content_id()), None]
    } else {
        [Survey::source_of(snapshot), snapshot.class_id()]
    };
    if let Some(missing) = named.into_iter().flatten().find(|id| survey.lacks(id)) {
        return Some(cluster.not_found(&missing).await);
    }
    let verdict = Verdict::of(&snapshot.meta.id, survey, &mut Forecast::new(survey, cluster.now()));
    let Verdict::Waiting(Reason::Failed(fault)) = &verdict else { return None };
    let classes = |driver: &str| {
        let classes = survey.cache.all::<Class>(Kind::Class(fault.family).everywhere());
        let names: Vec<_> = classes.filter(|class| &*class.driver == driver).map(|class| &class.meta.id.name).collect();
        if names.is_empty() {
            format!(" Driver {driver} has no class.")
        } else {
            format!(" For --class there is: {}.", some_of(&names))
        }
    };
    let hint = match &fault.cause {
        Cause::ClaimsUnbound(_) => {
            notices.push(Notice::Warning(verdict.message()));
            return None;
        }
        Cause::NothingSelected { namespace } => {
            return Some(format!("the selector matches no PVC in namespace {namespace}."));
        }
        Cause::NoDefaultClass { driver } => classes(driver),
        Cause::WrongDriver { claims, .. } => claims.first().map(|(_, driver)| classes(driver)).unwrap_or_default(),
        Cause::ContentMismatch(_) | Cause::ContentMisbound { .. } => {
            let id = &snapshot.meta.id;
            let import = Remedy::bring_back("", id, &snapshot.content_id()).aimed(cluster).command;
            format!(" If its own snapshot is gone, bring it back with `{import}`.")
        }
        _ => String::new(),
    };
    let mut survey = survey.clone();
    let cause = survey.investigate(cluster).await.ok().and_then(|()| verdict.hint(&snapshot.meta.id, &survey));
    Some(format!("{}.{hint}", verdict.message_with(cause.as_ref())))
}
