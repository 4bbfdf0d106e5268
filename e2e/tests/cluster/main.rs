//! Scenarios on a cluster and storage that the user names. `make test-cluster` runs them.
//!
//! They go by the bytes that pods read and by the backend's own objects, never by what our programs report.

mod bin;
mod clones;
mod cluster;
mod longhorn;
mod namespace;
mod quiesce;
mod runner;
mod snapshots;

fn main() -> std::process::ExitCode {
    runner::run([clones::scenarios(), snapshots::scenarios(), quiesce::scenarios(), bin::scenarios()])
}
