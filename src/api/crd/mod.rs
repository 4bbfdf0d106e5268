//! Wraps schemas into CustomResourceDefinitions.

pub mod rules;
pub mod schema;
#[cfg(test)]
mod tests;

use std::any::TypeId;

use kube::core::{NamespaceResourceScope, Resource};
use schemars::{
    JsonSchema, Schema,
    transform::{RecursiveTransform, Transform},
};
use serde_json::{Value, json};

use crate::snapshots;
use schema::{Era, VALIDATIONS};

/// A column of `kubectl get`: heading, type and JSON path.
pub type Column = (&'static str, &'static str, &'static str);

/// What a definition says beside the schema and the names that a client needs.
pub struct Definition {
    pub short_names: &'static [&'static str],
    /// The pull request in which Kubernetes approved the API. A group under `k8s.io` is refused without one.
    pub approval: u32,
    pub columns: &'static [Column],
}

impl Definition {
    pub fn define<T: JsonSchema + Resource<Scope: 'static>>(&self, version: &T::DynamicType) -> Value {
        let (group, kind, plural) = (T::group(version), T::kind(version), T::plural(version));
        let is_namespaced = TypeId::of::<T::Scope>() == TypeId::of::<NamespaceResourceScope>();
        let approval = format!("https://github.com/kubernetes-csi/external-snapshotter/pull/{}", self.approval);
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {
                "name": format!("{plural}.{group}"),
                "labels": { "app.kubernetes.io/version": env!("CARGO_PKG_VERSION") },
                "annotations": {
                    "api-approved.kubernetes.io": approval,
                    // Deleting a definition deletes its objects, and so their snapshots on the backend.
                    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
                    "helm.sh/resource-policy": "keep",
                    "kustomize.toolkit.fluxcd.io/prune": "disabled",
                },
            },
            "spec": {
                "group": group,
                "names": {
                    "kind": kind,
                    "listKind": format!("{kind}List"),
                    "plural": plural,
                    "singular": kind.to_lowercase(),
                    "shortNames": self.short_names,
                },
                "scope": if is_namespaced { "Namespaced" } else { "Cluster" },
                "versions": self.versions::<T>(&group),
            },
        })
    }

    fn versions<T: JsonSchema>(&self, group: &str) -> Vec<Value> {
        let (old, new) = (schema::of::<T>(Era::V1beta1), schema::of::<T>(Era::Later));
        match group {
            // `v1beta1` is not served, but an old cluster lists it in `status.storedVersions`, and the API server
            // refuses a definition that drops a version named there.
            snapshots::API_GROUP => {
                let kind = T::schema_name();
                let mut retired = self.version("v1beta1", &without_rules(old), false);
                retired["served"] = false.into();
                retired["deprecated"] = true.into();
                retired["deprecationWarning"] =
                    format!("{group}/v1beta1 {kind} is deprecated; use {group}/v1 {kind}").into();
                vec![self.version("v1", &new, true), retired]
            }
            _ => {
                let mut deprecated = self.version("v1beta1", &old, false);
                deprecated["deprecated"] = true.into();
                vec![self.version("v1", &new, false), deprecated, self.version("v1beta2", &new, true)]
            }
        }
    }

    fn version(&self, name: &str, schema: &Schema, storage: bool) -> Value {
        let columns = self.columns.iter().chain(&[("Age", "date", ".metadata.creationTimestamp")]);
        let columns = columns.map(|(name, kind, path)| json!({ "name": name, "type": kind, "jsonPath": path }));
        let has_status = schema.pointer("/properties/status").is_some();
        json!({
            "name": name,
            "served": true,
            "storage": storage,
            "schema": { "openAPIV3Schema": schema },
            "subresources": if has_status { json!({ "status": {} }) } else { json!({}) },
            "additionalPrinterColumns": columns.collect::<Vec<_>>(),
        })
    }
}

/// The retired snapshot version predates validation rules. Nobody can read its descriptions either.
fn without_rules(mut schema: Schema) -> Schema {
    RecursiveTransform(|schema: &mut Schema| {
        for key in [VALIDATIONS, "x-kubernetes-map-type", "description"] {
            schema.remove(key);
        }
    })
    .transform(&mut schema);
    if let Some(Value::Object(fields)) = schema.get_mut("properties") {
        fields.remove("metadata");
    }
    schema
}
