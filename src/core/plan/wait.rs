//! Why a key waits, and what its owner is told.

use std::fmt;
use std::time::Duration;

use super::fault::Fault;
use super::key::Key;
use super::pending_write::WRITE_TIMEOUT;
use super::step::{Event, Severity};
use crate::api::{Content, Family, Id, Object, Policy, SecretName, Snapshot, Text, Time, Uid, names};
use crate::cache::Cache;
use crate::drivers::{CopyState, VolumeCopy};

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
    /// The cache cannot be trusted until everything has been listed again.
    Relisting,
    /// For the watch to bring a write of our own.
    WatchLag,
    WriteInDoubt,
    HoldingSource(Id),
    ReleasingSource(Id),
    /// A claim's own wait: a snapshot of it is being taken.
    SourceInUse,
    /// As many snapshots of the claim have just begun as its driver can follow.
    BackupLimit {
        claim: Id,
        limit: usize,
    },
    /// No sidecar has acted on the content.
    Untouched {
        content: Id,
        driver: Text,
    },
    /// In direct mode: the driver is up, and whoever calls it has other calls to make first.
    Queued {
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
    /// The driver answered `Aborted`, and has not done so for long.
    DriverBusy {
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
    /// The claim of a restore is bound, but the backend has yet to fill its volume.
    Copying {
        driver: Text,
        copy: Box<VolumeCopy>,
        /// Whether the deletion has waited for minutes.
        is_long: bool,
    },
    InGroup(Id),
    /// The group is being deleted, and its members go after it.
    GroupLeaving(Id),
    /// A member cannot go while we cannot see its group.
    GroupsOff(Id),
    /// A group may hold this, and it is not known yet whether there are groups.
    GroupsUnknown,
    /// This snapshot lives on the backend group of a content whose own group is gone.
    MemberAlive(Id),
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
    /// A content's snapshot is gone, and nothing shows that the content should go too.
    Orphaned(Box<Orphan>),
    /// Such a content was deleted with policy `Delete`. That alone is no consent to delete its backend snapshot.
    NoConsent(Box<Orphan>),
    InBin {
        until: Time,
    },
    /// A member's content, which stays in the recycle bin for as long as its group's does.
    InBinWithGroup,
    /// The content is in the recycle bin, and for how long cannot be read.
    BadPeriod {
        content: Id,
        why: Text,
    },
    /// The period is over, but this other content stands for the same backend snapshot.
    SharesHandle(Id),
    /// An expired content waits for its driver, whose secret lay beside the snapshot and may have gone with it.
    SecretInNamespace {
        content: Id,
        secret: Box<SecretName>,
    },
}

/// A content whose snapshot is gone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Orphan {
    pub content: Id,
    pub driver: Text,
    pub handle: Option<Text>,
    pub policy: Policy,
}

impl Orphan {
    pub fn of(content: &Content) -> Box<Orphan> {
        let (driver, handle) = (content.driver.clone(), content.handle().cloned());
        Box::new(Orphan { content: content.meta.id.clone(), driver, handle, policy: content.policy })
    }

    /// What [`Reason::Orphaned`] says before its commands.
    pub fn kept(&self) -> String {
        let (content, data) = (&self.content, self.backend_snapshot());
        format!("The snapshot of {content} is gone. The content is kept, and the backend keeps {data}")
    }

    /// What [`Reason::NoConsent`] says before its commands.
    pub fn lacks_consent(&self) -> String {
        let (content, data) = (&self.content, self.backend_snapshot());
        format!("{content} was deleted, but its snapshot was not deleted in this cluster, so another may need {data}")
    }

    /// As kubectl takes it.
    fn resource(&self) -> String {
        format!("{}/{}", self.content.kind.name().to_lowercase(), self.content.name)
    }

    fn consent_command(&self) -> String {
        format!("kubectl annotate {} {}=yes", self.resource(), self.content.kind.family().names().being_deleted)
    }

    fn backend_snapshot(&self) -> String {
        format!("{} of driver {}", self.handle.as_deref().unwrap_or("any snapshot"), self.driver)
    }
}

