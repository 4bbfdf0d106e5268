//! `schedule run`, `suspend` and `resume`.

use std::time::Duration;

use anyhow::Result;
use api::schedule::ScheduleKind;
use serde_json::{Value, json};

use crate::arguments;
use crate::terminal::{self, Format, Progress};
use operations::cluster::Access;
use operations::cluster::manifest::{as_list, full_name};
use operations::commands::schedule::control;
use operations::commands::schedule::stored::Schedule;
use operations::support::poll::Poll;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Before an upgrade: take the schedule's snapshots now, and wait until all are ready
  kubectl volumesnapshot schedule run hourly --wait")]
pub struct Run {
    #[command(flatten)]
    target: Target,
    /// Wait until each PVC's snapshot is ready
    #[arg(long)]
    wait: bool,
    /// How long to wait; 0 for no limit
    #[arg(long, value_name = "DURATION", default_value = "10m", requires = "wait", value_parser = arguments::duration)]
    timeout: Duration,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Take and delete nothing during maintenance
  kubectl volumesnapshot schedule suspend hourly
  # Go on
  kubectl volumesnapshot schedule resume hourly")]
pub struct Switch {
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
struct Target {
    /// The schedule, or csnapsched/NAME for a ClusterSnapshotSchedule
    #[arg(id = "schedule", value_name = "NAME", value_parser = schedule)]
    name: (ScheduleKind, String),
    /// Print the schedule or, with --wait, its new snapshots
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub fn schedule(text: &str) -> Result<(ScheduleKind, String), String> {
    let (kind, name) = text.split_once('/').unwrap_or(("snapsched", text));
    let kind = match kind.to_lowercase().trim_end_matches(".snapshot-controller.io").trim_end_matches('s') {
        "snapsched" | "snapshotschedule" => ScheduleKind::Namespaced,
        "csnapsched" | "clustersnapshotschedule" => ScheduleKind::Cluster,
        _ => return Err("use NAME, or csnapsched/NAME for a ClusterSnapshotSchedule".into()),
    };
    Ok((kind, arguments::name(name)?))
}

impl Target {
    fn report(&self, schedule: Value, what: &str) -> Result<()> {
        match &self.output {
            Some(format) => format.print(&as_list(vec![schedule])["items"][0]),
            None => terminal::print([format!("{} {what}", full_name(&schedule))]),
        }
    }
}

impl Run {
    pub async fn run(self, access: &Access) -> Result<()> {
        let (cluster, (kind, name)) = (access.connect().await?, &self.target.name);
        let run = control::Run::request(&cluster, Schedule::get(&cluster, *kind, name).await?).await?;
        if !self.wait || self.target.output.is_none() {
            self.target.report(json!(run.schedule.object), "asked to run")?;
        }
        if !self.wait {
            return Ok(());
        }
        let snapshots = run.wait(&cluster, Poll::new(&Progress::observer(), self.timeout)).await?;
        match &self.target.output {
            Some(format) => format.print(&as_list(snapshots)),
            None => terminal::print(snapshots.iter().map(|snapshot| format!("{} ready", full_name(snapshot)))),
        }
    }
}

impl Switch {
    pub async fn run(self, access: &Access, suspend: bool) -> Result<()> {
        let (cluster, (kind, name)) = (access.connect().await?, &self.target.name);
        let schedule = control::suspend(&cluster, &Schedule::get(&cluster, *kind, name).await?, suspend).await?;
        self.target.report(schedule, if suspend { "suspended" } else { "resumed" })
    }
}
