//! Any API object, with so little structure that none can fail to decode and so spoil its whole list.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::domain::role::{ROLE, Role};

#[derive(Clone, Debug, Deserialize)]
pub struct Object {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Value,
    #[serde(default)]
    pub status: Value,
}

/// Without the managed fields, which for one page of a list would take more memory than a whole cache.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectMeta {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<OwnerReference>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct OwnerReference {
    pub kind: String,
    pub name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListMeta {
    pub resource_version: String,
    /// Empty on the last page.
    #[serde(default)]
    pub r#continue: String,
}

/// One page of a list.
#[derive(Deserialize)]
pub struct Page<T> {
    pub metadata: ListMeta,
    /// Go writes an empty list as null.
    pub items: Option<Vec<T>>,
}

impl Object {
    pub fn created(&self) -> Timestamp {
        self.metadata.creation_timestamp.unwrap_or(Timestamp::UNIX_EPOCH)
    }

    pub fn role(&self) -> Option<Role> {
        Role::deserialize(Value::from(self.metadata.labels.get(ROLE)?.as_str())).ok()
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }
}
