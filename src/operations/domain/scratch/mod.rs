//! Claims and pods that an operation makes for its own use, and removes again.

mod blame;
mod copies;
mod disposal;
mod keeping;
#[cfg(test)]
mod model;
mod options;
mod pod;
mod provisioning;
mod removal;

use api::origin::outlives_binding;
use k8s_openapi::api::core::v1::PersistentVolumeClaimSpec;
use kube::core::ObjectMeta;

pub use copies::{Copies, FOLDER};
pub use keeping::timer_of;
pub use options::{DEFAULT_IMAGE, Extras, PodOptions, User};
pub use pod::{CONTAINER, EMPTY, Mount, NoCommand, ScratchPod, UNREADABLE, has_data, read_all};
pub use removal::Leftover;

use crate::cluster::ObjectExt;
use crate::cluster::storage::{Pvc, set_size};
use crate::domain::binding::SELECTED_NODE;
use crate::domain::diagnosis::Remedy;
use crate::domain::role::{ROLE, Role};
use crate::support::shell::quoted;

// These are a stored format: see docs/stored-format.md.
/// A label that all objects of one run share.
pub const RUN: &str = "snapshot-controller/run";
/// An annotation: `verify`, `exec`, `check`, `restore`, or the `NAMESPACE/NAME` of the claim that will get the volume.
pub const PURPOSE: &str = "snapshot-controller/scratch-for";
/// An annotation: the UID of the snapshot that a claim is restored from.
pub const SNAPSHOT_UID: &str = "snapshot-controller/snapshot-uid";

/// The scratch objects of one run.
#[derive(Clone, Debug)]
pub struct Scratch {
    pub namespace: String,
    run: String,
    purpose: String,
    extras: Extras,
}

/// The storage failed, as opposed to the scheduler, an image or the API server.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StorageFailure(pub(crate) String);

/// The driver does not restore the snapshot at the size that was asked for.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongSize(String);

impl Scratch {
    pub fn new(namespace: &str, purpose: &str) -> Scratch {
        let run = format!("{:08x}", fastrand::u32(..));
        Scratch { namespace: namespace.into(), run, purpose: purpose.into(), extras: Extras::default() }
    }

    pub fn with(self, extras: &Extras) -> Scratch {
        Scratch { extras: extras.clone(), ..self }
    }

    pub fn extras(&self) -> &Extras {
        &self.extras
    }

    /// A run that is named after an object's UID, so that a second command for that object makes no second claim.
    pub fn once_for(uid: &str, namespace: &str, purpose: &str) -> Scratch {
        Scratch { run: format!("{uid:.8}"), ..Scratch::new(namespace, purpose) }
    }

    /// The run that made `object`.
    pub fn of(object: &impl ObjectExt) -> Option<Scratch> {
        let (run, purpose) = (object.label(RUN)?, object.annotation(PURPOSE)?);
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

    pub fn metadata(&self, name: &str) -> ObjectMeta {
        let Extras { mut labels, mut annotations } = self.extras.clone();
        labels.extend([(ROLE.into(), Role::Scratch.as_str().into()), (RUN.into(), self.run.clone())]);
        annotations.insert(PURPOSE.into(), self.purpose.clone());
        ObjectMeta {
            namespace: Some(self.namespace.clone()),
            name: Some(name.into()),
            labels: Some(labels),
            annotations: Some(annotations),
            ..ObjectMeta::default()
        }
    }

    /// Its name begins with `start`.
    pub fn claim(&self, start: &str, spec: PersistentVolumeClaimSpec) -> Pvc {
        Pvc { metadata: self.metadata(&self.name(start)), spec: Some(spec), status: None }
    }

    /// A claim to be filled from the snapshot that `spec` names, which has this UID.
    pub fn copy(&self, start: &str, spec: PersistentVolumeClaimSpec, snapshot_uid: &str) -> Pvc {
        let mut claim = self.claim(start, spec);
        claim.annotate(SNAPSHOT_UID, snapshot_uid);
        claim
    }

    /// A new claim like `claim`, which may have come from the server, but of another size.
    pub fn again_at(&self, claim: &Pvc, size: &str) -> Pvc {
        let (mut annotations, mut spec) = (claim.annotations().clone(), claim.spec.clone().unwrap_or_default());
        annotations.retain(|key, _| key == SELECTED_NODE || outlives_binding(key));
        set_size(&mut spec, size);
        let metadata = ObjectMeta { annotations: Some(annotations), ..self.metadata(claim.name()) };
        Pvc { metadata, spec: Some(spec), status: None }
    }

    /// Not `kubectl delete`, which would take along whatever volume a claim has by the time it is pasted.
    pub fn removal(&self, advice: &str) -> Remedy {
        Remedy::new(advice, format!("kubectl volumesnapshot cleanup {} -n {}", self.run, quoted(&self.namespace)))
    }
}
