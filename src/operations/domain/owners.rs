//! The owners of an object. The garbage collector deletes an object whose owners are all gone.

pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference as Owner;
use kube::core::{DynamicObject, GroupVersionKind, ObjectMeta};
use kube::discovery::{self, Scope};

use crate::cluster::{Cluster, Error, ObjectExt};
use snapshot_core::api::text::{is_dns_label, is_dns_subdomain};

pub fn all_of(object: &ObjectMeta) -> &[Owner] {
    object.owner_references.as_deref().unwrap_or_default()
}

pub fn controller(object: &ObjectMeta) -> Option<&Owner> {
    all_of(object).iter().find(|owner| owner.controller == Some(true))
}

/// As in `StatefulSet db`.
pub fn title(owner: &Owner) -> String {
    format!("{} {}", owner.kind, owner.name)
}

/// Whether this very object exists now, and is not being deleted. `namespace` is that of what it owns.
pub async fn is_alive(cluster: &Cluster, owner: &Owner, namespace: &str) -> Result<bool, Error> {
    let (group, version) = owner.api_version.split_once('/').unwrap_or(("", &owner.api_version));
    if !is_dns_label(version) || !(group.is_empty() || is_dns_subdomain(group)) {
        return Ok(false);
    }
    let read = async {
        let kind = GroupVersionKind::gvk(group, version, &owner.kind);
        let (resource, capabilities) = match discovery::pinned_kind(cluster.client(), &kind).await {
            Err(kube::Error::Discovery(_)) => return Ok(None),
            outcome => outcome.map_err(|error| cluster.error(error))?,
        };
        let namespace = if capabilities.scope == Scope::Namespaced { namespace } else { "" };
        cluster.api_with::<DynamicObject>(&resource, namespace).get(&owner.name).await
    };
    match read.await {
        Ok(found) => Ok(found.is_some_and(|found| found.uid() == owner.uid && !found.is_terminating())),
        Err(Error::Missing(_) | Error::Unserved(_)) => Ok(false),
        Err(error) => Err(error),
    }
}
