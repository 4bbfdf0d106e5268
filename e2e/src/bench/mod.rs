//! The benchmark: the same work for each contender on a real control plane. See docs/performance.md.

mod contender;
mod floor;
mod measures;
mod observer;
mod report;
mod run;
mod seed;
mod site;
mod usage;

pub use contender::Contender;
pub use measures::{Bench, Measure};
pub use report::Results;
pub use seed::seed;
