//! The client's rate limit, for `--kube-api-qps` and `--kube-api-burst`.

use std::cell::Cell;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

tokio::task_local! {
    static IS_PAID: Cell<bool>;
}

/// Runs `work` for a caller that has spent the token for its first request.
pub fn prepaid<F: Future>(work: F) -> impl Future<Output = F::Output> {
    IS_PAID.scope(Cell::new(true), work)
}

#[derive(Clone, Debug, PartialEq)]
pub struct RateLimit {
    pub qps: f64,
    pub burst: u32,
}

/// A token bucket, kept as the time at which it will be full again.
pub struct RateLimiter {
    /// Zero for no limit.
    per_request: Duration,
    burst: u32,
    full_at: Mutex<Instant>,
}

impl RateLimiter {
    pub fn new(limit: Option<&RateLimit>) -> RateLimiter {
        let per_request =
            limit.map_or(Duration::ZERO, |limit| Duration::from_secs_f64((1.0 / limit.qps).clamp(0.0, 3600.0)));
        RateLimiter { per_request, burst: limit.map_or(1, |limit| limit.burst), full_at: Mutex::new(Instant::now()) }
    }

    /// From when a request would not have to wait. None if there is no limit.
    pub fn due(&self) -> Option<Instant> {
        let lead = (!self.per_request.is_zero()).then(|| self.per_request * self.burst.saturating_sub(1))?;
        self.full_at.lock().unwrap_or_else(PoisonError::into_inner).checked_sub(lead)
    }

    /// Takes a token, on credit if there is none, and returns how long it is until that has been paid for.
    pub fn spend(&self, now: Instant) -> Duration {
        let mut full_at = self.full_at.lock().unwrap_or_else(PoisonError::into_inner);
        *full_at = now.max(*full_at) + self.per_request;
        (*full_at - now).saturating_sub(self.per_request * self.burst)
    }

    pub async fn acquire(&self) {
        if IS_PAID.try_with(Cell::take) == Ok(true) {
            return;
        }
        let pause = self.spend(Instant::now());
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
        let (rate_limiter, start) = (RateLimiter::new(Some(&RateLimit { qps: 5.0, burst: 3 })), Instant::now());
        let mut sent = Vec::new();
        for _ in 0..5 {
            rate_limiter.acquire().await;
            sent.push(start.elapsed().as_millis());
        }
        assert_eq!(sent, [0, 0, 0, 200, 400]);
    }
}
