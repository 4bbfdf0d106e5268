//! Longhorn, as of v1.12.1.
//!
//! A handle is `snap://VOLUME/NAME` for a snapshot inside its volume, `bak://VOLUME/NAME` for a backup, or
//! `bi://backing?QUERY` for a backing image.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;

use super::{BackendVolume, CopyState, CutSignal, Profile, RestoreSize, VolumeApi, VolumeCopy};
use crate::api::{Content, Family, Text};

pub const DRIVER: &str = "driver.longhorn.io";
pub const VOLUMES: VolumeApi = VolumeApi { group: "longhorn.io", version: "v1beta2", resource: "volumes" };
/// How often Longhorn begins a clone before it gives up.
const CLONE_ATTEMPTS: u32 = 10;

pub struct Longhorn;

impl Profile for Longhorn {
    fn volume_api(&self) -> Option<&'static VolumeApi> {
        Some(&VOLUMES)
    }

    fn volume(&self, json: &str) -> Result<BackendVolume> {
        let volume: Volume = serde_json::from_str(json)?;
        let copy = volume.cloning().or_else(|| volume.restoring());
        Ok(BackendVolume {
            copy: copy.filter(|_| volume.metadata.deletion_timestamp.is_none()),
            handle: volume.metadata.name,
        })
    }

    fn canonical(&self, handle: &Text) -> Text {
        handle.strip_prefix("bs://").map_or_else(|| handle.clone(), |path| format!("bak://{path}").into())
    }

    fn source_volume<'a>(&self, handle: &'a str) -> Option<&'a str> {
        match handle.split_once("://")? {
            ("bi", url) => parameter(url, "volume-name"),
            (_, path) => Some(path.split_once('/')?.0),
        }
    }

    fn host_volume<'a>(&self, handle: &'a str) -> Option<&'a str> {
        self.source_volume(handle).filter(|_| handle.starts_with("snap://"))
    }

    fn place(&self, handle: &str) -> &'static str {
        match self.host_volume(handle) {
            Some(_) => "volume",
            None if is_backup(handle) => "backup target",
            None => "backing image",
        }
    }

    /// A backing image is reported as ready before it has been read from its volume.
    fn cut_signal(&self, parameters: Option<&BTreeMap<String, String>>) -> CutSignal {
        let may_be_image = parameters.is_none_or(|all| all.get("type").is_some_and(|it| it == "bi"));
        if may_be_image { CutSignal::Never } else { CutSignal::CreationTime }
    }

    /// The default of `snapshot-max-count`, which is also the most that it allows.
    fn snapshot_limit(&self) -> Option<usize> {
        Some(250)
    }

    /// A replica remembers only its last five finished backups, and the manager asks after each every 2 s. If more end
    /// in between, it finds the others no more, and marks them as failed.
    fn backup_limit(&self, parameters: &BTreeMap<String, String>) -> Option<usize> {
        matches!(type_of(parameters), "bak" | "bs").then_some(5)
    }

    /// A backup is read from a snapshot inside the volume, which Longhorn keeps. And a create that fails after 90 s
    /// stays queued, so its snapshot is cut later.
    fn leftover(&self, content: &Content, name: &str) -> Option<Text> {
        let volume = content.volumes().first().filter(|_| content.meta.family() == Family::Single)?;
        let may_exist = content.handle().is_none_or(|handle| is_backup(handle));
        may_exist.then(|| format!("snap://{volume}/{name}").into())
    }

    /// A failed backup repeats its stored error for a day. Longhorn gives its other passing troubles the same code, but
    /// they come before the backup has a handle.
    fn has_given_up(&self, content: &Content) -> bool {
        let is_internal = content.status.error.as_ref().is_some_and(|error| error.contains("code = Internal"));
        is_internal && !content.is_ready() && content.handle().is_some_and(|handle| is_backup(handle))
    }

    /// The code does not tell: a missing `snap` is `Internal`, and any failed look-up of a backup is `NotFound`.
    fn lacks_source(&self, error: &str) -> bool {
        error.contains("not found") && error.contains("statusCode [404]") || error.contains("there is no backup volume")
    }

    /// It has the code of a volume that is still being copied.
    fn is_faulted(&self, error: &str) -> bool {
        error.contains("volume is faulted")
    }

    /// A backup is restored at its own size, and reported at the size that was asked for.
    fn restore_size(&self, handle: Option<&str>, parameters: &BTreeMap<String, String>) -> RestoreSize {
        match handle.map_or(type_of(parameters), |handle| handle.split("://").next().unwrap_or_default()) {
            "snap" => RestoreSize::OfHostVolume,
            "bak" | "bs" => RestoreSize::OfSnapshot,
            _ => RestoreSize::Any,
        }
    }

    fn restore_caveat(&self, parameters: &BTreeMap<String, String>) -> Option<&'static str> {
        let is_linked = parameters.get("cloneMode").is_some_and(|mode| mode == "linked-clone");
        is_linked.then_some("is restored as a linked clone: neither it nor the kept volume can go before the new one")
    }

    fn kept_volume_caveat(&self) -> Option<&'static str> {
        Some("recurring jobs that were set on the Longhorn volume, and not by its class or PVC, stay with it")
    }
}

