//! What a wait shows: each change on a line of its own and, on a terminal, a running clock below.

use std::cell::RefCell;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use super::line::{Line, Tone};
use super::streams::{note, print, takes_escapes, write_aside, write_result};
use operations::support::age::span;
use operations::support::poll::Observer;

const ERASE_LINE: &str = "\r\x1b[K";
/// So that a log shows that the wait goes on.
const REPEAT_AFTER: Duration = Duration::from_secs(60);

pub struct Progress {
    start: Instant,
    is_live: bool,
    last: Option<(String, Instant)>,
}

impl Progress {
    pub fn start() -> Progress {
        Progress { start: Instant::now(), is_live: takes_escapes(&io::stderr()), last: None }
    }

    pub fn observer() -> Reporter {
        Reporter(Progress::start().into())
    }

    pub fn show(&mut self, stage: &'static str, reason: &str) {
        let (clock, text) = (format!("[{:>4}] ", span(self.start.elapsed())), format!("{stage}: {reason}"));
        let is_shown = |(last, at): &(String, Instant)| *last == text && (self.is_live || at.elapsed() < REPEAT_AFTER);
        self.erase_clock();
        if !self.last.as_ref().is_some_and(is_shown) {
            note(Line::from(&clock).and(Tone::Strong.of(stage)).and(": ").and(reason));
            self.last = Some((text, Instant::now()));
        }
        if self.is_live {
            write_aside(&format!("{clock}{stage}"));
        }
    }

    fn erase_clock(&self) {
        if self.is_live {
            write_aside(ERASE_LINE);
        }
    }
}

/// The progress of an operation that has results to print on the way.
pub struct Reporter(RefCell<Progress>);

impl Reporter {
    pub fn print(&self, line: Line) {
        self.0.borrow().erase_clock();
        // The operation has things to tidy up, and must not stop for a closed stdout.
        let _ = print([line]);
    }
}

impl Observer for Reporter {
    fn progress(&self, stage: &'static str, reason: &str) {
        self.0.borrow_mut().show(stage, reason);
    }

    fn output(&self, line: &[u8]) {
        match io::stdout().is_terminal() {
            true => self.print(Line::of_output(line)),
            false => _ = write_result(line),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.erase_clock();
    }
}
