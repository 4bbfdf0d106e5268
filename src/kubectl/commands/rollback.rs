//! `rollback`.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::arguments::{self, pod::PodFlags};
use crate::render;
use crate::terminal::{self, Line, Progress, Tone};
use operations::cluster::Access;
use operations::poll::Poll;
use operations::rollback::{Action, Report, Request};
use operations::source::Selection;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # See what a rollback would do
  kubectl volumesnapshot rollback data --to nightly --dry-run
  # Go back to the latest ready snapshot, without being asked
  kubectl volumesnapshot rollback data --latest --yes
  # Return to the volume that the PVC had before
  kubectl volumesnapshot rollback data --undo --yes")]
#[command(group = clap::ArgGroup::new("goal").required(true).multiple(true))]
pub struct Rollback {
    /// The PVC; without it, the one that the snapshot was taken of, or those of a group
    #[arg(id = "pvc", value_name = "PVC", required_unless_present = "snapshot", value_parser = arguments::pvc)]
    claim: Option<String>,
    /// The snapshot to go back to, or vgs/NAME for a group
    #[arg(id = "snapshot", long = "to", group = "goal", value_name = "NAME", value_parser = arguments::selection)]
    to: Option<Selection>,
    /// Go back to the PVC's latest ready snapshot
    #[arg(long, group = "goal", requires = "pvc", conflicts_with = "snapshot")]
    latest: bool,
    /// Swap back after a finished rollback; what was written since is kept
    #[arg(long, group = "goal", conflicts_with = "abort")]
    undo: bool,
    /// Take back an interrupted rollback
    #[arg(long, group = "goal")]
    abort: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Check everything and print the plan, but change nothing
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "server")]
    #[arg(value_parser = ["none", "client", "server"], hide_possible_values = true)]
    dry_run: Option<String>,
    /// Allow a snapshot of another PVC, or a change to a field that the PVC's manifest sets
    #[arg(long)]
    force: bool,
    /// Do not mount the restored volume before the swap
    #[arg(long)]
    no_verify: bool,
    /// The StorageClass of the new volume, if not the PVC's
    #[arg(long, value_name = "CLASS", value_parser = arguments::storage_class)]
    storage_class: Option<String>,
    /// How long the restore may take, and each wait of the swap; 0 for no limit
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = arguments::duration)]
    timeout: Duration,
    #[command(flatten)]
    pod: PodFlags,
}

impl Rollback {
    pub async fn run(self, access: &Access) -> Result<()> {
        let request = Request {
            to: self.to.or(self.claim.clone().filter(|_| self.latest).map(Selection::Latest)),
            claim: self.claim,
            action: match (self.undo, self.abort) {
                (true, _) => Action::Undo,
                (_, true) => Action::Abort,
                _ => Action::RollBack,
            },
            force: self.force,
            storage_class: self.storage_class,
            pod: (!self.no_verify).then(|| self.pod.into()),
        };
        let cluster = access.connect().await?;
        let rollback = request.prepare(&cluster).await?;
        let steps = rollback.plan().into_iter().zip(1..).map(|(step, number)| format!("  {number}. {step}").into());
        terminal::print([Tone::Strong.of("Plan:")].into_iter().chain(steps))?;
        render::notices(&rollback.notices);
        if self.dry_run.is_some_and(|mode| mode != "none") {
            return terminal::print(["Nothing was changed (dry run)."]);
        }
        if !self.yes {
            let answer = terminal::confirm("Go ahead?");
            ensure!(answer.is_some(), "nothing was changed, as there is no terminal to ask on; pass --yes");
            ensure!(answer == Some(true), "nothing was changed");
        }
        let reports = rollback.run(&cluster, Poll::new(&Progress::observer(), self.timeout)).await?;
        reports.iter().flat_map(|report| &report.warnings).for_each(terminal::warn);
        terminal::print(reports.iter().flat_map(lines))
    }
}

fn lines(Report { claim, outcome, kept, next, .. }: &Report) -> Vec<Line> {
    let done = format!("persistentvolumeclaim/{} {outcome}", claim.name);
    let kept = kept.iter().map(|kept| format!("persistentvolumeclaim/{} keeps the other volume", kept.name));
    let next = next.iter().flat_map(|remedy| render::remedy(remedy, ""));
    [done].into_iter().chain(kept).map(Line::from).chain(next).collect()
}
