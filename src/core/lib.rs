//! What the controller knows and decides, with no I/O: the objects as records, their cache, and the plans.
//!
//! The controller, the model check and `kubectl volumesnapshot explain` all run this same code.

pub mod api;
pub mod cache;
pub mod drivers;
pub mod fakes;
#[cfg(test)]
mod model;
pub mod plan;
pub mod state;
