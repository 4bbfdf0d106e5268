//! Reads the fields of objects for which the core has no record, such as pods.

use serde_json::Value;

pub trait Fields {
    /// The string at a JSON pointer, or an empty one.
    fn text(&self, pointer: &str) -> &str;
    /// The array at a JSON pointer, or an empty one.
    fn items(&self, pointer: &str) -> &[Value];
    fn annotation(&self, key: &str) -> Option<&str>;

    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }

    fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    fn is_terminating(&self) -> bool {
        !self.text("/metadata/deletionTimestamp").is_empty()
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
}
