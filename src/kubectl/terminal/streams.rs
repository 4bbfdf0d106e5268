//! Results go to stdout, and everything else to stderr.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};

use super::line::{Line, Tone};

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Whether the reader of stdout has been found gone.
pub fn is_closed() -> bool {
    IS_CLOSED.load(Ordering::Relaxed)
}

pub fn print(lines: impl IntoIterator<Item = impl Into<Line>>) -> Result<()> {
    let in_colour = takes_colour(&io::stdout());
    write_result(lines.into_iter().map(|line| line.into().render(in_colour)).collect::<String>())
}

pub fn note(line: impl Into<Line>) {
    write_aside(&line.into().render(takes_colour(&io::stderr())));
}

pub fn warn(text: impl AsRef<str>) {
    note(Tone::Warning.of("Warning: ").and(text));
}

pub fn error(error: &anyhow::Error) {
    note(Tone::Bad.of("error: ").and(format!("{error:#}")));
}

/// None if there is no terminal to ask on.
pub fn confirm(question: &str) -> Option<bool> {
    io::stdin().is_terminal().then(|| {
        write_aside(&format!("{question} [y/N] "));
        let answer = io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
        matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
    })
}

/// A reader that has seen enough, such as `head`, is no failure.
pub(super) fn write_result(text: impl AsRef<[u8]>) -> Result<()> {
    match io::stdout().write_all(text.as_ref()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            IS_CLOSED.store(true, Ordering::Relaxed);
            Ok(())
        }
        outcome => outcome.context("cannot write to stdout"),
    }
}

pub(super) fn write_aside(text: &str) {
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(text.as_bytes());
}

pub(super) fn takes_escapes(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}

fn takes_colour(stream: &impl IsTerminal) -> bool {
    takes_escapes(stream) && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
