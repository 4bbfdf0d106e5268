//! When a driver that has failed is asked again.

use std::time::Duration;

use serde::Serialize;

use crate::cluster::Event;
use snapshot_core::api::{Timestamp, names, time};
use snapshot_core::plan::Settings;

/// Event times are whole seconds, and so is our knowledge of the server's clock.
const CLOCK_ERROR: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct NextTry {
    pub at: Timestamp,
    /// False if `at` is only the latest that the default back-off allows.
    pub announced: bool,
}

impl NextTry {
    /// Our sidecar announces each long pause in one of the `events`. Upstream's does not. Both double the pause after
    /// each failure, so with default flags it is at most the time `since` the work began, plus the first pause.
    pub fn of(events: &[Event], since: Timestamp, now: Timestamp) -> NextTry {
        let announced = |event: &Event| {
            let seconds = event.message.rsplit(' ').next()?.strip_suffix('s')?.parse().ok()?;
            let at = event.at.checked_add(Duration::from_secs(seconds)).ok()?;
            (event.at >= since && time::age(at, now) <= CLOCK_ERROR).then_some(at)
        };
        let last = events.iter().rfind(|event| event.reason == names::RETRY_SCHEDULED).and_then(announced);
        let Settings { retry_start, retry_max, .. } = Settings::default();
        let latest = now.checked_add((time::age(since, now) + retry_start + CLOCK_ERROR).min(retry_max)).unwrap_or(now);
        NextTry { at: time::whole_seconds(last.unwrap_or(latest)), announced: last.is_some() }
    }
}
