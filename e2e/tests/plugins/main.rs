//! Drives the kubectl plugins through the real kubectl, as an administrator and as a user of one namespace.

mod access;
mod admission;
mod bin;
mod copies;
mod create;
mod doctor;
mod drill;
mod exec;
mod explain;
mod free_volumes;
mod help;
mod import;
mod late_copies;
mod list;
mod manual;
mod remedies;
mod restore;
mod retention;
mod rollback;
mod status;
mod stored_format;
mod support;
mod upstream;
mod verify;
mod walk;
mod working_day;

fn main() -> std::process::ExitCode {
    let tests = [
        walk::tests,
        working_day::tests,
        access::tests,
        admission::tests,
        bin::tests,
        copies::tests,
        create::tests,
        drill::tests,
        exec::tests,
        explain::tests,
        free_volumes::tests,
        import::tests,
        late_copies::tests,
        list::tests,
        manual::tests,
        remedies::tests,
        restore::tests,
        retention::tests,
        status::tests,
        stored_format::tests,
        rollback::tests,
        verify::tests,
        upstream::tests,
        help::tests,
        doctor::tests,
    ];
    support::run(tests.into_iter().flat_map(|tests| tests()).collect())
}
