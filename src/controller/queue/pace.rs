//! `--kube-api-qps`, in the engine's ticks. A key waits for its turn here and not in the client, so that its plan is
//! made when its request can leave.

use std::sync::Arc;
use std::time::Duration;

use connection::RateLimiter;
use tokio::time::Instant;

pub struct Pace {
    /// The client's own, so that lists which fill the cache count too.
    pub limiter: Arc<RateLimiter>,
    /// Tick zero.
    pub started: Instant,
}

impl Pace {
    /// When the next request may leave.
    pub fn due(&self) -> Duration {
        self.limiter.due().map_or(Duration::ZERO, |due| due.saturating_duration_since(self.started))
    }

    pub fn spend(&self, now: Duration) {
        self.limiter.spend(self.started + now);
    }
}
