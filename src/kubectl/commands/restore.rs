//! `restore`.

use anyhow::Result;

use super::apply::ApplyFlags;
use crate::arguments::{self, VOLUME_MODES};
use operations::cluster::Access;
use operations::name::Target;
use operations::restore::Request;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Make the PVC copy from the snapshot nightly, and wait until it is bound
  kubectl volumesnapshot restore nightly --to copy --wait")]
pub struct Restore {
    /// The snapshot
    #[arg(value_name = "NAME", value_parser = arguments::target)]
    snapshot: Target,
    /// The PVC to make, which must not exist
    #[arg(long, value_name = "CLAIM", value_parser = arguments::pvc)]
    to: String,
    /// Its size, if not the snapshot's
    #[arg(long, value_parser = arguments::size)]
    size: Option<String>,
    /// Its StorageClass, if not the source's
    #[arg(long, value_name = "CLASS", value_parser = arguments::storage_class)]
    storage_class: Option<String>,
    /// Its access modes, if not the source's
    #[arg(long, alias = "access-mode", value_name = "MODE,...", value_delimiter = ',')]
    #[arg(value_parser = ["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"])]
    access_modes: Vec<String>,
    /// Its volume mode, if not the source's
    #[arg(long, value_name = "MODE", value_parser = VOLUME_MODES)]
    volume_mode: Option<String>,
    #[command(flatten)]
    flags: ApplyFlags,
}

impl Restore {
    pub async fn run(self, access: &Access) -> Result<()> {
        let Restore { snapshot, to, size, storage_class, access_modes, volume_mode, flags } = self;
        let request =
            Request { snapshot, to, size, storage_class, access_modes, volume_mode, labels: flags.labels.clone() };
        let cluster = access.connect().await?;
        flags.apply(&cluster, request.prepare(&cluster).await?).await
    }
}
