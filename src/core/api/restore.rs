//! The one rule for "is this snapshot being restored", as far as Kubernetes' own objects tell. The controller holds a
//! deletion by it, and retention spares a snapshot by it. For the copy that may follow, see [`crate::drivers::Copies`].

use serde::Deserialize;

use super::decode::non_empty;
use super::{Family, Id, Kind, Text, names};

/// The fields of a claim's spec that name its source.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sources {
    pub data_source: Option<DataSource>,
    pub data_source_ref: Option<DataSource>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DataSource {
    api_group: Option<String>,
    kind: String,
    namespace: Option<Text>,
    name: Text,
}

impl Sources {
    /// The snapshot that a claim with these sources still needs. `role` is its label [`names::ROLE`].
    ///
    /// A scratch claim needs it even when bound. The command that made it has yet to see the data, and the backend's
    /// copy may be hidden from whoever deletes the snapshot.
    pub fn needed(&self, namespace: &Text, phase: &str, role: Option<&str>) -> Option<Id> {
        let kind = Kind::Snapshot(Family::Single);
        let from = self.data_source_ref.as_ref().or(self.data_source.as_ref())?;
        let is_snapshot =
            from.kind == kind.name() && from.api_group.as_deref() == Some(Family::Single.names().api_group);
        let is_over = matches!(phase, "Bound" | "Lost") && role != Some(names::SCRATCH_ROLE);
        (is_snapshot && !is_over)
            .then(|| kind.within(non_empty(from.namespace.clone()).as_ref().unwrap_or(namespace), from.name.clone()))
    }
}

/// Whether the provisioner says that it is restoring the snapshot with these finalizers. The first of several restores
/// to end takes that back, so ask [`Sources::needed`] of every claim too.
pub fn is_provisioning(finalizers: &[impl AsRef<str>]) -> bool {
    finalizers.iter().any(|finalizer| finalizer.as_ref() == names::PROVISIONER_RESTORING)
}
