//! Who goes next: at the API server, at each driver, and by the clock. No I/O.

mod call_limiter;
mod fair_queue;
mod in_flight;
mod pace;
mod requests;
mod retry_budget;
mod waits;

pub use call_limiter::CallLimiter;
pub use pace::Pace;
pub use requests::{Ending, Lane, Permit, Requests, Sender};
pub use waits::Waits;
