//! The right to act, checked just before each write and call.

use tokio::sync::watch;
use tokio::time::Instant;

/// The default holds for ever: it is for a process that runs without leader election.
#[derive(Clone, Default)]
pub struct LeaseGuard(watch::Sender<Option<Instant>>);

impl LeaseGuard {
    /// Asks the clock, not a flag, so it is right even in a process that has just woken from a pause.
    pub fn holds(&self) -> bool {
        lasts(&self.0.borrow())
    }

    /// Waits until it holds, which a late renewal brings about. Once the lease is lost or released, that is never.
    pub async fn until_held(&self) {
        self.0.subscribe().wait_for(lasts).await.ok();
    }

    pub(crate) fn hold_until(&self, until: Instant) {
        self.0.send_replace(Some(until));
    }
}

fn lasts(until: &Option<Instant>) -> bool {
    until.is_none_or(|until| Instant::now() < until)
}
