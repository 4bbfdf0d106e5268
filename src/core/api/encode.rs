//! From records to request bodies.

use serde_json::{Value, json};

use super::*;

/// The body that creates `object`.
pub fn new(object: &Object, groups: GroupApiVersion) -> Value {
    let id = &object.meta().id;
    let mut body = difference(&Value::Null, &fields(object));
    body["apiVersion"] = id.kind.api_version(groups).into();
    body["kind"] = id.kind.name().into();
    body["metadata"]["name"] = json!(id.name);
    if let Object::Content(content) = object {
        let (reference, snapshot) = (&mut body["spec"][reference_field(id.kind.family())], &content.snapshot);
        reference["apiVersion"] = snapshot.id.kind.api_version(groups).into();
        reference["kind"] = snapshot.id.kind.name().into();
        if let Some(version) = snapshot.version {
            reference["resourceVersion"] = version.to_string().into();
        }
    }
    body
}

/// A merge patch of metadata and spec, which applies only to the version that `from` shows.
pub fn patch(from: &Object, to: &Object) -> Value {
    guarded(from.meta(), difference(&fields(from), &fields(to)))
}

/// The same for status.
pub fn status_patch(from: &Object, to: &Object, now: Timestamp) -> Value {
    let mut change = difference(&status(from), &status(to));
    if let Some(Value::Object(error)) = change.get_mut("error") {
        error.insert("time".into(), time(now).into());
    }
    guarded(from.meta(), json!({ "status": change }))
}

/// Whether the two agree in every field that we write.
pub fn is_same(a: &Object, b: &Object) -> bool {
    a.meta().finalizers == b.meta().finalizers && status(a) == status(b) && fields(a) == fields(b)
}

/// Applies a merge patch (RFC 7386), for a role that may replace an object but not patch it.
pub fn merge(object: &mut Value, patch: Value) {
    let Value::Object(changes) = patch else { return *object = patch };
    let mut fields = object.as_object_mut().map(std::mem::take).unwrap_or_default();
    for (key, change) in changes {
        match change {
            Value::Null => drop(fields.remove(&key)),
            change => merge(fields.entry(key).or_insert(Value::Null), change),
        }
    }
    *object = Value::Object(fields);
}

/// RFC 3339 in whole seconds.
pub fn time(at: impl Into<Timestamp>) -> String {
    format!("{:.0}", at.into())
}

/// A byte count as Kubernetes writes it: the largest binary suffix that leaves a whole number.
pub fn quantity(bytes: i64) -> Text {
    const SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let power = if bytes == 0 { 0 } else { bytes.trailing_zeros() / 10 };
    format!("{}{}", bytes >> (10 * power), SUFFIXES[power as usize]).into()
}

fn guarded(meta: &Meta, mut patch: Value) -> Value {
    patch["metadata"]["resourceVersion"] = meta.version.to_string().into();
    patch
}

/// The merge patch (RFC 7386) from one value to another of the same shape, in which null stands for absent.
/// It never removes a whole map that `to` spells out, so keys that we do not know stay.
fn difference(from: &Value, to: &Value) -> Value {
    let Value::Object(to) = to else { return to.clone() };
    let changed = to.iter().filter(|(key, value)| from[key.as_str()] != **value);
    let changes = changed.map(|(key, value)| (key.clone(), difference(&from[key.as_str()], value)));
    Value::Object(changes.filter(|(_, change)| change.as_object().is_none_or(|map| !map.is_empty())).collect())
}

fn reference_field(family: Family) -> &'static str {
    family.pick("volumeSnapshotRef", "volumeGroupSnapshotRef")
}

fn unless_empty<T>(list: &[T]) -> Option<&[T]> {
    (!list.is_empty()).then_some(list)
}

