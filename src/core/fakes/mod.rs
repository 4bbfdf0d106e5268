//! An API server and a driver in memory, for the model check and for the controller's simulation. No program uses them.

pub mod backend;
pub mod cluster;
