//! `cleanup`.

use anyhow::Result;

use super::scratch::cleaning_up;
use crate::terminal::{self, Format};
use operations::cluster::Access;
use operations::domain::scratch::Scratch;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Remove what the run that made the PVC nightly-scratch-9b0e61d2 has left
  kubectl volumesnapshot cleanup 9b0e61d2")]
pub struct Cleanup {
    /// The eight characters that end the names of the run's objects; doctor lists them
    #[arg(value_name = "RUN", value_parser = run)]
    run: String,
    /// Print the result as a document
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

fn run(text: &str) -> Result<String, String> {
    let rule = "use the eight hex digits that end the name of a scratch PVC, such as 9b0e61d2";
    Scratch::is_run(text).then(|| text.into()).ok_or_else(|| rule.into())
}

impl Cleanup {
    pub async fn run(self, access: &Access) -> Result<()> {
        let cluster = access.connect().await?;
        let run = Scratch::once_for(&self.run, &cluster.namespace, "");
        let warnings = cleaning_up(async |poll| run.remove_all(&cluster, poll).await).await?;
        warnings.iter().for_each(terminal::warn);
        if let Some(format) = self.output {
            return format
                .print(&serde_json::json!({"run": self.run, "namespace": cluster.namespace, "warnings": warnings}));
        }
        terminal::print([format!("No PVC or pod of run {} is left in namespace {}.", self.run, cluster.namespace)])
    }
}