/// The metadata and spec fields that we ever write.
fn fields(object: &Object) -> Value {
    let family = object.meta().family();
    let class_field = family.pick("volumeSnapshotClassName", "volumeGroupSnapshotClassName");
    let finalizers = unless_empty(&object.meta().finalizers);
    match object {
        Object::Snapshot(snapshot) => {
            let claim = if let SnapshotSource::Claim(claim) = &snapshot.source { Some(claim) } else { None };
            json!({
                "metadata": { "finalizers": finalizers, "ownerReferences": unless_empty(&snapshot.owners) },
                "spec": { class_field: snapshot.class, "source": { "persistentVolumeClaimName": claim } },
            })
        }
        Object::Content(content) => {
            let (names, snapshot) = (family.names(), &content.snapshot);
            let origin = content.origin.as_deref();
            json!({
                "metadata": {
                    "finalizers": finalizers,
                    "labels": { names::MANAGED_BY: content.node },
                    "annotations": {
                        names.being_created: content.being_created.then_some("yes"),
                        names.being_deleted: content.being_deleted.then_some("yes"),
                        names.secret_name: content.secret.as_ref().map(|secret| &secret.name),
                        names.secret_namespace: content.secret.as_ref().map(|secret| &secret.namespace),
                        names::NUDGED: content.nudged.then_some("yes"),
                        names::ANSWERED_HANDLES: unless_empty(&content.answered_handles).map(|all| json!(all).to_string()),
                        names::MEMBER_OF: content.member_of,
                        names::UNDELETE_FOR: content.undelete_for,
                        names::DELETED: content.bin_record.as_ref().map(|record| json!(record).to_string()),
                        names::SOURCE_CLAIM: origin.and_then(|origin| origin.claim.as_ref()),
                        names::SNAPSHOT_METADATA: origin.and_then(|origin| origin.metadata.as_ref()),
                        names::CREATE_REQUEST: content.request.as_ref().map(|request| json!(request).to_string()),
                    },
                },
                "spec": {
                    reference_field(family): {
                        "namespace": snapshot.id.namespace, "name": snapshot.id.name, "uid": snapshot.uid,
                    },
                    class_field: content.class,
                    "driver": content.driver,
                    "deletionPolicy": content.policy,
                    "sourceVolumeMode": content.volume_mode,
                    "source": match family {
                        Family::Single if content.is_import() => json!({ "snapshotHandle": content.handle() }),
                        Family::Single => json!({ "volumeHandle": content.volumes().first() }),
                        Family::Group => json!({ "volumeHandles": unless_empty(content.volumes()) }),
                    },
                },
            })
        }
        Object::Claim(claim) => {
            json!({ "metadata": { "finalizers": finalizers, "annotations": { names::NUDGED: claim.nudged.then_some("yes") } } })
        }
        _ => json!({ "metadata": { "finalizers": finalizers } }),
    }
}

fn status(object: &Object) -> Value {
    let family = object.meta().family();
    let error = |message: &Option<Text>| message.as_ref().map(|message| json!({ "message": message }));
    let nanoseconds = |at: Option<Timestamp>| at.and_then(|at| i64::try_from(at.as_nanosecond()).ok());
    match (object, family) {
        (Object::Snapshot(snapshot), _) => json!({
            family.pick("boundVolumeSnapshotContentName", "boundVolumeGroupSnapshotContentName"): snapshot.status.content,
            "readyToUse": snapshot.status.ready,
            "creationTime": snapshot.status.cut_at.map(time),
            "restoreSize": snapshot.status.size,
            "error": error(&snapshot.status.error),
            "volumeGroupSnapshotName": snapshot.status.group,
        }),
        (Object::Content(content), Family::Single) => json!({
            "snapshotHandle": content.status.handle,
            "readyToUse": content.status.ready,
            "creationTime": nanoseconds(content.status.cut_at),
            "restoreSize": content.status.size,
            "error": error(&content.status.error),
            "volumeGroupSnapshotHandle": content.status.group_handle,
        }),
        (Object::Content(content), Family::Group) => {
            let entry = |member: &Member| {
                let entry = json!({
                    "volumeHandle": member.volume,
                    "snapshotHandle": member.handle,
                    "creationTime": nanoseconds(member.cut_at),
                    "restoreSize": member.size,
                    "readyToUse": member.ready,
                });
                difference(&Value::Null, &entry)
            };
            json!({
                "volumeGroupSnapshotHandle": content.status.handle,
                "readyToUse": content.status.ready,
                "creationTime": content.status.cut_at.map(time),
                "error": error(&content.status.error),
                "volumeSnapshotInfoList": unless_empty(&content.status.members.iter().map(entry).collect::<Vec<_>>()),
            })
        }
        _ => json!({}),
    }
}
