//! `hold` and `release`.

use anyhow::Result;

use crate::{arguments, terminal};
use operations::cluster::Access;
use operations::manifest::full_name;
use operations::name::Target;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Keep a snapshot, whatever the retention rules say
  kubectl volumesnapshot hold nightly
  # Leave it to the rules again
  kubectl volumesnapshot release nightly")]
pub struct Hold {
    /// Snapshots, or groups as vgs/NAME
    #[arg(id = "snapshot_or_group", value_name = "SNAPSHOT", required = true, value_parser = arguments::target)]
    targets: Vec<Target>,
}

impl Hold {
    pub async fn run(self, access: &Access, hold: bool) -> Result<()> {
        let cluster = access.connect().await?;
        for target in &self.targets {
            let object = operations::hold::set(&cluster, target, hold).await?;
            terminal::print([format!("{} {}", full_name(&object), if hold { "held" } else { "released" })])?;
        }
        Ok(())
    }
}
