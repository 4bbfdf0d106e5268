//! What a restore needs to know of the PVC that a snapshot was taken of.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::commands::rollback::outlives_binding;
use crate::domain::change::Notice;
use crate::domain::lineage;
use crate::domain::role::ROLE;
use crate::domain::source::MAY_BE_EMPTY;

// Annotations on a snapshot. They are a stored format: see docs/stored-format.md.
const STORAGE_CLASS: &str = "snapshot-controller/source-storage-class";
const ACCESS_MODES: &str = "snapshot-controller/source-access-modes";
const VOLUME_MODE: &str = "snapshot-controller/source-volume-mode";
const SIZE: &str = "snapshot-controller/source-size";
const ATTRIBUTES_CLASS: &str = "snapshot-controller/source-volume-attributes-class";
const CLAIM_UID: &str = "snapshot-controller/source-uid";
/// A JSON object.
const ANNOTATIONS: &str = "snapshot-controller/source-annotations";
/// A JSON object.
const LABELS: &str = "snapshot-controller/source-labels";
/// On a group, whose members the controller makes: a JSON object with an [`Origin`] for each PVC's name.
const CLAIMS: &str = "snapshot-controller/source-claims";
/// Half of what an object's annotations may take.
const LONGEST: usize = 128 << 10;
/// Of one of a PVC's annotations. Longer ones are a tool's copy of the manifest, or its state.
const LONGEST_ANNOTATION: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Origin {
    pub storage_class: Option<String>,
    /// With commas between them.
    pub access_modes: Option<String>,
    pub volume_mode: Option<String>,
    pub size: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// Helm adopts a PVC by its annotations, and a class may name its secrets after them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_attributes_class: Option<String>,
    /// See [`lineage::first_uid`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim_uid: Option<String>,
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
            labels: labels(claim),
            annotations: annotations(claim),
            volume_attributes_class: text(&spec["volumeAttributesClassName"]),
            claim_uid: text(&lineage::first_uid(claim).into()),
        }
    }

    pub fn of_volume(pv: &Value) -> Origin {
        Origin { size: text(&pv["spec"]["capacity"]["storage"]), ..Origin::of_claim(&json!({"spec": pv["spec"]})) }
    }

    /// With its gaps filled from `other`.
    pub fn or(self, other: Origin) -> Origin {
        Origin {
            storage_class: self.storage_class.or(other.storage_class),
            access_modes: self.access_modes.or(other.access_modes),
            volume_mode: self.volume_mode.or(other.volume_mode),
            size: self.size.or(other.size),
            labels: if self.labels.is_empty() { other.labels } else { self.labels },
            annotations: if self.annotations.is_empty() { other.annotations } else { self.annotations },
            volume_attributes_class: self.volume_attributes_class.or(other.volume_attributes_class),
            claim_uid: self.claim_uid.or(other.claim_uid),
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
            labels: annotation(LABELS).and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default(),
            annotations: annotation(ANNOTATIONS).and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default(),
            volume_attributes_class: annotation(ATTRIBUTES_CLASS),
            claim_uid: annotation(CLAIM_UID),
        }
    }

    pub fn recorded_on_group(group: &Value, claim: &str) -> Option<Origin> {
        let all = group["metadata"]["annotations"][CLAIMS].as_str()?;
        serde_json::from_str::<BTreeMap<String, Origin>>(all).ok()?.remove(claim)
    }

    /// False if they are too many to record.
    pub fn record_on_group<'a>(claims: impl Iterator<Item = &'a Value>, group: &mut Value) -> bool {
        let named = |claim: &Value| (text(&claim["metadata"]["name"]).unwrap_or_default(), Origin::of_claim(claim));
        let all = json!(BTreeMap::from_iter(claims.map(named))).to_string();
        let fits = all.len() <= LONGEST;
        if fits {
            group["metadata"]["annotations"][CLAIMS] = all.into();
        }
        fits
    }

    pub fn record_on(&self, snapshot: &mut Value) {
        for (key, value) in [
            (STORAGE_CLASS, &self.storage_class),
            (ACCESS_MODES, &self.access_modes),
            (VOLUME_MODE, &self.volume_mode),
            (SIZE, &self.size),
            (ATTRIBUTES_CLASS, &self.volume_attributes_class),
            (CLAIM_UID, &self.claim_uid),
            (
                ANNOTATIONS,
                &Some(json!(self.annotations).to_string()).filter(|json| json != "{}" && json.len() <= LONGEST / 2),
            ),
            (LABELS, &Some(json!(self.labels).to_string()).filter(|json| json != "{}" && json.len() <= LONGEST)),
        ] {
            if let Some(value) = value {
                snapshot["metadata"]["annotations"][key] = json!(value);
            }
        }
    }
}

fn labels(claim: &Value) -> BTreeMap<String, String> {
    let mut labels = BTreeMap::<String, String>::deserialize(&claim["metadata"]["labels"]).unwrap_or_default();
    labels.remove(ROLE);
    labels
}

fn annotations(claim: &Value) -> BTreeMap<String, String> {
    let mut all = BTreeMap::<String, String>::deserialize(&claim["metadata"]["annotations"]).unwrap_or_default();
    let is_state = |key: &str| key.starts_with("snapshot-controller/") || key.starts_with("kubectl.kubernetes.io/");
    all.retain(|key, value| {
        key == MAY_BE_EMPTY || (outlives_binding(key) && !is_state(key) && value.len() <= LONGEST_ANNOTATION)
    });
    all
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(String::from)
}
