//! Who manages which fields of an object.
//!
//! Whoever creates an object manages all of its fields, and every later server-side apply that changes one conflicts
//! with that. So the fields of a claim that we make go back to those who had them, or else to nobody.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::core::ObjectMeta;
use serde_json::json;

use crate::cluster::FIELD_MANAGER;

/// Ours on the claims that earlier releases made.
const EARLIER_NAME: &str = "kubectl-volumesnapshot";

fn entries(object: &ObjectMeta) -> impl Iterator<Item = ManagedFieldsEntry> {
    object.managed_fields.iter().flatten().map(|entry| ManagedFieldsEntry { time: None, ..entry.clone() })
}

pub fn name(entry: &ManagedFieldsEntry) -> &str {
    entry.manager.as_deref().unwrap_or_default()
}

fn is_ours(entry: &ManagedFieldsEntry) -> bool {
    [FIELD_MANAGER, EARLIER_NAME].contains(&name(entry))
}

/// The API server keeps one entry for each of these.
fn is_same(a: &ManagedFieldsEntry, b: &ManagedFieldsEntry) -> bool {
    (&a.manager, &a.operation, &a.subresource) == (&b.manager, &b.operation, &b.subresource)
}

/// The managers of a claim's metadata and spec, other than us.
pub fn others_of(claim: &ObjectMeta) -> Vec<ManagedFieldsEntry> {
    entries(claim).filter(|entry| !is_ours(entry) && entry.subresource.is_none()).collect()
}

pub fn has_spec_field(entry: &ManagedFieldsEntry, field: &str) -> bool {
    entry.fields_v1.as_ref().is_some_and(|FieldsV1(fields)| fields["f:spec"].get(format!("f:{field}")).is_some())
}

/// Whether it sends its fields again from a manifest. The control plane's controllers only update.
pub fn applies(entry: &ManagedFieldsEntry) -> bool {
    entry.operation.as_deref() == Some("Apply")
        || ["helm", "kubectl-client-side-apply", "argocd-controller"].contains(&name(entry))
}

/// Whether we manage fields of a claim that somebody's manifest may want to change.
pub fn is_managed_by_us(claim: &ObjectMeta) -> bool {
    entries(claim).any(|entry| is_ours(&entry) && has_spec_field(&entry, "resources"))
}

/// The `managedFields` of `claim` without us, and with those of `earlier` that have not come back by themselves.
pub fn handed_back(claim: &ObjectMeta, earlier: &[ManagedFieldsEntry]) -> Vec<ManagedFieldsEntry> {
    let (ours, mut all): (Vec<_>, Vec<_>) = entries(claim).partition(is_ours);
    all.extend(Vec::from_iter(earlier.iter().filter(|it| !all.iter().any(|other| is_same(it, other))).cloned()));
    // With no manager at all, the server gives every field to a made-up one at the next apply.
    if all.is_empty() {
        let fields_v1 = Some(FieldsV1(json!({"f:spec": {"f:dataSource": {}}})));
        all.extend(ours.into_iter().next().map(|ours| ManagedFieldsEntry { fields_v1, ..ours }));
    }
    all
}

fn pointer(path: &[&str]) -> String {
    ["spec"].iter().chain(path).map(|field| format!("/f:{field}")).collect()
}

/// Gives `entry` those of the fields at `paths` that `from` manages. Returns whether there were any.
fn copy_fields(from: &ManagedFieldsEntry, paths: &[&[&str]], entry: &mut ManagedFieldsEntry) -> bool {
    let manages = |path: &&&[&str]| from.fields_v1.as_ref().is_some_and(|it| it.0.pointer(&pointer(path)).is_some());
    let FieldsV1(fields) = entry.fields_v1.get_or_insert_default();
    let managed = Vec::from_iter(paths.iter().filter(manages));
    for path in &managed {
        *path.iter().fold(&mut fields["f:spec"], |parent, field| &mut parent[format!("f:{field}")]) = json!({});
    }
    !managed.is_empty()
}

/// The other managers of these fields of the spec, each with no field but those.
pub fn of_spec_fields(object: &ObjectMeta, paths: &[&[&str]]) -> Vec<ManagedFieldsEntry> {
    let narrowed = |whole: ManagedFieldsEntry| {
        let mut entry = ManagedFieldsEntry { fields_v1: None, ..whole.clone() };
        copy_fields(&whole, paths, &mut entry).then_some(entry)
    };
    entries(object).filter(|entry| !is_ours(entry)).filter_map(narrowed).collect()
}

/// The `managedFields` of `object` without us, and with what [`of_spec_fields`] returned before we changed those.
pub fn with_spec_fields_back(
    object: &ObjectMeta,
    paths: &[&[&str]],
    earlier: &[ManagedFieldsEntry],
) -> Vec<ManagedFieldsEntry> {
    let mut all = Vec::from_iter(object.managed_fields.iter().flatten().filter(|entry| !is_ours(entry)).cloned());
    for manager in earlier {
        match all.iter_mut().find(|entry| is_same(entry, manager)) {
            Some(entry) => _ = copy_fields(manager, paths, entry),
            None => all.push(manager.clone()),
        }
    }
    all
}
