//! `check`.

use std::time::Duration;

use anyhow::Result;

use super::scratch::{cleaning_up, until_interrupted, warn_of_leftovers};
use crate::arguments::{self, pod::PodFlags};
use crate::terminal::{self, Progress, Tone};
use operations::check::{Request, Stage};
use operations::cluster::Access;
use operations::poll::Poll;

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
    #[command(flatten)]
    pod: PodFlags,
}

impl Check {
    pub async fn run(self, access: &Access) -> Result<()> {
        let Check { storage_class, class: snapshot_class, size, timeout, pod } = self;
        let request = Request { storage_class, snapshot_class, size, pod: pod.into() };
        let cluster = access.connect().await?;
        let check = request.prepare(&cluster).await?;

        let progress = Progress::observer();
        let passed = |stage: Stage, took: Duration, shown: &str| {
            let line = Tone::Good.of("ok").and(format!("  {:<9} {:>5.1}s  {shown}", stage.word(), took.as_secs_f64()));
            progress.print(line);
        };
        let outcome = until_interrupted(check.run(&cluster, Poll::new(&progress, timeout), passed)).await;
        drop(progress);
        warn_of_leftovers(
            &cluster,
            &check.scratch,
            cleaning_up(async |poll| check.clean_up(&cluster, poll).await).await,
        );
        outcome?;
        terminal::print([format!("Snapshots work on StorageClass {}.", request.storage_class)])
    }
}
