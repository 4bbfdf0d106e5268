//! Drives the kubectl plugins through the real kubectl, as an administrator and as a user of one namespace.

mod access;
mod create;
mod doctor;
mod explain;
mod import;
mod list;
mod restore;
mod support;
mod upstream;

fn main() -> std::process::ExitCode {
    let tests = [
        access::tests,
        create::tests,
        explain::tests,
        import::tests,
        list::tests,
        restore::tests,
        upstream::tests,
        doctor::tests,
    ];
    support::run(tests.into_iter().flat_map(|tests| tests()).collect())
}
