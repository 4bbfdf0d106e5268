//! Proves an installation on the user's own storage, with data of its own.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use api::{SnapshotSpec, VolumeSnapshot};
use k8s_openapi::api::core::v1::PersistentVolumeClaimSpec;

use crate::cluster::manifest::json;
use crate::cluster::storage::{Pvc, StorageClass, set_size};
use crate::cluster::{Cluster, ObjectExt, if_allowed};
use crate::commands::{explain, wait};
use crate::domain::binding::refuse_free_volumes;
use crate::domain::diagnosis::{Remedy, Verdict};
use crate::domain::scratch::{Mount, PodOptions, Scratch, ScratchPod};
use crate::domain::secrets::{self, Fate};
use crate::domain::source::{DataSource, Overrides};
use crate::support::failure::Failure;
use crate::support::name::{self, Target};
use crate::support::poll::Poll;
use snapshot_core::api::{Family, Kind};
use snapshot_core::plan::Reason;

const SNAPSHOT: Kind = Kind::Snapshot(Family::Single);

pub struct Request {
    pub storage_class: String,
    pub snapshot_class: Option<String>,
    pub size: String,
    pub pod: PodOptions,
}

/// Checked, and ready to run. The caller calls [`Check::clean_up`] afterwards, also if it cancels the run.
pub struct Check<'a> {
    request: &'a Request,
    pub scratch: Scratch,
    source: Pvc,
    snapshot: VolumeSnapshot,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Write,
    Snapshot,
    Overwrite,
    Restore,
    Compare,
    Delete,
}

impl Stage {
    pub fn word(self) -> &'static str {
        match self {
            Stage::Write => "write",
            Stage::Snapshot => "snapshot",
            Stage::Overwrite => "overwrite",
            Stage::Restore => "restore",
            Stage::Compare => "compare",
            Stage::Delete => "delete",
        }
    }
}

impl Request {
    /// Changes nothing.
    pub async fn prepare(&self, cluster: &Cluster) -> Result<Check<'_>> {
        let class = &self.storage_class;
        if let Some(names) =
            if_allowed(cluster.api::<StorageClass>("").names().await)?.filter(|names| !names.contains(class))
        {
            let names = Vec::from_iter(names.iter().map(String::as_str));
            bail!("StorageClass \"{class}\" not found.{}", name::suggestion(class, &names));
        }
        let scratch = Scratch::new(&cluster.namespace, "check").with(&self.pod.extras);
        let mut spec = PersistentVolumeClaimSpec {
            storage_class_name: Some(class.clone()),
            access_modes: Some(vec!["ReadWriteOnce".into()]),
            ..Default::default()
        };
        set_size(&mut spec, &self.size);
        let mut source = scratch.claim("check", spec);
        secrets::provide(cluster, &mut source, &Default::default(), Fate::Discarded).await?;
        let mut spec = SnapshotSpec { volume_snapshot_class_name: self.snapshot_class.clone(), ..Default::default() };
        spec.source.persistent_volume_claim_name = Some(source.name().into());
        let snapshot = VolumeSnapshot::new(scratch.metadata(source.name()), spec);
        cluster.api::<Pvc>(&cluster.namespace).dry_run().ensure(&source).await?;
        cluster.api::<VolumeSnapshot>(&cluster.namespace).dry_run().ensure(&snapshot).await?;
        refuse_free_volumes(cluster, std::slice::from_ref(&source)).await?;
        Ok(Check { request: self, scratch, source, snapshot })
    }
}

