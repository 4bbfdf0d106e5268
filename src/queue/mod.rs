//! Who goes next: at the API server, at each driver, and by the clock. No I/O.

mod line;
mod requests;
mod turns;
mod waits;

pub use requests::{Admitted, Requests};
pub use turns::Turns;
pub use waits::Waits;
