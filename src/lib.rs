//! A Kubernetes CSI snapshot controller.
//!
//! The library exists for its programs: each public function is the `main` of one. `docs/architecture.md` is the
//! guide to the crates beside it.

use std::process::ExitCode;

pub use kubectl::{kubectl_create_volumesnapshot, kubectl_volumesnapshot};

/// Runs `snapshot-controller` with the process's arguments.
pub fn snapshot_controller() -> ExitCode {
    controller::main(controller::Program::Controller)
}

/// Runs `csi-snapshotter` with the process's arguments.
pub fn csi_snapshotter() -> ExitCode {
    controller::main(controller::Program::Sidecar)
}

/// Runs `snapshot-scheduler` with the process's arguments.
pub fn snapshot_scheduler() -> ExitCode {
    scheduler::main()
}
