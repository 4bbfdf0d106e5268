//! All that the plugins print: results on stdout, everything else on stderr.
//!
//! Text becomes a [`Line`] or a document first, so that nothing from the cluster can steer the terminal.

mod document;
mod layout;
mod progress;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::styling::{AnsiColor, Style};

pub use document::Format;
pub use layout::{Tree, table};
pub use progress::Progress;

use snapshot_core::api::{Timestamp, text};

const LONGEST_TEXT: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Strong,
    Good,
    Warning,
    Bad,
}

/// One line that holds no control character.
#[derive(Clone, Debug, Default)]
pub struct Line(Vec<(Tone, text::Text)>);

impl Tone {
    pub fn of(self, text: impl AsRef<str>) -> Line {
        Line(vec![(self, text::fit(text.as_ref(), LONGEST_TEXT))])
    }

    fn style(self) -> Style {
        match self {
            Tone::Plain => Style::new(),
            Tone::Strong => Style::new().bold(),
            Tone::Good => AnsiColor::Green.on_default(),
            Tone::Warning => AnsiColor::Yellow.on_default(),
            Tone::Bad => AnsiColor::Red.on_default(),
        }
    }
}

impl<T: AsRef<str>> From<T> for Line {
    fn from(text: T) -> Line {
        Tone::Plain.of(text)
    }
}

impl Line {
    pub fn and(mut self, more: impl Into<Line>) -> Line {
        self.0.extend(more.into().0);
        self
    }

    fn width(&self) -> usize {
        self.0.iter().map(|(_, text)| text.chars().count()).sum()
    }

    fn render(&self, in_colour: bool) -> String {
        let paint = |(tone, text): &(Tone, text::Text)| {
            let style = if in_colour { tone.style() } else { Style::new() };
            format!("{style}{text}{style:#}")
        };
        self.0.iter().map(paint).chain(["\n".into()]).collect()
    }
}

pub fn print(lines: impl IntoIterator<Item = impl Into<Line>>) -> Result<()> {
    let in_colour = takes_colour(&io::stdout());
    write_result(&lines.into_iter().map(|line| line.into().render(in_colour)).collect::<String>())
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

/// A reader that has seen enough, such as `head`, is no failure.
fn write_result(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to stdout"),
    }
}

fn write_aside(text: &str) {
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(text.as_bytes());
}

fn takes_escapes(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}

fn takes_colour(stream: &impl IsTerminal) -> bool {
    takes_escapes(stream) && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub fn age(since: Timestamp, now: Timestamp) -> String {
    span(snapshot_core::api::time::age(since, now))
}

/// Two units at most, and one once the second no longer matters.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86400);
    let pair = |large, unit, small, small_unit| match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit}{small}{small_unit}"),
    };
    match minutes {
        0..2 => format!("{seconds}s"),
        2..10 => pair(minutes, 'm', seconds % 60, 's'),
        10..180 => format!("{minutes}m"),
        _ if hours < 8 => pair(hours, 'h', minutes % 60, 'm'),
        _ if hours < 48 => format!("{hours}h"),
        _ if days < 8 => pair(days, 'd', hours % 24, 'h'),
        _ => format!("{days}d"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_only_escapes_in_a_line_are_our_colours() {
        let line = Tone::Bad.of("a\x1b[2J\n").and("\u{9b}b\r");
        assert_eq!(line.render(false), "a [2J  b \n");
        assert_eq!(line.render(true), "\x1b[31ma [2J \x1b[0m b \n");
    }

    #[test]
    fn spans_read_as_kubectls_ages() {
        let spans = [0, 119, 120, 150, 601, 11_100, 86_400, 180_000, 900_000].map(|s| span(Duration::from_secs(s)));
        assert_eq!(spans, ["0s", "119s", "2m", "2m30s", "10m", "3h5m", "24h", "2d2h", "10d"]);
    }
}
