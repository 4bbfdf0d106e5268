//! Unpacks an archive whose names and links are a stranger's.
//!
//! Each entry is new, and goes into a folder that this same archive has made. So no link is ever followed.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use tar::{Archive, Entry, EntryType};
use tempfile::TempDir;

/// The name that the file or folder has until it is whole.
const TOP: &str = "copy";
/// An archive ends with two blocks of zeros, of which the reader takes one.
const LAST_BLOCK: u64 = 512;

/// Beside its destination, and gone when dropped.
pub struct Unpacked {
    staging: TempDir,
    /// Their modes and times, which they get last. Each path begins with [`TOP`].
    folders: BTreeMap<PathBuf, (u32, u64)>,
    copied: Copied,
}

#[derive(Debug, Default)]
pub struct Copied {
    pub files: u64,
    pub bytes: u64,
    /// How many devices and pipes were left out.
    pub skipped: u64,
}

impl Unpacked {
    /// `top` is the one name that the archive may have at its root. If it is empty, that root is the folder.
    pub fn read(stream: impl Read, top: &str, beside: &Path) -> Result<Unpacked> {
        let staging = tempfile::Builder::new().prefix(".volumesnapshot-").tempdir_in(beside)?;
        let mut unpacked = Unpacked { staging, folders: BTreeMap::new(), copied: Copied::default() };
        let mut archive = Archive::new(stream);
        archive.set_overwrite(false);
        for entry in archive.entries()? {
            let mut entry = entry?;
            let name = entry.path()?.into_owned();
            unpacked.add(&mut entry, &name, top).with_context(|| format!("at {name:?}"))?;
        }
        ensure!(io::copy(&mut archive.into_inner(), &mut io::sink())? >= LAST_BLOCK, "the archive is cut short");
        ensure!(unpacked.staging.path().join(TOP).symlink_metadata().is_ok(), "it is neither a file nor a folder");
        Ok(unpacked)
    }

    fn add(&mut self, entry: &mut Entry<impl Read>, name: &Path, top: &str) -> Result<()> {
        let place = self.place(name, top)?;
        let path = self.staging.path().join(&place);
        match entry.header().entry_type() {
            EntryType::Directory => {
                let mut folder = DirBuilder::new();
                #[cfg(unix)]
                std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
                folder.create(path)?;
                self.folders.insert(place, (entry.header().mode()?, entry.header().mtime()?));
                return Ok(());
            }
            EntryType::Link => {
                let target = self.place(&entry.link_name()?.context("a hard link has no target")?, top)?;
                fs::hard_link(self.staging.path().join(target), path)?;
            }
            // This leaves out the set-user-ID bit and its like, which would be ours here.
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse | EntryType::Symlink => {
                entry.unpack(path)?;
            }
            _ => {
                self.copied.skipped += 1;
                return Ok(());
            }
        }
        self.copied.files += 1;
        self.copied.bytes += entry.size();
        Ok(())
    }

    fn place(&self, name: &Path, top: &str) -> Result<PathBuf> {
        const OUTSIDE: &str = "it leads out of what is being copied";
        let name = PathBuf::from_iter(name.components().filter(|part| *part != Component::CurDir));
        let below = name.strip_prefix(top).ok().context(OUTSIDE)?.components();
        ensure!(below.clone().all(|part| matches!(part, Component::Normal(_))), OUTSIDE);
        let place = PathBuf::from_iter(Path::new(TOP).components().chain(below));
        ensure!(place == Path::new(TOP) || place.parent().is_some_and(|it| self.folders.contains_key(it)), OUTSIDE);
        Ok(place)
    }

