//! Reads from API objects what retention goes by, so that the scheduler and the plugins see the same facts.

use api::keys::{PREVIOUS_UIDS, ROLE, ROLLING_BACK, SUCCESSOR_UID, Undeleted, VERIFY_RESULT, annotation, label};
use api::quiesce::Verdict;
use api::{Failure, VolumeGroupSnapshot, VolumeSnapshot};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::json;
use snapshot_core::api::restore::Sources;
use snapshot_core::api::{Family, Id};
use snapshot_core::drivers;

use crate::attempt::State;
use crate::clock::Times;
use crate::history::Claim;
use crate::manager;
use crate::marks::Marks;

/// A snapshot or a group.
pub struct Snapshot {
    /// None for a group, and for an import.
    pub claim: Option<String>,
    pub class: Option<String>,
    /// The handle of the volume that an undeleted one was cut from. For any other, its content has that.
    pub volume: Option<String>,
    pub content: Option<String>,
    /// The group that it is a member of.
    pub group: Option<String>,
    pub error: Option<String>,
    /// With its slot, if a schedule made it.
    pub marks: Option<(Marks, Timestamp)>,
    pub state: State,
    pub times: Times,
    /// Whether it passed its last verification, if it had one.
    pub passed: Option<bool>,
    /// None unless quiescing was asked for.
    pub quiesce: Option<Verdict>,
}

/// Whether a snapshot can be taken of a PVC.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Bound,
    Lost,
    /// Of a PVC that has a volume. A pod can keep it so for ever.
    Terminating,
    RollingBack,
    /// Its status cannot be decoded.
    Unreadable,
    /// It has no data yet.
    Pending,
}

impl Phase {
    pub fn of(claim: &PersistentVolumeClaim) -> Phase {
        match phase(claim) {
            _ if label(&claim.metadata, ROLE) == Some(ROLLING_BACK) => Phase::RollingBack,
            "Bound" if claim.metadata.deletion_timestamp.is_some() => Phase::Terminating,
            "Bound" => Phase::Bound,
            "Lost" => Phase::Lost,
            _ => Phase::Pending,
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
            Phase::Unreadable => Some("its status cannot be decoded"),
            Phase::Bound | Phase::Pending => None,
        }
    }
}

impl From<&VolumeSnapshot> for Snapshot {
    fn from(snapshot: &VolumeSnapshot) -> Snapshot {
        let status = snapshot.status.clone().unwrap_or_default();
        let was =
            undeleted(&snapshot.metadata, &snapshot.spec.source.volume_snapshot_content_name, snapshot.is_ready());
        let claim = snapshot.claim_name().or_else(|| was.as_ref()?.pvc.as_deref());
        // A backup tool brings a snapshot back as an import, with its name and labels.
        let marks = Marks::read(Family::Single, &snapshot.metadata)
            .filter(|(marks, _)| marks.only_claim().is_some_and(|of| claim == Some(&of.name)));
        Snapshot {
            claim: claim.map(Into::into),
            class: snapshot.spec.volume_snapshot_class_name.clone(),
            content: status.bound_volume_snapshot_content_name,
            group: status.volume_group_snapshot_name,
            ..Snapshot::new(
                &snapshot.metadata,
                was.as_ref(),
                marks,
                snapshot.is_ready(),
                status.creation_time,
                status.error,
            )
        }
    }
}

impl From<&VolumeGroupSnapshot> for Snapshot {
    fn from(group: &VolumeGroupSnapshot) -> Snapshot {
        let status = group.status.clone().unwrap_or_default();
        let was = undeleted(&group.metadata, &group.spec.source.volume_group_snapshot_content_name, group.is_ready());
        let marks = Marks::read(Family::Group, &group.metadata)
            .filter(|_| group.spec.source.selector.is_some() || was.is_some());
        Snapshot {
            class: group.spec.volume_group_snapshot_class_name.clone(),
            content: status.bound_volume_group_snapshot_content_name,
            ..Snapshot::new(&group.metadata, was.as_ref(), marks, group.is_ready(), status.creation_time, status.error)
        }
    }
}

