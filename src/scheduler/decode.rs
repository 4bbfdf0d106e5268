//! Decodes an object so that a bad one fails no list and no watch.
//!
//! kube's `DeserializeGuard` does that too, but copies each object twice and keeps its managed fields, which for a
//! page of a list take more memory than the whole cache.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time};
use kube::Resource;
use kube::core::error_boundary::InvalidObject;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde_json::{Value, json};

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Parts", bound = "K: Resource + DeserializeOwned")]
pub struct Decoded<K> {
    pub object: Result<K, InvalidObject>,
    /// Its status could not be read, and was left out.
    pub lacks_status: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Parts {
    api_version: Option<Value>,
    kind: Option<Value>,
    metadata: Metadata,
    spec: Option<Value>,
    status: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    namespace: Option<String>,
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<String>>,
    owner_references: Option<Vec<OwnerReference>>,
}

impl From<Metadata> for ObjectMeta {
    fn from(it: Metadata) -> ObjectMeta {
        ObjectMeta {
            namespace: it.namespace,
            name: it.name,
            uid: it.uid,
            resource_version: it.resource_version,
            generation: it.generation,
            creation_timestamp: it.creation_timestamp,
            deletion_timestamp: it.deletion_timestamp,
            labels: it.labels,
            annotations: it.annotations,
            finalizers: it.finalizers,
            owner_references: it.owner_references,
            ..ObjectMeta::default()
        }
    }
}

impl<K: Resource + DeserializeOwned> From<Parts> for Decoded<K> {
    fn from(Parts { api_version, kind, metadata, spec, status }: Parts) -> Self {
        let empty = Some(json!({}));
        let decode = |status| {
            let fields = [
                ("apiVersion", &api_version),
                ("kind", &kind),
                ("metadata", &empty),
                ("spec", &spec),
                ("status", status),
            ];
            let present = fields.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
            K::deserialize(MapDeserializer::<_, serde_json::Error>::new(present))
        };
        let whole = decode(&status);
        let lacks_status = whole.is_err();
        let object = match whole.or_else(|_| decode(&None)) {
            Ok(mut object) => {
                *object.meta_mut() = metadata.into();
                Ok(object)
            }
            Err(error) => Err(InvalidObject { error: error.to_string(), metadata: metadata.into() }),
        };
        Decoded { object, lacks_status }
    }
}

impl<K: Resource> Resource for Decoded<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(of: &K::DynamicType) -> Cow<'_, str> {
        K::kind(of)
    }

    fn group(of: &K::DynamicType) -> Cow<'_, str> {
        K::group(of)
    }

    fn version(of: &K::DynamicType) -> Cow<'_, str> {
        K::version(of)
    }

    fn plural(of: &K::DynamicType) -> Cow<'_, str> {
        K::plural(of)
    }

    fn meta(&self) -> &ObjectMeta {
        self.object.as_ref().map_or_else(|invalid| &invalid.metadata, K::meta)
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.object.as_mut().map_or_else(|invalid| &mut invalid.metadata, K::meta_mut)
    }
}
