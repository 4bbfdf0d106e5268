//! From the API server's JSON to records.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::Value;

use super::text::{fit, shared};
use super::*;

/// Fails only if even the metadata is unusable. Any other flaw gives [`Unreadable`].
pub fn object(kind: Kind, json: &str) -> Result<Object> {
    let decoded = match kind {
        Kind::Snapshot(_) => snapshot(kind, json).map(Object::from),
        Kind::Content(_) => content(kind, json).map(Object::from),
        Kind::Class(_) => class(kind, json).map(Object::from),
        Kind::Claim => claim(json).map(Object::from),
        Kind::Volume => volume(json).map(Object::from),
        Kind::Node => node(json).map(Object::from),
    };
    decoded.or_else(|flaw| unreadable(kind, json, &flaw).map(Object::from))
}

/// A creation time in nanoseconds. Upstream stores a missing one as zero.
pub fn nanoseconds(since_1970: i64) -> Option<Timestamp> {
    Timestamp::from_nanosecond(since_1970.into()).ok().filter(|_| since_1970 > 0)
}

pub fn non_empty(text: Option<Text>) -> Option<Text> {
    text.filter(|text| !text.is_empty())
}

#[derive(Deserialize)]
struct Wire<Spec, Status> {
    metadata: WireMeta,
    spec: Spec,
    status: Option<Status>,
}

