//! The waits of an operation that has several stages and one time limit.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::cluster;
use crate::support::age::span;

/// What a running operation tells its caller.
pub trait Observer {
    /// Repeated for as long as it holds.
    fn progress(&self, stage: &'static str, reason: &str);
    /// A line as a pod printed it, with its end, or a part of a long one.
    fn output(&self, line: &[u8]);
}

/// For a wait that is too short to tell of.
impl Observer for () {
    fn progress(&self, _: &'static str, _: &str) {}
    fn output(&self, _: &[u8]) {}
}

/// For waits that run side by side. It passes each reason on once, as they would take turns for ever.
pub struct SideBySide<'a> {
    observer: &'a dyn Observer,
    told: RefCell<Vec<String>>,
}

impl SideBySide<'_> {
    pub fn new(observer: &dyn Observer) -> SideBySide<'_> {
        SideBySide { observer, told: RefCell::default() }
    }
}

impl Observer for SideBySide<'_> {
    fn progress(&self, stage: &'static str, reason: &str) {
        let mut told = self.told.borrow_mut();
        if told.iter().all(|other| other != reason) {
            told.push(reason.into());
        }
        if told.last().is_some_and(|last| last == reason) {
            self.observer.progress(stage, reason);
        }
    }

    fn output(&self, line: &[u8]) {
        self.observer.output(line);
    }
}

#[derive(Clone, Copy)]
pub struct Poll<'a> {
    pub observer: &'a dyn Observer,
    start: Instant,
    /// Zero for none.
    timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("timed out after {}: {reason}", span(*timeout))]
pub struct TimedOut {
    timeout: Duration,
    reason: String,
}

/// The result, or what is waited for.
pub type Polled<T> = Result<ControlFlow<T, String>>;

impl<'a> Poll<'a> {
    pub fn new(observer: &'a dyn Observer, timeout: Duration) -> Poll<'a> {
        Poll { observer, start: Instant::now(), timeout }
    }

    pub fn telling(self, observer: &'a dyn Observer) -> Poll<'a> {
        Poll { observer, ..self }
    }

    /// With all of its time again.
    pub fn renewed(self) -> Poll<'a> {
        Poll::new(self.observer, self.timeout)
    }

    /// With all of its time again, or `limit` if that is less.
    pub fn at_most(self, limit: Duration) -> Poll<'a> {
        Poll::new(self.observer, if self.timeout.is_zero() { limit } else { limit.min(self.timeout) })
    }

    pub fn time_left(&self) -> Duration {
        if self.timeout.is_zero() { Duration::MAX } else { self.timeout.saturating_sub(self.start.elapsed()) }
    }

    /// Tries again after an error from the API server too: one that is starting refuses everyone, and a quota takes a
    /// moment to notice what was deleted.
    pub async fn until<T>(&self, stage: &'static str, mut attempt: impl AsyncFnMut() -> Polled<T>) -> Result<T> {
        let (mut last, mut since) = (String::new(), Instant::now());
        loop {
            let (reason, is_quiet) = match attempt().await {
                Ok(ControlFlow::Break(result)) => return Ok(result),
                Ok(ControlFlow::Continue(reason)) => (reason, false),
                Err(error) => match error.downcast::<cluster::Error>()? {
                    cluster::Error::Conflict(message) => (message, true),
                    error => (error.to_string(), false),
                },
            };
            if reason != last {
                (last, since) = (reason, Instant::now());
            }
            // A conflict is routine, unless it lasts.
            if !is_quiet || since.elapsed() > Duration::from_secs(2) {
                self.observer.progress(stage, &last);
            }
            if self.time_left().is_zero() {
                return Err(TimedOut { timeout: self.timeout, reason: last }.into());
            }
            tokio::time::sleep((since.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_secs(1))).await;
        }
    }
}
