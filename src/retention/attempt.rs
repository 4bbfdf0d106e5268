//! Snapshots that are not ready: which are still being taken, and when to give one up.
//!
//! Each holds its PVC, which can be neither deleted nor rolled back meanwhile. So none is kept just to show its error.

use jiff::{SignedDuration, Timestamp};

use crate::clock::Now;

/// How long the next snapshot waits for one that is still being taken, unless the schedule says otherwise.
pub const PATIENCE: SignedDuration = SignedDuration::from_hours(6);
/// How long the controller gets to try a failed snapshot again.
const RETRIES: SignedDuration = SignedDuration::from_mins(15);
/// From one attempt at a slot to the next, once the first was given up.
pub const RETAKE: SignedDuration = SignedDuration::from_hours(1);
/// So many of the newest that are overdue go on, beside the oldest, which is the likeliest to end.
const STALLED_KEPT: usize = 2;

/// In an error's text, in lower case. The first five are the gRPC codes that CSI does not count as final.
const MAY_GO_ON: [&str; 9] = [
    "code = deadlineexceeded",
    "code = aborted",
    "code = unavailable",
    "code = canceled",
    "code = resourceexhausted",
    "deadline exceeded",
    "timed out",
    "timeout",
    "the object has been modified",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    /// With no error, or with one after which the cut may go on.
    BeingTaken,
    Failed,
    Terminating,
}

impl State {
    pub fn of(is_terminating: bool, is_ready: bool, error: Option<&str>) -> State {
        match error.map(str::to_lowercase) {
            _ if is_terminating => State::Terminating,
            _ if is_ready => State::Ready,
            Some(error) if !MAY_GO_ON.iter().any(|sign| error.contains(sign)) => State::Failed,
            _ => State::BeingTaken,
        }
    }
}

/// A snapshot of a schedule, ready or not.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub state: State,
    pub created: Timestamp,
    pub has_error: bool,
    /// If so, it holds data that no later snapshot has.
    pub is_cut: bool,
    /// Whether a PVC of it is gone, is being deleted, or has lost its volume.
    pub is_claim_leaving: bool,
}

impl Attempt {
    /// Whether the next snapshot waits for it.
    pub fn is_awaited(&self, patience: SignedDuration, now: Now) -> bool {
        self.state == State::BeingTaken
            && !now.is_before(self.created)
            && now.latest.duration_since(self.created) < patience
    }
}

/// The indexes of those to give up, among the snapshots of one PVC name. Never one that is ready.
pub fn abandoned(newest_first: &[Attempt], patience: SignedDuration, now: Now) -> Vec<usize> {
    let is_unready = |attempt: &Attempt| matches!(attempt.state, State::BeingTaken | State::Failed);
    let is_empty = |attempt: &Attempt| attempt.state == State::Failed && !attempt.is_cut;
    let may_end = |attempt: &Attempt| is_unready(attempt) && !is_empty(attempt);
    let oldest = newest_first.iter().rposition(may_end);
    let goes = |(index, attempt): &(usize, &Attempt)| {
        let (newer, age) = (&newest_first[..*index], now.earliest.duration_since(attempt.created));
        if is_empty(attempt) {
            attempt.is_claim_leaving || age >= RETRIES || newer.iter().any(|it| it.state != State::Terminating)
        } else if !is_unready(attempt) || age < patience {
            false
        } else if attempt.is_claim_leaving {
            // An upload that goes on is the PVC's last backup.
            attempt.has_error || !attempt.is_cut
        } else {
            newer.iter().any(|it| it.state == State::Ready)
                || (oldest != Some(*index) && newer.iter().filter(|it| may_end(it)).count() >= STALLED_KEPT)
        }
    };
    newest_first.iter().enumerate().filter(goes).map(|(index, _)| index).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_after_which_the_cut_may_go_on_is_no_failure() {
        let state = |cause: &str| State::of(false, false, Some(&format!("Failed to create snapshot: {cause}")));
        for cause in [
            "rpc error: code = DeadlineExceeded desc = context deadline exceeded",
            "rpc error: code = Aborted desc = an operation with the given name already exists",
            "rpc error: code = Unavailable desc = connection refused",
            "rpc error: code = Internal desc = waitForSnapshotToBeReady: timeout while waiting for snapshot",
        ] {
            assert_eq!(state(cause), State::BeingTaken, "{cause}");
        }
        assert_eq!(state("rpc error: code = Internal desc = the disk is full"), State::Failed);
    }
}
