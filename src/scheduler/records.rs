//! What is kept of each object: only what the plan reads.

use std::collections::HashMap;
use std::rc::Rc;

use api::keys::{self, ROLE, RUN_AT};
use api::quiesce::{self, Verdict};
use api::schedule::{self, ScheduleKind, Status};
use api::{Reference, VolumeGroupSnapshotContent, VolumeSnapshotContent};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::Resource;
use kube::core::ObjectMeta;

use crate::decode::Decoded;
use retention::attempt::State;
use retention::clock::Times;
use retention::evidence::{self, Phase};
use retention::history;
use retention::marks::Marks;
use retention::rules::{Rules, labels};
use retention::verification::{Outcome, Record};
use snapshot_core::api::restore::is_provisioning;
use snapshot_core::api::text::{fit, shared};
use snapshot_core::api::time::whole_seconds;
use snapshot_core::api::{Labels, Text, Time, Uid};

/// In bytes, of a message that goes into a schedule's status.
pub const LONGEST_MESSAGE: usize = 512;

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
    /// When a user last asked for a run.
    pub run_at: Option<Timestamp>,
    pub rules: Result<Rules, String>,
    pub status: Status,
    /// From the status: since when each PVC, by UID, is known to be gone.
    pub deleted_since: HashMap<String, Timestamp>,
}

#[derive(PartialEq)]
pub struct Namespace {
    pub labels: Labels,
    pub is_terminating: bool,
}

pub struct Claim {
    pub identity: history::Claim,
    pub labels: Labels,
    pub storage_class: Text,
    pub phase: Phase,
    /// Marked as unprotected on purpose.
    pub is_exempt: bool,
    pub verification: Option<Box<Verification>>,
}

pub struct Verification {
    pub result: Outcome,
    pub time: Timestamp,
    pub stale_time: Option<Timestamp>,
}

/// A snapshot or group that a schedule made.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub uid: Uid,
    pub marks: Rc<Marks>,
    pub class: Option<Text>,
    slot: Time,
    created: Time,
    cut: Option<Time>,
    pub state: State,
    pub error: Option<Text>,
    /// Whether it passed its last verification, if it had one.
    pub passed: Option<bool>,
    pub quiesce: Option<quiesce::Outcome>,
    /// Why quiescing failed.
    pub quiesce_failure: Option<Text>,
    pub is_held: bool,
    /// By the provisioner's word.
    pub is_being_restored: bool,
    /// Another tool has taken it over.
    pub is_managed: bool,
}

/// What a content tells of the snapshot that it was cut for.
pub struct Content {
    pub snapshot: (Text, Text),
    pub snapshot_uid: Uid,
    pub place: Text,
    /// It has policy Retain or a period in the recycle bin, so it would outlast its snapshot.
    pub would_stay: bool,
}

/// An object's namespace and name.
pub fn key(metadata: &ObjectMeta) -> (Text, Text) {
    (shared(text(&metadata.namespace)), text(&metadata.name).into())
}

fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

impl Schedule {
    /// None for one that is being deleted, which does nothing more.
    pub fn read(kind: ScheduleKind, decoded: &Decoded<schedule::Schedule>) -> Option<Schedule> {
        let (metadata, object) = (decoded.meta(), decoded.object.as_ref());
        let (namespace, name) = key(metadata);
        let generation = metadata.generation.unwrap_or_default();
        let status = object.ok().and_then(|it| it.status.clone()).unwrap_or_default();
        Some(Schedule {
            id: Rc::new(ScheduleId { kind, namespace, name, uid: text(&metadata.uid).into(), generation }),
            version: text(&metadata.resource_version).into(),
            created: evidence::created(metadata),
            rules: object.map_err(|invalid| format!("spec: {invalid}")).and_then(|it| Rules::new(&it.spec)),
            run_at: keys::annotation(metadata, RUN_AT).and_then(|time| time.parse().ok()).map(whole_seconds),
            deleted_since: status.deleted_claims.iter().flatten().map(|it| (it.uid.clone(), it.since)).collect(),
            status,
        })
        .filter(|_| metadata.deletion_timestamp.is_none())
    }
}

impl Namespace {
    pub fn read(metadata: &ObjectMeta) -> Namespace {
        Namespace { labels: labels(metadata), is_terminating: metadata.deletion_timestamp.is_some() }
    }
}

