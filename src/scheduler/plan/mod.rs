//! What each schedule needs now. Nothing here does I/O or reads a clock.
//!
//! A [`View`] of the cluster gives a [`Run`] for each schedule, which has a [`Series`] for each PVC, which has a
//! [`Plan`]. The plans add up to the schedule's status.

mod run;
mod series;
mod status;
#[cfg(test)]
mod tests;

pub use run::{Run, View};
pub use series::{Deletion, NewSnapshot, SeriesKey, Take};
pub use status::Tally;
