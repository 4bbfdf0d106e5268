//! Lengths of time, as kubectl shows them.

use snapshot_core::api::Timestamp;
pub use snapshot_core::api::time::span;

pub fn age(since: impl Into<Timestamp>, now: Timestamp) -> String {
    span(snapshot_core::api::time::age(since, now))
}
