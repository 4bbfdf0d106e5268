//! The API server's clock, which the recycle bin goes by. Ours may be wrong.

use std::sync::{Mutex, PoisonError};

use snapshot_core::api::Timestamp;
use tokio::time::Instant;

/// The date on the last reply, and when that came.
#[derive(Default)]
pub struct ServerClock(Mutex<Option<(Timestamp, Instant)>>);

impl ServerClock {
    pub fn set(&self, date: Timestamp) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((date, Instant::now()));
    }

    /// What it showed at an earlier instant. It is up to a second behind.
    pub fn at(&self, earlier: Instant) -> Option<Timestamp> {
        let (date, seen) = (*self.0.lock().unwrap_or_else(PoisonError::into_inner))?;
        date.checked_sub(seen.duration_since(earlier)).ok()
    }
}
