//! All that the plugins print: results on stdout, everything else on stderr.
//!
//! Text becomes a [`Line`] or a document first, so that nothing from the cluster can steer the terminal. Only
//! [`remote`] passes bytes on as they are.

mod document;
mod jsonpath;
mod layout;
mod line;
mod progress;
pub mod remote;
mod streams;

pub use document::Format;
pub use jsonpath::{Path, Template};
pub use layout::{Columns, Tree, table};
pub use line::{Line, Tone};
pub use progress::Progress;
pub use streams::{confirm, error, is_closed, note, print, warn};
