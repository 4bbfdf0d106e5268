//! `create`, which is also `kubectl create volumesnapshot`.

use anyhow::Result;

use super::apply::{ApplyFlags, DryRun, NameFlags};
use crate::arguments;
use operations::cluster::Access;
use operations::create::Request;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct Create {
    #[command(flatten)]
    name: NameFlags,
    /// The PVC to take a snapshot of
    #[arg(long, group = "source", value_name = "CLAIM", value_parser = arguments::name)]
    pvc: Option<String>,
    /// In place of a PVC, a VolumeSnapshotContent that was made for this snapshot
    #[arg(long, group = "source", conflicts_with = "generate_name", value_parser = arguments::name)]
    content: Option<String>,
    /// The VolumeSnapshotClass, if not the driver's default
    #[arg(long, value_parser = arguments::name)]
    class: Option<String>,
    /// Create it even if its PVC or class is missing
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    flags: ApplyFlags,
}

impl Create {
    pub async fn run(self, access: &Access) -> Result<()> {
        let Create { name, pvc, content, class, force, flags } = self;
        let request = Request { metadata: flags.metadata(name, access), pvc, content, class, force };
        if flags.dry_run == DryRun::Client {
            return flags.print_dry_run(vec![request.manifest()]);
        }
        let cluster = access.connect().await?;
        flags.apply(&cluster, request.prepare(&cluster).await?).await
    }
}
