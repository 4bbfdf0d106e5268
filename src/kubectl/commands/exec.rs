//! `exec`.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream};

use super::session::SessionFlags;
use crate::arguments;
use crate::terminal::remote::{self, RawMode};
use operations::cluster::exec;
use operations::cluster::{Access, Cluster};
use operations::commands::exec::Session;
use operations::domain::selection::Selection;

/// A shell's exit code for a command whose reader has gone, as `head` does.
const BROKEN_PIPE: u8 = 141;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # See what is in a snapshot
  kubectl volumesnapshot exec nightly -- ls -l /data
  # Look around in the latest snapshot of a PVC, and keep the copy for five minutes
  kubectl volumesnapshot exec pvc/data --reuse -it -- sh")]
pub struct Exec {
    /// The snapshot, vgs/NAME for a group, or pvc/NAME for that PVC's latest ready snapshot
    #[arg(id = "snapshot_or_group", value_name = "NAME", value_parser = arguments::selection)]
    snapshot: Selection,
    /// What to run. The data is at /data, and a group's at /data/PVC
    #[arg(last = true, required = true)]
    command: Vec<String>,
    /// Pass stdin to the command
    #[arg(short = 'i', long)]
    stdin: bool,
    /// Give the command a terminal
    #[arg(short, long, requires = "stdin")]
    tty: bool,
    #[command(flatten)]
    session: SessionFlags,
}

/// The command has failed, and has said what it had to say. Its exit code becomes ours.
#[derive(Debug, thiserror::Error)]
#[error("exit code {0}")]
pub struct Exit(pub u8);

impl Exec {
    pub async fn run(self, access: &Access) -> Result<()> {
        let Exec { snapshot, command, stdin, tty, session } = self;
        ensure!(!tty || io::stdin().is_terminal(), "stdin is no terminal; leave out --tty");
        let work = async |cluster: &Cluster, session: &Session| {
            let raw_mode = tty.then(RawMode::enter).transpose()?;
            let sizes = stream::iter(raw_mode.as_ref().map(RawMode::sizes).transpose()?).flatten();
            let input = stream::select(sizes, stream::iter(stdin.then(remote::stdin)).flatten());
            let take = async |output| match remote::write(output).await {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => bail!(Exit(BROKEN_PIPE)),
                written => written.context("cannot write the command's output"),
            };
            session.exec(cluster, exec::Exec { command: &command, stdin, tty }, input, take).await
        };
        match session.run(access, snapshot, |_| Ok(()), work).await? {
            0 => Ok(()),
            code => bail!(Exit(code)),
        }
    }
}
