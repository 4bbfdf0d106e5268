//! Text that is safe to print.

use clap::builder::styling::{AnsiColor, Style};

use snapshot_core::api::text;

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
    /// Of a line that a pod printed.
    pub fn of_output(bytes: &[u8]) -> Line {
        String::from_utf8_lossy(bytes).trim_end().into()
    }

    pub fn and(mut self, more: impl Into<Line>) -> Line {
        self.0.extend(more.into().0);
        self
    }

    pub(super) fn width(&self) -> usize {
        self.0.iter().map(|(_, text)| text.chars().count()).sum()
    }

    pub(super) fn render(&self, in_colour: bool) -> String {
        let paint = |(tone, text): &(Tone, text::Text)| {
            let style = if in_colour { tone.style() } else { Style::new() };
            format!("{style}{text}{style:#}")
        };
        self.0.iter().map(paint).chain(["\n".into()]).collect()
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
}
