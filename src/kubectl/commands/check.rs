//! `check`.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::scratch::{cleaning_up, until_interrupted, warn_of_leftovers};
use crate::arguments::{self, pod::PodFlags};
use crate::terminal::{self, Format, Progress, Tone};
use operations::cluster::Access;
use operations::commands::check::{Request, Stage};
use operations::support::poll::{Observer, Poll};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Write, snapshot, overwrite, restore, compare and delete, on a new volume
  kubectl volumesnapshot check --storage-class longhorn --class longhorn-snap")]
pub struct Check {
    /// The StorageClass to try
    #[arg(long, value_name = "CLASS", value_parser = arguments::storage_class)]
    storage_class: String,
    /// The VolumeSnapshotClass, if not the driver's default
    #[arg(long, value_parser = arguments::class)]
    class: Option<String>,
    /// The size of each of its two volumes
    #[arg(long, default_value = "1Gi", value_parser = arguments::size)]
    size: String,
    /// How long each stage may take; 0 for no limit
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = arguments::duration)]
    timeout: Duration,
    /// Print the stages that passed, and the error if one failed, for a program
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    pod: PodFlags,
}

impl Check {
    pub async fn run(self, access: &Access) -> Result<()> {
        let Check { storage_class, class: snapshot_class, size, timeout, output, pod } = self;
        let request = Request { storage_class, snapshot_class, size, pod: pod.into() };
        let cluster = access.connect().await?;
        let check = request.prepare(&cluster).await?;

        let (progress, mut stages) = (Progress::observer(), Vec::new());
        let passed = |stage: Stage, took: Duration, shown: &str| {
            let line = Tone::Good.of("ok").and(format!("  {:<9} {:>5.1}s  {shown}", stage.word(), took.as_secs_f64()));
            stages.push(json!({"stage": stage.word(), "seconds": took.as_secs_f64(), "shown": shown}));
            if output.is_some() { terminal::note(line) } else { progress.print(line) }
        };
        let aside = Aside(&progress);
        let observer: &dyn Observer = if output.is_some() { &aside } else { &progress };
        let outcome = until_interrupted(check.run(&cluster, Poll::new(observer, timeout), passed)).await;
        drop(progress);
        warn_of_leftovers(
            &cluster,
            &check.scratch,
            cleaning_up(async |poll| check.clean_up(&cluster, poll).await).await,
        );
        if let Some(format) = output {
            let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
            return format.print(&json!({"passed": error.is_none(), "stages": stages, "error": error})).and(outcome);
        }
        outcome?;
        terminal::print([format!("Snapshots work on StorageClass {}.", request.storage_class)])
    }
}

/// Keeps what the pods print off stdout.
struct Aside<'a>(&'a dyn Observer);

impl Observer for Aside<'_> {
    fn progress(&self, stage: &'static str, reason: &str) {
        self.0.progress(stage, reason);
    }

    fn output(&self, line: &[u8]) {
        terminal::note(terminal::Line::of_output(line));
    }
}