impl Check<'_> {
    /// Tells `on_passed` of each stage that has passed, with its time and what it showed.
    pub async fn run(
        &self,
        cluster: &Cluster,
        poll: Poll<'_>,
        mut on_passed: impl FnMut(Stage, Duration, &str),
    ) -> Result<()> {
        use Stage::*;
        for stage in [Write, Snapshot, Overwrite, Restore, Compare, Delete] {
            let start = Instant::now();
            match self.stage(cluster, stage, poll.renewed()).await {
                Ok(shown) => on_passed(stage, start.elapsed(), &shown),
                Err(error) => {
                    let error = error.context(format!("the stage \"{}\" failed", stage.word()));
                    bail!(Failure::after(cluster, error, "The check has failed", [self.remedy(stage)]));
                }
            }
        }
        Ok(())
    }

    async fn stage(&self, cluster: &Cluster, stage: Stage, poll: Poll<'_>) -> Result<String> {
        // A file of a megabyte that only this run could have written.
        let text = |word: &str| format!("seq 30000 | sed 's/^/{} {word} /'", self.source.name());
        Ok(match stage {
            Stage::Write => {
                self.shell(cluster, &self.source, &format!("{} > /data/check && sync", text("before")), poll).await?;
                format!("a pod wrote a file to PVC {}", self.source.name())
            }
            Stage::Snapshot => {
                self.take(cluster, poll).await?;
                format!("snapshot {} is ready", self.snapshot.name())
            }
            Stage::Overwrite => {
                self.shell(cluster, &self.source, &format!("{} > /data/check && sync", text("after")), poll).await?;
                "a pod changed the file".into()
            }
            Stage::Restore => {
                let snapshot = cluster.api::<VolumeSnapshot>(&cluster.namespace).get(self.snapshot.name()).await?;
                let Some(snapshot) = snapshot else { bail!("the snapshot was deleted") };
                let overrides =
                    Overrides { storage_class: Some(self.request.storage_class.clone()), ..Overrides::default() };
                let spec = DataSource::read(cluster, &snapshot).await?.spec(cluster, &overrides, &mut Vec::new())?;
                let copy = self.scratch.copy("check-copy", spec, snapshot.uid());
                self.shell(cluster, &copy, "true", poll).await?;
                format!("a pod mounted PVC {}", copy.name())
            }
            Stage::Compare => {
                let differs = "echo 'The restored file is not the one that was written'; exit 1";
                let name = self.scratch.name("check-copy");
                let Some(copy) = cluster.api::<Pvc>(&cluster.namespace).get(&name).await? else {
                    bail!("PVC {name} was deleted");
                };
                self.shell(
                    cluster,
                    &copy,
                    &format!("{} | cmp - /data/check || {{ {differs}; }}", text("before")),
                    poll,
                )
                .await?;
                "the restored file is the first one".into()
            }
            Stage::Delete => {
                // The controller keeps a snapshot for as long as a scratch copy names it.
                let mut said = self.scratch.remove_except(cluster, self.source.name(), poll).await?;
                said.insert(0, self.scratch.remove_snapshot(cluster, self.snapshot.name(), poll).await?);
                said.join(". ")
            }
        })
    }

    async fn shell(&self, cluster: &Cluster, claim: &Pvc, script: &str, poll: Poll<'_>) -> Result<()> {
        let (mount, command) = (Mount { claim, path: "/data".into() }, ["sh", "-c", script].map(String::from));
        let mut pod = ScratchPod::new(&self.scratch, &self.request.pod, &Default::default(), &[mount], &command);
        // A new volume belongs to root, and this one holds nobody's files.
        let security = pod.security();
        security.fs_group = security.run_as_group;
        let pod = pod.admitted(cluster).await?;
        self.scratch.provision(cluster, std::slice::from_ref(claim), Some(&pod), poll).await?;
        let code = pod.run(cluster, poll).await?;
        ensure!(code == 0, "the pod ended with exit code {code}");
        self.scratch.remove_pods(cluster, poll).await
    }

    async fn take(&self, cluster: &Cluster, poll: Poll<'_>) -> Result<()> {
        let mut snapshot = json(&cluster.api::<VolumeSnapshot>(&cluster.namespace).create(&self.snapshot).await?);
        let show = |stage, reason: &str| poll.observer.progress(stage, reason);
        let waited = wait::until_usable(cluster, SNAPSHOT, &mut snapshot, Duration::ZERO, show);
        let target = Target { family: Some(Family::Single), name: self.snapshot.name().into() };
        // A missing class would not mend itself, and the user should not wait for the timeout to hear of it.
        if !matches!(explain::run(cluster, &target).await?.verdict, Verdict::Waiting(Reason::Failed(_)))
            && tokio::time::timeout(poll.time_left(), waited).await.is_ok_and(|waited| waited.is_ok())
        {
            return Ok(());
        }
        bail!("the snapshot is not ready: {}", explain::run(cluster, &target).await?.message)
    }

    /// Returns a warning for each volume that may stay.
    pub async fn clean_up(&self, cluster: &Cluster, poll: Poll<'_>) -> Result<Vec<String>> {
        self.scratch.remove_all(cluster, poll).await
    }

    fn remedy(&self, stage: Stage) -> Remedy {
        match stage {
            Stage::Snapshot | Stage::Delete => Remedy::new(
                "Check the controller, its classes and the pod that calls the driver",
                "kubectl volumesnapshot doctor",
            ),
            _ => {
                let advice = "See what the provisioner, the scheduler and the kubelet say";
                Remedy::new(advice, format!("kubectl events --types=Warning -n {}", self.scratch.namespace))
            }
        }
    }
}