/// Only once it is ready. Until then it could be taken for a failed attempt, and deleted.
fn undeleted(metadata: &ObjectMeta, content: &Option<String>, is_ready: bool) -> Option<Undeleted> {
    Undeleted::on(metadata, content.as_deref()).filter(|_| is_ready)
}

impl Snapshot {
    fn new(
        metadata: &ObjectMeta,
        was: Option<&Undeleted>,
        marks: Option<(Marks, Timestamp)>,
        is_ready: bool,
        cut: Option<Timestamp>,
        failure: Option<Failure>,
    ) -> Snapshot {
        let error = failure.map(|failure| failure.message.unwrap_or_else(|| "it failed".into()));
        // Upstream stores 1970 where the driver gave no time.
        let cut = cut.filter(|cut| *cut > Timestamp::UNIX_EPOCH);
        Snapshot {
            claim: None,
            class: None,
            volume: was.and_then(|was| was.volume.clone()),
            content: None,
            group: None,
            state: State::of(metadata.deletion_timestamp.is_some(), is_ready, error.as_deref()),
            times: Times {
                slot: marks.as_ref().map(|(_, slot)| *slot),
                created: was.map_or(created(metadata), |was| was.created),
                cut,
            },
            passed: annotation(metadata, VERIFY_RESULT).map(|result| result == "passed"),
            quiesce: Verdict::on(metadata),
            error,
            marks,
        }
    }

    /// Its owner, or the tool whose marks it has. `is_waived` says which keys are no such marks here.
    pub fn manager(&self, metadata: &ObjectMeta, is_waived: impl Fn(&str) -> bool) -> Option<String> {
        let owner = metadata.owner_references.iter().flatten().next();
        let keys = metadata.labels.iter().chain(&metadata.annotations).flat_map(|entries| entries.keys());
        let tool = keys.filter(|key| !is_waived(key)).find_map(|key| manager::of_key(key));
        // Policies put this label on everything, so it does not outweigh a schedule's marks.
        let named = label(metadata, manager::MANAGED_BY).filter(|_| self.marks.is_none());
        let owner = owner.map(|owner| format!("owned by {} {}", owner.kind, owner.name));
        owner.or(tool.or(named).map(|tool| format!("managed by {tool}")))
    }
}

pub fn created(metadata: &ObjectMeta) -> Timestamp {
    metadata.creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0)
}

pub fn claim(PersistentVolumeClaim { metadata, .. }: &PersistentVolumeClaim) -> Claim {
    let uid = metadata.uid.as_deref().unwrap_or_default();
    let previous = annotation(metadata, PREVIOUS_UIDS).into_iter().flat_map(|uids| uids.split(','));
    Claim {
        uid: uid.into(),
        created: created(metadata),
        predecessors: previous.map(|uid| uid.trim().into()).collect(),
        is_successor: annotation(metadata, SUCCESSOR_UID) == Some(uid),
    }
}

fn phase(claim: &PersistentVolumeClaim) -> &str {
    claim.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
}

/// Empty if it has none.
pub fn storage_class(claim: &PersistentVolumeClaim) -> &str {
    let older_form = annotation(&claim.metadata, "volume.beta.kubernetes.io/storage-class");
    older_form.or_else(|| claim.spec.as_ref()?.storage_class_name.as_deref()).unwrap_or_default()
}

/// The snapshot that a PVC is being restored from, by the controller's own rule.
pub fn restored_snapshot(claim: &PersistentVolumeClaim) -> Option<Id> {
    let spec = claim.spec.as_ref().filter(|spec| spec.data_source.is_some() || spec.data_source_ref.is_some())?;
    let namespace = claim.metadata.namespace.as_deref().unwrap_or_default().into();
    Sources::deserialize(json!(spec)).ok()?.needed(&namespace, phase(claim), label(&claim.metadata, ROLE))
}

/// Where the snapshot with this handle is kept.
pub fn place(driver: &str, handle: &str) -> String {
    format!("{driver} {}", drivers::profile(driver).place(handle))
}
