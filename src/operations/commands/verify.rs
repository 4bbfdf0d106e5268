//! Proves that a snapshot restores, by having a pod read a copy of it.

use std::cell::Cell;

use anyhow::{Context, Result, bail};
use api::keys::{MAY_BE_EMPTY, VERIFY_RESULT};
use serde::Serialize;
use serde_json::json;

use crate::cluster::storage::Pvc;
use crate::cluster::{Cluster, ObjectExt};
use crate::domain::change::Notice;
use crate::domain::scratch::{
    Copies, EMPTY, NoCommand, PodOptions, Scratch, ScratchPod, StorageFailure, UNREADABLE, has_data, read_all,
};
use crate::domain::selection::{Selected, Selection};
use crate::domain::source::Overrides;
use crate::support::name::Target;
use crate::support::poll::Poll;
use snapshot_core::api::{Family, Kind, Timestamp};

// Annotations on a snapshot or a group. They are a stored format: see docs/stored-format.md.
pub(crate) const VERIFIED_AT: &str = "snapshot-controller/verified-at";
const FOUND_EMPTY: &str = "snapshot-controller/verified-empty";

pub struct Request {
    pub snapshot: Selection,
    pub overrides: Overrides,
    pub pod: PodOptions,
    /// If empty, every byte is read.
    pub command: Vec<String>,
    pub allow_empty: bool,
}

/// Checked, and ready to run. The caller removes `scratch` afterwards, also if it cancels the run.
pub struct Verification {
    pub scratch: Scratch,
    pub notices: Vec<Notice>,
    selected: Selected,
    claims: Vec<Pvc>,
    pod: ScratchPod,
    /// Looks for empty volumes before the user's command runs.
    probe: Option<ScratchPod>,
    is_default_command: bool,
    is_empty: Cell<bool>,
}

/// How the last verification of a snapshot went.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Verified {
    pub at: Timestamp,
    pub passed: bool,
}

impl Verified {
    pub fn recorded_on(snapshot: &impl ObjectExt) -> Option<Verified> {
        Some(Verified {
            at: snapshot.annotation(VERIFIED_AT)?.parse().ok()?,
            passed: snapshot.annotation(VERIFY_RESULT)? == "passed",
        })
    }

    pub fn word(self) -> &'static str {
        if self.passed { "passed" } else { "failed" }
    }
}

/// Whether that is why its last verification failed.
pub(crate) fn was_found_empty(snapshot: &impl ObjectExt) -> bool {
    snapshot.annotation(FOUND_EMPTY).is_some()
}

impl Request {
    /// Changes nothing.
    pub async fn prepare(&self, cluster: &Cluster) -> Result<Verification> {
        let selected = self.snapshot.resolve(cluster).await?;
        let scratch = Scratch::new(&cluster.namespace, "verify").with(&self.pod.extras);
        let mut notices = Vec::new();
        let copies = Copies::of(cluster, &scratch, &selected, &self.overrides, &mut notices).await?;
        copies.check(cluster).await?;
        let filled = if self.allow_empty { &[] } else { &copies.filled[..] };
        let is_default_command = self.command.is_empty();
        let command = if is_default_command { read_all(filled, &copies.paths) } else { self.command.clone() };
        let pod = copies.pod(cluster, &scratch, &self.pod, &command).await?;
        let probe = (!is_default_command && !filled.is_empty()).then(|| pod.with_command(&has_data(filled)));
        let claims = copies.claims;
        Ok(Verification { scratch, notices, selected, claims, pod, probe, is_default_command, is_empty: false.into() })
    }
}

impl Verification {
    /// The snapshot or the group.
    pub fn subject(&self) -> Target {
        let (family, name) = match &self.selected.group {
            Some(group) => (Family::Group, group.name()),
            None => (Family::Single, self.selected.snapshots.first().map_or("", |snapshot| snapshot.name())),
        };
        Target { family: Some(family), name: name.into() }
    }

    pub fn claims(&self) -> Vec<&str> {
        self.claims.iter().map(Pvc::name).collect()
    }

    /// Returns why the snapshot failed, if it did. An error means that nothing was learnt about it.
    pub async fn run(&self, cluster: &Cluster, poll: Poll<'_>) -> Result<Option<String>> {
        let code = async {
            self.scratch.provision(cluster, &self.claims, Some(&self.pod), poll).await?;
            self.is_empty.set(self.probe(cluster, poll).await?);
            if self.is_empty.get() { Ok(EMPTY) } else { self.pod.run(cluster, poll).await }
        };
        match code.await {
            Ok(EMPTY) if self.is_default_command || self.is_empty.get() => {
                self.is_empty.set(true);
                Ok(Some(format!(
                    "it restores empty. If that is right, pass --allow-empty, or annotate its PVC with {MAY_BE_EMPTY}=true"
                )))
            }
            Ok(0) => Ok(None),
            Ok(UNREADABLE) if self.is_default_command => {
                let user = self.pod.user().map_or("the pod".into(), |user| format!("user {user}"));
                bail!("{user} may not read all of the files; pass their owner to --run-as")
            }
            Ok(_) if self.is_default_command => Ok(Some("it restores, but not all of it can be read".into())),
            Ok(code) => Ok(Some(format!("it restores, but the command ended with exit code {code}"))),
            Err(error) if error.is::<StorageFailure>() => Ok(Some(format!("it does not restore: {error:#}"))),
            Err(error) => Err(error),
        }
    }

    /// Whether a volume is empty.
    async fn probe(&self, cluster: &Cluster, poll: Poll<'_>) -> Result<bool> {
        let Some(probe) = &self.probe else { return Ok(false) };
        let code = match probe.run(cluster, poll).await {
            Err(error) if error.is::<NoCommand>() => {
                poll.observer.progress("Running", "The image has no shell, so only your command sees if it is empty");
                0
            }
            code => code?,
        };
        self.scratch.remove_pods(cluster, poll).await?;
        Ok(code == EMPTY)
    }

    /// A group's members share its pass, but its failure does not say which of them is at fault.
    pub async fn record(&self, cluster: &Cluster, passed: bool) -> Result<()> {
        let (at, result) = (format!("{:.0}", cluster.now()), Verified { at: cluster.now(), passed }.word());
        let annotations =
            json!({VERIFIED_AT: at, VERIFY_RESULT: result, FOUND_EMPTY: self.is_empty.get().then_some("true")});
        let group = self.selected.group.iter().map(|group| (Family::Group, group.name(), group.uid()));
        let members = self.selected.snapshots.iter().filter(|_| passed || self.selected.group.is_none());
        for (family, name, uid) in group.chain(members.map(|it| (Family::Single, it.name(), it.uid()))) {
            // The UID spares a later snapshot of the same name.
            let patch = json!({"metadata": {"uid": uid, "annotations": annotations}});
            let patched = cluster.of_kind(Kind::Snapshot(family), &cluster.namespace).await?.patch(name, &patch).await;
            patched.with_context(|| format!("the result cannot be recorded on {name}"))?;
        }
        Ok(())
    }
}
