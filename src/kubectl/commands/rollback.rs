//! `rollback`.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::scratch::{starting, swapping};
use crate::arguments::application::{self, ApplicationFlags, Subject};
use crate::arguments::{self, pod::PodFlags};
use crate::render;
use crate::terminal::{self, Format, Line, Tone};
use operations::cluster::Access;
use operations::commands::rollback::{Action, Order, Report, Request, Scope};
use operations::domain::selection::Selection;
use operations::domain::source::Overrides;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # See what a rollback would do
  kubectl volumesnapshot rollback data --to nightly --dry-run
  # Go back to the latest ready snapshot, without being asked
  kubectl volumesnapshot rollback data --latest --yes
  # Return to the volume that the PVC had before
  kubectl volumesnapshot rollback data --undo --yes
  # Take every PVC of a StatefulSet back to before 14:02. It is stopped only for the swap
  kubectl volumesnapshot rollback statefulset/db --before 14:02 --yes")]
#[command(group = clap::ArgGroup::new("goal").required(true).multiple(true).arg("before"))]
#[command(group = clap::ArgGroup::new("time").args(["snapshot", "latest", "before"]))]
#[command(group = clap::ArgGroup::new("what").args(["pvc", "selector"]))]
pub struct Rollback {
    /// A PVC, which no pod may use. Or an application, whose pods are stopped for the swap: statefulset/NAME,
    /// deployment/NAME or several PVCs. Without it, the PVCs that --to was taken of
    #[arg(id = "pvc", value_name = "PVC|WORKLOAD", required_unless_present_any = ["snapshot", "selector"])]
    #[arg(value_parser = application::claim_or_workload)]
    subjects: Vec<Subject>,
    /// The snapshot to go back to, vgs/NAME for a group or, for an application, the NAME of a set that create made
    #[arg(id = "snapshot", long = "to", group = "goal", value_name = "NAME", value_parser = arguments::selection)]
    to: Option<Selection>,
    /// Go back to the latest ready snapshots
    #[arg(long, group = "goal", requires = "what")]
    latest: bool,
    #[command(flatten)]
    application: ApplicationFlags,
    /// Swap back after a finished rollback; what was written since is kept
    #[arg(long, group = "goal", conflicts_with = "abort")]
    undo: bool,
    /// With --undo, the kept PVC to bring back, if not the last one
    #[arg(long, value_name = "PVC", requires_all = ["undo", "pvc"], value_parser = arguments::pvc)]
    kept: Option<String>,
    /// Take back an interrupted rollback
    #[arg(long, group = "goal")]
    abort: bool,
    /// Finish an interrupted swap as it was begun, even if its snapshot has been taken again since
    #[arg(long, group = "goal", requires = "what", conflicts_with_all = ["abort", "undo", "time"])]
    finish: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Check everything and print the plan, but change nothing
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "server")]
    #[arg(value_parser = ["none", "client", "server"], hide_possible_values = true)]
    dry_run: Option<String>,
    /// Allow a snapshot of another PVC, a part of a group, another zone, or a change to a field that the PVC's manifest sets
    #[arg(long)]
    force: bool,
    /// Do not mount the restored volume before the swap
    #[arg(long)]
    no_verify: bool,
    /// Go on if the snapshot restores empty
    #[arg(long)]
    allow_empty: bool,
    /// The StorageClass of the new volume, if not the PVC's
    #[arg(long, value_name = "CLASS", value_parser = arguments::storage_class)]
    storage_class: Option<String>,
    /// How long the restore may take, each wait of the swap, and the start of the pods; 0 for no limit
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = arguments::duration)]
    timeout: Duration,
    /// Print the plan and the result for a program
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    pod: PodFlags,
}

impl Rollback {
    pub async fn run(self, access: &Access) -> Result<()> {
        let action = match (self.undo, self.abort) {
            (true, _) => Action::Undo,
            (_, true) => Action::Abort,
            _ if self.finish => Action::Finish,
            _ => Action::RollBack,
        };
        let (application, mut to, mut claim) = (self.application.application(&self.subjects)?, self.to, None);
        let mut scope = None;
        if let Some(application) = application {
            ensure!(self.kept.is_none(), "--kept brings back the volume of one PVC; name only that");
            let named = match to.take() {
                Some(Selection::Named(target)) => Some(target),
                Some(_) => bail!("for an application, --to takes a group or a set"),
                None => None,
            };
            scope = Some(Scope::new(application, (action == Action::RollBack).then(|| self.application.when(named))));
        } else if let [Subject::Other(latest @ Selection::Latest(name))] = &self.subjects[..] {
            let before = self.application.before.as_ref().map(|moment| moment.time);
            to = to.or(Some(latest.clone().before(before)?).filter(|_| self.latest || before.is_some()));
            claim = Some(name.clone());
        }
        let request = Request {
            claim,
            to,
            action,
            order: Order {
                overrides: Overrides { storage_class: self.storage_class, ..Overrides::default() },
                pod: self.pod.into(),
                kept: self.kept,
                scope,
                assume_paused: self.application.assume_paused,
                force: self.force,
                no_verify: self.no_verify,
                allow_empty: self.allow_empty,
                ..Order::default()
            },
        };
        let cluster = access.connect().await?;
        let rollback = request.prepare(&cluster).await?;
        let steps = rollback.plan().into_iter().zip(1..).map(|(step, number)| format!("  {number}. {step}").into());
        let plan = [Tone::Strong.of("Plan:")].into_iter().chain(steps);
        match self.output {
            Some(_) => plan.for_each(terminal::note),
            None => terminal::print(plan)?,
        }
        let print = |reports: &[Report], lines: Vec<Line>| match &self.output {
            Some(format) => format.print(&json!({"plan": rollback.plan(), "items": reports})),
            None => terminal::print(lines),
        };
        render::notices(&rollback.notices);
        if self.dry_run.is_some_and(|mode| mode != "none") {
            return print(&[], vec!["Nothing was changed (dry run).".into()]);
        }
        if !self.yes {
            let answer = terminal::confirm("Go ahead?");
            ensure!(answer.is_some(), "nothing was changed, as there is no terminal to ask on; pass --yes");
            ensure!(answer == Some(true), "nothing was changed");
        }
        let reports = swapping(&cluster, &rollback, self.timeout, !self.yes).await?;
        print(&reports, lines(&reports))?;
        let ready = starting(&cluster, &rollback, self.timeout).await?;
        terminal::print(ready.into_iter().filter(|_| self.output.is_none()))
    }
}

pub fn lines(reports: &[Report]) -> Vec<Line> {
    let (mut lines, mut remedies) = (Vec::<Line>::new(), Vec::new());
    for Report { claim, outcome, kept, next, .. } in reports {
        lines.push(format!("persistentvolumeclaim/{} {outcome}", claim.name).into());
        lines.extend(
            kept.iter().map(|kept| format!("persistentvolumeclaim/{} keeps the other volume", kept.name).into()),
        );
        // The members of a group share their undo.
        let new = Vec::from_iter(next.iter().filter(|remedy| !remedies.contains(remedy)));
        remedies.extend(new);
    }
    lines.extend(remedies.into_iter().flat_map(|remedy| render::remedy(remedy, "")));
    lines
}
