//! `create`, which is also `kubectl create volumesnapshot`.

use anyhow::Result;

use super::apply::{ApplyFlags, DryRun, NameFlags};
use super::quiesce::QuiesceFlags;
use crate::arguments::{self, labels};
use operations::cluster::{Access, manifest};
use operations::commands::create::{Request, Subject};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
#[command(after_help = "Examples:
  # Take a snapshot of the PVC data, and wait until it is ready
  kubectl create volumesnapshot before --pvc data --wait
  # Take one of each PVC, named upgrade-data and upgrade-logs
  kubectl volumesnapshot create upgrade --pvc data --pvc logs
  # The same for the PVCs of one application, or for all in the namespace
  kubectl volumesnapshot create db -l app=db
  kubectl volumesnapshot create --generate-name manual- --all")]
pub struct Create {
    #[command(flatten)]
    name: NameFlags,
    /// The PVC to take a snapshot of; several get one each, named NAME-CLAIM
    #[arg(long, group = "source", value_name = "CLAIM", value_delimiter = ',', value_parser = arguments::pvc)]
    pvc: Vec<String>,
    /// Take one of each PVC with these labels, named NAME-CLAIM
    #[arg(short = 'l', long, group = "source", value_parser = labels::selector_text)]
    selector: Option<String>,
    /// Take one of each PVC in the namespace, named NAME-CLAIM
    #[arg(long, group = "source")]
    all: bool,
    /// In place of a PVC, a VolumeSnapshotContent that was made for this snapshot
    #[arg(long, group = "source", conflicts_with_all = ["generate_name", "quiesce"], value_parser = arguments::content)]
    content: Option<String>,
    /// The VolumeSnapshotClass, if not the driver's default
    #[arg(long, value_parser = arguments::class)]
    class: Option<String>,
    /// Create it even if its PVC or class is missing
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    quiesce: QuiesceFlags,
    #[command(flatten)]
    flags: ApplyFlags,
}

impl Create {
    pub async fn run(self, access: &Access) -> Result<()> {
        let Create { name, pvc, selector, all, content, class, force, quiesce, flags } = self;
        let subject = match content {
            Some(content) => Subject::Content(content),
            None if all || selector.is_some() => Subject::Selected(selector),
            None => Subject::Claims(pvc.into_iter().collect()),
        };
        let request = Request { metadata: flags.metadata(name, access), subject, class, force };
        if flags.output.dry_run == DryRun::Client
            && let Some(manifests) = request.manifests()
        {
            return flags.output.print_dry_run(manifests?.iter().map(manifest::json).collect());
        }
        let cluster = access.connect().await?;
        quiesce.apply(&flags, &cluster, request.prepare(&cluster).await?).await
    }
}
