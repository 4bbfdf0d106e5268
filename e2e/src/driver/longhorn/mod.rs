//! How `driver.longhorn.io` answers, without its delays.

pub(super) mod copies;

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use tonic::Status;

use super::backend::Backend;

const MAX_MEMBERS: usize = 64;
const MAX_SNAPSHOTS: usize = 250;

pub(super) fn create(
    backend: &mut Backend,
    name: &str,
    volume: &str,
    parameters: &HashMap<String, String>,
) -> Result<csi::Snapshot, Status> {
    let kind = parameters.get("type").map_or("bak", |kind| if kind == "bs" { "bak" } else { kind });
    let id = match kind {
        "snap" => format!("snap://{volume}/{name}"),
        "bak" if parameters.values().any(String::is_empty) => return Err(Status::internal("a label has no value")),
        "bak" => format!("bak://{volume}/backup-{:016x}", fastrand::u64(..)),
        "bi" => format!(
            "bi://backing?backingImage={name}&backingImageDataSourceType=export-from-volume\
             &export-type=raw&volume-name={volume}"
        ),
        _ => return Err(Status::invalid_argument(format!("invalid CSI snapshot type: {kind}"))),
    };
    let inside = format!("snap://{volume}/{name}");
    if kind != "bi" && !backend.snapshots.contains_key(&inside) {
        let prefix = format!("snap://{volume}/");
        if backend.snapshots.keys().filter(|id| id.starts_with(&prefix)).count() >= MAX_SNAPSHOTS {
            return Err(Status::internal(format!("snapshot count usage is equal or larger than {MAX_SNAPSHOTS}")));
        }
        // A backup is read from a snapshot inside the volume, which stays.
        if kind == "bak" && !backend.has_name(name) {
            backend.cut(name, volume, Some(inside.clone()), "")?;
            backend.forget_name(&inside);
        }
    }
    let snapshot = backend.cut(name, volume, Some(id), "")?;
    snapshot.answers += 1;
    let answer = snapshot.message();
    Ok(match (kind, snapshot.answers) {
        ("bak", 1) => csi::Snapshot { ready_to_use: false, ..answer },
        // A repeat reads a backup record that is not filled in yet.
        ("bak", 2) => csi::Snapshot { ready_to_use: false, creation_time: None, size_bytes: 2 << 20, ..answer },
        // The backup's record has a later time than the snapshot's, which the first answer gave.
        ("bak", _) => {
            csi::Snapshot { creation_time: Some((snapshot.created + Duration::from_secs(1)).into()), ..answer }
        }
        ("bi", _) => csi::Snapshot { creation_time: Some(SystemTime::now().into()), ..answer },
        _ => answer,
    })
}

/// What CreateVolume says.
fn missing_source(id: &str) -> Status {
    let name = id.rsplit('/').next().unwrap_or_default();
    match id.starts_with("snap://") {
        true => Status::internal(format!(
            "Bad response statusCode [404]. Status [404 Not Found]. Body: [code=Not Found, detail=, message=failed \
             to create volume: failed to verify data source: snapshot.longhorn.io \"{name}\" not found]"
        )),
        false => Status::not_found(format!(
            "failed to restore CSI snapshot {id} : failed to get backup {name}: Bad response statusCode [404]. Status \
             [404 Not Found]. Body: [code=Not Found, detail=, message=backup.longhorn.io \"{name}\" not found]"
        )),
    }
}

pub(super) fn delete(backend: &mut Backend, id: &str) -> Result<(), Status> {
    if id.contains("://") && id.ends_with('/') {
        return Err(Status::not_found(format!("{id} names no snapshot")));
    }
    backend.delete(id)
}

pub(super) fn create_group(
    backend: &mut Backend,
    name: &str,
    volumes: &[String],
    parameters: &HashMap<String, String>,
) -> Result<csi::VolumeGroupSnapshot, Status> {
    let kind = parameters.get("type").map_or("", String::as_str);
    if !["snap", "bak"].contains(&kind) {
        return Err(Status::invalid_argument(format!("invalid CSI volume group snapshot type: {kind:?}")));
    }
    if volumes.len() > MAX_MEMBERS {
        return Err(Status::invalid_argument(format!("a group has at most {MAX_MEMBERS} members")));
    }
    let id = backend.cut_group_as(name, volumes, Some(kind))?.id;
    get_group(backend, &id)
}

/// Each answer about a `bak` group starts one more member's backup, and leaves out the members that have none yet.
pub(super) fn get_group(backend: &mut Backend, id: &str) -> Result<csi::VolumeGroupSnapshot, Status> {
    let group = backend.groups.get(id).ok_or_else(|| Status::not_found(format!("no group {id}")))?;
    let mut answer = backend.group_message(group);
    answer.snapshots.iter_mut().for_each(|member| member.size_bytes = 0);
    if id.starts_with("bak://") {
        let first = backend.snapshots.get_mut(&group.members[0]).expect("a group has its members");
        first.answers += 1;
        answer.ready_to_use = first.answers > group.members.len();
        answer.snapshots.truncate(first.answers);
        if let Some(begun) = answer.snapshots.get_mut(first.answers - 1) {
            begun.ready_to_use = false;
        }
    }
    Ok(answer)
}

/// It goes by the group's handle alone, whatever members the caller names.
pub(super) fn delete_group(backend: &mut Backend, id: &str) -> Result<(), Status> {
    let members = backend.groups.get(id).map(|group| group.members.clone()).unwrap_or_default();
    backend.delete_group(id, &members)
}
