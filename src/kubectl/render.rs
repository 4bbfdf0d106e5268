//! What several commands show in the same way.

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
