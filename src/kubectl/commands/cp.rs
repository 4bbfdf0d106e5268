//! `cp`.

use std::path::PathBuf;

use anyhow::Result;

use super::session::SessionFlags;
use crate::{arguments, terminal};
use operations::cluster::{Access, Cluster};
use operations::commands::cp::{Copied, Transfer, VolumePath};
use operations::commands::exec::Session;
use operations::domain::selection::Selection;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Take one file out of a snapshot
  kubectl volumesnapshot cp nightly:etc/app.conf ./app.conf
  # Take a folder out of the latest snapshot of a PVC
  kubectl volumesnapshot cp pvc/data:etc ./old-etc")]
pub struct Cp {
    /// A snapshot, vgs/NAME or pvc/NAME, and a path from the volume's root. In a group, the path begins with the PVC
    #[arg(id = "snapshot_and_path", value_name = "NAME:PATH", value_parser = origin)]
    from: Origin,
    /// The new file or folder, or a folder to put it into
    #[arg(id = "destination", value_name = "DESTINATION")]
    to: PathBuf,
    /// Replace a file that is at the destination. A folder is never replaced
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    session: SessionFlags,
}

#[derive(Clone)]
struct Origin {
    snapshot: Selection,
    /// Without its kind.
    name: String,
    path: VolumePath,
}

fn origin(text: &str) -> Result<Origin, String> {
    let (name, path) = text.split_once(':').ok_or("use NAME:PATH, such as nightly:etc/app.conf")?;
    let (snapshot, path) = (arguments::selection(name)?, VolumePath::parse(path)?);
    Ok(Origin { snapshot, name: name.rsplit('/').next().unwrap_or(name).into(), path })
}

impl Cp {
    pub async fn run(self, access: &Access) -> Result<()> {
        let Origin { snapshot, name, path } = self.from;
        let transfer = Transfer::new(path, &name, &self.to, self.overwrite)?;
        let work = async |cluster: &Cluster, session: &Session| transfer.run(cluster, session).await;
        let Copied { files, bytes, skipped } =
            self.session.run(access, snapshot, |it| transfer.check(it), work).await?;
        if skipped > 0 {
            terminal::warn(format!("devices and pipes are not copied, and it has {skipped}"));
        }
        let files = if files == 1 { "1 file".into() } else { format!("{files} files") };
        terminal::print([format!("Copied {files} ({bytes} bytes) to {}", transfer.destination().display())])
    }
}
