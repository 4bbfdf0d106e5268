//! Every rule, with no I/O: from a view of the cluster and the time, to one next step or a wait with its reason.
//!
//! A plan is a function that reads top to bottom as the order of work. Each line either finds its part done and
//! returns `Ok`, or stops the function, through `?`, with the step or the wait that comes first. A plan that reaches
//! its end has nothing to do.

mod answer;
mod backend;
mod claim;
mod content;
mod fault;
mod key_state;
mod members;
pub mod parameters;
mod pending_write;
mod removal;
mod snapshot;
mod step;
mod template;
mod view;
mod wait;
pub mod wake;

use std::time::Duration;

pub use answer::{Answer, Failure, Found};
pub use fault::{Cause, Fault, Stage};
pub use key_state::{KeyState, Outcome};
pub use pending_write::{PendingWrite, Takeover, WRITE_TIMEOUT};
pub use removal::restore_hold;
pub use snapshot::is_protected;
pub use step::*;
pub use view::{Driver, NameFormat, Now, Settings, View};
pub use wait::{Notice, Reason, Wait};

use crate::api::{Id, Unreadable};

/// One object, as one set of rules sees it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub reconciler: Reconciler,
    pub id: Id,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reconciler {
    /// Take, bind, mirror and delete a snapshot.
    Snapshot,
    /// Look after a content where no snapshot does.
    Content,
    /// Hold and release a source claim. No other job writes claims, which serialises that per claim.
    Claim,
    /// Call the driver for a content. This is the sidecar's half; the others are the controller's.
    Backend,
}

impl Reconciler {
    pub fn of(self, id: Id) -> Key {
        Key { reconciler: self, id }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Plan {
    Settled,
    Wait(Box<Wait>),
    Do(Box<Action>),
}

type Flow<T = ()> = Result<T, Plan>;

pub fn plan(view: &View) -> Plan {
    flow(view).err().unwrap_or(Plan::Settled)
}

fn flow(view: &View) -> Flow {
    let key_state = view.key_state();
    if let Some(backoff) = key_state.backoff.as_ref().filter(|backoff| backoff.retry_at > view.now.tick) {
        return wait_until(backoff.retry_at, backoff.reason.clone());
    }
    if let Some(id) = &key_state.outdated {
        return run(Step::Read(id.clone()));
    }
    let id = &view.key.id;
    match view.key.reconciler {
        Reconciler::Snapshot => snapshot::plan(view, id),
        Reconciler::Content => content::plan(view, id),
        Reconciler::Claim => claim::plan(view, id),
        Reconciler::Backend => backend::plan(view, id),
    }?;
    view.outlast_doubts()
}

fn run<T>(action: impl Into<Action>) -> Flow<T> {
    Err(Plan::Do(Box::new(action.into())))
}

/// Waits for a watch.
fn wait<T>(reason: Reason) -> Flow<T> {
    Err(Plan::Wait(Box::new(Wait { reason, until: None })))
}

fn wait_until<T>(tick: Duration, reason: Reason) -> Flow<T> {
    Err(Plan::Wait(Box::new(Wait { reason, until: Some(tick) })))
}

impl From<&Unreadable> for Plan {
    fn from(unreadable: &Unreadable) -> Plan {
        let reason = Reason::Unreadable { id: unreadable.meta.id.clone(), why: unreadable.why.clone() };
        Plan::Wait(Box::new(Wait { reason, until: None }))
    }
}
