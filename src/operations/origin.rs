//! What a restore needs to know of the PVC that a snapshot was taken of.

use serde_json::{Value, json};

// Annotations on a snapshot. They are a stored format: see docs/stored-format.md.
const STORAGE_CLASS: &str = "snapshot-controller/source-storage-class";
const ACCESS_MODES: &str = "snapshot-controller/source-access-modes";
const VOLUME_MODE: &str = "snapshot-controller/source-volume-mode";
const SIZE: &str = "snapshot-controller/source-size";

#[derive(Debug, Default, PartialEq)]
pub struct Origin {
    pub storage_class: Option<String>,
    /// With commas between them.
    pub access_modes: Option<String>,
    pub volume_mode: Option<String>,
    pub size: Option<String>,
}

impl Origin {
    pub fn of_claim(claim: &Value) -> Origin {
        let spec = &claim["spec"];
        let modes = spec["accessModes"].as_array().map(|modes| modes.iter().filter_map(Value::as_str));
        Origin {
            storage_class: text(&spec["storageClassName"]),
            access_modes: modes.map(|modes| Vec::from_iter(modes).join(",")),
            volume_mode: text(&spec["volumeMode"]),
            size: text(&claim["status"]["capacity"]["storage"]).or(text(&spec["resources"]["requests"]["storage"])),
        }
    }

    pub fn recorded_on(snapshot: &Value) -> Origin {
        let annotation = |key: &str| text(&snapshot["metadata"]["annotations"][key]);
        Origin {
            storage_class: annotation(STORAGE_CLASS),
            access_modes: annotation(ACCESS_MODES),
            volume_mode: annotation(VOLUME_MODE),
            size: annotation(SIZE),
        }
    }

    pub fn record_on(&self, snapshot: &mut Value) {
        for (key, value) in [
            (STORAGE_CLASS, &self.storage_class),
            (ACCESS_MODES, &self.access_modes),
            (VOLUME_MODE, &self.volume_mode),
            (SIZE, &self.size),
        ] {
            if let Some(value) = value {
                snapshot["metadata"]["annotations"][key] = json!(value);
            }
        }
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(String::from)
}
