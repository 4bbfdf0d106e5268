//! What a program may want to count.

use http::StatusCode;

pub trait Observer: Send + Sync {
    /// `code` is None if no answer came.
    fn count_request(&self, _verb: &str, _resource: &str, _code: Option<StatusCode>) {}

    fn set_leading(&self, _lease: &str, _is_leading: bool) {}
}

/// For a program with no metrics.
impl Observer for () {}
