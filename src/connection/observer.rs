//! What a program may want to know of its requests and its leases.

use http::StatusCode;
use jiff::Timestamp;

pub trait Observer: Send + Sync {
    /// `code` is None if no answer came.
    fn count_request(&self, _verb: &str, _resource: &str, _code: Option<StatusCode>) {}

    /// The `Date` of a reply, which is up to a second behind the server's clock.
    fn set_server_time(&self, _date: Timestamp) {}

    /// A `Warning` header of the server's. Each text comes once.
    fn warn(&self, text: &str) {
        tracing::info!(text, "the API server warns");
    }

    fn set_leading(&self, _lease: &str, _is_leading: bool) {}
}

/// For a program with no metrics.
impl Observer for () {}
