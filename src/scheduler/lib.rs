//! `snapshot-scheduler`: takes snapshots on a schedule, and deletes those that retention no longer keeps.
//!
//! [`watches`] fill the [`cache`] with slim [`records`]. The [`reconciler`] asks the [`plan`], which is pure, about what
//! has changed, and starts a job for each need. A job waits for its turn in the [`pace`], asks the plan again, and has
//! the [`executor`] send the request. Deletions go in batches, through [`expiry`]. The rules of retention and of due
//! times are in the crate `retention`.

mod cache;
mod clock;
mod decode;
mod executor;
mod expiry;
mod manifest;
mod metrics;
mod options;
mod pace;
mod plan;
mod quiescing;
mod reconciler;
mod records;
mod server;
mod thaws;
mod watches;

pub use server::main;
