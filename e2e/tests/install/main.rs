//! Tests of what `deploy/`, the Dockerfile and `make dist` ship, through the real kubectl and helm.

mod chart;
mod crds;
mod guards;
mod helm;
mod in_pod;
mod kustomize;
mod manual;
mod monitoring;
mod release;
mod scheduler;
mod support;

fn main() -> std::process::ExitCode {
    support::run([
        kustomize::cases(),
        helm::cases(),
        guards::cases(),
        in_pod::cases(),
        monitoring::cases(),
        release::cases(),
        scheduler::cases(),
        chart::cases(),
        crds::cases(),
        manual::cases(),
    ])
}
