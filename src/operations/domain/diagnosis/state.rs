//! How an object stands, in one word.

use crate::domain::survey::Survey;
use snapshot_core::api::{Content, Object, Record, Snapshot};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Ready,
    Pending,
    Failed,
    Terminating,
    Unreadable,
    /// It says that it is ready, but its data is known to be gone.
    Lost,
}

impl State {
    pub const ALL: [State; 6] =
        [State::Ready, State::Pending, State::Failed, State::Terminating, State::Unreadable, State::Lost];

    /// By its status, and by what the survey knows better. A group is lost with any of its members.
    pub fn within(object: &Object, survey: &Survey) -> State {
        let is_lost = |content: &Content| survey.lost_volume(content).is_some();
        let lost_snapshot = || Snapshot::of(object).is_some_and(|snapshot| survey.lost_volume_of(snapshot).is_some());
        match State::of(object) {
            State::Ready if Content::of(object).is_some_and(is_lost) || lost_snapshot() => State::Lost,
            state => state,
        }
    }

    /// By its own status alone.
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
            State::Lost => "Lost",
        }
    }
}
