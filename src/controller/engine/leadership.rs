//! The time for which this process acts in one role, and how that ends.

use std::time::Duration;

use tokio::sync::{oneshot, watch};

use crate::executor::Executor;
use crate::queue::CallLimiter;
use snapshot_core::plan::{Action, Key, Reconciler, Step, Write};
use snapshot_core::state::Role;

/// A role that winds down has this long to hear from its calls, record their answers and send its events...
const GRACE: Duration = Duration::from_millis(300);
/// ...and this long to hear how its writes ended, so that the next leader need not wait them out.
const LAST_WRITES: Duration = Duration::from_secs(3);

pub struct Leadership {
    pub executor: Executor,
    pub call_limiter: CallLimiter,
    /// Dropping it cancels the steps that are still running.
    lasting: watch::Sender<()>,
    winding_down: Option<(Duration, oneshot::Sender<Duration>)>,
}

impl Executor {
    pub fn role(&self) -> Role {
        self.driver.as_ref().map_or(Role::Controller, |driver| Role::Driver(driver.name.clone()))
    }
}

impl Leadership {
    pub fn new(executor: Executor, max_calls: usize) -> Leadership {
        Leadership {
            executor,
            call_limiter: CallLimiter::new(max_calls),
            lasting: watch::Sender::new(()),
            winding_down: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.call_limiter.is_full() || self.winding_down.is_some()
    }

    pub fn ended(&self) -> impl Future<Output = ()> + use<> {
        let mut lasting = self.lasting.subscribe();
        async move { drop(lasting.changed().await) }
    }

    pub fn wind_down(&mut self, reply: oneshot::Sender<Duration>, now: Duration) {
        self.winding_down = Some((now, reply));
    }

    pub fn allows(&self, key: &Key, action: &Action, now: Duration) -> bool {
        let records_answer =
            key.reconciler == Reconciler::Backend && matches!(action.step, Step::Write(Write::Status { .. }));
        self.winding_down.as_ref().is_none_or(|(since, _)| records_answer && now < *since + GRACE)
    }

    pub fn next_deadline(&self, now: Duration) -> Option<Duration> {
        let (since, _) = self.winding_down.as_ref()?;
        Some(*since + if now < *since + GRACE { GRACE } else { LAST_WRITES })
    }

    /// `running` gives, for each of the role's running steps, whether it is a write.
    pub fn is_over(&self, running: impl FnOnce() -> Vec<bool>, is_idle: bool, now: Duration) -> bool {
        self.winding_down.as_ref().is_some_and(|(since, _)| {
            let running = running();
            (is_idle && running.is_empty())
                || (now >= *since + GRACE && !running.contains(&true))
                || now >= *since + LAST_WRITES
        })
    }

    /// Tells whoever asked for the end for how long the role's writes can still land.
    pub fn end(self, pending: Duration) {
        if let Some((_, reply)) = self.winding_down {
            reply.send(pending).ok();
        }
    }
}