impl Claim {
    pub fn read(decoded: &Decoded<PersistentVolumeClaim>) -> Claim {
        // It must not pass for deleted.
        let claim = match &decoded.object {
            Ok(claim) => claim,
            Err(invalid) => &PersistentVolumeClaim { metadata: invalid.metadata.clone(), ..Default::default() },
        };
        let verification = |Record { result, time, stale_time, .. }| Verification { result, time, stale_time }.into();
        Claim {
            identity: evidence::claim(claim),
            labels: labels(&claim.metadata),
            storage_class: shared(evidence::storage_class(claim)),
            phase: if decoded.lacks_status { Phase::Unreadable } else { Phase::of(claim) },
            is_exempt: keys::is_exempt(&claim.metadata),
            verification: Record::on(claim).map(verification),
        }
    }

    /// The namespace and name of the snapshot that this PVC is being restored from.
    pub fn restores(decoded: &Decoded<PersistentVolumeClaim>) -> Option<(Text, Text)> {
        evidence::restored_snapshot(decoded.object.as_ref().ok()?).map(|id| (id.namespace, id.name))
    }

    /// Whether it holds a user's data, and is not the plugin's scratch or kept PVC.
    pub fn is_users(&self) -> bool {
        !self.has_role() || self.is_rolling_back()
    }

    /// Whether it is a scratch or kept PVC of the plugin's, or in the middle of a rollback.
    pub fn has_role(&self) -> bool {
        self.labels.contains_key(ROLE)
    }

    pub fn is_rolling_back(&self) -> bool {
        self.phase == Phase::RollingBack
    }
}

impl Snapshot {
    /// None unless a schedule made it.
    pub fn read<K: Resource>(decoded: &Decoded<K>) -> Option<Snapshot>
    where
        for<'a> &'a K: Into<evidence::Snapshot>,
    {
        let (metadata, facts): (_, evidence::Snapshot) = (decoded.meta(), decoded.object.as_ref().ok()?.into());
        let is_managed = facts.manager(metadata, |_| false).is_some();
        let (marks, slot) = facts.marks?;
        let has_failed = |verdict: &&Verdict| verdict.result == quiesce::Outcome::Failed;
        Some(Snapshot {
            uid: text(&metadata.uid).into(),
            marks: Rc::new(marks),
            class: facts.class.as_deref().map(shared),
            slot: slot.into(),
            created: facts.times.created.into(),
            cut: facts.times.cut.map(Time::from),
            state: facts.state,
            error: facts.error.as_deref().filter(|_| facts.state != State::Ready).map(|it| fit(it, LONGEST_MESSAGE)),
            passed: facts.passed,
            quiesce: facts.quiesce.as_ref().map(|verdict| verdict.result),
            quiesce_failure: facts.quiesce.as_ref().filter(has_failed).map(|it| fit(&it.to_string(), LONGEST_MESSAGE)),
            // With no status it would pass for one that was never cut.
            is_held: keys::is_held(metadata) || decoded.lacks_status,
            is_being_restored: is_provisioning(metadata.finalizers.as_deref().unwrap_or_default()),
            is_managed,
        })
    }

    pub fn slot(&self) -> Timestamp {
        self.slot.into()
    }

    pub fn times(&self) -> Times {
        Times { slot: Some(self.slot()), created: self.created.into(), cut: self.cut.map(Into::into) }
    }
}

impl Content {
    pub fn of_single(VolumeSnapshotContent { metadata, spec, status, .. }: &VolumeSnapshotContent) -> Option<Content> {
        let handle = status.as_ref()?.snapshot_handle.as_ref()?;
        Content::new(metadata, &spec.volume_snapshot_ref, &spec.driver, handle, spec.deletion_policy)
    }

    pub fn of_group(
        VolumeGroupSnapshotContent { metadata, spec, status, .. }: &VolumeGroupSnapshotContent,
    ) -> Option<Content> {
        let handle = status.as_ref()?.volume_group_snapshot_handle.as_ref()?;
        Content::new(metadata, &spec.volume_group_snapshot_ref, &spec.driver, handle, spec.deletion_policy)
    }

    /// None unless it was made for that snapshot, by the controller or by `undelete`.
    fn new(
        metadata: &ObjectMeta,
        snapshot: &Reference,
        driver: &str,
        handle: &str,
        policy: api::DeletionPolicy,
    ) -> Option<Content> {
        let uid = snapshot.uid.as_deref()?;
        let name = text(&metadata.name);
        (name.ends_with(uid) || name.starts_with("import-")).then(|| Content {
            would_stay: policy == api::DeletionPolicy::Retain
                || api::keys::annotation(metadata, snapshot_core::api::names::UNDELETE_FOR).is_some(),
            snapshot: (shared(text(&snapshot.namespace)), text(&snapshot.name).into()),
            snapshot_uid: uid.into(),
            place: shared(&evidence::place(driver, handle)),
        })
    }
}
