//! A Kubernetes CSI snapshot controller.
//!
//! The library exists for its programs: each public function is the `main` of one. `docs/architecture.md` is the
//! guide to the rest.

mod api;
mod cache;
mod client;
#[cfg(test)]
mod crd;
mod csi;
mod engine;
mod executor;
mod lease;
mod logging;
mod metrics;
#[cfg(test)]
mod model;
mod options;
mod plan;
mod plugins;
mod queue;
mod server;

use std::process::ExitCode;

pub use plugins::{kubectl_create_volumesnapshot, kubectl_volumesnapshot};

/// Runs `snapshot-controller` with the process's arguments.
pub fn snapshot_controller() -> ExitCode {
    server::main(options::Program::Controller)
}

/// Runs `csi-snapshotter` with the process's arguments.
pub fn csi_snapshotter() -> ExitCode {
    server::main(options::Program::Sidecar)
}
