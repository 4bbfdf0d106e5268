//! Tells a mistyped namespace from an empty one.

use anyhow::Result;

use crate::cluster::{Cluster, NAMESPACES, NamespaceState, if_allowed};
use crate::support::name;

/// What to say if the cluster's namespace is known not to exist.
pub async fn absence(cluster: &Cluster) -> Result<Option<String>> {
    let typed = &cluster.namespace;
    if cluster.namespace_state(typed).await? != Some(NamespaceState::Gone) {
        return Ok(None);
    }
    let names = if_allowed(cluster.names_at(NAMESPACES).await)?;
    let hint = names.map(|names| name::suggestion(typed, &Vec::from_iter(names.iter().map(String::as_str))));
    Ok(Some(format!("Namespace \"{typed}\" not found.{}", hint.unwrap_or_default())))
}
