//! Requests about the objects of one kind: kube's `Api`, with the user's page size and errors in the user's terms.

use std::fmt::Debug;

use futures::{AsyncBufReadExt, AsyncReadExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams, LogParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::{ApiResource, ClusterResourceScope, DynamicObject, DynamicResourceScope, NamespaceResourceScope};
use kube::core::{ObjectList, ObjectMeta, Request};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Cluster, Error, FIELD_MANAGER, Result, Selector};
use snapshot_core::api::text::{is_dns_label, is_dns_subdomain};

const LONGEST_LOG_LINE: u64 = 4096;

/// The objects of a kind in one namespace or, if that is empty, everywhere.
pub struct Objects<'a, K> {
    cluster: &'a Cluster,
    api: Api<K>,
    resource: ApiResource,
    is_dry_run: bool,
}

/// Lets one function serve the kinds that have namespaces and those that have none.
pub trait Scope: Sized {
    fn narrow<K: Resource<Scope = Self>>(api: Api<K>, namespace: &str) -> Api<K>;
}

impl Scope for ClusterResourceScope {
    fn narrow<K: Resource<Scope = Self>>(api: Api<K>, _: &str) -> Api<K> {
        api
    }
}

impl Scope for NamespaceResourceScope {
    fn narrow<K: Resource<Scope = Self>>(api: Api<K>, namespace: &str) -> Api<K> {
        api.constrain(namespace)
    }
}

impl Scope for DynamicResourceScope {
    fn narrow<K: Resource<Scope = Self>>(api: Api<K>, namespace: &str) -> Api<K> {
        api.constrain(namespace)
    }
}

impl Cluster {
    pub fn api<K: Resource<DynamicType = (), Scope: Scope>>(&self, namespace: &str) -> Objects<'_, K> {
        self.api_with(&(), namespace)
    }

    pub fn api_with<K: Resource<Scope: Scope>>(&self, kind: &K::DynamicType, namespace: &str) -> Objects<'_, K> {
        let api = K::Scope::narrow(Api::all_with(Client::clone(&self.client), kind), namespace);
        Objects { cluster: self, api, resource: ApiResource::erase::<K>(kind), is_dry_run: false }
    }
}

impl<'a, K: Resource + Clone + Debug + DeserializeOwned> Objects<'a, K> {
    /// The server checks the writes, with RBAC, quota and webhooks, and stores nothing.
    pub fn dry_run(self) -> Self {
        self.dry_run_if(true)
    }

    pub fn dry_run_if(self, is_dry_run: bool) -> Self {
        Objects { is_dry_run, ..self }
    }

