//! The right to act, checked just before each write and call.

use std::sync::{Arc, Mutex, PoisonError};

use tokio::time::Instant;

/// The default holds for ever: it is for a process that runs without leader election.
#[derive(Clone, Default)]
pub struct LeaseGuard(Arc<Mutex<Option<Instant>>>);

impl LeaseGuard {
    /// Asks the clock, not a flag, so it is right even in a process that has just woken from a pause.
    pub fn holds(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).is_none_or(|until| Instant::now() < until)
    }

    pub(crate) fn hold_until(&self, until: Instant) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(until);
    }
}
