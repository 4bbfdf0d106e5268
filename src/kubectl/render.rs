//! What several commands show in the same way.

use api::quiesce::{Outcome, Verdict};

use crate::terminal::{self, Line, Tone};
use operations::domain::change::Notice;
use operations::domain::diagnosis::{Remedy, State};

pub fn state(state: State) -> Line {
    let tone = match state {
        State::Ready => Tone::Good,
        State::Pending | State::Terminating => Tone::Warning,
        State::Failed | State::Unreadable | State::Lost => Tone::Bad,
    };
    tone.of(state.word())
}

pub fn remedy(remedy: &Remedy, margin: &str) -> [Line; 2] {
    [
        format!("{margin}{}:", remedy.advice).into(),
        Line::from(format!("{margin}  ")).and(Tone::Strong.of(&remedy.command)),
    ]
}

pub fn notices(notices: &[Notice]) {
    for notice in notices {
        match notice {
            Notice::Note(text) => terminal::note(text),
            Notice::Warning(text) => terminal::warn(text),
        }
    }
}

/// The cell of the column QUIESCED.
pub fn quiesced(verdict: Option<&Verdict>) -> Line {
    match verdict.map(|verdict| verdict.result) {
        Some(Outcome::Quiesced) => Tone::Good.of("yes"),
        Some(Outcome::AtRest) => Tone::Good.of("at-rest"),
        Some(Outcome::NotQuiesced) => Tone::Warning.of("no"),
        Some(Outcome::Failed) => Tone::Bad.of("failed"),
        Some(Outcome::Unconfirmed) => Tone::Warning.of("unconfirmed"),
        None => "<none>".into(),
    }
}
