//! Reading common fields of an object held as JSON.

use serde_json::Value;

pub trait Fields {
    /// The string at a JSON pointer, or `""`.
    fn text(&self, pointer: &str) -> &str;
    /// The array at a JSON pointer, or an empty one.
    fn items(&self, pointer: &str) -> &[Value];
    fn annotation(&self, key: &str) -> Option<&str>;
    fn is_ready(&self) -> bool;

    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }

    fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    fn version(&self) -> &str {
        self.text("/metadata/resourceVersion")
    }

    fn is_terminating(&self) -> bool {
        !self.text("/metadata/deletionTimestamp").is_empty()
    }

    /// Sorted, since their order means nothing.
    fn finalizers(&self) -> Vec<&str> {
        let mut finalizers: Vec<_> = self.items("/metadata/finalizers").iter().filter_map(Value::as_str).collect();
        finalizers.sort_unstable();
        finalizers
    }

    fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers().contains(&finalizer)
    }

    /// The message in `status.error`, or `""`.
    fn error(&self) -> &str {
        self.text("/status/error/message")
    }
}

impl Fields for Value {
    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    fn is_ready(&self) -> bool {
        self["status"]["readyToUse"] == true
    }
}

/// `base` with `changes` laid over it as a JSON merge patch, in which `null` removes a field.
pub fn merged(mut base: Value, changes: Value) -> Value {
    let Value::Object(changes) = changes else { return changes };
    let mut fields = base.as_object_mut().map(std::mem::take).unwrap_or_default();
    for (key, change) in changes {
        let old = fields.remove(&key).unwrap_or_default();
        if !change.is_null() {
            fields.insert(key, merged(old, change));
        }
    }
    Value::Object(fields)
}