    pub fn move_to(self, destination: &Path) -> Result<Copied> {
        fs::rename(self.staging.path().join(TOP), destination)?;
        // The innermost first, as a folder's mode may shut us out of it.
        for (place, (mode, seconds)) in self.folders.iter().rev() {
            let folder = File::open(destination.join(place.strip_prefix(TOP)?))?;
            if let Some(time) = UNIX_EPOCH.checked_add(Duration::from_secs(*seconds)) {
                folder.set_modified(time)?;
            }
            #[cfg(unix)]
            folder.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode & 0o777))?;
        }
        Ok(self.copied)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use tar::EntryType::{Directory, Fifo, Link, Regular, Symlink};
    use tar::Header;

    use super::*;

    const TIME: i64 = 1_000_000_000;

    /// Each entry is a type, a name, and a file's content or a link's target. The library would refuse some to write.
    fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut archive = tar::Builder::new(Vec::new());
        for (kind, name, text) in entries {
            let (mut header, (content, link)) =
                (Header::new_gnu(), if *kind == Regular { (*text, "") } else { ("", *text) });
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
            header.set_entry_type(*kind);
            header.set_mode(0o4750);
            header.set_mtime(TIME as u64);
            header.set_size(content.len() as u64);
            header.set_cksum();
            archive.append(&header, content.as_bytes()).unwrap();
        }
        archive.into_inner().unwrap()
    }

    fn names(folder: &Path) -> Vec<PathBuf> {
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into()).collect()
    }

    #[test]
    fn a_folder_keeps_its_modes_times_and_links() {
        let here = tempfile::tempdir().unwrap();
        let entries = [
            (Directory, "./etc/", ""),
            (Directory, "./etc/sub/", ""),
            (Regular, "./etc/sub/file", "text"),
            (Link, "./etc/same", "./etc/sub/file"),
            (Symlink, "./etc/link", "/nowhere"),
            (Fifo, "./etc/pipe", ""),
        ];
        let out = here.path().join("out");
        let copied = Unpacked::read(&archive(&entries)[..], "etc", here.path()).unwrap().move_to(&out).unwrap();

        assert_eq!((copied.files, copied.bytes, copied.skipped), (3, 4, 1));
        for name in ["", "sub", "sub/file", "same"] {
            let found = out.join(name).metadata().unwrap();
            assert_eq!((found.mode() & 0o7777, found.mtime()), (0o750, TIME), "{name}");
        }
        assert_eq!(fs::read_to_string(out.join("same")).unwrap(), "text");
        assert_eq!(out.join("link").read_link().unwrap(), Path::new("/nowhere"));
        assert_eq!(names(here.path()), [Path::new("out")]);
    }

    #[test]
    fn nothing_is_written_outside() {
        let here = tempfile::tempdir().unwrap();
        let (folder, victim) = (here.path().to_str().unwrap(), here.path().join("victim"));
        let (file, top) = (victim.to_str().unwrap(), (Directory, "./", ""));
        fs::write(&victim, "mine").unwrap();
        let mode = || here.path().metadata().unwrap().mode();
        let mode_before = mode();
        for entries in [
            &[top, (Regular, "../../victim", "theirs")][..],
            &[top, (Regular, file, "theirs")],
            &[top, (Symlink, "a", folder), (Regular, "a/new", "theirs")],
            &[top, (Symlink, "a", file), (Regular, "a", "theirs")],
            &[top, (Symlink, "a", folder), (Directory, "a", "")],
            &[top, (Directory, "a", ""), (Symlink, "a", folder), (Regular, "a/new", "theirs")],
            &[top, (Link, "a", file)],
            &[top, (Link, "a", "../../victim")],
            &[top, (Symlink, "a", folder), (Link, "b", "a/victim")],
            &[(Symlink, ".", folder), (Regular, "new", "theirs")],
        ] {
            assert!(Unpacked::read(&archive(entries)[..], "", here.path()).is_err(), "{entries:?}");
            assert_eq!(names(here.path()), [Path::new("victim")], "{entries:?}");
            assert_eq!((fs::read_to_string(&victim).unwrap().as_str(), mode()), ("mine", mode_before), "{entries:?}");
        }
        assert!(Unpacked::read(&archive(&[(Regular, "other", "")])[..], "wanted", here.path()).is_err());
    }

    #[test]
    fn an_archive_that_is_cut_anywhere_leaves_nothing() {
        let (here, whole) = (tempfile::tempdir().unwrap(), archive(&[(Directory, ".", ""), (Regular, "a", "text")]));
        for length in (0..whole.len()).step_by(2) {
            assert!(Unpacked::read(&whole[..length], "", here.path()).is_err(), "{length}");
            assert_eq!(names(here.path()).len(), 0);
        }
        Unpacked::read(&whole[..], "", here.path()).unwrap();
    }
}
