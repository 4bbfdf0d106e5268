//! The two command lines.

use clap::Parser;

use crate::arguments::access::AccessFlags;
use crate::commands::{self, Command};

/// Take, restore and understand volume snapshots
#[derive(Parser)]
#[command(name = "kubectl-volumesnapshot", bin_name = "kubectl volumesnapshot", version, args_override_self = true)]
pub struct VolumeSnapshot {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub access: AccessFlags,
}

/// Take a snapshot of a PVC
#[derive(Parser)]
#[command(name = "kubectl-create-volumesnapshot", bin_name = "kubectl create volumesnapshot")]
#[command(version, args_override_self = true)]
pub struct CreateVolumeSnapshot {
    #[command(flatten)]
    pub create: commands::Create,
    #[command(flatten)]
    pub access: AccessFlags,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_command_lines_are_consistent() {
        super::VolumeSnapshot::command().debug_assert();
        super::CreateVolumeSnapshot::command().debug_assert();
    }
}
