//! The kubectl plugins. They need only the API, so they work under upstream's controller too.
//!
//! [`commands`] read the cluster through [`cluster`] into the controller's own cache, ask its plan through
//! [`diagnosis`], and write only through [`terminal`]. [`checks`] are what `doctor` looks at.

mod arguments;
mod checks;
mod cluster;
mod commands;
mod completion;
mod diagnosis;
mod origin;
mod terminal;

use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

use cluster::Access;
use commands::Command;

/// Take, restore and understand volume snapshots
#[derive(Parser)]
#[command(name = "kubectl-volumesnapshot", bin_name = "kubectl volumesnapshot", version, args_override_self = true)]
struct VolumeSnapshot {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    access: Access,
}

/// Take a snapshot of a PVC
#[derive(Parser)]
#[command(name = "kubectl-create-volumesnapshot", bin_name = "kubectl create volumesnapshot")]
#[command(version, args_override_self = true)]
struct CreateVolumeSnapshot {
    #[command(flatten)]
    create: commands::Create,
    #[command(flatten)]
    access: Access,
}

/// Runs `kubectl volumesnapshot` or, under the name that kubectl looks for, its shell completion.
pub fn kubectl_volumesnapshot() -> ExitCode {
    let mut words = std::env::args_os();
    if words.next().is_some_and(|program| Path::new(&program).ends_with(completion::PROGRAM)) {
        return run(completion::run(words.map(|word| word.to_string_lossy().into_owned()).collect()));
    }
    let VolumeSnapshot { command, access } = VolumeSnapshot::parse();
    run(command.run(&access))
}

/// Runs `kubectl create volumesnapshot`.
pub fn kubectl_create_volumesnapshot() -> ExitCode {
    let CreateVolumeSnapshot { create, access } = CreateVolumeSnapshot::parse();
    run(create.run(&access))
}

fn run(command: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(command)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::error(&error);
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_command_lines_are_consistent() {
        super::VolumeSnapshot::command().debug_assert();
        super::CreateVolumeSnapshot::command().debug_assert();
    }
}
