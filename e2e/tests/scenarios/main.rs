//! Scenarios: the real binaries against a real control plane and the test driver, in every mode.
//!
//! A test's name is `MODE::MODULE::FUNCTION`. See docs/development.md.

mod runner;

mod dynamic;

fn main() -> std::process::ExitCode {
    runner::run(vec![
        // One line per module.
        dynamic::scenarios(),
    ])
}
