//! Requests about any resource, as JSON.

use connection::{Request, Verb};
use http::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt};

use super::{Cluster, Error, FIELD_MANAGER, Result, Selector};
use crate::cluster::object::ObjectMeta;
use snapshot_core::api::GroupApiVersion;
use snapshot_core::api::text::{is_dns_label, is_dns_subdomain};

const LONGEST_LINE: u64 = 4096;

/// The root of an API version, and a plural.
#[derive(Clone, Copy, Debug)]
pub struct Resource(pub &'static str, pub &'static str);

pub const CLAIMS: Resource = Resource("/api/v1", "persistentvolumeclaims");
pub const VOLUMES: Resource = Resource("/api/v1", "persistentvolumes");
pub const CLASSES: Resource = Resource("/apis/storage.k8s.io/v1", "storageclasses");
pub const SNAPSHOTS: Resource = Resource("/apis/snapshot.storage.k8s.io/v1", "volumesnapshots");
pub const CONTENTS: Resource = Resource("/apis/snapshot.storage.k8s.io/v1", "volumesnapshotcontents");
pub const PODS: Resource = Resource("/api/v1", "pods");

impl Resource {
    pub fn groups(version: GroupApiVersion) -> Resource {
        let root = match version {
            GroupApiVersion::V1 => "/apis/groupsnapshot.storage.k8s.io/v1",
            GroupApiVersion::V1Beta2 => "/apis/groupsnapshot.storage.k8s.io/v1beta2",
        };
        Resource(root, "volumegroupsnapshots")
    }
}

/// The objects of a resource in a namespace or, if that is empty, in none or in all.
pub struct Objects<'a> {
    cluster: &'a Cluster,
    resource: Resource,
    namespace: &'a str,
    is_dry_run: bool,
}

impl Cluster {
    pub fn of<'a>(&'a self, resource: Resource, namespace: &'a str) -> Objects<'a> {
        Objects { cluster: self, resource, namespace, is_dry_run: false }
    }
}

impl Objects<'_> {
    /// The server checks the writes, with RBAC, quota and webhooks, and stores nothing.
    pub fn dry_run(self) -> Self {
        Objects { is_dry_run: true, ..self }
    }

    /// Names come from annotations and specs too, and must not steer a request.
    fn path(&self, name: Option<&str>) -> Result<String> {
        let Resource(root, plural) = self.resource;
        let collection = match self.namespace {
            "" => format!("{root}/{plural}"),
            namespace if is_dns_label(namespace) => format!("{root}/namespaces/{namespace}/{plural}"),
            namespace => return Err(Error::Missing(format!("no namespace can be named {namespace:?}"))),
        };
        match name {
            None => Ok(collection),
            Some(name) if is_dns_subdomain(name) => Ok(format!("{collection}/{name}")),
            Some(name) => Err(Error::Missing(format!("no {plural} can be named {name:?}"))),
        }
    }

    async fn write(&self, method: Method, name: Option<&str>, body: &Value) -> Result<Value> {
        let query = if self.is_dry_run { "&dryRun=All" } else { "" };
        let path = format!("{}?fieldManager={FIELD_MANAGER}{query}", self.path(name)?);
        self.cluster.send(method, &path, Some(body)).await
    }

    pub async fn get(&self, name: &str) -> Result<Option<Value>> {
        self.read(name).await
    }

    pub async fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        match async { self.cluster.read(&self.path(Some(name))?).await }.await {
            Err(Error::Missing(_)) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// An empty selector matches all.
    pub async fn list(&self, selector: &str) -> Result<Vec<Value>> {
        self.read_all(selector).await
    }

    pub async fn read_all<T: DeserializeOwned>(&self, selector: &str) -> Result<Vec<T>> {
        self.cluster.list(&self.path(None)?, Selector::labels(selector)).await
    }

    /// Returns it as admission has left it.
    pub async fn create(&self, manifest: &Value) -> Result<Value> {
        self.write(Method::POST, None, manifest).await
    }

    /// One that exists already is no error, so that it can be repeated.
    pub async fn ensure(&self, manifest: &Value) -> Result<()> {
        match self.create(manifest).await {
            Err(Error::Exists(_)) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// A JSON merge patch.
    pub async fn patch(&self, name: &str, patch: &Value) -> Result<()> {
        self.write(Method::PATCH, Some(name), patch).await.map(drop)
    }

    /// Only if the object is still exactly as `seen`.
    pub async fn patch_seen(&self, seen: &Value, mut patch: Value) -> Result<()> {
        patch["metadata"]["resourceVersion"] = seen["metadata"]["resourceVersion"].clone();
        self.patch(seen["metadata"]["name"].as_str().unwrap_or_default(), &patch).await
    }

    /// Only if the object is still exactly as `seen`. One that is gone is no error.
    pub async fn delete(&self, seen: &Value) -> Result<()> {
        let metadata = &seen["metadata"];
        let options = json!({
            "preconditions": {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]},
            "dryRun": Vec::from_iter(self.is_dry_run.then_some("All")),
        });
        match self.write(Method::DELETE, Some(metadata["name"].as_str().unwrap_or_default()), &options).await {
            Err(Error::Missing(_)) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// As [`Self::patch_seen`].
    pub async fn patch_exact(&self, seen: &ObjectMeta, patch: Value) -> Result<()> {
        self.patch_seen(&identity(seen), patch).await
    }

    /// As [`Self::delete`].
    pub async fn delete_exact(&self, seen: &ObjectMeta) -> Result<()> {
        self.delete(&identity(seen)).await
    }

    /// Hands over each line that a pod's container prints, until it ends.
    pub async fn follow_log(&self, name: &str, container: &str, mut on_line: impl FnMut(&str)) -> anyhow::Result<()> {
        let path = format!("{}/log?follow=true&container={container}", self.path(Some(name))?);
        let request = Request::new(Verb::Get, "", path).timeout(connection::LONGEST);
        let (mut log, mut line) = (self.cluster.old_client.stream(request).await?, Vec::new());
        while (&mut log).take(LONGEST_LINE).read_until(b'\n', &mut line).await? > 0 {
            on_line(String::from_utf8_lossy(&line).trim_end());
            line.clear();
        }
        Ok(())
    }
}

fn identity(object: &ObjectMeta) -> Value {
    json!({"metadata": {"name": object.name, "uid": object.uid, "resourceVersion": object.resource_version}})
}