#[derive(Deserialize)]
struct OnlyMeta {
    metadata: WireMeta,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireMeta {
    namespace: String,
    name: Text,
    uid: Uid,
    resource_version: String,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    finalizers: Vec<Text>,
    labels: Labels,
    annotations: BTreeMap<String, Text>,
    owner_references: List<Owner>,
}

impl WireMeta {
    fn record(&self, kind: Kind) -> Result<Meta> {
        Ok(Meta {
            id: kind.within(&shared(&self.namespace), shared(&self.name)),
            uid: self.uid.clone(),
            version: self.resource_version.parse().context("its resourceVersion is not a number")?,
            created: self.creation_timestamp.unwrap_or_default(),
            deleted: self.deletion_timestamp,
            finalizers: List::shared(&self.finalizers),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireReference {
    resource_version: String,
    namespace: String,
    name: Text,
    uid: Option<Text>,
}

impl WireReference {
    fn record(self, kind: Kind) -> Reference {
        Reference {
            id: kind.within(&shared(&self.namespace), shared(&self.name)),
            uid: non_empty(self.uid).map(Uid::from),
            version: self.resource_version.parse().ok(),
        }
    }
}

#[derive(Deserialize)]
struct WireError {
    message: Option<Text>,
}

impl WireError {
    fn record(self) -> Text {
        non_empty(self.message).unwrap_or_else(|| "an error was recorded without a message".into())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireSelector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

impl WireSelector {
    fn record(self) -> Selector {
        let equals = |(key, value)| Requirement { key, operator: Operator::In, values: vec![value] };
        Selector(
            self.match_labels.into_iter().map(equals).chain(self.match_expressions).chain(self.match_fields).collect(),
        )
    }
}

fn snapshot(kind: Kind, json: &str) -> Result<Snapshot> {
    #[derive(Deserialize)]
    struct Spec {
        source: Source,
        #[serde(rename = "volumeSnapshotClassName", alias = "volumeGroupSnapshotClassName")]
        class: Option<String>,
    }
    #[derive(Deserialize)]
    struct Source {
        #[serde(rename = "persistentVolumeClaimName")]
        claim: Option<String>,
        selector: Option<WireSelector>,
        #[serde(rename = "volumeSnapshotContentName", alias = "volumeGroupSnapshotContentName")]
        content: Option<Text>,
    }
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Status {
        #[serde(rename = "boundVolumeSnapshotContentName", alias = "boundVolumeGroupSnapshotContentName")]
        content: Option<Text>,
        ready_to_use: Option<bool>,
        creation_time: Option<Time>,
        /// A string or an integer.
        restore_size: Option<Value>,
        error: Option<WireError>,
        volume_group_snapshot_name: Option<Text>,
    }

    let Wire::<Spec, Status> { metadata, spec, status } = serde_json::from_str(json)?;
    let status = status.unwrap_or_default();
    let WireMeta { labels, annotations, .. } = &metadata;
    let is_at_rest = status.ready_to_use == Some(true) && metadata.deletion_timestamp.is_none();
    let has_hold = labels.contains_key(names::HOLD) || annotations.contains_key(names::HOLD);
    Ok(Snapshot {
        meta: metadata.record(kind)?,
        metadata: (!is_at_rest).then(|| Origin::of_metadata(labels, annotations)),
        // A manifest can bring the annotation along, but not the UID.
        skips_bin: !has_hold && annotations.get(names::SKIP_BIN).is_some_and(|uid| Uid::from(&**uid) == metadata.uid),
        owners: metadata.owner_references,
        source: match (spec.source.claim, spec.source.selector, spec.source.content) {
            (Some(claim), None, None) => SnapshotSource::Claim(shared(&claim)),
            (None, Some(selector), None) => SnapshotSource::Claims(selector.record()),
            (None, None, Some(content)) => SnapshotSource::Content(content),
            _ => bail!("spec.source must have exactly one field"),
        },
        class: spec.class.as_deref().map(shared),
        status: SnapshotStatus {
            content: non_empty(status.content).as_deref().map(shared),
            ready: status.ready_to_use,
            cut_at: status.creation_time,
            size: status.restore_size.map(|size| size.as_str().map_or_else(|| size.to_string().into(), shared)),
            error: status.error.map(WireError::record),
            group: non_empty(status.volume_group_snapshot_name),
        },
    })
}

fn content(kind: Kind, json: &str) -> Result<Content> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        #[serde(rename = "volumeSnapshotRef", alias = "volumeGroupSnapshotRef")]
        snapshot: WireReference,
        driver: String,
        deletion_policy: Policy,
        #[serde(rename = "volumeSnapshotClassName", alias = "volumeGroupSnapshotClassName")]
        class: Option<String>,
        source: Source,
        source_volume_mode: Option<String>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Source {
        volume_handle: Option<String>,
        volume_handles: Option<List<Text>>,
        snapshot_handle: Option<Text>,
        group_snapshot_handles: Option<GroupHandles>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct GroupHandles {
        volume_group_snapshot_handle: Text,
        volume_snapshot_handles: List<Text>,
    }

    let family = kind.family();
    let Wire::<Spec, WireContentStatus> { metadata, spec, status } = serde_json::from_str(json)?;
    let (source, names) = (spec.source, family.names());
    let annotation = |key: &str| metadata.annotations.get(key);
    Ok(Content {
        meta: metadata.record(kind)?,
        snapshot: spec.snapshot.record(Kind::Snapshot(family)),
        driver: shared(&spec.driver),
        policy: spec.deletion_policy,
        class: spec.class.as_deref().map(shared),
        source: match (
            source.volume_handle,
            source.volume_handles,
            source.snapshot_handle,
            source.group_snapshot_handles,
        ) {
            (Some(volume), None, None, None) => ContentSource::Volumes(List::shared(&[shared(&volume)])),
            (None, Some(volumes), None, None) => ContentSource::Volumes(volumes),
            (None, None, Some(handle), None) => ContentSource::Handle { handle, members: List::default() },
            (None, None, None, Some(group)) => ContentSource::Handle {
                handle: group.volume_group_snapshot_handle,
                members: group.volume_snapshot_handles,
            },
            _ => bail!("spec.source must have exactly one field"),
        },
        volume_mode: spec.source_volume_mode.as_deref().map(shared),
        node: metadata.labels.get(names::MANAGED_BY).map(|node| shared(node)),
        secret: annotation(names.secret_namespace)
            .zip(annotation(names.secret_name))
            .map(|(namespace, name)| Box::new(SecretName { namespace: shared(namespace), name: shared(name) })),
        member_of: annotation(names::MEMBER_OF).cloned(),
        being_created: annotation(names.being_created).is_some(),
        being_deleted: annotation(names.being_deleted).is_some(),
        nudged: annotation(names::NUDGED).is_some(),
        request: annotation(names::CREATE_REQUEST).and_then(|json| serde_json::from_str(json).ok()).map(Arc::new),
        answered_handles: (annotation(names::ANSWERED_HANDLES).and_then(|json| serde_json::from_str(json).ok()))
            .unwrap_or_default(),
        undelete_for: annotation(names::UNDELETE_FOR).map(|period| shared(period)),
        bin_record: annotation(names::DELETED).and_then(|json| serde_json::from_str(json).ok()),
        origin: None,
        has_source_claim: annotation(names::SOURCE_CLAIM).is_some(),
        status: status.unwrap_or_default().record(family)?,
    })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireContentStatus {
    snapshot_handle: Option<Text>,
    volume_group_snapshot_handle: Option<Text>,
    ready_to_use: Option<bool>,
    /// Nanoseconds on a single content, RFC 3339 on a group's.
    creation_time: Option<Value>,
    restore_size: Option<i64>,
    error: Option<WireError>,
    volume_snapshot_info_list: Vec<WireMember>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireMember {
    volume_handle: Text,
    snapshot_handle: Text,
    creation_time: i64,
    restore_size: i64,
    ready_to_use: bool,
}

impl WireContentStatus {
    fn record(self, family: Family) -> Result<ContentStatus> {
        let (handle, group_handle) = match family {
            Family::Single => (self.snapshot_handle, self.volume_group_snapshot_handle),
            Family::Group => (self.volume_group_snapshot_handle, None),
        };
        let member = |wire: WireMember| Member {
            volume: wire.volume_handle,
            handle: wire.snapshot_handle,
            cut_at: nanoseconds(wire.creation_time),
            size: Some(wire.restore_size).filter(|size| *size > 0),
            ready: wire.ready_to_use,
        };
        Ok(ContentStatus {
            handle: non_empty(handle),
            ready: self.ready_to_use,
            cut_at: match self.creation_time {
                None => None,
                Some(time) if family == Family::Single => nanoseconds(serde_json::from_value(time)?),
                Some(time) => Some(serde_json::from_value::<Timestamp>(time)?).filter(|time| time.as_second() > 0),
            },
            size: self.restore_size.filter(|size| *size > 0),
            error: self.error.map(WireError::record),
            group_handle: non_empty(group_handle),
            members: self.volume_snapshot_info_list.into_iter().map(member).collect(),
        })
    }
}

fn class(kind: Kind, json: &str) -> Result<Class> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct WireClass {
        metadata: WireMeta,
        driver: String,
        deletion_policy: Policy,
        #[serde(default)]
        parameters: Parameters,
    }

    let wire: WireClass = serde_json::from_str(json)?;
    Ok(Class {
        meta: wire.metadata.record(kind)?,
        driver: shared(&wire.driver),
        policy: wire.deletion_policy,
        parameters: wire.parameters,
        undelete_for: wire.metadata.annotations.get(names::UNDELETE_FOR).map(|period| shared(period)),
        is_default: wire
            .metadata
            .annotations
            .get(kind.family().names().default_class)
            .is_some_and(|is| &**is == "true"),
    })
}

fn claim(json: &str) -> Result<Claim> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        volume_name: Option<Text>,
        data_source: Option<restore::DataSource>,
        data_source_ref: Option<restore::DataSource>,
        storage_class_name: Option<String>,
        access_modes: Option<Vec<String>>,
        volume_mode: Option<String>,
        volume_attributes_class_name: Option<String>,
    }
    #[derive(Default, Deserialize)]
    struct Capacity {
        storage: Option<String>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Status {
        phase: String,
        capacity: Capacity,
    }

    let Wire::<Spec, Status> { metadata, spec, status } = serde_json::from_str(json)?;
    let meta = metadata.record(Kind::Claim)?;
    let (Status { phase, capacity }, role) = (status.unwrap_or_default(), metadata.labels.get(names::ROLE));
    let sources = restore::Sources { data_source: spec.data_source, data_source_ref: spec.data_source_ref };
    let restores = sources.needed(&meta.id.namespace, &phase, role.map(Text::as_str)).map(Box::new);
    let phase = match (phase.as_str(), spec.volume_name) {
        ("Bound", Some(volume)) => ClaimPhase::Bound { volume: shared(&volume) },
        ("Lost", _) => ClaimPhase::Lost,
        _ => ClaimPhase::Pending,
    };
    let nudged = metadata.annotations.contains_key(names::NUDGED);
    let text = |text: Option<String>| text.as_deref().map(shared);
    let spec = ClaimSpec {
        storage_class: text(spec.storage_class_name),
        access_modes: text(spec.access_modes.map(|modes| modes.join(","))),
        volume_mode: text(spec.volume_mode),
        size: text(capacity.storage),
        attributes_class: text(spec.volume_attributes_class_name),
    };
    Ok(Claim { meta, nudged, spec, labels: metadata.labels, phase, restores })
}

fn volume(json: &str) -> Result<Volume> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        csi: Option<Csi>,
        volume_mode: Option<String>,
        claim_ref: Option<WireReference>,
        node_affinity: Option<Affinity>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Csi {
        driver: String,
        volume_handle: String,
    }
    #[derive(Deserialize)]
    struct Affinity {
        required: Option<Terms>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Terms {
        node_selector_terms: Option<Vec<WireSelector>>,
    }

    let Wire::<Spec, serde::de::IgnoredAny> { metadata, spec, .. } = serde_json::from_str(json)?;
    let terms = spec.node_affinity.and_then(|affinity| affinity.required?.node_selector_terms).unwrap_or_default();
    Ok(Volume {
        meta: metadata.record(Kind::Volume)?,
        csi: spec.csi.map(|csi| CsiVolume { driver: shared(&csi.driver), handle: shared(&csi.volume_handle) }),
        mode: spec.volume_mode.as_deref().map(shared),
        claim: spec.claim_ref.map(|claim| claim.record(Kind::Claim)),
        // Unlike an empty label selector, an empty node term matches nothing.
        nodes: terms.into_iter().map(WireSelector::record).filter(|term| !term.0.is_empty()).collect(),
    })
}

fn node(json: &str) -> Result<Node> {
    let OnlyMeta { mut metadata } = serde_json::from_str(json)?;
    metadata.labels.insert("metadata.name".into(), metadata.name.clone());
    Ok(Node { meta: metadata.record(Kind::Node)?, labels: metadata.labels })
}

fn unreadable(kind: Kind, json: &str, flaw: &anyhow::Error) -> Result<Unreadable> {
    let meta = serde_json::from_str::<OnlyMeta>(json)?.metadata.record(kind)?;
    let whole: Value = serde_json::from_str(json).unwrap_or_default();
    let claim = whole["spec"]["source"]["persistentVolumeClaimName"].as_str();
    let claim = claim.map(|name| Kind::Claim.within(&meta.id.namespace, name));
    Ok(Unreadable { meta, why: fit(&flaw.to_string(), 256), claim })
}
