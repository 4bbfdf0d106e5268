//! What is kept of each object: only what the plan reads.

use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use operations::hold;
use operations::object::Object;
use operations::provenance::PREVIOUS_UIDS;
use operations::role::{ROLE, Role};
use operations::schedule::api::{ScheduleKind, Status};
use operations::schedule::marks::{ClaimRef, Source};
use operations::schedule::{Rules, storage_class};
use snapshot_core::api::text::{fit, shared};
use snapshot_core::api::{Family, Labels, Text};

/// In bytes, of a message that goes into a schedule's status.
pub const LONGEST_MESSAGE: usize = 512;
/// By how much our clock may be ahead of the API server's before we take it for wrong.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ScheduleId {
    pub kind: ScheduleKind,
    /// Empty for a ClusterSnapshotSchedule.
    pub namespace: Text,
    pub name: Text,
    pub uid: Text,
    pub generation: i64,
}

pub struct Schedule {
    pub id: Rc<ScheduleId>,
    pub version: String,
    pub created: Timestamp,
    pub rules: Result<Rules, String>,
    pub status: Status,
}

pub struct Namespace {
    pub labels: Labels,
    pub is_terminating: bool,
}

pub struct Claim {
    pub uid: Text,
    /// Of the PVCs that this one replaced in rollbacks.
    pub previous_uids: Box<[Text]>,
    pub created: Timestamp,
    pub labels: Labels,
    pub storage_class: Text,
    /// Bound, and not being deleted.
    pub can_be_snapshotted: bool,
    /// The namespace and name of the snapshot that it is being restored from.
    pub restores: Option<(Text, Text)>,
}

/// A snapshot or group that a schedule made.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub source: Rc<Source>,
    pub slot: Timestamp,
    pub created: Timestamp,
    pub state: State,
    /// Held by a user, or by a provisioner that restores it.
    pub is_pinned: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    InProgress,
    Ready,
    Failed(Text),
    Terminating,
}

fn labels(object: &Object) -> Labels {
    object.metadata.labels.iter().map(|(key, value)| (shared(key), shared(value))).collect()
}

impl Schedule {
    /// None for one that is being deleted, which does nothing more.
    pub fn read(kind: ScheduleKind, object: &Object) -> Option<Schedule> {
        let id = ScheduleId {
            kind,
            namespace: shared(&object.metadata.namespace),
            name: shared(&object.metadata.name),
            uid: object.metadata.uid.as_str().into(),
            generation: object.metadata.generation,
        };
        Some(Schedule {
            id: Rc::new(id),
            version: object.metadata.resource_version.clone(),
            created: object.created(),
            rules: Rules::parse(&object.spec),
            status: Status::deserialize(&object.status).unwrap_or_default(),
        })
        .filter(|_| !object.is_terminating())
    }
}

impl Namespace {
    pub fn read(object: &Object) -> Namespace {
        Namespace { labels: labels(object), is_terminating: object.is_terminating() }
    }
}

impl Claim {
    pub fn read(object: &Object) -> Claim {
        let previous = object.metadata.annotations.get(PREVIOUS_UIDS).into_iter().flat_map(|uids| uids.split(','));
        let restored = hold::restored_snapshot(&object.metadata, &object.spec, &object.status);
        Claim {
            uid: object.metadata.uid.as_str().into(),
            previous_uids: previous.map(|uid| uid.trim().into()).collect(),
            created: object.created(),
            labels: labels(object),
            storage_class: shared(storage_class(&object.metadata.annotations, &object.spec)),
            can_be_snapshotted: object.status["phase"] == "Bound" && !object.is_terminating(),
            restores: restored.map(|(namespace, name)| (shared(namespace), name.into())),
        }
    }

    /// Whether the snapshots of `earlier`, which had this PVC's name, are this PVC's history.
    pub fn continues(&self, earlier: &ClaimRef) -> bool {
        self.uid == earlier.uid || self.previous_uids.contains(&earlier.uid)
    }

    /// Whether it is a scratch or kept PVC of the plugin's, or in the middle of a rollback.
    pub fn has_role(&self) -> bool {
        self.labels.contains_key(ROLE)
    }

    pub fn is_rolling_back(&self) -> bool {
        self.labels.get(ROLE).is_some_and(|role| &**role == Role::RollingBack.as_str())
    }
}

impl Snapshot {
    /// None unless a schedule made it.
    pub fn read(family: Family, object: &Object) -> Option<Snapshot> {
        let (source, slot) =
            Source::read(family, &object.metadata.name, &object.metadata.labels, &object.metadata.annotations)?;
        // A backup tool brings a snapshot back as an import, with its name and labels.
        let is_taken_here = match source.only_claim() {
            Some(claim) => object.spec["source"]["persistentVolumeClaimName"] == *claim.name,
            None => object.spec["source"]["selector"].is_object(),
        };
        let error = &object.status["error"];
        let state = if object.is_terminating() {
            State::Terminating
        } else if object.status["readyToUse"] == true {
            State::Ready
        } else if error.is_object() {
            State::Failed(fit(error["message"].as_str().unwrap_or("it failed"), LONGEST_MESSAGE))
        } else {
            State::InProgress
        };
        let is_pinned = hold::is_held(&object.metadata) || hold::is_being_restored(&object.metadata);
        is_taken_here.then(|| Snapshot { source: Rc::new(source), slot, created: object.created(), state, is_pinned })
    }

    /// Its place in the history. That is its slot, so a late start cannot move it into the next day; but a slot that
    /// a wrong clock put in the future would pass for the newest until then.
    pub fn time(&self) -> Timestamp {
        if self.slot.duration_since(self.created) > CLOCK_SKEW { self.created } else { self.slot }
    }
}
