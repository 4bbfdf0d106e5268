//! What an object's own status says.

use snapshot_core::api::Object;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Ready,
    Pending,
    Failed,
    Terminating,
    Unreadable,
}

impl State {
    pub fn of(object: &Object) -> State {
        let (is_ready, error) = match object {
            _ if object.meta().is_terminating() => return State::Terminating,
            Object::Snapshot(snapshot) => (snapshot.is_ready(), &snapshot.status.error),
            Object::Content(content) => (content.is_ready(), &content.status.error),
            _ => return State::Unreadable,
        };
        match error {
            _ if is_ready => State::Ready,
            Some(_) => State::Failed,
            None => State::Pending,
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            State::Ready => "Ready",
            State::Pending => "Pending",
            State::Failed => "Failed",
            State::Terminating => "Terminating",
            State::Unreadable => "Unreadable",
        }
    }
}
