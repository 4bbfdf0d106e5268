//! Scenarios: the real binaries against a real control plane and the test driver, in every mode.
//!
//! A test's name is `MODE::MODULE::FUNCTION`. See docs/development.md.

mod runner;

mod answers;
mod bin;
mod classes;
mod client;
mod deletion;
mod drivers;
mod dynamic;
mod faults;
mod flags;
mod groups;
mod imports;
mod kubeconfigs;
mod leases;
mod monitoring;
mod neighbours;
mod requests;
mod schedules;
mod startup;
mod stored_format;
mod swap;

fn main() -> std::process::ExitCode {
    runner::run(vec![
        // One line per module. The first four have scenarios with long waits, so they start first.
        faults::scenarios(),
        neighbours::scenarios(),
        stored_format::scenarios(),
        swap::scenarios(),
        groups::scenarios(),
        dynamic::scenarios(),
        answers::scenarios(),
        bin::scenarios(),
        classes::scenarios(),
        client::scenarios(),
        deletion::scenarios(),
        drivers::scenarios(),
        flags::scenarios(),
        imports::scenarios(),
        kubeconfigs::scenarios(),
        leases::scenarios(),
        monitoring::scenarios(),
        requests::scenarios(),
        schedules::scenarios(),
        startup::scenarios(),
    ])
}
