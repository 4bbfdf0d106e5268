//! `restore`.

use anyhow::Result;

use super::apply::{ApplyFlags, DryRun};
use crate::arguments::{self, overrides::OverrideFlags, pod::PodFlags};
use crate::render;
use crate::terminal::Progress;
use operations::cluster::Access;
use operations::poll::Poll;
use operations::restore::Request;
use operations::source::Selection;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Make the PVC copy from a snapshot, and wait until it is bound
  kubectl volumesnapshot restore nightly --to copy --wait
  # Make the PVC newest from the latest ready snapshot of the PVC data
  kubectl volumesnapshot restore pvc/data --to newest")]
pub struct Restore {
    /// The snapshot, vgs/NAME for a group, or pvc/NAME for that PVC's latest ready snapshot
    #[arg(id = "snapshot_or_group", value_name = "NAME", value_parser = arguments::selection)]
    snapshot: Selection,
    /// The PVC to make, if it is not to have its source's name; for a group, the start of their names
    #[arg(long, value_name = "CLAIM", value_parser = arguments::pvc)]
    to: Option<String>,
    /// Make it in another namespace, and wait for it. This takes rights on PersistentVolumes
    #[arg(long, value_name = "NAMESPACE", value_parser = arguments::namespace)]
    to_namespace: Option<String>,
    #[command(flatten)]
    overrides: OverrideFlags,
    #[command(flatten)]
    flags: ApplyFlags,
    #[command(flatten, next_help_heading = "The pod that --to-namespace needs under WaitForFirstConsumer")]
    pod: PodFlags,
}

impl Restore {
    pub async fn run(self, access: &Access) -> Result<()> {
        let Restore { snapshot, to, to_namespace, overrides, flags, pod } = self;
        let request = Request { snapshot, to, overrides: overrides.into(), labels: flags.labels.clone() };
        let cluster = access.connect().await?;
        let Some(namespace) = to_namespace.filter(|namespace| **namespace != *cluster.namespace) else {
            return flags.apply(&cluster, request.prepare(&cluster).await?).await;
        };
        let moving = request.prepare_elsewhere(&cluster, &namespace, &pod.into()).await?;
        render::notices(&moving.notices);
        if flags.output.dry_run != DryRun::None {
            return flags.output.print_dry_run(moving.manifests());
        }
        moving.run(&cluster, Poll::new(&Progress::observer(), flags.timeout)).await?;
        flags.output.print_dry_run(moving.claims(&cluster).await?)
    }
}
