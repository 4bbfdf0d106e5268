//! The PVCs that belong together, and the StatefulSets and Deployments that use them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::core::{ApiResource, DynamicObject, ObjectMeta};
use serde::{Deserialize, Serialize};

use crate::cluster::storage::Pvc;
use crate::cluster::{Cluster, Error, ObjectExt, Objects, if_there};
use crate::domain::owners;
use crate::domain::role::Role;
use crate::support::name;
use crate::support::shell::quoted;

/// As the user has named it. This is a stored format: see docs/stored-format.md.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Application {
    /// Every PVC that it has.
    Workload(WorkloadName),
    /// The PVCs with these labels.
    Selector(String),
    Claims(BTreeSet<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum WorkloadKind {
    StatefulSet,
    Deployment,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkloadName {
    pub kind: WorkloadKind,
    pub name: String,
}

/// What a StatefulSet and a Deployment have in common.
#[derive(Clone, Debug)]
pub struct Workload {
    pub name: WorkloadName,
    pub metadata: ObjectMeta,
    pub replicas: i32,
    pub ready_replicas: i32,
    /// Whether its controller has acted on the present spec.
    pub is_observed: bool,
    pub deletes_claims_when_scaled: bool,
    pub pod: PodSpec,
    claim_templates: Vec<String>,
    ordinals: Range<i32>,
}

impl Application {
    /// As `rollback` takes it.
    pub fn words(&self) -> String {
        match self {
            Application::Workload(name) => quoted(&name.to_string()),
            Application::Selector(selector) => format!("-l {}", quoted(selector)),
            Application::Claims(names) => Vec::from_iter(names.iter().map(|it| quoted(&format!("pvc/{it}")))).join(" "),
        }
    }

    /// The names of its PVCs in the cluster's namespace. Those that a workload names need not exist.
    pub async fn claims(&self, cluster: &Cluster) -> Result<BTreeSet<String>> {
        let claims = cluster.api::<Pvc>(&cluster.namespace);
        let names = match self {
            Application::Claims(names) => names.clone(),
            Application::Selector(selector) => {
                let is_users = |claim: &&Pvc| !matches!(claim.role(), Some(Role::Kept | Role::Scratch));
                claims.list(&**selector).await?.iter().filter(is_users).map(|claim| claim.name().into()).collect()
            }
            Application::Workload(name) => {
                let Some(workload) = name.read(cluster, &cluster.namespace).await? else {
                    let others = name.api(cluster, &cluster.namespace).names().await.unwrap_or_default();
                    let hint = name::suggestion(&name.name, &Vec::from_iter(others.iter().map(String::as_str)));
                    bail!("{name} not found in namespace {}.{hint}", cluster.namespace);
                };
                // Those of replicas that are scaled down would come back with data of another time.
                let present = claims.names().await?.into_iter().filter(|claim| workload.uses(claim));
                present.chain(workload.wanted_claims()).collect()
            }
        };
        ensure!(!names.is_empty(), "{} has no PVC in namespace {}", self.words(), cluster.namespace);
        Ok(names)
    }
}

impl WorkloadName {
    pub fn api<'a>(&self, cluster: &'a Cluster, namespace: &str) -> Objects<'a, DynamicObject> {
        let resource = match self.kind {
            WorkloadKind::StatefulSet => ApiResource::erase::<StatefulSet>(&()),
            WorkloadKind::Deployment => ApiResource::erase::<Deployment>(&()),
        };
        cluster.api_with(&resource, namespace)
    }

    pub async fn read(&self, cluster: &Cluster, namespace: &str) -> Result<Option<Workload>, Error> {
        Ok(match self.kind {
            WorkloadKind::StatefulSet => cluster.api::<StatefulSet>(namespace).get(&self.name).await?.map(Into::into),
            WorkloadKind::Deployment => cluster.api::<Deployment>(namespace).get(&self.name).await?.map(Into::into),
        })
    }
}

impl fmt::Display for WorkloadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", format!("{:?}", self.kind).to_lowercase(), self.name)
    }
}

impl From<StatefulSet> for Workload {
    fn from(StatefulSet { metadata, spec, status }: StatefulSet) -> Workload {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let (replicas, first) = (spec.replicas.unwrap_or(1), spec.ordinals.and_then(|it| it.start).unwrap_or(0));
        let when_scaled = spec.persistent_volume_claim_retention_policy.and_then(|policy| policy.when_scaled);
        Workload {
            name: WorkloadName { kind: WorkloadKind::StatefulSet, name: metadata.name.clone().unwrap_or_default() },
            replicas,
            ready_replicas: status.ready_replicas.unwrap_or(0),
            is_observed: status.observed_generation >= metadata.generation,
            deletes_claims_when_scaled: when_scaled.as_deref() == Some("Delete"),
            pod: spec.template.spec.unwrap_or_default(),
            claim_templates: spec.volume_claim_templates.iter().flatten().map(|it| it.name().into()).collect(),
            ordinals: first..first.saturating_add(replicas),
            metadata,
        }
    }
}

