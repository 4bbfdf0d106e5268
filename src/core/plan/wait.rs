//! Why a key waits, and what its owner is told.

use std::fmt;
use std::time::Duration;

use super::{Event, Fault, Key, Severity};
use crate::api::{Content, Family, Id, Text, names};
use crate::cache::Cache;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Wait {
    pub reason: Reason,
    /// The tick at which to plan again, if no watch has said to by then.
    pub until: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    /// The snapshot cannot start or bind. Its status says so.
    Failed(Box<Fault>),
    Unreadable {
        id: Id,
        why: Text,
    },
    /// With upstream's event reason for it.
    ApiFailed {
        event: &'static str,
        why: Text,
    },
    Contended,
    WriteInDoubt,
    HoldingSource(Id),
    ReleasingSource(Id),
    /// A claim's own wait: a snapshot of it is being taken.
    SourceInUse,
    /// No sidecar has acted on the content.
    Untouched {
        content: Id,
        driver: Text,
    },
    Cutting {
        driver: Text,
    },
    Uploading {
        driver: Text,
    },
    DriverFailed {
        driver: Text,
        error: Text,
    },
    /// A content's own wait, for its next poll or retry, or for what its status says is missing.
    NextCall,
    /// For the group to make this member, or to be ready.
    Group(Id),
    /// For this member of the group to be ready.
    Member(Id),
    Restoring {
        snapshot: Id,
        claim: Id,
    },
    /// The provisioner's finalizer is on this snapshot.
    Provisioning(Id),
    InGroup(Id),
    /// The group is being deleted, and its members go after it.
    GroupLeaving(Id),
    /// A member cannot go while we cannot see its group.
    GroupsOff(Id),
    /// The driver must say whether it cut a snapshot.
    CallInDoubt {
        content: Id,
        driver: Text,
    },
    Deleting {
        content: Id,
        driver: Text,
    },
    /// A deleted content stays for as long as this snapshot needs it.
    ContentHeld(Id),
    /// This new content's snapshot went without us, and nothing shows that the content should go too.
    Orphaned(Id),
}

/// The event for a wait, due once the wait has lasted `after`.
pub struct Notice {
    pub after: Duration,
    pub event: Event,
}

impl Reason {
    /// One of a fixed set of words, for metrics.
    pub fn label(&self) -> &'static str {
        match self {
            Reason::Failed(_) => "failed",
            Reason::Unreadable { .. } => "unreadable",
            Reason::ApiFailed { .. } => "api_failed",
            Reason::Contended => "contended",
            Reason::WriteInDoubt => "write_in_doubt",
            Reason::HoldingSource(_) => "holding_source",
            Reason::ReleasingSource(_) => "releasing_source",
            Reason::SourceInUse => "source_in_use",
            Reason::Untouched { .. } => "no_sidecar",
            Reason::Cutting { .. } => "cutting",
            Reason::Uploading { .. } => "uploading",
            Reason::DriverFailed { .. } => "driver_failed",
            Reason::NextCall => "next_call",
            Reason::Group(_) | Reason::GroupLeaving(_) => "group",
            Reason::Member(_) => "member",
            Reason::Restoring { .. } | Reason::Provisioning(_) => "restoring",
            Reason::InGroup(_) => "in_group",
            Reason::GroupsOff(_) => "groups_off",
            Reason::CallInDoubt { .. } => "call_in_doubt",
            Reason::Deleting { .. } => "deleting",
            Reason::ContentHeld(_) => "content_held",
            Reason::Orphaned(_) => "orphaned",
        }
    }

    /// None where a status or another key's notice already says it.
    pub fn notice(&self, key: &Key, cache: &Cache) -> Option<Notice> {
        use Severity::{Normal, Warning};
        let family = key.id.kind.family();
        let waiting = family.pick("SnapshotPending", "GroupSnapshotPending");
        let (seconds, severity, reason) = match self {
            Reason::Failed(_) | Reason::Contended | Reason::SourceInUse | Reason::NextCall => return None,
            Reason::WriteInDoubt if cache.object(&key.id)?.meta().deleted.is_none() => return None,
            Reason::Restoring { .. } | Reason::Provisioning(_) | Reason::InGroup(_) | Reason::GroupsOff(_) => {
                (0, Warning, "SnapshotDeletePending")
            }
            Reason::Orphaned(_) => (0, Warning, "BackendSnapshotKept"),
            Reason::Unreadable { id, .. } => (0, Warning, validation_event(id)),
            Reason::ApiFailed { event, .. } => (2, Warning, *event),
            Reason::CallInDoubt { .. } => (2, Warning, "SnapshotDeletePending"),
            Reason::DriverFailed { .. } => (10, Warning, waiting),
            Reason::Untouched { .. } => (60, Warning, waiting),
            Reason::Deleting { .. } => (60, Warning, "SnapshotDeletePending"),
            _ => (10, Normal, waiting),
        };
        // What goes on with a content is told in its snapshot's namespace, where the owner can read it.
        let owner = cache
            .readable::<Content>(&key.id)
            .and_then(|content| Some((&content.snapshot.id, content.snapshot.uid.as_ref()?)));
        let own = cache.object(&key.id)?.meta();
        let (about, uid) = owner.unwrap_or((&own.id, &own.uid));
        let event = Event { about: about.clone(), uid: uid.clone(), severity, reason, message: self.to_string() };
        Some(Notice { after: Duration::from_secs(seconds), event })
    }
}

