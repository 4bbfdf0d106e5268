//! Objects by their IDs.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::BTreeSet;

use crate::api::{Id, Object};

/// A set and not a map: each object holds its ID already, and a key would more than double an entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Objects(BTreeSet<ById>);

impl Objects {
    pub fn get(&self, id: &Id) -> Option<&Object> {
        self.0.get(id).map(|held| &held.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Object> {
        self.0.iter().map(|held| &held.0)
    }

    pub fn starting_at(&self, first: Id) -> impl Iterator<Item = &Object> {
        self.0.range(first..).map(|held| &held.0)
    }

    /// Returns the one that had this ID before.
    pub fn insert(&mut self, object: Object) -> Option<Object> {
        self.0.replace(ById(object)).map(|held| held.0)
    }

    pub fn remove(&mut self, id: &Id) -> Option<Object> {
        self.0.take(id).map(|held| held.0)
    }
}

/// Sorted by ID alone, but equal only if all is, so that two caches compare as two maps would.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ById(Object);

impl Borrow<Id> for ById {
    fn borrow(&self) -> &Id {
        &self.0.meta().id
    }
}

impl Ord for ById {
    fn cmp(&self, other: &ById) -> Ordering {
        self.0.meta().id.cmp(&other.0.meta().id)
    }
}

impl PartialOrd for ById {
    fn partial_cmp(&self, other: &ById) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
