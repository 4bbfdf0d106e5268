//! The storage behind the test driver, and its ledger.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;
use std::{fs, io};

use tonic::Status;

use super::ANY;
use super::longhorn::copies::Copy;
use crate::command::Run;

#[derive(Clone, Debug)]
pub struct Snapshot {
    /// The handle. It cannot be derived from the name, and a second cut under one name gets another.
    pub id: String,
    /// The CSI name. A group's members have the group's.
    pub name: String,
    pub volume: String,
    /// The group's handle, or empty.
    pub group: String,
    pub size: i64,
    pub created: SystemTime,
    /// How many create calls have been answered with it.
    pub(super) answers: usize,
    file: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub id: String,
    pub name: String,
    /// The members' handles, in the order of the volumes.
    pub members: Vec<String>,
    pub created: SystemTime,
}

#[derive(Default)]
pub(super) struct Backend {
    folder: PathBuf,
    /// Sizes by handle.
    pub volumes: HashMap<String, i64>,
    pub snapshots: BTreeMap<String, Snapshot>,
    pub groups: BTreeMap<String, Group>,
    pub deleted: Vec<Snapshot>,
    /// By volume, the copies that go on after CreateVolume.
    pub copies: HashMap<String, Copy>,
    /// Handles of snapshots and groups by CSI name.
    named: HashMap<String, String>,
    /// The members that each group's latest answer listed, rightly or not.
    pub listed: HashMap<String, Vec<String>>,
}

