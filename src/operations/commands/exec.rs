//! Runs a user's command on a copy of a snapshot. It says nothing about the snapshot, and records nothing.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::Stream;

use crate::cluster::exec::{Exec, Input, Output};
use crate::cluster::{Cluster, ObjectExt};
use crate::domain::change::Notice;
use crate::domain::scratch::{CONTAINER, Copies, PodOptions, Scratch, ScratchPod};
use crate::domain::selection::Selection;
use crate::domain::source::Overrides;
use crate::support::poll::Poll;

const PURPOSE: &str = "exec";

pub struct Request {
    pub snapshot: Selection,
    pub overrides: Overrides,
    pub pod: PodOptions,
    /// Whether to take the copy that an earlier session has kept, if there is one.
    pub reuse: bool,
}

/// Checked, and ready to start. The caller removes `scratch` afterwards or keeps it, also if it cancels the start.
pub struct Session {
    pub scratch: Scratch,
    pub notices: Vec<Notice>,
    pub is_reused: bool,
    pub(super) copies: Copies,
    pod: ScratchPod,
}

impl Request {
    /// Makes nothing.
    pub async fn prepare(&self, cluster: &Cluster) -> Result<Session> {
        let selected = self.snapshot.resolve(cluster).await?;
        let plan = async |scratch: Scratch| {
            let (scratch, mut notices) = (scratch.with(&self.pod.extras), Vec::new());
            let copies = Copies::of(cluster, &scratch, &selected, &self.overrides, &mut notices).await?;
            // The pod only waits, as its log would mix stdout with stderr, and has no input.
            let pod = copies.pod(cluster, &scratch, &self.pod, &["sleep".into(), i32::MAX.to_string()]).await?;
            anyhow::Ok(Session { scratch, notices, is_reused: false, copies, pod })
        };
        let kept = if self.reuse { Scratch::kept_for(cluster, &selected).await? } else { Vec::new() };
        for scratch in kept {
            let session = plan(scratch).await?;
            if session.scratch.take_over(cluster, &session.copies.claims).await? {
                return Ok(Session { is_reused: true, ..session });
            }
        }
        let session = plan(Scratch::new(&cluster.namespace, PURPOSE)).await?;
        session.copies.check(cluster).await?;
        Ok(session)
    }
}

impl Session {
    pub fn claims(&self) -> Vec<&str> {
        self.copies.claims.iter().map(|claim| claim.name()).collect()
    }

    /// Restores the snapshot, and starts the pod.
    pub async fn start(&self, cluster: &Cluster, poll: Poll<'_>) -> Result<()> {
        self.scratch.provision(cluster, &self.copies.claims, Some(&self.pod), poll).await?;
        self.pod.start(cluster, poll).await?;
        self.pod.ensure_running(cluster).await.context("cannot keep a pod running, for which the image needs `sleep`")
    }

    /// Returns the command's exit code.
    pub async fn exec(
        &self,
        cluster: &Cluster,
        exec: Exec<'_>,
        input: impl Stream<Item = Result<Input>>,
        take: impl AsyncFnMut(Output) -> Result<()>,
    ) -> Result<u8> {
        exec.run(cluster, &self.pod.manifest, CONTAINER, input, take).await
    }

    /// Removes the pod, and has the cluster remove the copy after `period`. It must have started.
    pub async fn keep(&self, cluster: &Cluster, period: Duration, poll: Poll<'_>) -> Result<()> {
        self.scratch.remove_pods(cluster, poll).await?;
        self.scratch.keep_for(cluster, &self.copies.claims, &self.pod, period).await
    }
}
