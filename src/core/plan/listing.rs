//! Live lists, which keys share. With a list of its own for each key, a backlog would cost the square of its size.
//!
//! A list serves every key that wanted it before it was asked for. One that wants it later needs the next.

use super::key::Key;
use super::step::Step;
use crate::api::{Scope, Text};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Listing {
    Objects(Scope),
    /// Of this driver.
    Copies(Text),
}

/// The list that a key is in line for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Wanted {
    pub listing: Listing,
    /// The key whose request for it has left since.
    pub asked_by: Option<Key>,
}

impl Step {
    pub fn listing(&self) -> Option<Listing> {
        match self {
            Step::List(scope) => Some(Listing::Objects(scope.clone())),
            Step::ListCopies(driver) => Some(Listing::Copies(driver.clone())),
            _ => None,
        }
    }
}