impl Backend {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), ..Self::default() }
    }

    pub fn volume_file(&self, handle: &str) -> PathBuf {
        self.folder.join(format!("volume-{handle}"))
    }

    pub fn remove_volume(&mut self, handle: &str) {
        self.volumes.remove(handle);
        self.copies.remove(handle);
        remove(&self.volume_file(handle));
    }

    /// Cuts a snapshot, or finds the one that has this name.
    pub fn cut(&mut self, name: &str, volume: &str, id: Option<String>, group: &str) -> Result<&mut Snapshot, Status> {
        if name.is_empty() || volume.is_empty() {
            return Err(Status::invalid_argument("a name and a source volume are required"));
        }
        if let Some(id) = self.named.get(name).filter(|_| group.is_empty()) {
            let same = self.snapshots.get_mut(id).filter(|snapshot| snapshot.volume == volume);
            return same.ok_or_else(|| Status::already_exists(format!("{name} is a snapshot of another volume")));
        }
        let size = self.size_of(volume)?;
        let unique = format!("snap-{:016x}", fastrand::u64(..));
        let file = self.folder.join(&unique);
        copy(&self.volume_file(volume), &file)?;
        let id = id.unwrap_or(unique);
        if group.is_empty() {
            self.named.insert(name.into(), id.clone());
        }
        let (name, volume, group) = (name.into(), volume.into(), group.into());
        let snapshot = Snapshot { id, name, volume, group, size, created: SystemTime::now(), answers: 0, file };
        Ok(self.snapshots.entry(snapshot.id.clone()).or_insert(snapshot))
    }

    pub fn delete(&mut self, id: &str) -> Result<(), Status> {
        if id.is_empty() {
            return Err(Status::invalid_argument("a snapshot id is required"));
        }
        if self.snapshots.get(id).is_some_and(|snapshot| !snapshot.group.is_empty()) {
            return Err(Status::invalid_argument(format!("{id} is part of a group, and goes only with it")));
        }
        self.forget(id);
        Ok(())
    }

    pub fn rename(&mut self, id: &str) -> String {
        let snapshot = self.snapshots.remove(id).expect("the snapshot exists");
        let id = format!("{id}-renamed");
        self.named.insert(snapshot.name.clone(), id.clone());
        self.snapshots.insert(id.clone(), Snapshot { id: id.clone(), ..snapshot });
        id
    }

    pub fn has_name(&self, name: &str) -> bool {
        self.named.contains_key(name)
    }

    pub fn forget_name(&mut self, id: &str) {
        self.named.remove(&self.snapshots[id].name);
    }

    pub fn restore(&mut self, id: &str, volume: &str, size: i64) -> Result<(), Status> {
        let snapshot = self.snapshots.get(id).ok_or_else(|| Status::not_found(format!("no snapshot {id}")))?;
        copy(&snapshot.file, &self.volume_file(volume))?;
        self.volumes.insert(volume.into(), size);
        Ok(())
    }

    pub fn cut_group(&mut self, name: &str, volumes: &[String]) -> Result<Group, Status> {
        self.cut_group_as(name, volumes, None)
    }

    /// Cuts a group, or finds the one that has this name. With a `scheme`, the handles are URLs, as Longhorn's are.
    pub fn cut_group_as(&mut self, name: &str, volumes: &[String], scheme: Option<&str>) -> Result<Group, Status> {
        if name.is_empty() || volumes.is_empty() {
            return Err(Status::invalid_argument("a name and source volumes are required"));
        }
        if let Some(group) = self.named.get(name).and_then(|id| self.groups.get(id)) {
            return match same_set(&self.volumes_of(group), volumes) {
                true => Ok(group.clone()),
                false => Err(Status::already_exists(format!("{name} is a snapshot of other volumes"))),
            };
        }
        volumes.iter().try_for_each(|volume| self.size_of(volume).map(drop))?;
        let url = |path: &str| scheme.map(|scheme| format!("{scheme}://{path}"));
        let id = url(name).unwrap_or_else(|| format!("group-{:016x}", fastrand::u64(..)));
        let members =
            volumes.iter().map(|volume| Ok(self.cut(name, volume, url(&format!("{volume}/{name}")), &id)?.id.clone()));
        let members = members.collect::<Result<_, Status>>()?;
        let group = Group { id: id.clone(), name: name.into(), members, created: SystemTime::now() };
        self.named.insert(name.into(), id.clone());
        self.groups.insert(id, group.clone());
        Ok(group)
    }

    /// The group, if it exists. As the specification allows, the caller must know its members, as it was told them.
    pub fn group(&self, id: &str, members: &[String]) -> Result<Option<Group>, Status> {
        let as_told = self.listed.get(id).is_some_and(|listed| same_set(listed, members));
        match self.groups.get(id) {
            _ if id.is_empty() => Err(Status::invalid_argument("a group snapshot id is required")),
            Some(group) if !as_told && !same_set(&group.members, members) => {
                Err(Status::invalid_argument(format!("the members of {id} are {:?}, not {members:?}", group.members)))
            }
            group => Ok(group.cloned()),
        }
    }

    pub fn delete_group(&mut self, id: &str, members: &[String]) -> Result<(), Status> {
        if let Some(group) = self.group(id, members)? {
            self.groups.remove(id);
            group.members.iter().for_each(|member| self.forget(member));
        }
        Ok(())
    }

    /// The CSI name and the source volumes behind a snapshot's or a group's handle.
    pub fn origin(&self, id: &str) -> Option<(String, Vec<String>)> {
        let single = self.snapshots.get(id).map(|snapshot| (snapshot.name.clone(), vec![snapshot.volume.clone()]));
        single.or_else(|| self.groups.get(id).map(|group| (group.name.clone(), self.volumes_of(group))))
    }

    pub fn group_message(&self, group: &Group) -> csi::VolumeGroupSnapshot {
        csi::VolumeGroupSnapshot {
            group_snapshot_id: group.id.clone(),
            snapshots: group.members.iter().map(|member| self.snapshots[member].message()).collect(),
            creation_time: Some(group.created.into()),
            ready_to_use: true,
        }
    }

    fn volumes_of(&self, group: &Group) -> Vec<String> {
        group.members.iter().map(|member| self.snapshots[member].volume.clone()).collect()
    }

    pub fn size_of(&self, volume: &str) -> Result<i64, Status> {
        self.volumes.get(volume).copied().ok_or_else(|| Status::not_found(format!("volume {volume} does not exist")))
    }

    fn forget(&mut self, id: &str) {
        if let Some(snapshot) = self.snapshots.remove(id) {
            if self.named.get(&snapshot.name).is_some_and(|named| named == id || *named == snapshot.group) {
                self.named.remove(&snapshot.name);
            }
            remove(&snapshot.file);
            self.deleted.push(snapshot);
        }
    }
}

impl Snapshot {
    pub(super) fn is_about(&self, key: &str) -> bool {
        !key.is_empty() && [ANY, &self.id, &self.name, &self.volume, &self.group].contains(&key)
    }

    pub(super) fn empty(&self) {
        remove(&self.file);
    }

    pub(super) fn message(&self) -> csi::Snapshot {
        csi::Snapshot {
            size_bytes: self.size,
            snapshot_id: self.id.clone(),
            source_volume_id: self.volume.clone(),
            creation_time: Some(self.created.into()),
            ready_to_use: true,
            group_snapshot_id: self.group.clone(),
        }
    }
}

/// A volume that was never written has no file, and neither have its copies, which keeps large tests cheap.
fn copy(from: &Path, to: &Path) -> Result<(), Status> {
    // A volume that a pod has mounted.
    if from.is_dir() {
        let copied = Command::new("cp").args(["--archive", "--no-target-directory"]).args([from, to]).succeeds();
        return copied.map(drop).map_err(|error| Status::internal(format!("{error:#}")));
    }
    match fs::copy(from, to) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Status::internal(error.to_string())),
        _ => Ok(()),
    }
}

fn remove(data: &Path) {
    let _ = if data.is_dir() { fs::remove_dir_all(data) } else { fs::remove_file(data) };
}

fn same_set(left: &[String], right: &[String]) -> bool {
    left.len() == right.len() && left.iter().all(|item| right.contains(item))
}
