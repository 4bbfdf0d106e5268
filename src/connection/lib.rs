//! The way to the API server, for every program: kubeconfig, TLS, requests, watches, events and leader election.
//!
//! It knows nothing of snapshots.

mod client;
mod config;
mod duration;
pub mod endpoint;
mod events;
mod guard;
mod lease;
mod observer;
mod rate_limit;
mod transport;
pub mod watch;

pub use client::{Client, Error, Request, TIMED_OUT, Verb, WRITE_TIMEOUT};
pub use config::{Config, Kubeconfig, Overrides, config};
pub use duration::{LONGEST, duration};
pub use events::EventRecord;
pub use guard::LeaseGuard;
pub use lease::{Candidate, Election, Lease};
pub use observer::Observer;
pub use rate_limit::{RateLimit, RateLimiter};
