//! The API objects as slim records, and their wire format.
//!
//! A record keeps only what plans read. Writes are the difference between two records, so whatever a record leaves
//! out survives them.

mod bin;
pub mod decode;
pub mod encode;
mod family;
mod id;
mod list;
pub mod names;
mod origin;
pub mod period;
mod pool;
mod records;
pub mod restore;
mod selector;
pub mod syntax;
#[cfg(test)]
mod tests;
pub mod text;
pub mod time;
mod uid;

pub use bin::Binned;
pub use family::Family;
pub use id::{GroupApiVersion, Id, Kind, Scope};
pub use list::List;
pub use origin::{ClaimSpec, Origin};
pub use records::*;
pub use selector::{Labels, Operator, Requirement, Selector};
pub use text::Text;
pub use time::{Time, Timestamp};
pub use uid::Uid;