    /// The same objects with every field, as a round trip or `-o json` needs them.
    pub fn untyped(self) -> Objects<'a, DynamicObject> {
        self.cluster.api_with(&self.resource, self.api.namespace().unwrap_or_default()).dry_run_if(self.is_dry_run)
    }

    /// For subresources. Pass its errors through [`Cluster::error`].
    pub fn kube(&self) -> &Api<K> {
        &self.api
    }

    /// None only if the server says that this object does not exist.
    pub async fn get(&self, name: &str) -> Result<Option<K>> {
        match self.send(Some(name), self.api.get(name)).await {
            Err(Error::Missing(_)) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Without their managed fields, which would take most of the memory.
    pub async fn list(&self, selector: impl Into<Selector>) -> Result<Vec<K>> {
        let mut all = Vec::new();
        let keep = |mut object: K| {
            object.meta_mut().managed_fields = None;
            all.push(object);
        };
        self.for_each(selector, keep).await?;
        Ok(all)
    }

    /// As another type: a part of each object, or its unparsed text.
    pub async fn list_as<T: Clone + DeserializeOwned>(&self, selector: impl Into<Selector>) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.for_each(selector, |item| all.push(item)).await?;
        Ok(all)
    }

    /// Holds one page at a time.
    pub async fn for_each<T: Clone + DeserializeOwned>(
        &self,
        selector: impl Into<Selector>,
        mut take: impl FnMut(T),
    ) -> Result<()> {
        let Selector { labels: label_selector, fields: field_selector } = selector.into();
        let mut params = ListParams { label_selector, field_selector, limit: self.cluster.page, ..Default::default() };
        loop {
            // `Api::list` can decode a page only as `K`.
            let request = Request::new(self.api.resource_url()).list(&params).map_err(kube::Error::BuildRequest);
            let page: ObjectList<T> = self.send(None, async { self.cluster.client.request(request?).await }).await?;
            page.items.into_iter().for_each(&mut take);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    pub async fn names(&self) -> Result<Vec<String>> {
        #[derive(Clone, Deserialize)]
        struct Named {
            metadata: Name,
        }
        #[derive(Clone, Deserialize)]
        struct Name {
            name: String,
        }
        Ok(self.list_as::<Named>("").await?.into_iter().map(|item| item.metadata.name).collect())
    }

    /// Fails as a list would, and reads one object at most.
    pub async fn probe(&self) -> Result<()> {
        self.send(None, self.api.list_metadata(&ListParams::default().limit(1))).await.map(drop)
    }

    /// Returns it as admission has left it.
    pub async fn create(&self, object: &K) -> Result<K>
    where
        K: Serialize,
    {
        let params = PostParams { dry_run: self.is_dry_run, field_manager: Some(FIELD_MANAGER.into()) };
        self.send(None, self.api.create(&params, object)).await.map_err(Error::of_write)
    }

    /// One that exists already is no error, so that it can be repeated.
    pub async fn ensure(&self, object: &K) -> Result<()>
    where
        K: Serialize,
    {
        match self.create(object).await {
            Err(Error::Exists(_)) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// A JSON merge patch.
    pub async fn patch(&self, name: &str, patch: &(impl Serialize + Debug)) -> Result<K> {
        let field_manager = Some(FIELD_MANAGER.into());
        let params = PatchParams { dry_run: self.is_dry_run, field_manager, ..PatchParams::default() };
        self.send(Some(name), self.api.patch(name, &params, &Patch::Merge(patch))).await.map_err(Error::of_write)
    }

    /// Merges `status` into the object's.
    pub async fn patch_status(&self, name: &str, status: &Value) -> Result<K> {
        let field_manager = Some(FIELD_MANAGER.into());
        let params = PatchParams { dry_run: self.is_dry_run, field_manager, ..PatchParams::default() };
        let patch = Patch::Merge(serde_json::json!({"status": status}));
        self.send(Some(name), self.api.patch_status(name, &params, &patch)).await.map_err(Error::of_write)
    }

    /// Only if the object is still exactly as `seen`.
    pub async fn patch_seen(&self, seen: &ObjectMeta, mut patch: Value) -> Result<K> {
        patch["metadata"]["resourceVersion"] = version_of(seen)?.into();
        self.patch(seen.name.as_deref().unwrap_or_default(), &patch).await
    }

    /// Only if the object is still exactly as `seen`. One that is gone is no error.
    pub async fn delete(&self, seen: &ObjectMeta) -> Result<()> {
        let preconditions = Some(Preconditions { uid: seen.uid.clone(), resource_version: Some(version_of(seen)?) });
        let params = DeleteParams { dry_run: self.is_dry_run, preconditions, ..DeleteParams::default() };
        let name = seen.name.as_deref().unwrap_or_default();
        match self.send(Some(name), self.api.delete(name, &params)).await {
            Err(Error::Missing(_)) => Ok(()),
            outcome => outcome.map(drop).map_err(Error::of_write),
        }
    }

    /// Has the server check that the user may delete it, and deletes nothing.
    pub async fn try_delete(&self, name: &str) -> Result<()> {
        match self.send(Some(name), self.api.delete(name, &DeleteParams::default().dry_run())).await {
            Err(Error::Missing(_)) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// Names come from annotations and specs too, so one that no object can have is not sent.
    async fn send<T>(&self, name: Option<&str>, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let ApiResource { plural, api_version, .. } = &self.resource;
        if let Some(namespace) = self.api.namespace().filter(|namespace| !is_dns_label(namespace)) {
            return Err(Error::Missing(format!("no namespace can be named {namespace:?}")));
        }
        if let Some(name) = name.filter(|name| !is_dns_subdomain(name)) {
            return Err(Error::Missing(format!("no {plural} can be named {name:?}")));
        }
        request.await.map_err(|error| match self.cluster.error(error) {
            Error::Unserved(_) => Error::Unserved(format!("{plural} in {api_version}")),
            error => error,
        })
    }
}

/// Without a version, a write would have no precondition.
fn version_of(seen: &ObjectMeta) -> Result<String> {
    let version = seen.resource_version.clone().filter(|version| !version.is_empty());
    version.ok_or_else(|| Error::Other("the API server sent an object without a resourceVersion".into()))
}

impl Objects<'_, Pod> {
    /// Hands over each line that a container prints, until it ends.
    pub async fn follow_log(&self, name: &str, container: &str, mut on_line: impl FnMut(&[u8])) -> anyhow::Result<()> {
        let params = LogParams { container: Some(container.into()), follow: true, ..LogParams::default() };
        let mut log = std::pin::pin!(self.send(Some(name), self.api.log_stream(name, &params)).await?);
        let mut line = Vec::new();
        while (&mut log).take(LONGEST_LOG_LINE).read_until(b'\n', &mut line).await? > 0 {
            on_line(&line);
            line.clear();
        }
        Ok(())
    }
}
