//! `verify`.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::drill::{Aside, DrillFlags};
use super::scratch::{cleaning_up, until_interrupted, warn_of_leftovers};
use crate::arguments::{self, overrides::OverrideFlags, pod::PodFlags};
use crate::render;
use crate::terminal::{self, Format, Progress};
use operations::cluster::{Access, Cluster};
use operations::commands::drill;
use operations::commands::verify::Request;
use operations::domain::scratch::PodOptions;
use operations::domain::selection::Selection;
use operations::domain::source::Overrides;
use operations::support::name::Target;
use operations::support::poll::{Observer, Poll};
use operations::support::time::Moment;
use retention::verification::Outcome;
use snapshot_core::api::{Family, Kind};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Restore a snapshot into a scratch PVC, and read every byte of it
  kubectl volumesnapshot verify nightly
  # Run your own test on the latest ready snapshot of a PVC
  kubectl volumesnapshot verify pvc/data -- ls -l /data
  # A drill: the newest snapshot of every PVC
  kubectl volumesnapshot verify --all")]
#[command(group = clap::ArgGroup::new("subject").required(true))]
pub struct Verify {
    /// The snapshot, vgs/NAME for a group, or pvc/NAME for that PVC's latest ready snapshot
    #[arg(id = "snapshot_or_group", value_name = "NAME", value_parser = arguments::selection, group = "subject")]
    snapshot: Option<Selection>,
    /// With pvc/NAME, the last snapshot cut before this time: 14:02, '2026-03-01 14:02', RFC 3339, or 2h for that long ago
    #[arg(long, value_name = "TIME", value_parser = arguments::time, requires = "snapshot_or_group")]
    before: Option<Moment>,
    /// What to run in place of reading every byte. The data is at /data, and a group's at /data/PVC
    #[arg(last = true)]
    command: Vec<String>,
    /// Leave the scratch PVC for you to look at
    #[arg(long)]
    keep: bool,
    /// Let a snapshot pass that restores empty
    #[arg(long)]
    allow_empty: bool,
    /// How long it may take; 0 for no limit
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = arguments::duration)]
    timeout: Duration,
    #[command(flatten)]
    pod: PodFlags,
    #[command(flatten)]
    overrides: OverrideFlags,
    /// Print the result as a document. The pod's output then goes to stderr
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    drill: DrillFlags,
}

/// How to verify a snapshot, whichever it is.
pub struct Trial {
    pub command: Vec<String>,
    keep: bool,
    allow_empty: bool,
    timeout: Duration,
    pod: PodOptions,
    overrides: Overrides,
}

/// Why the snapshot failed, if it did. An error means that nothing was learnt about it.
type Verdict = Result<Option<String>>;

impl Verify {
    pub async fn run(self, access: &Access) -> Result<()> {
        let Verify { snapshot, before, command, keep, allow_empty, timeout, pod, overrides, output, drill } = self;
        let trial = Trial { command, keep, allow_empty, timeout, pod: pod.into(), overrides: overrides.into() };
        let cluster = access.connect().await?;
        let Some(snapshot) = snapshot else { return drill.run(&cluster, &trial, output.as_ref()).await };
        let snapshot = snapshot.before(before.map(|moment| moment.time))?;
        let (subject, verdict) = match output {
            Some(_) => trial.run(&cluster, snapshot, &Aside::new(String::new()), || false).await?,
            None => trial.run(&cluster, snapshot, &Progress::observer(), || false).await?,
        };
        let (result, message) = outcome(&verdict);
        if result != Outcome::Untried
            && let Err(error) = drill::note(&cluster, &subject, (result, message.as_deref()), &trial.command).await
        {
            terminal::warn(format!("{error:#}"));
        }
        let family = subject.family.unwrap_or(Family::Single);
        let kind = Kind::Snapshot(family).name();
        if let Some(format) = &output {
            format.print(&json!({"kind": kind, "name": subject.name, "result": result, "message": message}))?;
        }
        let name = format!("{}.{}/{}", kind.to_lowercase(), family.names().api_group, subject.name);
        match verdict {
            // Whatever reads the command's output gets nothing else.
            Ok(None) if output.is_none() && !trial.command.is_empty() && !std::io::stdout().is_terminal() => {
                terminal::note(format!("{name} verified"));
                Ok(())
            }
            Ok(None) => terminal::print(output.is_none().then(|| format!("{name} verified"))),
            Ok(Some(fault)) => bail!("{name} failed: {fault}"),
            Err(error) => Err(error.context(format!("{name} could not be tried, and may well be good"))),
        }
    }
}

pub fn outcome(verdict: &Verdict) -> (Outcome, Option<String>) {
    match verdict {
        Ok(None) => (Outcome::Passed, None),
        Ok(fault) => (Outcome::Failed, fault.clone()),
        Err(error) => (Outcome::Untried, Some(format!("{error:#}"))),
    }
}

impl Trial {
    /// Returns the snapshot or the group, too. It fails only if it could not begin.
    pub async fn run(
        &self,
        cluster: &Cluster,
        snapshot: Selection,
        observer: &dyn Observer,
        is_called_off: impl Fn() -> bool,
    ) -> Result<(Target, Verdict)> {
        let (overrides, pod, command) = (self.overrides.clone(), self.pod.clone(), self.command.clone());
        let request = Request { snapshot, overrides, pod, command, allow_empty: self.allow_empty };
        let verification = request.prepare(cluster).await?;
        // A signal that came meanwhile will not come again.
        ensure!(!is_called_off(), "interrupted");
        render::notices(&verification.notices);

        let scratch = &verification.scratch;
        let verdict = until_interrupted(verification.run(cluster, Poll::new(observer, self.timeout))).await;
        if let Ok(fault) = &verdict
            && let Err(error) = verification.record(cluster, fault.is_none()).await
        {
            terminal::warn(format!("{error:#}"));
        }
        let removed = cleaning_up(async |poll| match self.keep {
            true => scratch.remove_pods(cluster, poll).await.map(|()| Vec::new()),
            false => scratch.remove(cluster, poll).await,
        });
        warn_of_leftovers(cluster, scratch, removed.await);
        if self.keep {
            let advice = format!("PVC {} stays. To remove it", verification.claims().join(", "));
            render::remedy(&scratch.removal(&advice).aimed(cluster), "").into_iter().for_each(terminal::note);
        }
        Ok((verification.subject(), verdict))
    }
}
