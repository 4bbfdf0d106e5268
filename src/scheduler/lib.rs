//! `snapshot-scheduler`: takes snapshots on a schedule, and deletes those that retention no longer keeps.
//!
//! [`watches`] fill the [`cache`] with slim [`records`]. The [`reconciler`] asks the [`plan`], which is pure, what each
//! schedule needs, and starts a job for each need. A job waits for its turn in the [`pace`], asks the plan again, and
//! has the [`executor`] send the request. Retention and due times are in the crate `operations`, for the plugin too.

mod cache;
#[cfg(test)]
mod crds;
mod executor;
mod metrics;
mod options;
mod pace;
mod plan;
mod reconciler;
mod records;
mod resource;
mod server;
mod watches;

pub use server::main;
