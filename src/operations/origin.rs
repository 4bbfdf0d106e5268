//! What a restore needs to know of the PVC that a snapshot was taken of.

use serde_json::{Value, json};

use crate::change::Notice;

// Annotations on a snapshot. They are a stored format: see docs/stored-format.md.
const STORAGE_CLASS: &str = "snapshot-controller/source-storage-class";
const ACCESS_MODES: &str = "snapshot-controller/source-access-modes";
const VOLUME_MODE: &str = "snapshot-controller/source-volume-mode";
const SIZE: &str = "snapshot-controller/source-size";

#[derive(Clone, Debug, Default, PartialEq)]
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

    pub fn of_volume(pv: &Value) -> Origin {
        Origin { size: text(&pv["spec"]["capacity"]["storage"]), ..Origin::of_claim(pv) }
    }

    /// With its gaps filled from `other`.
    pub fn or(self, other: Origin) -> Origin {
        Origin {
            storage_class: self.storage_class.or(other.storage_class),
            access_modes: self.access_modes.or(other.access_modes),
            volume_mode: self.volume_mode.or(other.volume_mode),
            size: self.size.or(other.size),
        }
    }

    /// The warning for a snapshot whose restore will have to guess, or to ask.
    pub fn gaps(&self, snapshot: &str) -> Option<Notice> {
        let fields = [
            (&self.volume_mode, "volume mode (--volume-mode, else Filesystem)"),
            (&self.size, "size (--size, unless the driver reports it)"),
            (&self.storage_class, "storage class (--storage-class, unless the driver has only one)"),
            (&self.access_modes, "access modes (--access-modes, else ReadWriteOnce)"),
        ];
        let gaps: Vec<_> = fields.into_iter().filter(|(value, _)| value.is_none()).map(|(_, gap)| gap).collect();
        let warning = format!("this is unknown of the source of {snapshot}, so tell restore: {}", gaps.join(", "));
        (!gaps.is_empty()).then_some(Notice::Warning(warning))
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
