//! Every rule, with no I/O: from a view of the cluster and the time, to one next step or a wait with its reason.
//!
//! A plan is a function that reads top to bottom as the order of work. Each line either finds its part done and
//! returns `Ok`, or stops the function, through `?`, with the step or the wait that comes first. A plan that reaches
//! its end has nothing to do.

mod answer;
mod backend;
mod claim;
mod content;
mod doubt;
mod fault;
mod members;
mod memo;
pub mod parameters;
mod recipe;
mod removal;
mod snapshot;
mod step;
mod view;
mod wait;
pub mod wake;

use std::time::Duration;

pub use answer::{Answer, Failure, Found};
pub use doubt::{Doubt, Succession, WRITE_TIMEOUT};
pub use fault::{Cause, Fault, Stage};
pub use memo::{Memo, Outcome};
pub use removal::restore_hold;
pub use snapshot::is_protected;
pub use step::*;
pub use view::{Driver, Now, Settings, View};
pub use wait::{Notice, Reason, Wait};

use crate::api::{Id, Unreadable};

/// One object, as one set of rules sees it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub job: Job,
    pub id: Id,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Job {
    /// Take, bind, mirror and delete a snapshot.
    Snapshot,
    /// Look after a content where no snapshot does.
    Content,
    /// Hold and release a source claim. No other job writes claims, which serialises that per claim.
    Claim,
    /// Call the driver for a content. This is the sidecar's half; the others are the controller's.
    Backend,
}

impl Job {
    pub fn of(self, id: Id) -> Key {
        Key { job: self, id }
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
    let memo = view.memo();
    if let Some(trouble) = memo.trouble.as_ref().filter(|trouble| trouble.retry_at > view.now.tick) {
        return wait_until(trouble.retry_at, trouble.reason.clone());
    }
    if let Some(id) = &memo.outdated {
        return run(Step::Read(id.clone()));
    }
    let id = &view.key.id;
    match view.key.job {
        Job::Snapshot => snapshot::plan(view, id),
        Job::Content => content::plan(view, id),
        Job::Claim => claim::plan(view, id),
        Job::Backend => backend::plan(view, id),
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
