//! Claims and pods that an operation makes for its own use, and removes again.

mod disposal;
mod pod;
mod provisioning;
mod removal;

use serde_json::{Value, json};

pub use pod::{DEFAULT_IMAGE, Mount, Pod, PodOptions, READ_ALL, UNREADABLE, User};
pub use removal::Leftover;

use crate::diagnosis::Remedy;
use crate::json::Fields;
use crate::role::{ROLE, Role};
use crate::shell::quoted;

// These are a stored format: see docs/stored-format.md.
/// A label that all objects of one run share.
pub const RUN: &str = "snapshot-controller/run";
/// An annotation: `verify`, `check`, `restore`, or the `NAMESPACE/NAME` of the claim that will get the volume.
pub const PURPOSE: &str = "snapshot-controller/scratch-for";
/// An annotation: the UID of the snapshot that a claim is restored from.
pub const SNAPSHOT_UID: &str = "snapshot-controller/snapshot-uid";

/// The scratch objects of one run.
#[derive(Clone, Debug)]
pub struct Scratch {
    pub namespace: String,
    run: String,
    purpose: String,
}

/// The storage failed, as opposed to the scheduler, an image or the API server.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StorageFailure(String);

impl Scratch {
    pub fn new(namespace: &str, purpose: &str) -> Scratch {
        Scratch { namespace: namespace.into(), run: format!("{:08x}", fastrand::u32(..)), purpose: purpose.into() }
    }

    /// The same for everyone who starts it for the object with this UID, so that a repeated create makes nothing more.
    pub fn once_for(uid: &str, namespace: &str, purpose: &str) -> Scratch {
        Scratch { run: format!("{uid:.8}"), ..Scratch::new(namespace, purpose) }
    }

    /// The run that made `object`.
    pub fn of(object: &Value) -> Option<Scratch> {
        let (run, purpose) = (object["metadata"]["labels"][RUN].as_str()?, object.annotation(PURPOSE)?);
        Scratch::is_run(run).then(|| Scratch::once_for(run, object.namespace(), purpose))
    }

    /// The run that would give an object this name.
    fn named_by(namespace: &str, name: &str) -> Option<Scratch> {
        let (_, run) = name.rsplit_once("-scratch-").filter(|(_, run)| Scratch::is_run(run))?;
        Some(Scratch::once_for(run, namespace, ""))
    }

    pub fn is_run(text: &str) -> bool {
        text.len() == 8 && text.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'))
    }

    /// Labels alone prove nothing, as a copy of a manifest has them too.
    fn has_named(&self, name: &str) -> bool {
        Scratch::named_by(&self.namespace, name).is_some_and(|other| other.run == self.run)
    }

    pub fn purpose(&self) -> &str {
        &self.purpose
    }

    pub fn name(&self, start: &str) -> String {
        Role::Scratch.name_for(start, &self.run)
    }

    pub fn selector(&self) -> String {
        format!("{ROLE}={},{RUN}={}", Role::Scratch.as_str(), self.run)
    }

    pub fn metadata(&self, name: &str) -> Value {
        json!({
            "namespace": self.namespace,
            "name": name,
            "labels": {ROLE: Role::Scratch, RUN: self.run},
            "annotations": {PURPOSE: self.purpose},
        })
    }

    pub fn claim(&self, start: &str, spec: Value) -> Value {
        let metadata = self.metadata(&self.name(start));
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec})
    }

    /// A claim to be filled from the snapshot that `spec` names, which has this UID.
    pub fn copy(&self, start: &str, spec: Value, snapshot_uid: &str) -> Value {
        let mut claim = self.claim(start, spec);
        claim["metadata"]["annotations"][SNAPSHOT_UID] = snapshot_uid.into();
        claim
    }

    /// Not `kubectl delete`, which would take along whatever volume a claim has by the time it is pasted.
    pub fn removal(&self, advice: &str) -> Remedy {
        Remedy::new(advice, format!("kubectl volumesnapshot cleanup {} -n {}", self.run, quoted(&self.namespace)))
    }
}