/// The events for a wait, due once the wait has lasted `after`.
#[derive(Clone)]
pub struct Notice {
    pub after: Duration,
    pub events: Vec<Event>,
    /// Whether they are sent again, before they expire, for as long as the wait lasts.
    pub is_renewed: bool,
}

impl Reason {
    /// The object whose change may end this wait. Needed where `rules/wake.rs` cannot get from that object to the waiting
    /// key, as for a content whose snapshot is gone.
    pub fn blocker(&self) -> Option<&Id> {
        match self {
            Reason::Restoring { claim: id, .. }
            | Reason::Provisioning(id)
            | Reason::MemberAlive(id)
            | Reason::SharesHandle(id) => Some(id),
            _ => None,
        }
    }

    /// Such a wait is long and quiet, and there may be very many, so nothing is remembered for it but its end.
    pub fn is_in_bin(&self) -> bool {
        matches!(self, Reason::InBin { .. } | Reason::InBinWithGroup)
    }

    /// One of a fixed set of words, for metrics.
    pub fn label(&self) -> &'static str {
        match self {
            Reason::Failed(_) => "failed",
            Reason::Unreadable { .. } => "unreadable",
            Reason::ApiFailed { .. } => "api_failed",
            Reason::Contended => "contended",
            Reason::Relisting => "relisting",
            Reason::WatchLag => "watch_lag",
            Reason::WriteInDoubt => "write_in_doubt",
            Reason::HoldingSource(_) => "holding_source",
            Reason::ReleasingSource(_) => "releasing_source",
            Reason::SourceInUse => "source_in_use",
            Reason::BackupLimit { .. } => "backup_limit",
            Reason::Untouched { .. } => "no_sidecar",
            Reason::Queued { .. } => "queued",
            Reason::Cutting { .. } => "cutting",
            Reason::Uploading { .. } => "uploading",
            Reason::DriverFailed { .. } => "driver_failed",
            Reason::DriverBusy { .. } => "driver_busy",
            Reason::NextCall => "next_call",
            Reason::Group(_) | Reason::GroupLeaving(_) => "group",
            Reason::Member(_) | Reason::MemberAlive(_) => "member",
            Reason::Restoring { .. } | Reason::Provisioning(_) => "restoring",
            Reason::Copying { .. } => "copying",
            Reason::InGroup(_) => "in_group",
            Reason::GroupsOff(_) => "groups_off",
            Reason::CallInDoubt { .. } => "call_in_doubt",
            Reason::Deleting { .. } => "deleting",
            Reason::ContentHeld(_) => "content_held",
            Reason::GroupsUnknown => "groups_unknown",
            Reason::Orphaned(_) => "orphaned",
            Reason::NoConsent(_) => "no_consent",
            Reason::InBin { .. } | Reason::InBinWithGroup => "in_bin",
            Reason::BadPeriod { .. } => "bad_period",
            Reason::SharesHandle(_) => "shares_handle",
            Reason::SecretInNamespace { .. } => "secret_in_namespace",
        }
    }

    /// None where a status or another key's notice already says it.
    pub fn notice(&self, key: &Key, cache: &Cache) -> Option<Notice> {
        use Severity::{Normal, Warning};
        let family = key.id.kind.family();
        let waiting = family.pick("SnapshotPending", "GroupSnapshotPending");
        let (seconds, severity, reason) = match self {
            Reason::Failed(_) | Reason::Contended | Reason::Relisting | Reason::SourceInUse | Reason::NextCall => {
                return None;
            }
            Reason::WatchLag | Reason::InBin { .. } | Reason::InBinWithGroup => return None,
            Reason::BadPeriod { .. } | Reason::SharesHandle(_) => (0, Warning, "SnapshotDeletePending"),
            Reason::SecretInNamespace { .. } => (10, Warning, "SnapshotDeletePending"),
            Reason::WriteInDoubt if cache.object(&key.id)?.meta().deleted.is_none() => return None,
            Reason::Restoring { .. }
            | Reason::Provisioning(_)
            | Reason::InGroup(_)
            | Reason::GroupsOff(_)
            | Reason::MemberAlive(_)
            | Reason::NoConsent(_) => (0, Warning, "SnapshotDeletePending"),
            Reason::Orphaned(orphan) => {
                (0, if orphan.policy == Policy::Delete { Warning } else { Normal }, "BackendSnapshotKept")
            }
            // Every clone that CDI makes waits like this.
            Reason::Copying { copy, is_long: false, .. } if copy.state == CopyState::Running => {
                (0, Normal, "SnapshotDeletePending")
            }
            Reason::Copying { .. } => (0, Warning, "SnapshotDeletePending"),
            Reason::DriverBusy { .. } | Reason::BackupLimit { .. } => (0, Normal, waiting),
            Reason::Unreadable { id, .. } => (0, Warning, validation_event(id)),
            Reason::ApiFailed { event, .. } => (2, Warning, *event),
            Reason::CallInDoubt { .. } => (2, Warning, "SnapshotDeletePending"),
            Reason::DriverFailed { .. } | Reason::GroupsUnknown => (10, Warning, waiting),
            Reason::Queued { .. } => (60, Normal, waiting),
            Reason::Untouched { .. } => (60, Warning, waiting),
            Reason::Deleting { .. } => (60, Warning, "SnapshotDeletePending"),
            _ => (10, Normal, waiting),
        };
        // What goes on with a content is told in its snapshot's namespace, where the owner can read it.
        let owner = cache
            .readable::<Content>(&key.id)
            .filter(|content| !content.is_unbound())
            .and_then(|content| Some((&content.snapshot.id, content.snapshot.uid.as_ref()?)));
        let own = cache.object(&key.id)?.meta();
        // An orphan's namespace may be gone too, or be another cluster's.
        let is_orphan = matches!(self, Reason::Orphaned(_) | Reason::NoConsent(_))
            || cache.readable::<Content>(&key.id).is_some_and(|content| content.binned().is_some());
        let subjects = owner.into_iter().chain((owner.is_none() || is_orphan).then_some((&own.id, &own.uid)));
        // A namespace that is being deleted takes no events, and the copy may be another namespace's.
        let content =
            cache.readable::<Snapshot>(&key.id).filter(|_| matches!(self, Reason::Copying { is_long: true, .. }));
        let content = content.and_then(|snapshot| cache.object(&snapshot.content_id())).map(Object::meta);
        let subjects = subjects.chain(content.map(|content| (&content.id, &content.uid)));
        let event = |(about, uid): (&Id, &Uid)| Event {
            about: about.clone(),
            uid: uid.clone(),
            severity,
            reason,
            message: self.to_string(),
        };
        let is_renewed = !matches!(self, Reason::Orphaned(_) | Reason::BadPeriod { .. });
        Some(Notice { after: Duration::from_secs(seconds), events: subjects.map(event).collect(), is_renewed })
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
            Reason::WatchLag => f.write_str("Waiting for the watch to catch up"),
            Reason::Relisting => {
                f.write_str("Waiting for everything to be listed again, after contact with the API server was lost")
            }
            Reason::WriteInDoubt => write!(
                f,
                "Waiting up to {} s, until an API request that got no answer can no longer take effect",
                WRITE_TIMEOUT.as_secs()
            ),
            Reason::HoldingSource(claim) => {
                write!(f, "Waiting for the finalizer that protects {claim}; see that PVC's events")
            }
            Reason::ReleasingSource(claim) => {
                write!(f, "Waiting for the finalizer to be taken off {claim}; see that PVC's events")
            }
            Reason::SourceInUse => f.write_str("A snapshot of this PVC is being taken"),
            Reason::BackupLimit { claim, limit } => write!(
                f,
                "The snapshot is not cut yet, as {limit} others of {claim} have just begun, and its driver can fail \
                 backups when more run together. It starts as soon as it has its turn"
            ),
            Reason::Untouched { content, driver } => write!(
                f,
                "Nothing has acted on {content} for driver {driver}; check that the driver runs, and so does the pod that calls it, \
                 which takes the lease {}",
                names::driver_lease(driver)
            ),
            Reason::Queued { driver } => {
                write!(f, "Waiting for a turn at driver {driver}, which has other calls to answer")
            }
            Reason::Cutting { driver } => write!(f, "Waiting for driver {driver} to cut the snapshot"),
            Reason::Uploading { driver } => {
                write!(f, "The snapshot is cut; waiting for driver {driver} to report it ready")
            }
            Reason::DriverFailed { driver, error } => {
                write!(f, "Driver {driver} will be asked again after this error: {error}")
            }
            Reason::DriverBusy { driver, error } => {
                write!(f, "Driver {driver} is still at work, and will be asked again: {error}")
            }
            Reason::NextCall => f.write_str("Waiting to call the driver again"),
            Reason::Group(group) => write!(f, "Waiting for {group}, of which this is a member"),
            Reason::Member(member) => write!(f, "Waiting for the member {member} to be ready"),
            Reason::Restoring { snapshot, claim } => write!(
                f,
                "{snapshot} is being used to restore a PVC, {0}/{1}; deletion goes on once that PVC is bound or deleted. A restore \
                 that had not begun by the deletion may never bind. To give it up: kubectl delete pvc/{1} -n {0}",
                claim.namespace, claim.name
            ),
            Reason::Provisioning(snapshot) => write!(
                f,
                "{snapshot} is being used to restore a PVC; deletion goes on once the provisioner removes its finalizer {}",
                names::PROVISIONER_RESTORING
            ),
            Reason::Copying { driver, copy, .. } => write!(
                f,
                "Driver {driver} {} this snapshot into its volume {1}; it is kept until that copy has ended. To give it up, \
                 delete that volume's PVC, which this names: kubectl get pv/{1}",
                if copy.state == CopyState::Running {
                    "is still copying"
                } else {
                    "has failed, and will try again, to copy"
                },
                copy.volume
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
            Reason::GroupsUnknown => f.write_str(
                "A group snapshot may need this, and the API server has not yet said whether it serves those; see the \
                 snapshot controller's log",
            ),
            Reason::MemberAlive(member) => {
                write!(f, "{member} still uses this group on the backend; deletion goes on once that is deleted too")
            }
            Reason::CallInDoubt { content, driver } => write!(
                f,
                "Driver {driver} may have cut a snapshot for {content}, so deletion waits for its definite answer. To give up, \
                 remove the annotation {} from the content, and look for a leftover on the backend",
                content.kind.family().names().being_created
            ),
            Reason::Deleting { content, driver } => write!(
                f,
                "Waiting for driver {driver} to delete the {} of {content}; check that the driver runs, and so does the pod \
                 that calls it, or set the content's deletionPolicy to Retain to leave it on the backend",
                content.kind.family().pick(Family::Single.noun(), "snapshots")
            ),
            Reason::Orphaned(orphan) if orphan.policy == Policy::Retain => f.write_str(&orphan.kept()),
            Reason::Orphaned(orphan) => write!(
                f,
                "{}. If no cluster needs that, delete both: {} && kubectl delete {}",
                orphan.kept(),
                orphan.consent_command(),
                orphan.resource()
            ),
            Reason::NoConsent(orphan) => write!(
                f,
                "{}. To keep that: kubectl patch {} --type=merge -p '{{\"spec\":{{\"deletionPolicy\":\"Retain\"}}}}'. To delete it: {}",
                orphan.lacks_consent(),
                orphan.resource(),
                orphan.consent_command()
            ),
            Reason::InBin { until } => write!(f, "The snapshot is in the recycle bin until {until}"),
            Reason::InBinWithGroup => f.write_str("The snapshot is in the recycle bin for as long as its group is"),
            Reason::BadPeriod { content, why } => write!(
                f,
                "{content} stays in the recycle bin, as its period cannot be read: {why}. Correct the annotation {} on its \
                 class or, if that has none, on the content",
                names::UNDELETE_FOR
            ),
            Reason::SharesHandle(other) => {
                write!(f, "Its time in the recycle bin is over, but it is kept while {other} stands for the same data")
            }
            Reason::SecretInNamespace { content, secret } => write!(
                f,
                "{content} has expired, and its driver needs the secret {secret} to delete it. If that went with its \
                 namespace, make it in another and name that: kubectl annotate {} {} --overwrite {}=NAMESPACE",
                content.kind.name().to_lowercase(),
                content.name,
                content.kind.family().names().secret_namespace
            ),
            Reason::ContentHeld(snapshot) => {
                write!(f, "The content of {snapshot} was deleted, and stays until that is deleted too")
            }
        }
    }
}
