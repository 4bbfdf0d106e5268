//! Holds an application still while its snapshots are cut, and always lets it go again. The plugins and the scheduler
//! share it.
//!
//! A [`Survey`] of a namespace reads its `pods` and their `hooks`, and sorts snapshots into sets that are cut together.
//! It [prepares](Survey::prepare) each set, checking all that could refuse. The pure `plan` then says which steps to
//! take, and `run` takes them. Before a pod is frozen its thaw is written into a [`Record`], so that whoever comes next
//! can [`recover`] it.

mod classes;
mod exec;
mod hooks;
#[cfg(test)]
mod model;
mod plan;
mod pods;
mod record;
mod rights;
mod run;
mod survey;

pub use plan::Recovery;
pub use pods::claims_of;
pub use record::{LABEL, Record, recover};
pub use rights::may_thaw;
pub use run::{Patience, Report, Taken};
pub use survey::{Prepared, Refusal, Request, Survey};
