//! Finds what an interrupted command left.

use anyhow::{Context, Result};
use serde_json::Value;

use super::record::{ClaimName, Record};
use crate::cluster::{CLAIMS, Cluster, VOLUMES, if_allowed};
use crate::diagnosis::Remedy;
use crate::json::Fields;
use crate::role::{ROLE, Role};
use crate::scratch::Scratch;
use crate::shell::quoted;
use crate::survey::Survey;
use snapshot_core::api::{Id, Snapshot};

#[derive(Clone, Debug)]
pub struct Unfinished {
    pub claim: ClaimName,
    pub stage: Stage,
}

#[derive(Clone, Debug)]
pub enum Stage {
    /// The claim is untouched. This is the scratch claim.
    Restoring(Value),
    Swapping(Record),
    /// All that is left, or all that the user may read, is the claim's label.
    Labelled,
}

impl Unfinished {
    /// For a command that moves volumes. The scratch claim of `restore --to-namespace` is in another namespace.
    pub async fn all(cluster: &Cluster) -> Result<Vec<Unfinished>> {
        let volumes = cluster.of(VOLUMES, "").list(ROLE).await;
        let volumes = volumes.context("moving a volume takes the rights to get, list and patch PersistentVolumes")?;
        let claims = match if_allowed(cluster.of(CLAIMS, "").list(ROLE).await)? {
            Some(claims) => claims,
            None => cluster.of(CLAIMS, &cluster.namespace).list(ROLE).await?,
        };
        Ok(Unfinished::among(&claims, &volumes))
    }

    /// As much as the user may read, in `namespace` or, if that is empty, in all. Also the labelled claims there.
    pub async fn visible(cluster: &Cluster, namespace: &str) -> Result<Option<(Vec<Unfinished>, Vec<Value>)>> {
        let Some(claims) = if_allowed(cluster.of(CLAIMS, namespace).list(ROLE).await)? else { return Ok(None) };
        let volumes = if_allowed(cluster.of(VOLUMES, "").list(ROLE).await)?.unwrap_or_default();
        let mut all = Unfinished::among(&claims, &volumes);
        all.retain(|found| ["", &found.claim.namespace, found.source_namespace()].contains(&namespace));
        Ok(Some((all, claims)))
    }

    /// One for each claim. A record that cannot be read stops the rollbacks of its own volume, and no other.
    fn among(claims: &[Value], volumes: &[Value]) -> Vec<Unfinished> {
        let mut records = Vec::from_iter(volumes.iter().filter_map(|volume| Record::on(volume).ok()?));
        records.sort_by_key(|record| !record.aborted);
        let is_recorded =
            |claim: &Value| records.iter().flat_map(Record::names).any(|name| *name == ClaimName::of(claim));
        let of_claim = |claim: &Value| match Role::of(claim)? {
            Role::Scratch => {
                let run = Scratch::of(claim)?;
                let (namespace, name) = run.purpose().split_once('/')?;
                Some(Unfinished { claim: ClaimName::new(namespace, name), stage: Stage::Restoring(claim.clone()) })
            }
            Role::RollingBack => Some(Unfinished { claim: ClaimName::of(claim), stage: Stage::Labelled }),
            Role::Kept => None,
        };
        let of_record =
            |record: &Record| Unfinished { claim: record.claim.clone(), stage: Stage::Swapping(record.clone()) };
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

    /// None for an undo.
    pub fn snapshot(&self) -> Option<&str> {
        match &self.stage {
            Stage::Restoring(scratch) => Some(scratch.text("/spec/dataSource/name")),
            Stage::Swapping(record) => record.snapshot.as_deref(),
            Stage::Labelled => None,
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
            Stage::Swapping(record) if record.moves.len() == 1 => {
                let mut names = record.names().map(|name| &name.namespace);
                names.find(|namespace| **namespace != self.claim.namespace).unwrap_or(&self.claim.namespace)
            }
            Stage::Swapping(_) | Stage::Labelled => &self.claim.namespace,
        }
    }

    /// Whether only an abort can end it.
    pub fn is_aborted(&self) -> bool {
        match &self.stage {
            Stage::Restoring(scratch) => scratch.is_terminating(),
            Stage::Swapping(record) => record.aborted,
            Stage::Labelled => true,
        }
    }

    pub fn message(&self) -> String {
        let (claim, snapshot) = (&self.claim, self.snapshot().unwrap_or_default());
        let what = match self.snapshot() {
            None if matches!(self.stage, Stage::Labelled) => return format!("a rollback of {claim} is half done"),
            None => format!("the undo of a rollback of {claim}"),
            Some(_) if self.source_namespace() != claim.namespace => format!("a restore of {snapshot} to {claim}"),
            Some(_) => format!("a rollback of {claim} to {snapshot}"),
        };
        match &self.stage {
            _ if self.is_aborted() => format!("{what} is half taken back"),
            Stage::Restoring(scratch) => format!("{what} is half done: it has only made PVC {}", scratch.name()),
            _ => format!("{what} is half done: no data is lost, but the PVC may be missing"),
        }
    }

    pub fn remedies(&self) -> Vec<Remedy> {
        let [name, namespace, source] =
            [self.claim.name.as_str(), &self.claim.namespace, self.source_namespace()].map(quoted);
        let rollback = format!("kubectl volumesnapshot rollback {name}");
        let finish = match self.snapshot().map(quoted) {
            None => format!("{rollback} --undo -n {namespace}"),
            Some(snapshot) if source == namespace => format!("{rollback} --to {snapshot} -n {namespace}"),
            Some(snapshot) => {
                format!("kubectl volumesnapshot restore {snapshot} --to {name} --to-namespace {namespace} -n {source}")
            }
        };
        let abort = Remedy::new("Take it back", format!("{rollback} --abort -n {namespace}"));
        (!self.is_aborted()).then(|| Remedy::new("Finish it", finish)).into_iter().chain([abort]).collect()
    }
}
