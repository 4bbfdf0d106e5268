//! `verify`.

use std::time::Duration;

use anyhow::{Result, bail};

use super::scratch::{cleaning_up, until_interrupted, warn_of_leftovers};
use crate::arguments::{self, overrides::OverrideFlags, pod::PodFlags};
use crate::render;
use crate::terminal::{self, Progress};
use operations::cluster::Access;
use operations::manifest::full_name;
use operations::poll::Poll;
use operations::source::Selection;
use operations::verify::Request;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Restore a snapshot into a scratch PVC, and read every byte of it
  kubectl volumesnapshot verify nightly
  # Run your own test on the latest ready snapshot of a PVC
  kubectl volumesnapshot verify pvc/data -- ls -l /data")]
pub struct Verify {
    /// The snapshot, vgs/NAME for a group, or pvc/NAME for that PVC's latest ready snapshot
    #[arg(id = "snapshot_or_group", value_name = "NAME", value_parser = arguments::selection)]
    snapshot: Selection,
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
}

impl Verify {
    pub async fn run(self, access: &Access) -> Result<()> {
        let Verify { snapshot, command, keep, allow_empty, timeout, pod, overrides } = self;
        let request = Request { snapshot, overrides: overrides.into(), pod: pod.into(), command, allow_empty };
        let cluster = access.connect().await?;
        let verification = request.prepare(&cluster).await?;
        render::notices(&verification.notices);

        let (name, scratch) = (full_name(verification.subject()), &verification.scratch);
        let verdict = until_interrupted(verification.run(&cluster, Poll::new(&Progress::observer(), timeout))).await;
        if let Ok(fault) = &verdict
            && let Err(error) = verification.record(&cluster, fault.is_none()).await
        {
            terminal::warn(format!("{error:#}"));
        }
        let removed = cleaning_up(async |poll| match keep {
            true => scratch.remove_pods(&cluster, poll).await.map(|()| Vec::new()),
            false => scratch.remove(&cluster, poll).await,
        });
        warn_of_leftovers(&cluster, scratch, removed.await);
        if keep {
            let advice = format!("PVC {} stays. To remove it", verification.claims().join(", "));
            render::remedy(&scratch.removal(&advice).aimed(&cluster), "").into_iter().for_each(terminal::note);
        }
        match verdict {
            Ok(None) => terminal::print([format!("{name} verified")]),
            Ok(Some(fault)) => bail!("{name} failed: {fault}"),
            Err(error) => Err(error.context(format!("{name} could not be tried, and may well be good"))),
        }
    }
}
