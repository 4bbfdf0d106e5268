//! Every rule, with no I/O: from a view of the cluster and the time, to one next step or a wait with its reason.
//!
//! A plan reads top to bottom as the order of work. Each line either finds its part done and continues, or breaks
//! off, through `?`, with the step or the wait that comes first. A plan that reaches its end has nothing to do.
//!
//! The rules are in [`rules`]. The files beside it are what they are written in.

mod answer;
mod fault;
mod flow;
mod key;
mod key_state;
mod listing;
pub mod parameters;
mod pending_write;
mod rules;
mod settings;
mod step;
mod view;
mod wait;

pub use answer::{Answer, Failure, Found};
pub use fault::{Cause, Fault, Stage};
pub use flow::Plan;
pub use key::{Key, Reconciler};
pub use key_state::{KeyState, Outcome};
pub use listing::{Listing, Wanted};
pub use pending_write::{PendingWrite, Takeover, WRITE_TIMEOUT};
pub use rules::{history_may_tell, plan, restore_hold, wake};
pub use settings::{Driver, Groups, NameFormat, Now, Settings};
pub use step::*;
use view::Since;
pub use view::{Leader, View};
pub use wait::{Notice, Orphan, Reason, Wait};