fn validation_event(id: &Id) -> &'static str {
    match id.kind {
        crate::api::Kind::Content(family) => family.pick("ContentValidationError", "GroupContentValidationError"),
        kind => kind.family().pick("SnapshotValidationError", "GroupSnapshotValidationError"),
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::Failed(fault) => f.write_str(&fault.message()),
            Reason::Unreadable { id, why } => {
                write!(f, "{id} cannot be read: {why}. It is left alone until it is corrected")
            }
            Reason::ApiFailed { why, .. } => {
                write!(f, "A request to the API server failed and will be repeated: {why}")
            }
            Reason::Contended => f.write_str("Waiting for a gap between other clients' writes"),
            Reason::WriteInDoubt => {
                f.write_str("Waiting up to 10 s, until an API request that got no answer can no longer take effect")
            }
            Reason::HoldingSource(claim) => {
                write!(f, "Waiting for the finalizer that protects {claim}; see that PVC's events")
            }
            Reason::ReleasingSource(claim) => {
                write!(f, "Waiting for the finalizer to be taken off {claim}; see that PVC's events")
            }
            Reason::SourceInUse => f.write_str("A snapshot of this PVC is being taken"),
            Reason::Untouched { content, driver } => write!(
                f,
                "Nothing has acted on {content} for driver {driver}; check that the driver and its csi-snapshotter sidecar are running"
            ),
            Reason::Cutting { driver } => write!(f, "Waiting for driver {driver} to cut the snapshot"),
            Reason::Uploading { driver } => {
                write!(f, "The snapshot is cut; waiting for driver {driver} to report it ready")
            }
            Reason::DriverFailed { driver, error } => {
                write!(f, "Driver {driver} will be asked again after this error: {error}")
            }
            Reason::NextCall => f.write_str("Waiting to call the driver again"),
            Reason::Group(group) => write!(f, "Waiting for {group}, of which this is a member"),
            Reason::Member(member) => write!(f, "Waiting for the member {member} to be ready"),
            Reason::Restoring { snapshot, claim } => write!(
                f,
                "{snapshot} is being used to restore a PVC, {}/{}; deletion goes on once that PVC is bound or deleted",
                claim.namespace, claim.name
            ),
            Reason::Provisioning(snapshot) => write!(
                f,
                "{snapshot} is being used to restore a PVC; deletion goes on once the provisioner removes its finalizer {}",
                names::PROVISIONER_RESTORING
            ),
            Reason::InGroup(group) => {
                write!(f, "This snapshot is a member of {group} and goes only with it; delete the group")
            }
            Reason::GroupLeaving(group) => write!(f, "Waiting for {group} to go first"),
            Reason::GroupsOff(group) => write!(
                f,
                "This snapshot is a member of {group}, but group snapshots are off or their API is unusable; turn them on or, \
                 if the group is gone, remove the finalizer {}",
                names::SNAPSHOT_IN_GROUP
            ),
            Reason::CallInDoubt { content, driver } => write!(
                f,
                "Driver {driver} may have cut a snapshot for {content}, so deletion waits for its definite answer. To give up, \
                 remove the annotation {} from the content, and look for a leftover on the backend",
                content.kind.family().names().being_created
            ),
            Reason::Deleting { content, driver } => write!(
                f,
                "Waiting for driver {driver} to delete the {} of {content}; check that the driver and its csi-snapshotter sidecar \
                 are running, or set the content's deletionPolicy to Retain to leave it on the backend",
                content.kind.family().pick(Family::Single.noun(), "snapshots")
            ),
            Reason::Orphaned(content) => write!(
                f,
                "This snapshot is gone, but {content} and its backend snapshot are kept; delete the content if it is not wanted"
            ),
            Reason::ContentHeld(snapshot) => {
                write!(f, "The content of {snapshot} was deleted, and stays until that is deleted too")
            }
        }
    }
}
