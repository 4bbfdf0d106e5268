//! The API server, with the user's own credentials.

mod access;
mod error;
mod events;
pub mod exec;
pub mod manifest;
mod metadata;
mod namespaces;
mod objects;
mod selector;
pub mod storage;

use std::cell::OnceCell;
use std::sync::Arc;

use api::{GroupVersion, VolumeSnapshot, VolumeSnapshotClass, VolumeSnapshotContent};
use api::{VolumeGroupSnapshot, VolumeGroupSnapshotClass, VolumeGroupSnapshotContent};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::value::RawValue;

pub use access::Access;
use error::Result;
pub use error::{Error, if_allowed, if_there};
pub use events::Event;
pub use metadata::ObjectExt;
pub use namespaces::NamespaceState;
pub use objects::Objects;
pub use selector::Selector;

use crate::support::name;
use snapshot_core::api::{Family, GroupApiVersion, Id, Kind, Scope, Text, Timestamp};
use snapshot_core::drivers::VolumeApi;

/// Flux takes over the fields of every manager whose name starts with `kubectl`, and then removes them.
pub const FIELD_MANAGER: &str = "volumesnapshot-plugin";

pub struct Cluster {
    pub namespace: Text,
    server: String,
    flags: String,
    client: kube::Client,
    page: Option<u32>,
    groups: OnceCell<Option<GroupApiVersion>>,
    replies: Arc<access::Replies>,
}

impl Cluster {
    /// By the server's clock, which wrote the times that this is compared with. It is up to a second behind.
    pub fn now(&self) -> Timestamp {
        self.replies.server_time()
    }

    /// `command` with the flags that keep it on this cluster when it is pasted. Every command that we print passes here.
    pub fn aim(&self, command: &str) -> String {
        format!("{command}{}", self.flags)
    }

    /// For discovery. Pass its errors through [`Self::error`].
    pub(crate) fn client(&self) -> &kube::Client {
        &self.client
    }

    pub fn id(&self, kind: Kind, name: &str) -> Id {
        if matches!(kind, Kind::Snapshot(_) | Kind::Claim) {
            kind.within(&self.namespace, name)
        } else {
            kind.named(name)
        }
    }

    /// Fails with [`Error::Unserved`] if the server lacks this group and version. Every user may ask.
    pub async fn discover(&self, api_version: &str) -> Result<()> {
        self.client.list_api_group_resources(api_version).await.map(drop).map_err(|error| self.error(error))
    }

    /// The version in which the group API is served, if it is one that we speak.
    pub async fn groups(&self) -> Result<Option<GroupApiVersion>> {
        if let Some(known) = self.groups.get() {
            return Ok(*known);
        }
        let mut served = None;
        for version in [GroupApiVersion::V1, GroupApiVersion::V1Beta2] {
            let api_version = Kind::Snapshot(Family::Group).api_version(version);
            if served.is_none() && if_there(self.discover(api_version).await)?.is_some() {
                served = Some(version);
            }
        }
        Ok(*self.groups.get_or_init(|| served))
    }

    pub async fn group_version(&self) -> Result<GroupVersion> {
        match self.groups().await? {
            Some(GroupApiVersion::V1) => Ok(GroupVersion::V1),
            Some(GroupApiVersion::V1Beta2) => Ok(GroupVersion::V1Beta2),
            None => Err(Error::Unserved("group snapshots in v1 or v1beta2".into())),
        }
    }

    /// As [`Self::api`], for a kind of the group API.
    pub async fn group_api<K>(&self, namespace: &str) -> Result<Objects<'_, K>>
    where
        K: kube::Resource<DynamicType = GroupVersion, Scope: objects::Scope>,
    {
        Ok(self.api_with(&self.group_version().await?, namespace))
    }

    /// As [`Self::api`], for a kind that is chosen at run time.
    pub async fn of_kind(&self, kind: Kind, namespace: &str) -> Result<Objects<'_, DynamicObject>> {
        use Family::{Group, Single};
        let resource = match kind {
            Kind::Snapshot(Single) => ApiResource::erase::<VolumeSnapshot>(&()),
            Kind::Content(Single) => ApiResource::erase::<VolumeSnapshotContent>(&()),
            Kind::Class(Single) => ApiResource::erase::<VolumeSnapshotClass>(&()),
            Kind::Snapshot(Group) => ApiResource::erase::<VolumeGroupSnapshot>(&self.group_version().await?),
            Kind::Content(Group) => ApiResource::erase::<VolumeGroupSnapshotContent>(&self.group_version().await?),
            Kind::Class(Group) => ApiResource::erase::<VolumeGroupSnapshotClass>(&self.group_version().await?),
            Kind::Claim => ApiResource::erase::<PersistentVolumeClaim>(&()),
            Kind::Volume => ApiResource::erase::<PersistentVolume>(&()),
            Kind::Node => ApiResource::erase::<Node>(&()),
        };
        let is_namespaced = matches!(kind, Kind::Snapshot(_) | Kind::Claim);
        Ok(self.api_with(&resource, if is_namespaced { namespace } else { "" }))
    }

    /// Unparsed, which takes a fraction of the memory.
    pub async fn raw(&self, scope: &Scope, selector: impl Into<Selector>) -> Result<Vec<Box<RawValue>>> {
        self.of_kind(scope.kind, &scope.namespace).await?.list_as(selector).await
    }

    /// A driver's own objects for its volumes, in all namespaces.
    pub fn backend_volumes(&self, VolumeApi { group, version, resource }: &VolumeApi) -> Objects<'_, DynamicObject> {
        self.api_with(
            &ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, "Volume"), resource),
            "",
        )
    }

    /// None if it does not exist.
    pub async fn find(&self, id: &Id) -> Result<Option<DynamicObject>> {
        if matches!(id.kind, Kind::Snapshot(_) | Kind::Claim) && id.namespace.is_empty() {
            return Ok(None);
        }
        self.of_kind(id.kind, &id.namespace).await?.get(&id.name).await
    }

    /// Says that the object does not exist, and what does.
    pub async fn not_found(&self, id: &Id) -> String {
        let names = async { self.of_kind(id.kind, &id.namespace).await?.names().await }.await;
        let hint = names.map(|names| name::suggestion(&id.name, &names));
        let place = if id.namespace.is_empty() { String::new() } else { format!(" in namespace {}", id.namespace) };
        format!("{} \"{}\" not found{place}.{}", id.kind.name(), id.name, hint.unwrap_or_default())
    }
}
