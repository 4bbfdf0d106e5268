//! Times as the API server keeps them.

use std::time::Duration;

pub use jiff::Timestamp;

/// Zero if `since` is yet to come: the API server's clock may be ahead of ours.
pub fn age(since: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(since).try_into().unwrap_or_default()
}

/// All that a field of type `Time` holds.
pub fn whole_seconds(at: Timestamp) -> Timestamp {
    Timestamp::from_second(at.as_second()).unwrap_or(at)
}
