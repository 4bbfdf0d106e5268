//! Our clock, and the API server's as a second opinion.

use std::cell::Cell;
use std::time::Duration;

use connection::{Client, Request, Verb};
use http::header::DATE;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use tokio::time::{Instant, sleep};

const PERIOD: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);

/// What the API server's clock showed, and when. No step of our wall clock moves an `Instant`.
#[derive(Default)]
pub struct Clock(Cell<Option<(Timestamp, Instant)>>);

#[derive(Clone, Copy)]
pub struct Reading {
    pub own: Timestamp,
    pub server: Timestamp,
}

impl Clock {
    /// None until the API server has answered.
    pub fn read(&self) -> Option<Reading> {
        let (then, since) = self.0.get()?;
        Some(Reading { own: Timestamp::now(), server: then.checked_add(since.elapsed()).ok()? })
    }

    /// Never ends.
    pub async fn follow(&self, client: &Client) {
        loop {
            // Any answer has a date, a refusal too.
            let Ok(response) = client.exchange(Request::new(Verb::Get, "", "/version")).await else {
                sleep(RETRY).await;
                continue;
            };
            let date = response.headers().get(DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
            self.0.set(Some((date.unwrap_or_else(Timestamp::now), Instant::now())));
            sleep(PERIOD).await;
        }
    }
}