/// What a class with these parameters makes. It is also the scheme of the handles.
fn type_of(parameters: &BTreeMap<String, String>) -> &str {
    parameters.get("type").map_or("bak", String::as_str)
}

fn is_backup(handle: &str) -> bool {
    handle.starts_with("bak://") || handle.starts_with("bs://")
}

/// Longhorn's names need no escaping in a URL.
fn parameter<'a>(url: &'a str, name: &str) -> Option<&'a str> {
    url.split_once('?')?.1.split('&').find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
}

#[derive(Deserialize)]
struct Volume {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Text,
    deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    data_source: Text,
    from_backup: String,
    #[serde(rename = "Standby")]
    standby: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    clone_status: CloneStatus,
    restore_initiated: bool,
    restore_required: bool,
    robustness: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CloneStatus {
    state: String,
    attempt_count: u32,
}

impl Volume {
    fn cloning(&self) -> Option<VolumeCopy> {
        let (source, CloneStatus { state, attempt_count }) = (&self.spec.data_source, &self.status.clone_status);
        let (snapshot, source_volume) = match source.strip_prefix("vol://") {
            Some(volume) => (None, volume),
            None => (Some(source.clone()), Longhorn.host_volume(source)?),
        };
        let state = match state.as_str() {
            "completed" | "copy-completed-awaiting-healthy" => return None,
            "failed" if *attempt_count >= CLONE_ATTEMPTS => CopyState::Failed,
            "failed" => CopyState::Retrying,
            _ => CopyState::Running,
        };
        Some(VolumeCopy {
            volume: self.metadata.name.clone(),
            snapshot,
            source_volume: Some(source_volume.into()),
            state,
        })
    }

    fn restoring(&self) -> Option<VolumeCopy> {
        let (url, status) = (&self.spec.from_backup, &self.status);
        let snapshot = format!("bak://{}/{}", parameter(url, "volume")?, parameter(url, "backup")?);
        // A standby volume follows the newest backup for ever, and needs no particular one.
        if self.spec.standby || (status.restore_initiated && !status.restore_required) {
            return None;
        }
        let state = if status.robustness == "faulted" { CopyState::Failed } else { CopyState::Running };
        Some(VolumeCopy {
            volume: self.metadata.name.clone(),
            snapshot: Some(snapshot.into()),
            source_volume: None,
            state,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::drivers::Copies;
    use CopyState::*;

    /// Beside the volume `source`.
    fn copy(spec: Value, status: Value) -> Option<VolumeCopy> {
        let volumes = [
            json!({"metadata": {"name": "new"}, "spec": spec, "status": status}),
            json!({"metadata": {"name": "source"}}),
        ];
        Copies::among(&volumes.map(|json| Longhorn.volume(&json.to_string()).unwrap())).seen().first().cloned()
    }

    #[test]
    fn a_clone_needs_its_source_until_it_is_copied_or_given_up() {
        let state = |source: &str, state: &str, attempts: u32| {
            let status = json!({"cloneStatus": {"state": state, "attemptCount": attempts}});
            copy(json!({"dataSource": source}), status).map(|copy| copy.state)
        };
        for (shown, attempts, expected) in [
            ("", 0, Some(Running)),
            ("initiated", 1, Some(Running)),
            ("one-that-is-new", 1, Some(Running)),
            ("failed", 9, Some(Retrying)),
            ("failed", 10, Some(Failed)),
            ("copy-completed-awaiting-healthy", 1, None),
            ("completed", 1, None),
        ] {
            assert_eq!(state("snap://source/s", shown, attempts), expected, "{shown}");
            assert_eq!(state("vol://source", shown, attempts), expected, "{shown}");
        }
        assert_eq!(state("snap://gone/s", "failed", 0), Some(Failed));
        assert_eq!(state("", "", 0), None);
    }

    #[test]
    fn a_restore_needs_its_backup_from_before_longhorn_has_looked_at_it() {
        let spec = json!({"fromBackup": "s3://backups@us-east-1/?backup=backup-1&volume=source"});
        let fresh = copy(spec.clone(), json!({})).unwrap();
        assert_eq!((fresh.snapshot, fresh.state), (Some(Longhorn.canonical(&"bs://source/backup-1".into())), Running));
        let state = |required: bool, robustness: &str| {
            let status = json!({"restoreInitiated": true, "restoreRequired": required, "robustness": robustness});
            copy(spec.clone(), status).map(|copy| copy.state)
        };
        assert_eq!(state(true, "healthy"), Some(Running));
        assert_eq!(state(true, "faulted"), Some(Failed));
        assert_eq!(state(false, "faulted"), None);
        assert_eq!(copy(json!({"fromBackup": spec["fromBackup"], "Standby": true}), json!({})), None);
    }
}
