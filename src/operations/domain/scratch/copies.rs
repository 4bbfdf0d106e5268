//! The scratch claims that show a snapshot, or each member of a group, to one pod.

use anyhow::Result;

use super::{Mount, PodOptions, Scratch, ScratchPod};
use crate::cluster::storage::Pvc;
use crate::cluster::{Cluster, ObjectExt};
use crate::domain::binding::refuse_free_volumes;
use crate::domain::change::Notice;
use crate::domain::secrets::{self, Fate};
use crate::domain::selection::{Selected, claim_of};
use crate::domain::source::{DataSource, Overrides};
use crate::domain::workload;

/// Where the pod sees a snapshot. A group's members are in it, each under the name of its PVC.
pub const FOLDER: &str = "/data";

#[derive(Default)]
pub struct Copies {
    pub claims: Vec<Pvc>,
    /// Where each is mounted.
    pub paths: Vec<String>,
    /// The paths of those that are not meant to be empty.
    pub filled: Vec<String>,
    /// A PVC that the snapshots were taken of.
    source: Option<String>,
}

impl Copies {
    /// Makes nothing.
    pub async fn of(
        cluster: &Cluster,
        run: &Scratch,
        selected: &Selected,
        overrides: &Overrides,
        notices: &mut Vec<Notice>,
    ) -> Result<Copies> {
        let source = selected.snapshots.iter().find_map(claim_of).map(Into::into);
        let mut copies = Copies { source, ..Copies::default() };
        for (index, snapshot) in selected.snapshots.iter().enumerate() {
            let source = DataSource::read_ready(cluster, snapshot).await?;
            let spec = source.spec(cluster, overrides, notices)?;
            let (name, path) = match selected.group {
                Some(_) => (
                    format!("{}-{index}", run.purpose()),
                    format!("{FOLDER}/{}", claim_of(snapshot).unwrap_or(snapshot.name())),
                ),
                None => (snapshot.name().into(), FOLDER.into()),
            };
            let mut claim = run.copy(&name, spec, snapshot.uid());
            secrets::provide(cluster, &mut claim, &source.annotations(), Fate::Discarded).await?;
            copies.filled.extend((!source.may_be_empty()).then(|| path.clone()));
            copies.claims.push(claim);
            copies.paths.push(path);
        }
        Ok(copies)
    }

    /// That the claims would be admitted, and would get new volumes.
    pub async fn check(&self, cluster: &Cluster) -> Result<()> {
        for claim in &self.claims {
            cluster.api::<Pvc>(claim.namespace()).dry_run().ensure(claim).await?;
        }
        refuse_free_volumes(cluster, &self.claims).await
    }

    /// A pod that mounts them all, and that the namespace admits.
    pub async fn pod(
        &self,
        cluster: &Cluster,
        run: &Scratch,
        options: &PodOptions,
        command: &[String],
    ) -> Result<ScratchPod> {
        let workload = match &self.source {
            Some(claim) => workload::pod_spec(cluster, &run.namespace, claim).await?,
            None => Default::default(),
        };
        let mounts = self.claims.iter().zip(self.paths.clone()).map(|(claim, path)| Mount { claim, path });
        ScratchPod::new(run, options, &workload, &Vec::from_iter(mounts), command).admitted(cluster).await
    }
}
