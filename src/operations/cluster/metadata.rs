//! The metadata of an object of any kind.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

use crate::domain::role::{ROLE, Role};

/// In place of kube's `ResourceExt`, whose methods copy what they return.
pub trait ObjectExt: Resource + Sized {
    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    /// Empty for a kind that has none.
    fn namespace(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    fn uid(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn created(&self) -> Timestamp {
        self.meta().creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default()
    }

    fn is_terminating(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    fn labels(&self) -> &BTreeMap<String, String> {
        ResourceExt::labels(self)
    }

    fn annotations(&self) -> &BTreeMap<String, String> {
        ResourceExt::annotations(self)
    }

    fn label(&self, key: &str) -> Option<&str> {
        ResourceExt::labels(self).get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        ResourceExt::annotations(self).get(key).map(String::as_str)
    }

    fn annotate(&mut self, key: &str, value: impl Into<String>) {
        self.annotations_mut().insert(key.into(), value.into());
    }

    fn role(&self) -> Option<Role> {
        Role::deserialize(StrDeserializer::<Error>::new(self.label(ROLE)?)).ok()
    }
}

impl<K: Resource> ObjectExt for K {}
