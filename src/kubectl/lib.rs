//! The kubectl plugins: arguments and rendering. The work is done by the crate `operations`.
//!
//! Each of the [`commands`] turns its flags into a request, and prints the result through [`terminal`].

mod arguments;
mod cli;
mod commands;
mod completion;
mod render;
mod terminal;

use std::path::Path;
use std::process::ExitCode;

use cli::{CreateVolumeSnapshot, VolumeSnapshot};
use operations::support::failure::Failure;

/// Runs `kubectl volumesnapshot` or, under the name that kubectl looks for, its shell completion.
pub fn kubectl_volumesnapshot() -> ExitCode {
    let mut words = std::env::args_os();
    if words.next().is_some_and(|program| Path::new(&program).ends_with(completion::PROGRAM)) {
        return run(completion::run(words.map(|word| word.to_string_lossy().into_owned()).collect()));
    }
    let VolumeSnapshot { command, access } = cli::parse();
    let _flush = access.start_logging();
    run(command.run(&access.into()))
}

/// Runs `kubectl create volumesnapshot`.
pub fn kubectl_create_volumesnapshot() -> ExitCode {
    let CreateVolumeSnapshot { create, access } = cli::parse();
    let _flush = access.start_logging();
    run(create.run(&access.into()))
}

fn run(command: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(command)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if let Some(commands::Exit(code)) = error.downcast_ref() {
                return ExitCode::from(*code);
            }
            terminal::error(&error);
            let remedies = error.downcast_ref::<Failure>().into_iter().flat_map(|failure| &failure.remedies);
            remedies.flat_map(|remedy| render::remedy(remedy, "")).for_each(terminal::note);
            ExitCode::FAILURE
        }
    }
}
