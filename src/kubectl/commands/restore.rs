//! `restore`.

use anyhow::Result;

use super::apply::{ApplyFlags, DryRun};
use super::scratch::swapping;
use crate::arguments::{self, overrides::OverrideFlags, pod::ContainerFlags};
use crate::render;
use operations::cluster::Access;
use operations::commands::restore::Request;
use operations::domain::selection::Selection;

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
    /// An annotation for the new PVC; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = arguments::pod::annotation)]
    annotations: Vec<(String, String)>,
    #[command(flatten)]
    overrides: OverrideFlags,
    #[command(flatten)]
    flags: ApplyFlags,
    #[command(flatten, next_help_heading = "The pod that --to-namespace needs under WaitForFirstConsumer")]
    pod: ContainerFlags,
}

impl Restore {
    pub async fn run(self, access: &Access) -> Result<()> {
        let Restore { snapshot, to, to_namespace, annotations, overrides, flags, pod } = self;
        let request =
            Request { snapshot, to, overrides: overrides.into(), pod: pod.with(flags.labels.clone(), annotations) };
        let cluster = access.connect().await?;
        let Some(namespace) = to_namespace.filter(|namespace| **namespace != *cluster.namespace) else {
            return flags.apply(&cluster, request.prepare(&cluster).await?).await;
        };
        let moving = request.prepare_elsewhere(&cluster, &namespace).await?;
        render::notices(&moving.notices);
        if flags.output.dry_run != DryRun::None {
            return flags.output.print_dry_run(moving.manifests());
        }
        swapping(&cluster, &moving, flags.timeout, false).await?;
        flags.output.print_dry_run(moving.claims(&cluster).await?)
    }
}
