//! `--quiesce`, and `thaw`.

use std::time::Duration;

use anyhow::Result;
use api::quiesce::Outcome;
use api::schedule::Quiesce;

use super::apply::{ApplyFlags, DryRun};
use crate::{arguments, render, terminal};
use operations::cluster::manifest::{full_name, json};
use operations::cluster::{Access, Cluster};
use operations::commands::quiesce;
use operations::domain::change::ChangeSet;
use operations::domain::thaws;
use operations::support::failure::Failure;

#[derive(clap::Args)]
pub struct QuiesceFlags {
    /// Run the hooks of the pods that mount the PVCs around the cut
    #[arg(long)]
    quiesce: bool,
    /// How long a pod may stay frozen, if not 30s; at most 10min
    #[arg(long, value_name = "DURATION", requires = "quiesce", value_parser = timeout)]
    quiesce_timeout: Option<String>,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Run the thaw that a killed `create --quiesce` owes to a pod
  kubectl volumesnapshot thaw db-0")]
pub struct Thaw {
    /// The pod, as `doctor` or `status` names it
    #[arg(value_name = "POD", value_parser = arguments::name)]
    frozen_pod: String,
}

/// In the form that a schedule takes.
fn timeout(text: &str) -> Result<String, String> {
    let timeout =
        arguments::duration(text).or_else(|_| retention::rules::fixed_duration(text).map(|it| it.unsigned_abs()))?;
    let seconds = format!("{}s", timeout.as_secs());
    retention::rules::freeze_timeout(&Quiesce { timeout: Some(seconds.clone()) }).map(|_| seconds)
}

/// A terminal that closes must not leave a pod frozen.
async fn hang_up() -> Option<()> {
    #[cfg(unix)]
    return tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()).ok()?.recv().await;
    #[cfg(not(unix))]
    None
}

impl QuiesceFlags {
    pub fn spec(self) -> Option<Quiesce> {
        self.quiesce.then_some(Quiesce { timeout: self.quiesce_timeout })
    }

    /// A dry run runs no hook.
    pub async fn apply(self, flags: &ApplyFlags, cluster: &Cluster, set: ChangeSet) -> Result<()> {
        let Some(spec) = self.spec().filter(|_| flags.output.dry_run == DryRun::None) else {
            return flags.apply(cluster, set).await;
        };
        render::notices(&set.notices);
        let timeout = retention::rules::freeze_timeout(&spec).map_err(anyhow::Error::msg)?;
        // Once this is waited for, no Ctrl-C ends the process before its thaws.
        let interrupt = async {
            tokio::select! {
            _ = super::scratch::interrupt() => {}
            Some(()) = hang_up() => {}
            }
        };
        let report = quiesce::take(cluster, &set.changes, timeout, interrupt, |it| render::notices(&[it])).await?;
        let (mut failures, mut objects) = (report.failures, Vec::new());
        for (kind, taken) in report.taken {
            let (object, verdict) = (json(&taken.object), taken.verdict);
            flags.output.announce(&object, "created")?;
            match verdict.result {
                Outcome::Quiesced | Outcome::AtRest => flags.output.announce(&object, &verdict.to_string())?,
                Outcome::NotQuiesced => terminal::warn(format!("{} is {verdict}", full_name(&object))),
                Outcome::Failed | Outcome::Unconfirmed => failures.push(format!("{}: {verdict}", full_name(&object))),
            }
            objects.push((kind, object));
        }
        if failures.is_empty() {
            return super::scratch::until_interrupted(flags.finish(cluster, objects)).await;
        }
        flags.output.print(objects.into_iter().map(|(_, object)| object).collect())?;
        Err(Failure::new(cluster, failures.join("; "), report.remedies).into())
    }
}

impl Thaw {
    pub async fn run(self, access: &Access) -> Result<()> {
        let (cluster, pod) = (access.connect().await?, &self.frozen_pod);
        let on_wait = |pause: Duration| {
            terminal::note(format!(
                "Thawed. Its freeze may still land, so the thaw runs again in {}s.",
                pause.as_secs()
            ));
        };
        thaws::finish(&cluster, pod, on_wait).await?;
        terminal::print([format!("pod/{pod} thawed")])
    }
}
