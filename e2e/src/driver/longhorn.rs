//! How `driver.longhorn.io` answers, without its delays.

use std::collections::HashMap;
use std::time::SystemTime;

use tonic::Status;

use super::backend::Backend;
use super::csi;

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
    let snapshot = backend.cut(name, volume, Some(id), "")?;
    snapshot.answers += 1;
    let answer = snapshot.message();
    Ok(match (kind, snapshot.answers) {
        ("bak", 1) => csi::Snapshot { ready_to_use: false, ..answer },
        // A repeat reads a backup record that is not filled in yet.
        ("bak", 2) => csi::Snapshot { ready_to_use: false, creation_time: None, size_bytes: 2 << 20, ..answer },
        ("bi", _) => csi::Snapshot { creation_time: Some(SystemTime::now().into()), ..answer },
        _ => answer,
    })
}

pub(super) fn delete(backend: &mut Backend, id: &str) -> Result<(), Status> {
    if id.contains("://") && id.ends_with('/') {
        return Err(Status::not_found(format!("{id} names no snapshot")));
    }
    backend.delete(id)
}
