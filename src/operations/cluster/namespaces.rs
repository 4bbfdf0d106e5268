//! Whether a namespace exists, and can still take new objects.

use k8s_openapi::api::core::v1::Namespace;

use super::{Cluster, ObjectExt, Result, if_allowed};
use crate::support::name;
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
        Ok(if_allowed(self.api::<Namespace>("").get(name).await)?.map(|found| match found {
            Some(found) if found.is_terminating() => NamespaceState::Terminating,
            Some(_) => NamespaceState::Active,
            None => NamespaceState::Gone,
        }))
    }

    /// What to say if the user's namespace is known not to exist. A list in a mistyped one is merely empty.
    pub async fn namespace_absence(&self) -> Result<Option<String>> {
        let typed = &self.namespace;
        if self.namespace_state(typed).await? != Some(NamespaceState::Gone) {
            return Ok(None);
        }
        let hint = if_allowed(self.api::<Namespace>("").names().await)?.map(|names| name::suggestion(typed, &names));
        Ok(Some(format!("Namespace \"{typed}\" not found.{}", hint.unwrap_or_default())))
    }
}
