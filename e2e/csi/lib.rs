//! The test driver's side of the wire, numbered by hand from the CSI specification.
//!
//! It shares nothing with the product's messages, which are generated, so a wrong number or method on either side fails
//! the scenarios. Those with upstream's sidecar check this side against the specification's own code.

mod capabilities;
mod groups;
mod identity;
mod snapshots;

pub use capabilities::*;
pub use groups::*;
pub use identity::*;
pub use snapshots::*;
