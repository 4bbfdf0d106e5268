//! `create-group`.

use anyhow::Result;
use api::GroupVersion;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::apply::{ApplyFlags, DryRun, NameFlags};
use super::quiesce::QuiesceFlags;
use crate::arguments::{self, labels};
use crate::render;
use operations::cluster::{Access, manifest};
use operations::commands::create::GroupRequest;
use snapshot_core::api::{Family, Kind};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Take a database's PVCs at one instant, and wait until the snapshots are ready
  kubectl volumesnapshot create-group db -l app=db --wait")]
#[command(mut_arg("new_name", |name| name.value_parser(arguments::named(Kind::Snapshot(Family::Group)))))]
pub struct CreateGroup {
    #[command(flatten)]
    name: NameFlags,
    /// The labels of the PVCs, such as app=db or 'tier in (data,log)'
    #[arg(short = 'l', long, value_parser = labels::selector)]
    selector: LabelSelector,
    /// The VolumeGroupSnapshotClass, if not the driver's default
    #[arg(id = "group_class", long = "class", value_name = "CLASS", value_parser = arguments::named(Kind::Class(Family::Group)))]
    class: Option<String>,
    /// Create it even if no PVC matches or its class is missing
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    quiesce: QuiesceFlags,
    #[command(flatten)]
    flags: ApplyFlags,
}

impl CreateGroup {
    pub async fn run(self, access: &Access) -> Result<()> {
        let CreateGroup { name, selector, class, force, quiesce, flags } = self;
        let request = GroupRequest { metadata: flags.metadata(name, access), selector, class, force };
        render::notices(request.selector_warning().as_slice());
        if flags.output.dry_run == DryRun::Client {
            return flags.output.print_dry_run(vec![manifest::json(&request.manifest(GroupVersion::V1))]);
        }
        let cluster = access.connect().await?;
        quiesce.apply(&flags, &cluster, request.prepare(&cluster).await?).await
    }
}
