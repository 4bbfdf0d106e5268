//! `undelete` and `empty-bin`.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::apply::ApplyFlags;
use crate::arguments;
use crate::terminal::{self, Format};
use operations::cluster::Access;
use operations::commands::empty_bin;
use operations::commands::import::{ImportFrom, Prepared, Request};
use operations::support::name::Target;
use snapshot_core::api::Content;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
#[command(after_help = "Examples:
  # Bring back one snapshot
  kubectl volumesnapshot undelete before-upgrade --wait
  # Bring back all that a deleted namespace had
  kubectl volumesnapshot undelete --all -n blog --create-namespace --wait")]
pub struct Undelete {
    /// Snapshots, or groups as vgs/NAME, as `list --deleted` shows them
    #[arg(group = "which", value_name = "SNAPSHOT", value_parser = arguments::target)]
    deleted: Vec<Target>,
    /// All in the namespace's recycle bin
    #[arg(long, group = "which")]
    all: bool,
    /// Create the namespace if it does not exist
    #[arg(long)]
    create_namespace: bool,
    #[command(flatten)]
    flags: ApplyFlags,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # See what would go, in every namespace
  kubectl volumesnapshot empty-bin -A --dry-run
  # Free the space of one deleted snapshot now, without asking
  kubectl volumesnapshot empty-bin before-upgrade --yes")]
pub struct EmptyBin {
    /// Only these snapshots, or groups as vgs/NAME
    #[arg(value_name = "SNAPSHOT", value_parser = arguments::target, conflicts_with = "all_namespaces")]
    deleted: Vec<Target>,
    /// Empty the bins of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Delete without asking
    #[arg(short, long)]
    yes: bool,
    /// Only show what would go
    #[arg(long)]
    dry_run: bool,
    /// Print what goes as a document
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Undelete {
    pub async fn run(self, access: &Access) -> Result<()> {
        let Undelete { deleted, create_namespace, flags, .. } = self;
        let request =
            Request { labels: flags.labels.clone(), create_namespace, ..Request::new(ImportFrom::Bin(deleted)) };
        let cluster = access.connect().await?;
        let Prepared { changes, skipped } = request.prepare(&cluster, flags.output.dry_run.into()).await?;
        if changes.changes.is_empty() && changes.notices.is_empty() {
            terminal::note("Nothing was undeleted: that is not in the recycle bin, and an import has its name.");
        }
        flags.apply(&cluster, changes).await?;
        ensure!(skipped == 0, "{skipped} could not be brought back; see the warnings above");
        Ok(())
    }
}

impl EmptyBin {
    pub async fn run(self, access: &Access) -> Result<()> {
        let cluster = access.connect().await?;
        let plan =
            empty_bin::Request { all_namespaces: self.all_namespaces, targets: self.deleted }.plan(&cluster).await?;
        let item = |Content { meta, snapshot, .. }: &Content| {
            let id = &snapshot.id;
            json!({"kind": id.kind.name(), "namespace": id.namespace, "name": id.name, "content": meta.id.name})
        };
        match &self.output {
            Some(format) => format.print(&json!({"items": Vec::from_iter(plan.iter().map(item))}))?,
            None => terminal::print(plan.iter().map(|content| content.snapshot.id.to_string()))?,
        }
        let count = plan.len();
        if self.dry_run || count == 0 {
            terminal::note(format!("Nothing was deleted. The recycle bin has {count} that could go."));
            return Ok(());
        }
        if !self.yes {
            let answer = terminal::confirm(&format!("Delete these {count} on the backend, for good?"));
            let answer = answer.context("nothing was deleted: there is no terminal to ask on, so give --yes")?;
            ensure!(answer, "nothing was deleted");
        }
        let mut failed = 0;
        for content in &plan {
            if let Err(error) = empty_bin::delete(&cluster, content).await {
                terminal::error(&error);
                failed += 1;
            }
        }
        ensure!(failed == 0, "{failed} of the {count} were not deleted");
        terminal::note(format!("Deleting {count}. Each leaves `list --deleted` once its driver has deleted it."));
        Ok(())
    }
}
