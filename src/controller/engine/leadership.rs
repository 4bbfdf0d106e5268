//! The time for which this process acts in one role, and how that ends.

use std::time::Duration;

use crate::queue::CallLimiter;
use snapshot_core::plan::{Action, Key, Reconciler, Step, Write};

/// A role that winds down has this long to hear from its calls, record their answers and send its events...
const GRACE: Duration = Duration::from_millis(300);
/// ...and this long to hear how its writes ended, so that the next leader need not wait them out.
const LAST_WRITES: Duration = Duration::from_secs(3);

pub struct Leadership {
    pub call_limiter: CallLimiter,
    /// Since this tick.
    pub winding_down: Option<Duration>,
}

impl Leadership {
    pub fn new(max_calls: usize) -> Leadership {
        Leadership { call_limiter: CallLimiter::new(max_calls), winding_down: None }
    }

    pub fn is_busy(&self) -> bool {
        self.call_limiter.is_full() || self.winding_down.is_some()
    }

    pub fn allows(&self, key: &Key, action: &Action, now: Duration) -> bool {
        let records_answer =
            key.reconciler == Reconciler::Backend && matches!(action.step, Step::Write(Write::Status { .. }));
        self.winding_down.is_none_or(|since| records_answer && now < since + GRACE)
    }

    pub fn next_deadline(&self, now: Duration) -> Option<Duration> {
        let since = self.winding_down?;
        Some(since + if now < since + GRACE { GRACE } else { LAST_WRITES })
    }

    /// `running` gives, for each of the role's running steps, whether it is a write.
    pub fn is_over(&self, running: impl FnOnce() -> Vec<bool>, is_idle: bool, now: Duration) -> bool {
        self.winding_down.is_some_and(|since| {
            let running = running();
            (is_idle && running.is_empty())
                || (now >= since + GRACE && !running.contains(&true))
                || now >= since + LAST_WRITES
        })
    }
}
