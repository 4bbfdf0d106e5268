//! The flags that shape a PVC which is restored from a snapshot.

use super::{VOLUME_MODES, size, storage_class};
use operations::domain::source::Overrides;

#[derive(clap::Args)]
pub struct OverrideFlags {
    /// The PVC's size, if not the snapshot's
    #[arg(long, value_parser = size)]
    size: Option<String>,
    /// Its StorageClass, if not the source's
    #[arg(long, value_name = "CLASS", value_parser = storage_class)]
    storage_class: Option<String>,
    /// Its access modes, if not the source's
    #[arg(long, alias = "access-mode", value_name = "MODE,...", value_delimiter = ',')]
    #[arg(value_parser = ["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"])]
    access_modes: Vec<String>,
    /// Its volume mode, if not the source's
    #[arg(long, value_name = "MODE", value_parser = VOLUME_MODES)]
    volume_mode: Option<String>,
}

impl From<OverrideFlags> for Overrides {
    fn from(OverrideFlags { size, storage_class, access_modes, volume_mode }: OverrideFlags) -> Overrides {
        Overrides { size, storage_class, access_modes, volume_mode }
    }
}
