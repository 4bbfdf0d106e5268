//! When snapshots are due, and which may go. Nothing here does I/O or reads a clock.
//!
//! The scheduler and `prune` both ask [`judge`]. It sorts snapshots into [`history`]s by the evidence that it is given,
//! and applies a [`Policy`] to each, once for every [`clock`] that has timed them.

pub mod attempt;
pub mod cadence;
pub mod clock;
mod cron;
mod duration;
pub mod history;
pub mod manager;
mod policy;
#[cfg(test)]
mod properties;
pub mod timetable;
mod verdict;

pub use duration::duration;
pub use policy::{Policy, Rule};
pub use verdict::{Reason, Terms, Treatment, Verdict, judge};
