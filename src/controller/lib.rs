//! The two servers, `snapshot-controller` and `csi-snapshotter`: all the I/O around the core's plans.

mod clock;
mod collection;
mod csi;
mod engine;
mod executor;
mod metrics;
mod options;
mod page;
mod queue;
mod reflector;
mod server;

pub use options::Program;
pub use server::main;
