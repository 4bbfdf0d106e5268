//! Schedules: their API, what a spec means, and the marks on the snapshots that they make.

pub mod api;
pub mod create;
pub mod marks;
mod rules;

pub use rules::{Rules, storage_class};

/// The lease that the scheduler's replicas compete for.
pub const LEASE: &str = "snapshot-scheduler-leader";
