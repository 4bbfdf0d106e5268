//! The API objects as slim records, and their wire format.
//!
//! A record keeps only what plans read. Writes are the difference between two records, so whatever a record leaves
//! out survives them.

pub mod decode;
pub mod encode;
mod family;
mod id;
pub mod names;
mod records;
mod selector;
#[cfg(test)]
mod tests;
pub mod text;
pub mod time;

pub use family::Family;
pub use id::{GroupApiVersion, Id, Kind, Scope};
pub use records::*;
pub use selector::{Labels, Operator, Requirement, Selector};
pub use text::Text;
pub use time::Timestamp;
