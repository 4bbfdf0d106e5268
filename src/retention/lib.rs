//! When snapshots are due, and which may go. Nothing here does I/O or reads a clock.
//!
//! The scheduler and `prune` both ask [`judge`]. It sorts snapshots into [`history`]s by their [`evidence`],
//! and applies a [`Policy`] to each, once for every [`clock`] that has timed them.

pub mod attempt;
pub mod cadence;
pub mod clock;
mod cron;
pub mod evidence;
pub mod history;
pub mod manager;
pub mod marks;
mod policy;
#[cfg(test)]
mod properties;
pub mod rules;
pub mod timetable;
mod verdict;
pub mod verification;

pub use policy::{Policy, Rule};
pub use snapshot_core::api::period::parse as duration;
pub use verdict::{Reason, Terms, Treatment, Verdict, judge};
