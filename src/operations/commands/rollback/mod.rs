//! Puts a snapshot's data under a PVC's own name, and keeps the volume that the PVC had.
//!
//! A [`Request`] is checked and becomes a [`Rollback`], with a [`Member`] for each PVC. Running it restores each
//! snapshot into a scratch claim and then swaps the volumes: `record` is what a swap stores on them, `plan` chooses
//! its writes, and `swap` makes them.

mod checks;
mod kept;
mod member;
#[cfg(test)]
mod model;
mod order;
mod placement;
mod plan;
mod record;
mod report;
mod request;
mod restore;
mod run;
mod swap;
mod unfinished;
mod users;

pub use member::Member;
pub use order::Order;
pub use record::ClaimName;
pub use report::Report;
pub use request::{Action, Request};
pub use run::Rollback;
pub use unfinished::Unfinished;
