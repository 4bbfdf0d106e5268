//! Scenarios on a real node, in which pods read and write real bytes. `make test-node` runs them.

mod application;
mod exec;
mod install;
mod isolation;
mod maintenance;
mod quiesce;
mod restore;
mod rollback;
mod runner;
mod schedule;

fn main() -> std::process::ExitCode {
    runner::run([
        install::scenarios(),
        maintenance::scenarios(),
        isolation::scenarios(),
        quiesce::scenarios(),
        restore::scenarios(),
        rollback::scenarios(),
        application::scenarios(),
        exec::scenarios(),
        schedule::scenarios(),
    ])
}
