//! Whether a namespace can still take new objects.

use super::{Cluster, Error, NAMESPACES, Result, if_allowed};
use snapshot_core::api::text::is_dns_label;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NamespaceState {
    Active,
    Terminating,
    Gone,
}

impl Cluster {
    /// None if the user may not know.
    pub async fn namespace_state(&self, name: &str) -> Result<Option<NamespaceState>> {
        if !is_dns_label(name) {
            return Ok(Some(NamespaceState::Gone));
        }
        if_allowed(match self.get(&format!("{NAMESPACES}/{name}")).await {
            Ok(found) if found["metadata"]["deletionTimestamp"].is_null() => Ok(NamespaceState::Active),
            Ok(_) => Ok(NamespaceState::Terminating),
            Err(Error::Missing(_)) => Ok(NamespaceState::Gone),
            Err(error) => Err(error),
        })
    }
}
