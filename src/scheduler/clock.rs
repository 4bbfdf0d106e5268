//! Our clock, and the API server's as a second opinion.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use connection::{Config, Observer, Options};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

const PERIOD: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);

/// What the API server's clock showed, and when. No step of our wall clock moves an `Instant`.
#[derive(Default)]
pub struct Clock(Mutex<Option<(Timestamp, Instant)>>);

#[derive(Clone, Copy)]
pub struct Reading {
    pub own: Timestamp,
    pub server: Timestamp,
}

impl Clock {
    /// None until the API server has answered.
    pub fn read(&self) -> Option<Reading> {
        let (then, since) = (*self.last())?;
        Some(Reading { own: Timestamp::now(), server: then.checked_add(since.elapsed()).ok()? })
    }

    /// Never ends.
    pub async fn follow(self: &Arc<Self>, config: &Config) {
        let client = connection::client(config, Options { observer: self.clone(), ..Options::default() });
        loop {
            let asked = Instant::now();
            let is_answered = client.apiserver_version().await.is_ok();
            // Any answer has a date, a refusal too, unless a proxy takes it out.
            let has_date = self.last().is_some_and(|(_, since)| since >= asked);
            if is_answered && !has_date {
                self.set_server_time(Timestamp::now());
            }
            sleep(if is_answered || has_date { PERIOD } else { RETRY }).await;
        }
    }

    fn last(&self) -> MutexGuard<'_, Option<(Timestamp, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for Clock {
    fn set_server_time(&self, date: Timestamp) {
        *self.last() = Some((date, Instant::now()));
    }
}
