//! Where the API serves the kinds that we keep records of.

use kube::Resource;
use kube::core::{ApiResource, DynamicObject, Request};

use snapshot_core::api::{GroupApiVersion, Scope};
use snapshot_core::drivers::VolumeApi;

pub fn of(scope: &Scope, groups: GroupApiVersion) -> Request {
    at(scope.kind.api_version(groups), scope.kind.resource(), Some(&*scope.namespace).filter(|name| !name.is_empty()))
}

/// A driver's own volumes, in all namespaces.
pub fn of_volumes(api: &VolumeApi) -> Request {
    at(&format!("{}/{}", api.group, api.version), api.resource, None)
}

fn at(api_version: &str, plural: &str, namespace: Option<&str>) -> Request {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let [group, version, api_version, kind, plural] = [group, version, api_version, "", plural].map(String::from);
    Request::new(DynamicObject::url_path(&ApiResource { group, version, api_version, kind, plural }, namespace))
}
