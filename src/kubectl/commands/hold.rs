//! `hold` and `release`.

use anyhow::Result;

use crate::arguments;
use crate::terminal::{self, Format};
use operations::cluster::Access;
use operations::cluster::manifest::{as_list, full_name};
use operations::support::name::Target;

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
    /// Print them as a document
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Hold {
    pub async fn run(self, access: &Access, hold: bool) -> Result<()> {
        let cluster = access.connect().await?;
        let (mut objects, what) = (Vec::new(), if hold { "held" } else { "released" });
        for target in &self.targets {
            let object = operations::commands::hold::set(&cluster, target, hold).await?;
            terminal::print(self.output.is_none().then(|| format!("{} {what}", full_name(&object))))?;
            objects.push(object);
        }
        self.output.map_or(Ok(()), |format| format.print(&as_list(objects)))
    }
}
