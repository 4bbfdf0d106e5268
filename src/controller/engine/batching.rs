//! Under load, replies are taken in batches.
//!
//! A wake-up costs system calls and finds the processor's caches cold, and a busy engine would have one for nearly every
//! reply and watch event. A short pause lets several gather. The API server has our other requests to work on meanwhile.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// With fewer requests in flight, a pause would only make each snapshot slower.
const BUSY: usize = 8;
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Default)]
pub struct Batching {
    is_busy: Arc<AtomicBool>,
}

impl Batching {
    pub(super) fn set_requests_in_flight(&self, count: usize) {
        self.is_busy.store(count >= BUSY, Ordering::Relaxed);
    }

    /// It blocks the thread, so call it only when no task is ready to run.
    pub fn pause(&self) {
        if self.is_busy.load(Ordering::Relaxed) {
            std::thread::sleep(PAUSE);
        }
    }
}
