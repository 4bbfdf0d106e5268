//! Puts a snapshot's data under a PVC's own name, and keeps the volume that the PVC had.
//!
//! A [`Request`] is checked and becomes a [`Rollback`], with a [`Member`] for each PVC. Running it restores each
//! snapshot into a scratch claim and then swaps the volumes.
//!
//! | Part of the swap | For one PVC | For all of them, and their workloads |
//! |---|---|---|
//! | What is stored | `record` | `stop` |
//! | What comes next, with no I/O | `plan` | `lockstep` |
//! | The reads and writes | `swap` | `executor`, `stop` |

mod by_hand;
mod checks;
mod executor;
mod kept;
mod lockstep;
mod member;
#[cfg(test)]
mod model;
mod order;
mod placement;
mod plan;
mod record;
mod report;
mod request;
mod restore;
mod run;
mod stop;
mod swap;
mod targets;
mod unfinished;
mod users;

pub use member::Member;
pub use order::{Order, Scope};
pub use record::ClaimName;
pub use report::Report;
pub use request::{Action, Request};
pub use run::Rollback;
pub(crate) use targets::Target;
pub use unfinished::Unfinished;
