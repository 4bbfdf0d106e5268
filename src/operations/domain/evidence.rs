//! Reads from API objects what retention goes by, so that the scheduler and the plugins see the same facts.

use jiff::Timestamp;
use serde::Deserialize;

use crate::cluster::object::{Object, ObjectMeta};
use crate::commands::schedule::marks::Source;
use crate::commands::verify;
use crate::domain::provenance::{PREVIOUS_UIDS, SUCCESSOR_UID};
use crate::domain::role::{ROLE, Role};
use retention::attempt::State;
use retention::clock::Times;
use retention::history::Claim;
use retention::manager;
use snapshot_core::api::restore::Sources;
use snapshot_core::api::{Family, Id};
use snapshot_core::drivers;

/// A snapshot or a group.
pub struct Snapshot {
    pub spec: Spec,
    pub status: Status,
    /// With its slot, if a schedule made it.
    pub marks: Option<(Source, Timestamp)>,
    pub state: State,
    pub times: Times,
    /// Whether it passed its last verification, if it had one.
    pub passed: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub source: SpecSource,
    #[serde(rename = "volumeSnapshotClassName", alias = "volumeGroupSnapshotClassName")]
    pub class: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SpecSource {
    #[serde(rename = "persistentVolumeClaimName")]
    pub claim: Option<String>,
    selector: Option<serde::de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    ready_to_use: Option<bool>,
    creation_time: Option<Timestamp>,
    error: Option<Error>,
    #[serde(rename = "boundVolumeSnapshotContentName")]
    pub content: Option<String>,
    #[serde(rename = "volumeGroupSnapshotName")]
    pub group: Option<String>,
}

#[derive(Deserialize)]
struct Error {
    message: Option<String>,
}

/// Whether a snapshot can be taken of a PVC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum Phase {
    Bound,
    Lost,
    /// Of a PVC that has a volume. A pod can keep it so for ever.
    #[serde(skip)]
    Terminating,
    #[serde(skip)]
    RollingBack,
    /// It has no data yet.
    #[default]
    #[serde(other)]
    Pending,
}

impl Phase {
    pub fn of(claim: &Object) -> Phase {
        match Phase::deserialize(&claim.status["phase"]).unwrap_or_default() {
            _ if claim.role() == Some(Role::RollingBack) => Phase::RollingBack,
            Phase::Bound if claim.is_terminating() => Phase::Terminating,
            phase => phase,
        }
    }

    /// Why a PVC that has data can get no snapshot.
    pub fn obstacle(self) -> Option<&'static str> {
        match self {
            Phase::RollingBack => {
                Some("its rollback is half done; `kubectl volumesnapshot doctor` shows how to end it")
            }
            Phase::Terminating => {
                Some("it is being deleted, so no snapshot can be taken; its data goes once no pod uses it")
            }
            Phase::Lost => Some("it has lost its volume"),
            Phase::Bound | Phase::Pending => None,
        }
    }
}

impl Snapshot {
    /// What cannot be read counts as absent, which makes it a snapshot that is not ready.
    pub fn read(family: Family, object: &Object) -> Snapshot {
        let ObjectMeta { name, labels, annotations, .. } = &object.metadata;
        let spec = Spec::deserialize(&object.spec).unwrap_or_default();
        let status = Status::deserialize(&object.status).unwrap_or_default();
        // A backup tool brings a snapshot back as an import, with its name and labels.
        let is_taken_here = |(source, _): &(Source, Timestamp)| match source.only_claim() {
            Some(claim) => spec.source.claim.as_deref() == Some(&claim.name),
            None => spec.source.selector.is_some(),
        };
        let marks = Source::read(family, name, labels, annotations).filter(is_taken_here);
        // Upstream stores 1970 where the driver gave no time.
        let cut = status.creation_time.filter(|cut| *cut > Timestamp::UNIX_EPOCH);
        Snapshot {
            state: State::of(object.is_terminating(), status.ready_to_use == Some(true), status.error()),
            times: Times { slot: marks.as_ref().map(|(_, slot)| *slot), created: object.created(), cut },
            passed: annotations.get(verify::RESULT).map(|result| result == "passed"),
            spec,
            status,
            marks,
        }
    }

    /// Its owner, or the tool whose marks it has. `is_waived` says which keys are no such marks here.
    pub fn manager(&self, metadata: &ObjectMeta, is_waived: impl Fn(&str) -> bool) -> Option<String> {
        let owner = metadata.owner_references.first().map(|owner| format!("owned by {} {}", owner.kind, owner.name));
        let keys = metadata.labels.keys().chain(metadata.annotations.keys());
        let tool = keys.filter(|key| !is_waived(key)).find_map(|key| manager::of_key(key));
        // Policies put this label on everything, so it does not outweigh a schedule's marks.
        let named = metadata.labels.get(manager::MANAGED_BY).filter(|_| self.marks.is_none());
        owner.or(tool.or(named.map(String::as_str)).map(|tool| format!("managed by {tool}")))
    }
}

impl Status {
    pub fn error(&self) -> Option<&str> {
        self.error.as_ref().map(|error| error.message.as_deref().unwrap_or("it failed"))
    }
}

pub fn claim(object: &Object) -> Claim {
    let ObjectMeta { uid, annotations, .. } = &object.metadata;
    let previous = annotations.get(PREVIOUS_UIDS).into_iter().flat_map(|uids| uids.split(','));
    Claim {
        uid: uid.as_str().into(),
        created: object.created(),
        predecessors: previous.map(|uid| uid.trim().into()).collect(),
        is_successor: annotations.get(SUCCESSOR_UID) == Some(uid),
    }
}

/// The snapshot that a PVC is being restored from.
pub fn restored_snapshot(claim: &Object) -> Option<Id> {
    let (metadata, phase) = (&claim.metadata, claim.status["phase"].as_str().unwrap_or_default());
    let role = metadata.labels.get(ROLE).map(String::as_str);
    Sources::deserialize(&claim.spec).ok()?.needed(&metadata.namespace.as_str().into(), phase, role)
}

/// Where the snapshot with this handle is kept.
pub fn place(driver: &str, handle: &str) -> String {
    format!("{driver} {}", drivers::profile(driver).place(handle))
}
