//! What is kept of each object: only what the plan reads.

use std::collections::HashMap;
use std::rc::Rc;

use jiff::Timestamp;
use serde::Deserialize;

use operations::cluster::object::Object;
use operations::commands::drill::record::{Outcome, Record};
use operations::commands::hold;
use operations::commands::schedule::api::{ScheduleKind, Status};
use operations::commands::schedule::marks::Source;
use operations::commands::schedule::{RUN_AT, Rules, is_exempt, storage_class};
use operations::domain::evidence;
use operations::domain::evidence::Phase;
use operations::domain::role::ROLE;
use retention::attempt::State;
use retention::clock::Times;
use retention::history;
use snapshot_core::api::restore::is_provisioning;
use snapshot_core::api::text::{fit, shared};
use snapshot_core::api::time::whole_seconds;
use snapshot_core::api::{Family, Labels, Text, Time, Uid};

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
    pub source: Rc<Source>,
    pub class: Option<Text>,
    slot: Time,
    created: Time,
    cut: Option<Time>,
    pub state: State,
    pub error: Option<Text>,
    /// Whether it passed its last verification, if it had one.
    pub passed: Option<bool>,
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
        let status = Status::deserialize(&object.status).unwrap_or_default();
        Some(Schedule {
            id: Rc::new(id),
            version: object.metadata.resource_version.clone(),
            created: object.created(),
            rules: Rules::parse(&object.spec),
            run_at: object.metadata.annotations.get(RUN_AT).and_then(|time| time.parse().ok()).map(whole_seconds),
            deleted_since: status.deleted_claims.iter().flatten().map(|it| (it.uid.clone(), it.since)).collect(),
            status,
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
        let verification = |Record { result, time, stale_time, .. }| Verification { result, time, stale_time }.into();
        Claim {
            identity: evidence::claim(object),
            labels: labels(object),
            storage_class: shared(storage_class(&object.metadata.annotations, &object.spec)),
            phase: Phase::of(object),
            is_exempt: is_exempt(&object.metadata),
            verification: Record::on(object).map(verification),
        }
    }

    /// The namespace and name of the snapshot that this PVC is being restored from.
    pub fn restores(object: &Object) -> Option<(Text, Text)> {
        evidence::restored_snapshot(object).map(|id| (id.namespace, id.name))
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
    pub fn read(family: Family, object: &Object) -> Option<Snapshot> {
        let facts = evidence::Snapshot::read(family, object);
        let is_managed = facts.manager(&object.metadata, |_| false).is_some();
        let (source, slot) = facts.marks?;
        Some(Snapshot {
            uid: object.metadata.uid.as_str().into(),
            source: Rc::new(source),
            class: facts.spec.class.as_deref().map(shared),
            slot: slot.into(),
            created: facts.times.created.into(),
            cut: facts.times.cut.map(Time::from),
            state: facts.state,
            error: facts.status.error().filter(|_| facts.state != State::Ready).map(|it| fit(it, LONGEST_MESSAGE)),
            passed: facts.passed,
            is_held: hold::is_held(&object.metadata),
            is_being_restored: is_provisioning(&object.metadata.finalizers),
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
    /// None for an import, and until the driver has answered.
    pub fn read(object: &Object) -> Option<Content> {
        #[derive(Deserialize)]
        struct Spec<'a> {
            driver: &'a str,
            #[serde(borrow, rename = "volumeSnapshotRef", alias = "volumeGroupSnapshotRef")]
            snapshot: Reference<'a>,
        }
        #[derive(Deserialize)]
        struct Reference<'a> {
            namespace: &'a str,
            name: &'a str,
            uid: &'a str,
        }
        #[derive(Deserialize)]
        struct Status<'a> {
            #[serde(rename = "snapshotHandle", alias = "volumeGroupSnapshotHandle")]
            handle: &'a str,
        }
        let Spec { driver, snapshot } = Spec::deserialize(&object.spec).ok()?;
        let Status { handle } = Status::deserialize(&object.status).ok()?;
        object.metadata.name.ends_with(snapshot.uid).then(|| Content {
            snapshot: (shared(snapshot.namespace), snapshot.name.into()),
            snapshot_uid: snapshot.uid.into(),
            place: shared(&evidence::place(driver, handle)),
        })
    }
}
