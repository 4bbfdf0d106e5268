//! `snapshot-controller.io`

mod crd;
mod spec;
mod status;

use std::borrow::Cow;

use kube::core::{DynamicResourceScope, ObjectMeta, Resource, TypeMeta};
use serde::{Deserialize, Serialize};

use crate::resource::types;
pub use crd::schedule_crds;
pub use spec::*;
pub use status::*;

/// The lease that the scheduler's replicas compete for.
pub const LEASE: &str = "snapshot-scheduler-leader";

/// A schedule of either kind. They differ only in their scope, and in that one has no namespace selector.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    #[serde(flatten)]
    pub types: TypeMeta,
    pub metadata: ObjectMeta,
    pub spec: ClusterSpec,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
}

impl Schedule {
    pub fn new(kind: ScheduleKind, metadata: ObjectMeta, spec: ClusterSpec) -> Schedule {
        Schedule { types: types::<Self>(&kind), metadata, spec, status: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ScheduleKind {
    Namespaced,
    Cluster,
}

impl ScheduleKind {
    pub const ALL: [ScheduleKind; 2] = [ScheduleKind::Namespaced, ScheduleKind::Cluster];

    pub fn name(self) -> &'static str {
        match self {
            ScheduleKind::Namespaced => "SnapshotSchedule",
            ScheduleKind::Cluster => "ClusterSnapshotSchedule",
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            ScheduleKind::Namespaced => "snapshotschedules",
            ScheduleKind::Cluster => "clustersnapshotschedules",
        }
    }
}

impl Resource for Schedule {
    type DynamicType = ScheduleKind;
    type Scope = DynamicResourceScope;

    fn kind(kind: &ScheduleKind) -> Cow<'_, str> {
        kind.name().into()
    }

    fn group(_: &ScheduleKind) -> Cow<'_, str> {
        "snapshot-controller.io".into()
    }

    fn version(_: &ScheduleKind) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural(kind: &ScheduleKind) -> Cow<'_, str> {
        kind.plural().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
