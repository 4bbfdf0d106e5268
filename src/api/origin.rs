//! What a restore needs to know of the PVC that a snapshot was taken of.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::keys::{self, MAY_BE_EMPTY, PREVIOUS_UIDS, ROLE, SUCCESSOR_UID};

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
    /// See [`first_uid`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim_uid: Option<String>,
}

impl Origin {
    pub fn of_claim(claim: &PersistentVolumeClaim) -> Origin {
        let spec = claim.spec.clone().unwrap_or_default();
        let capacity = claim.status.as_ref().and_then(|status| size(status.capacity.as_ref()));
        let mut labels = claim.labels().clone();
        labels.remove(ROLE);
        Origin {
            storage_class: text(spec.storage_class_name),
            access_modes: spec.access_modes.map(|modes| modes.join(",")),
            volume_mode: text(spec.volume_mode),
            size: capacity.or_else(|| size(spec.resources?.requests.as_ref())),
            labels,
            annotations: annotations(claim),
            volume_attributes_class: text(spec.volume_attributes_class_name),
            claim_uid: text(Some(first_uid(&claim.metadata))),
        }
    }

    pub fn of_volume(volume: &PersistentVolume) -> Origin {
        let spec = volume.spec.clone().unwrap_or_default();
        Origin {
            storage_class: text(spec.storage_class_name),
            access_modes: spec.access_modes.map(|modes| modes.join(",")),
            volume_mode: text(spec.volume_mode),
            size: size(spec.capacity.as_ref()),
            volume_attributes_class: text(spec.volume_attributes_class_name),
            ..Origin::default()
        }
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
    pub fn gaps(&self, snapshot: &str) -> Option<String> {
        let fields = [
            (&self.volume_mode, "volume mode (--volume-mode, else Filesystem)"),
            (&self.size, "size (--size, unless the driver reports it)"),
            (&self.storage_class, "storage class (--storage-class, unless the driver has only one)"),
            (&self.access_modes, "access modes (--access-modes, else ReadWriteOnce)"),
        ];
        let gaps: Vec<_> = fields.into_iter().filter(|(value, _)| value.is_none()).map(|(_, gap)| gap).collect();
        let warning = format!("this is unknown of the source of {snapshot}, so tell restore: {}", gaps.join(", "));
        (!gaps.is_empty()).then_some(warning)
    }

    pub fn recorded_on(snapshot: &ObjectMeta) -> Origin {
        let annotation = |key: &str| text(keys::annotation(snapshot, key));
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

    pub fn recorded_on_group(group: &ObjectMeta, claim: &str) -> Option<Origin> {
        let all = keys::annotation(group, CLAIMS)?;
        serde_json::from_str::<BTreeMap<String, Origin>>(all).ok()?.remove(claim)
    }

    /// False if they are too many to record.
    pub fn record_on_group<'a>(
        claims: impl Iterator<Item = &'a PersistentVolumeClaim>,
        group: &mut ObjectMeta,
    ) -> bool {
        let named = |claim: &PersistentVolumeClaim| (claim.name_any(), Origin::of_claim(claim));
        let all = json!(BTreeMap::from_iter(claims.map(named))).to_string();
        let fits = all.len() <= LONGEST;
        if fits {
            group.annotations.get_or_insert_default().insert(CLAIMS.into(), all);
        }
        fits
    }

    pub fn record_on(&self, snapshot: &mut ObjectMeta) {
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
                snapshot.annotations.get_or_insert_default().insert(key.into(), value.clone());
            }
        }
    }
}

/// The UIDs of the PVCs that this one has replaced. None if it only has them from a copy of another's manifest.
pub fn predecessors(claim: &ObjectMeta) -> Option<&str> {
    let is_own = keys::annotation(claim, SUCCESSOR_UID).is_none_or(|uid| Some(uid) == claim.uid.as_deref());
    keys::annotation(claim, PREVIOUS_UIDS).filter(|_| is_own)
}

/// The UID of the first PVC that this one has taken the place of, or else its own.
pub fn first_uid(claim: &ObjectMeta) -> &str {
    predecessors(claim).and_then(|uids| uids.split(',').next()).or(claim.uid.as_deref()).unwrap_or_default()
}

/// False for the notes that the binder, the provisioner, the resizer and CDI keep on their work for one claim. Copied,
/// they would make the new claim Lost, or have its volume filled again.
pub fn outlives_binding(annotation: &str) -> bool {
    match annotation.split_once('/') {
        Some(("pv.kubernetes.io" | "volume.kubernetes.io", _)) => false,
        Some(("volume.beta.kubernetes.io", name)) => name != "storage-provisioner",
        Some(("cdi.kubevirt.io", name)) => name == "storage.contentType",
        _ => annotation != SUCCESSOR_UID,
    }
}

fn annotations(claim: &PersistentVolumeClaim) -> BTreeMap<String, String> {
    let mut all = claim.annotations().clone();
    let is_state = |key: &str| key.starts_with("snapshot-controller/") || key.starts_with("kubectl.kubernetes.io/");
    all.retain(|key, value| {
        key == MAY_BE_EMPTY || (outlives_binding(key) && !is_state(key) && value.len() <= LONGEST_ANNOTATION)
    });
    all
}

fn size(resources: Option<&BTreeMap<String, Quantity>>) -> Option<String> {
    text(resources?.get("storage").map(|Quantity(size)| size))
}

fn text(value: Option<impl Into<String>>) -> Option<String> {
    value.map(Into::into).filter(|text| !text.is_empty())
}
