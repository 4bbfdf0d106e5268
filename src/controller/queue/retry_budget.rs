//! The back-off that all failing requests share. Each key backs off by itself too, but a thousand of them would
//! still keep a broken webhook, or a struggling API server, under fire.

use std::time::Duration;

/// While retries keep failing, one goes this often...
const INTERVAL: Duration = Duration::from_millis(200);
/// ...after this many at once.
const BURST: u32 = 10;

/// A token bucket, kept as the time at which it will be full again.
#[derive(Default)]
pub struct RetryBudget {
    full_at: Duration,
}

impl RetryBudget {
    /// When the next retry may go.
    pub fn due(&self) -> Duration {
        self.full_at.saturating_sub(INTERVAL * (BURST - 1))
    }

    pub fn spend(&mut self, now: Duration) {
        self.full_at = self.full_at.max(now) + INTERVAL;
    }

    /// A retry that succeeds pays for so many more. So the rate doubles again and again once the trouble is over.
    pub fn refund(&mut self, retries: u32) {
        self.full_at = self.full_at.saturating_sub(INTERVAL * retries);
    }
}
