//! The way to the API server, for every program: kubeconfig, TLS, the `kube::Client`, watches, events and leader election.
//!
//! It knows nothing of snapshots.

mod client;
mod config;
mod duration;
pub mod endpoint;
mod error;
mod events;
mod guard;
mod lease;
mod observer;
mod rate_limit;
mod transport;
mod watch;

pub use client::{Options, Timeout, Timeouts, WRITE_TIMEOUT, client, is_ready};
pub use config::{Config, Kubeconfig, Overrides, config};
pub use duration::{LONGEST, duration};
pub use error::{ApiError, Doubt, optional};
pub use events::EventRecord;
pub use guard::LeaseGuard;
pub use lease::{Candidate, Election, Lease};
pub use observer::Observer;
pub use rate_limit::{RateLimit, RateLimiter, prepaid};
pub use watch::{Event, EventType, Watch};
