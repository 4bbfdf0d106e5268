//! Waiting on conditions.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use tokio::time::sleep;

/// How long any wait may take. It only bounds a failing test, so it allows for a very busy machine.
pub fn patience() -> Duration {
    let seconds = std::env::var("E2E_PATIENCE").ok().and_then(|seconds| seconds.parse().ok());
    Duration::from_secs(seconds.unwrap_or(90))
}

/// Looks until `look` gives `Ok`. Its `Err` is what it saw instead, and the last one is returned after `limit`.
pub async fn within<T, Seen>(limit: Duration, mut look: impl AsyncFnMut() -> Result<T, Seen>) -> Result<T, Seen> {
    let start = Instant::now();
    loop {
        match look().await {
            Err(_) if start.elapsed() < limit => {}
            outcome => return outcome,
        }
        sleep(pause(start)).await;
    }
}

/// Looks until `look` gives `Ok`, and panics with its last `Err` when patience runs out.
pub async fn eventually<T, Seen: Debug>(what: &str, look: impl AsyncFnMut() -> Result<T, Seen>) -> T {
    within(patience(), look).await.unwrap_or_else(|seen| panic!("timed out waiting for {what}; last saw {seen:#?}"))
}

/// Waits for a condition that needs no I/O, such as one on the driver's ledger.
pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < patience(), "timed out waiting for {what}");
        sleep(pause(start)).await;
    }
}

/// Checks for a second that something does not happen. Wait first for a sign that it has had its chance.
pub async fn stays(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..5 {
        sleep(Duration::from_millis(200)).await;
        assert!(holds().await, "it did not stay true that {what}");
    }
}

/// Short at first, and longer once the wait has proved slow.
pub(crate) fn pause(since: Instant) -> Duration {
    (since.elapsed() / 2).clamp(Duration::from_millis(40), Duration::from_millis(250))
}

/// The API keeps times in whole seconds. This returns one after all of them so far, and before any later one.
pub async fn next_second() -> jiff::Timestamp {
    let second = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + 1).expect("the clock is sane");
    until("the next second", || jiff::Timestamp::now() > second).await;
    second
}
