//! Schedules: their API, what a spec means, and the marks on the snapshots that they make.

pub mod api;
pub mod control;
pub mod create;
pub mod marks;
mod rules;
pub mod stored;

use crate::cluster::object::ObjectMeta;

pub use rules::{Rules, fixed_duration, storage_class};

/// An annotation on a schedule: a time at which it is to run, besides its slots. It is a stored format.
pub const RUN_AT: &str = "snapshot-controller/run-at";

/// The lease that the scheduler's replicas compete for.
pub const LEASE: &str = "snapshot-scheduler-leader";

/// A label or an annotation on a PVC, with any value: it needs no schedule. It is a stored format.
pub const UNPROTECTED: &str = "snapshot-controller/unprotected";

pub fn is_exempt(claim: &ObjectMeta) -> bool {
    claim.labels.contains_key(UNPROTECTED) || claim.annotations.contains_key(UNPROTECTED)
}
