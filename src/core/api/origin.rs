//! What a content records of its snapshot and its claim, so that both can be made again once they are gone.
//!
//! These are stored formats, which only the plugins read.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Claim, Labels, Text, names};

/// Of the 256 KiB that an object's annotations may take. A content that is too large could not be made.
const LONGEST_METADATA: usize = 192 << 10;
const LONGEST_CLAIM: usize = 16 << 10;
/// Longer annotations of others are a tool's copy of the manifest, or its state.
const LONGEST_ANNOTATION: usize = 1024;

/// Annotations to write, each as JSON. None leaves what the content has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    pub claim: Option<Text>,
    pub metadata: Option<Text>,
}

/// What a restore asks for again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClaimSpec {
    pub storage_class: Option<Text>,
    /// With commas between them.
    pub access_modes: Option<Text>,
    pub volume_mode: Option<Text>,
    pub size: Option<Text>,
    pub attributes_class: Option<Text>,
}

impl Origin {
    /// `claim` is None if that is gone.
    pub fn of_claim(name: &str, group: Option<&str>, claim: Option<&Claim>) -> Text {
        let spec = claim.map(|claim| claim.spec.clone()).unwrap_or_default();
        let with_labels = |labels: Option<&Labels>| {
            compact(json!({
                "name": name,
                "group": group,
                "uid": claim.map(|claim| &claim.meta.uid),
                "labels": labels.filter(|labels| !labels.is_empty()),
                "storageClass": spec.storage_class,
                "accessModes": spec.access_modes,
                "volumeMode": spec.volume_mode,
                "size": spec.size,
                "volumeAttributesClass": spec.attributes_class,
            }))
        };
        let whole = with_labels(claim.map(|claim| &claim.labels));
        if whole.len() <= LONGEST_CLAIM { whole } else { with_labels(None) }
    }

    /// A snapshot's labels and annotations. If they are too many, just those that decide whether it is kept.
    pub fn of_metadata(labels: &Labels, annotations: &BTreeMap<String, Text>) -> Text {
        let of = |is_kept: fn(&str) -> bool| {
            let is_worth_it = |key: &str, value: &Text| {
                key.starts_with(names::OURS)
                    || (value.len() <= LONGEST_ANNOTATION && !key.starts_with("kubectl.kubernetes.io/"))
            };
            let labels = BTreeMap::from_iter(labels.iter().filter(|(key, _)| is_kept(key)));
            let annotations =
                BTreeMap::from_iter(annotations.iter().filter(|(key, value)| is_kept(key) && is_worth_it(key, value)));
            compact(json!({
                "labels": (!labels.is_empty()).then_some(labels),
                "annotations": (!annotations.is_empty()).then_some(annotations),
            }))
        };
        let whole = of(|_| true);
        if whole.len() <= LONGEST_METADATA { whole } else { of(|key| [names::HOLD, names::SKIP_BIN].contains(&key)) }
    }
}

fn compact(mut object: Value) -> Text {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    object.to_string().into()
}
