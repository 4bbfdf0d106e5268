//! Scenarios on a real node, in which pods read and write real bytes. `make test-node` runs them.

mod restore;
mod runner;

fn main() -> std::process::ExitCode {
    runner::run([restore::scenarios()])
}
