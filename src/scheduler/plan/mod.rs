//! What each schedule needs now. Nothing here does I/O or reads a clock.
//!
//! A [`View`] of the cluster gives a [`Run`] for each schedule, which has a [`Series`] for each PVC. The [`Ledger`]
//! keeps what each series last needed, so that only those that change are planned again, and adds it up to the status.

mod deletions;
mod ledger;
mod run;
mod series;
mod status;
#[cfg(test)]
mod tests;

pub use deletions::Deletion;
pub use ledger::{Job, Ledger};
pub use run::{Run, View};
pub use series::{NewSnapshot, Take};
pub use status::{News, news, stopped};
