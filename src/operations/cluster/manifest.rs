//! Objects as JSON, on their way to the API server or to the user.

use kube::core::ObjectMeta;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub fn json(object: &impl Serialize) -> Value {
    json!(object)
}

/// An object that is held untyped, as its own type.
pub fn typed<K: DeserializeOwned>(object: &impl Serialize) -> anyhow::Result<K> {
    Ok(serde_json::from_value(json(object))?)
}

/// Leaves out the fields that are null, and the maps that are empty without them.
pub fn without_nulls(mut manifest: Value) -> Value {
    fn prune(value: &mut Value) -> bool {
        if let Value::Object(fields) = value {
            fields.retain(|_, field| prune(field));
            return !fields.is_empty();
        }
        !value.is_null()
    }
    prune(&mut manifest);
    manifest
}

/// `kind.group/name`, as kubectl prints it.
pub fn full_name(object: &Value) -> String {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Named {
        api_version: String,
        kind: String,
        metadata: ObjectMeta,
    }
    let Named { api_version, kind, metadata } = Named::deserialize(object).unwrap_or_default();
    let group = api_version.split_once('/').map(|(group, _)| format!(".{group}")).unwrap_or_default();
    format!("{}{group}/{}", kind.to_lowercase(), metadata.name.or(metadata.generate_name).unwrap_or_default())
}

/// Without their managed fields, which kubectl hides too.
pub fn as_list(mut objects: Vec<Value>) -> Value {
    for metadata in objects.iter_mut().filter_map(|object| object.get_mut("metadata")?.as_object_mut()) {
        metadata.remove("managedFields");
    }
    json!({"apiVersion": "v1", "kind": "List", "items": objects})
}
