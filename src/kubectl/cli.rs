//! The two command lines.

use clap::Parser;

use crate::arguments::access::AccessFlags;
use crate::arguments::words::Words;
use crate::commands::{self, Command};
use crate::terminal;

/// clap would wrap the examples too, and a wrapped command cannot be pasted.
const NO_WRAPPING: usize = 0;

/// Take, restore and understand volume snapshots
#[derive(Parser)]
#[command(name = "kubectl-volumesnapshot", bin_name = "kubectl volumesnapshot", version, args_override_self = true)]
#[command(term_width = NO_WRAPPING, after_help = "Examples:
  # See the snapshots of this namespace
  kubectl volumesnapshot list
  # Learn a command's flags, with examples
  kubectl volumesnapshot restore --help")]
pub struct VolumeSnapshot {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub access: AccessFlags,
}

/// Take a snapshot of a PVC
#[derive(Parser)]
#[command(name = "kubectl-create-volumesnapshot", bin_name = "kubectl create volumesnapshot")]
#[command(version, args_override_self = true, term_width = NO_WRAPPING)]
pub struct CreateVolumeSnapshot {
    #[command(flatten)]
    pub create: commands::Create,
    #[command(flatten)]
    pub access: AccessFlags,
}

/// Parses the process's arguments. As in kubectl, the last of a repeated flag wins, but not silently.
pub fn parse<Line: Parser>() -> Line {
    let (line, mut root) = (Line::parse(), Line::command());
    root.build();
    let words: Vec<_> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    for flag in Words::scan(&root, &words).repeated() {
        terminal::warn(format!("--{flag} is given more than once; only the last counts"));
    }
    line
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