impl From<Deployment> for Workload {
    fn from(Deployment { metadata, spec, status }: Deployment) -> Workload {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        Workload {
            name: WorkloadName { kind: WorkloadKind::Deployment, name: metadata.name.clone().unwrap_or_default() },
            replicas: spec.replicas.unwrap_or(1),
            ready_replicas: status.ready_replicas.unwrap_or(0),
            is_observed: status.observed_generation >= metadata.generation,
            deletes_claims_when_scaled: false,
            pod: spec.template.spec.unwrap_or_default(),
            claim_templates: Vec::new(),
            ordinals: 0..0,
            metadata,
        }
    }
}

impl Workload {
    /// Those with these labels that the user may list.
    pub async fn all(cluster: &Cluster, namespace: &str, selector: &str) -> Result<Vec<Workload>, Error> {
        let sets = if_there(cluster.api::<StatefulSet>(namespace).list(selector).await)?.into_iter().flatten();
        let deployments = if_there(cluster.api::<Deployment>(namespace).list(selector).await)?.into_iter().flatten();
        Ok(sets.map(Workload::from).chain(deployments.map(Workload::from)).collect())
    }

    pub async fn using(cluster: &Cluster, namespace: &str, claims: &BTreeSet<String>) -> Result<Vec<Workload>, Error> {
        let mut all = Workload::all(cluster, namespace, "").await?;
        all.retain(|workload| claims.iter().any(|claim| workload.uses(claim)));
        Ok(all)
    }

    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn uses(&self, claim: &str) -> bool {
        self.template_for(claim).is_some() || claims_of(&self.pod).any(|name| name == claim)
    }

    /// The claim template that the claim was made from, and the ordinal of its pod.
    pub fn template_for(&self, claim: &str) -> Option<(&str, u32)> {
        self.claim_templates.iter().find_map(|template| {
            let ordinal = claim.strip_prefix(&format!("{template}-{}-", self.name.name))?;
            Some((&**template, ordinal.parse().ok().filter(|number: &u32| number.to_string() == ordinal)?))
        })
    }

    /// Those that its replicas need.
    pub fn wanted_claims(&self) -> Vec<String> {
        let named = |template| self.ordinals.clone().map(move |at| format!("{template}-{}-{at}", self.name.name));
        self.claim_templates.iter().flat_map(named).chain(claims_of(&self.pod).map(String::from)).collect()
    }

    /// Sorts `claims` by the pod that mounts them.
    pub fn claims_by_pod(&self, claims: &BTreeSet<String>) -> Vec<BTreeSet<String>> {
        let shared = BTreeSet::from_iter(claims_of(&self.pod).filter(|it| claims.contains(*it)).map(String::from));
        let mut pods = BTreeMap::new();
        for (claim, (_, ordinal)) in claims.iter().filter_map(|claim| Some((claim, self.template_for(claim)?))) {
            pods.entry(ordinal).or_insert_with(|| shared.clone()).insert(claim.clone());
        }
        pods.into_values().chain([shared]).collect()
    }

    /// Whether a StatefulSet with so many replicas has no place for this pod of its own.
    pub fn is_beyond(&self, pod: &Pod, replicas: i32) -> bool {
        let ordinal = pod.name().rsplit_once('-').and_then(|(_, ordinal)| ordinal.parse().ok());
        ordinal.is_some_and(|it| !(self.ordinals.start..self.ordinals.start.saturating_add(replicas)).contains(&it))
    }

    pub fn owns(&self, pod: &Pod) -> bool {
        let Some(owner) = owners::controller(&pod.metadata) else { return false };
        match (self.name.kind, pod.label("pod-template-hash")) {
            _ if pod.namespace() != self.namespace() => false,
            (WorkloadKind::StatefulSet, _) => self.metadata.uid.as_ref() == Some(&owner.uid),
            (WorkloadKind::Deployment, Some(hash)) => {
                owner.kind == "ReplicaSet" && owner.name == format!("{}-{hash}", self.name.name)
            }
            (WorkloadKind::Deployment, None) => false,
        }
    }
}

pub fn claims_of(pod: &PodSpec) -> impl Iterator<Item = &str> {
    pod.volumes.iter().flatten().filter_map(|volume| Some(&*volume.persistent_volume_claim.as_ref()?.claim_name))
}
