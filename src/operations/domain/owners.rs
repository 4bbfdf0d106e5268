//! The owners of an object. The garbage collector deletes an object whose owners are all gone.

use serde::{Deserialize, Serialize};

use crate::cluster::object::Object;
use crate::cluster::{Cluster, Error};
use snapshot_core::api::text::{is_dns_label, is_dns_subdomain};

/// An entry of `metadata.ownerReferences`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

#[derive(Deserialize)]
struct Discovery {
    resources: Vec<Served>,
}

#[derive(Deserialize)]
struct Served {
    name: String,
    kind: String,
    namespaced: bool,
}

impl Owner {
    pub fn all_of(object: &serde_json::Value) -> Vec<Owner> {
        Vec::deserialize(&object["metadata"]["ownerReferences"]).unwrap_or_default()
    }

    pub fn is_controller(&self) -> bool {
        self.controller == Some(true)
    }

    /// Whether this very object exists now, and is not being deleted. `namespace` is that of what it owns.
    pub async fn is_alive(&self, cluster: &Cluster, namespace: &str) -> Result<bool, Error> {
        let root = match self.api_version.split_once('/') {
            Some((group, version)) if is_dns_subdomain(group) && is_dns_label(version) => "/apis",
            None if is_dns_label(&self.api_version) => "/api",
            _ => return Ok(false),
        };
        let root = format!("{root}/{}", self.api_version);
        let read = async {
            let Discovery { resources } = cluster.read(&root).await?;
            let served = resources.iter().find(|served| served.kind == self.kind && !served.name.contains('/'));
            let served = served.ok_or_else(|| Error::Unserved(self.kind.clone()))?;
            let scope = if served.namespaced { format!("/namespaces/{namespace}") } else { String::new() };
            let name = String::from_iter(form_urlencoded::byte_serialize(self.name.as_bytes()));
            cluster.read::<Object>(&format!("{root}{scope}/{}/{name}", served.name)).await
        };
        match read.await {
            Ok(found) => Ok(found.metadata.uid == self.uid && !found.is_terminating()),
            Err(Error::Missing(_) | Error::Unserved(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

impl std::fmt::Display for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}
