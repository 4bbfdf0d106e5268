//! The command line of both servers: upstream's flags, in Go's syntax, plus those of direct mode.
//!
//! [`go_syntax`] rewrites the arguments for clap, [`flags`] declares them, and [`resolve`] checks them against each
//! other and the environment.

mod flags;
mod gates;
mod go_syntax;
mod ignored;
mod resolve;
#[cfg(test)]
mod tests;
mod values;

use std::{ffi::OsString, path::PathBuf, time::Duration};

use clap::{Command, error::ErrorKind};
use connection::{Election, RateLimit};
use logging::Logging;
use snapshot_core::plan::NameFormat;

const VERSION: &str = env!("CARGO_PKG_VERSION");

// Headings in `--help`.
const DRIVER: &str = "CSI driver";
const ELECTION: &str = "Leader election";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Controller,
    Sidecar,
}

/// A checked command line. No duration in it is zero, or so long that adding it to an `Instant` overflows.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Options {
    /// The flag only; `KUBECONFIG` is the client's business.
    pub kubeconfig: Option<PathBuf>,
    pub rate_limit: Option<RateLimit>,
    /// Never above `retry_max`.
    pub retry_start: Duration,
    pub retry_max: Duration,
    pub election: Option<Election>,
    pub http: Option<Http>,
    pub groups: bool,
    /// A flag turned groups on. Otherwise a cluster that lacks their API is no cause for a warning.
    pub groups_asked_for: bool,
    pub logging: Logging,
    /// Present for the controller.
    pub controller: Option<ControllerOptions>,
    /// Present for the sidecar, and for the controller in direct mode.
    pub drivers: Option<DriverOptions>,
    /// For the caller to log once logging is up.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Http {
    /// `None` means every address. An IPv6 address has no brackets.
    pub host: Option<String>,
    pub port: u16,
    pub metrics_path: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ControllerOptions {
    pub crd_wait: Duration,
    pub distributed: bool,
    pub record_volume_mode: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DriverOptions {
    pub sockets: Vec<Socket>,
    pub timeout: Duration,
    /// The cap on calls in flight per driver; at least 1.
    pub max_calls: usize,
    pub extra_create_metadata: bool,
    /// Serve only the contents that are labelled for this node.
    pub node: Option<String>,
    pub ready_poll_max: Duration,
    pub snapshot_name: NameFormat,
    pub group_name: NameFormat,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Socket {
    pub path: PathBuf,
    /// Present exactly when leader election is on.
    pub lease_namespace: Option<String>,
}

/// Parses `args`, which start with the program's own name.
///
/// `--help` and `--version` come back as errors too: [`clap::Error::exit`] prints each where it belongs, and exits 0
/// for those two and 2 for the rest.
pub(crate) fn parse(
    program: Program,
    args: impl IntoIterator<Item = OsString>,
    env: &dyn Fn(&str) -> Option<String>,
) -> Result<Options, clap::Error> {
    let mut command = flags::command(program);
    let mut args = args.into_iter();
    let argv0 = args.next().unwrap_or_else(|| command.get_name().into());
    let line = go_syntax::rewrite(&command, args);
    let matches = command.try_get_matches_from_mut([argv0.clone()].into_iter().chain(line.flags))?;
    if matches.get_one("version") == Some(&true) {
        // Only clap itself can make an error that prints without the word "error".
        Command::new(argv0.to_string_lossy().into_owned()).version(VERSION).try_get_matches_from(["", "--version"])?;
    }

    let flags = flags::Flags::read(program, &matches)?;
    let mut options =
        resolve::options(flags, env).map_err(|message| command.error(ErrorKind::ValueValidation, message))?;
    options.warnings.extend(ignored::warnings(&options, &command, &matches));
    if !line.rest.is_empty() {
        options.warnings.push(format!(
            "ignoring {:?}: flags end at the first word that is not one, and a boolean takes its value only after '='",
            line.rest
        ));
    }
    Ok(options)
}
