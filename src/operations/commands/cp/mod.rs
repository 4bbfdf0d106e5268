//! Copies a file or a folder out of a snapshot. `tar` in the pod packs it, and it is unpacked as it arrives.

mod unpack;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use futures::stream;
use tokio::io::AsyncWriteExt;
use tokio_util::io::SyncIoBridge;

pub use self::unpack::Copied;
use self::unpack::Unpacked;
use super::exec::Session;
use crate::cluster::Cluster;
use crate::cluster::exec::{Exec, Output};
use crate::cluster::storage::ClaimExt;
use crate::domain::scratch::FOLDER;

/// In bytes: how far the network may be ahead of the disk.
const BUFFER: usize = 256 << 10;
/// In bytes, of what `tar` says.
const COMPLAINT_LIMIT: usize = 1024;

/// A path from the root of a volume, as its names. None is empty, `.` or `..`.
#[derive(Clone, Debug)]
pub struct VolumePath(Vec<String>);

pub struct Transfer {
    from: VolumePath,
    to: PathBuf,
    overwrite: bool,
}

impl VolumePath {
    pub fn parse(text: &str) -> Result<VolumePath, String> {
        let names = Vec::from_iter(text.split('/').filter(|name| !["", "."].contains(name)).map(String::from));
        if names.iter().any(|name| name == "..") {
            return Err("give the path from the volume's root, without \"..\"".into());
        }
        Ok(VolumePath(names))
    }
}

impl Transfer {
    /// As with `cp`, a folder that exists gets it under its own name. That of a volume's root is `root_name`.
    pub fn new(from: VolumePath, root_name: &str, to: &Path, overwrite: bool) -> Result<Transfer> {
        // A link may be one that an earlier copy brought along, so only a final slash follows it.
        let is_folder = to.symlink_metadata().is_ok_and(|found| found.is_dir());
        let to = if is_folder { to.join(from.0.last().map_or(root_name, String::as_str)) } else { to.into() };
        ensure!(
            !to.to_string_lossy().ends_with(std::path::is_separator) && folder_of(&to).is_dir(),
            "there is no folder for {}; make it first",
            to.display()
        );
        let transfer = Transfer { from, to, overwrite };
        transfer.ensure_free()?;
        Ok(transfer)
    }

    pub fn destination(&self) -> &Path {
        &self.to
    }

    /// That the session has files at that path.
    pub fn check(&self, session: &Session) -> Result<()> {
        let (copies, wanted) = (&session.copies, self.in_pod(self.from.0.len()));
        let is_touched = |path: &String| Path::new(&wanted).starts_with(path) || Path::new(path).starts_with(&wanted);
        let touched = Vec::from_iter(copies.claims.iter().zip(&copies.paths).filter(|(_, path)| is_touched(path)));
        let members = Vec::from_iter(copies.paths.iter().filter_map(|path| path.rsplit('/').next()));
        ensure!(!touched.is_empty(), "in a group, a path begins with the name of a PVC: {}", members.join(", "));
        if let Some((_, device)) = touched.iter().find(|(claim, _)| claim.volume_mode() == "Block") {
            bail!("a Block volume has no files; read it with `exec`, and the command `cat {device}`");
        }
        Ok(())
    }

    /// Nothing is at the destination until all of it has arrived. The session must have started.
    pub async fn run(&self, cluster: &Cluster, session: &Session) -> Result<Copied> {
        let (mut pipe, archive) = tokio::io::duplex(BUFFER);
        let (archive, folder) = (SyncIoBridge::new(archive), folder_of(&self.to).to_owned());
        let top = self.from.0.last().cloned().unwrap_or_default();
        let unpacking = tokio::task::spawn_blocking(move || Unpacked::read(archive, &top, &folder));

        let (mut complaint, mut is_refused) = (Vec::new(), false);
        let take = async |output| match output {
            Output::Stdout(data) => Ok(pipe.write_all(&data).await.inspect_err(|_| is_refused = true)?),
            Output::Stderr(text) => {
                complaint.extend(text.iter().take(COMPLAINT_LIMIT - complaint.len()));
                Ok(())
            }
        };
        let exec = Exec { command: &self.command(session), stdin: false, tty: false };
        let ended = session.exec(cluster, exec, stream::empty(), take).await;
        drop(pipe);
        let unpacked = unpacking.await?.with_context(|| format!("cannot write {}", self.to.display()));
        if !is_refused && ended? != 0 {
            let complaint = String::from_utf8_lossy(&complaint);
            let hint = match &complaint {
                text if text.contains("Permission denied") => "; pass the owner of the files to --run-as",
                text if text.contains("No such file") => "; a path begins at the root of the volume",
                _ => "",
            };
            bail!("cannot read /{}: {}{hint}", self.from.0.join("/"), complaint.trim());
        }
        let unpacked = unpacked?;
        self.ensure_free()?;
        unpacked.move_to(&self.to).with_context(|| format!("cannot write {}", self.to.display()))
    }

    fn command(&self, session: &Session) -> Vec<String> {
        let names = &self.from.0;
        let top = names.last().map_or(".".into(), |name| format!("./{name}"));
        let has_a_root = session.copies.paths.iter().any(|path| Path::new(path).starts_with(self.in_pod(names.len())));
        // Only root may read that folder.
        let exclusion = has_a_root.then_some("--exclude=lost+found");
        let folder = self.in_pod(names.len().saturating_sub(1));
        ["tar", "-c", "-f", "-", "-C", &folder].into_iter().chain(exclusion).chain([&*top]).map(String::from).collect()
    }

    /// The path of the first so many names.
    fn in_pod(&self, count: usize) -> String {
        self.from.0[..count].iter().fold(FOLDER.into(), |path, name| format!("{path}/{name}"))
    }

    fn ensure_free(&self) -> Result<()> {
        match (self.to.symlink_metadata(), self.to.display()) {
            (Ok(found), to) if found.is_dir() => {
                bail!("the folder {to} exists, and is never replaced; name another place")
            }
            (Ok(_), to) if !self.overwrite => bail!("{to} exists; pass --overwrite, or name another place"),
            (Ok(found), to) if !found.is_file() && !found.is_symlink() => bail!("{to} is no file; name another place"),
            _ => Ok(()),
        }
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
