//! The kinds that tests handle, and their URL paths.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
}

const SNAPSHOTS: &str = "snapshot.storage.k8s.io/v1";
const GROUPS: &str = "groupsnapshot.storage.k8s.io/v1";

pub const SNAPSHOT: Kind = Kind::new(SNAPSHOTS, "VolumeSnapshot");
pub const CONTENT: Kind = Kind::new(SNAPSHOTS, "VolumeSnapshotContent");
pub const CLASS: Kind = Kind::new(SNAPSHOTS, "VolumeSnapshotClass");
pub const GROUP: Kind = Kind::new(GROUPS, "VolumeGroupSnapshot");
pub const GROUP_CONTENT: Kind = Kind::new(GROUPS, "VolumeGroupSnapshotContent");
pub const GROUP_CLASS: Kind = Kind::new(GROUPS, "VolumeGroupSnapshotClass");
pub const SCHEDULE: Kind = Kind::new("snapshot-controller.io/v1", "SnapshotSchedule");
pub const CLUSTER_SCHEDULE: Kind = Kind::new("snapshot-controller.io/v1", "ClusterSnapshotSchedule");
pub const PVC: Kind = Kind::new("v1", "PersistentVolumeClaim");
pub const PV: Kind = Kind::new("v1", "PersistentVolume");
pub const EVENT: Kind = Kind::new("v1", "Event");
pub const NAMESPACE: Kind = Kind::new("v1", "Namespace");
pub const NODE: Kind = Kind::new("v1", "Node");
pub const SECRET: Kind = Kind::new("v1", "Secret");
pub const SERVICE_ACCOUNT: Kind = Kind::new("v1", "ServiceAccount");
pub const STORAGE_CLASS: Kind = Kind::new("storage.k8s.io/v1", "StorageClass");
pub const POD: Kind = Kind::new("v1", "Pod");
pub const DEPLOYMENT: Kind = Kind::new("apps/v1", "Deployment");
pub const STATEFUL_SET: Kind = Kind::new("apps/v1", "StatefulSet");
pub const CSI_DRIVER: Kind = Kind::new("storage.k8s.io/v1", "CSIDriver");
pub const CSI_NODE: Kind = Kind::new("storage.k8s.io/v1", "CSINode");
pub const LEASE: Kind = Kind::new("coordination.k8s.io/v1", "Lease");
pub const WEBHOOK: Kind = Kind::new("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration");
pub const LONGHORN_VOLUME: Kind = Kind::new("longhorn.io/v1beta2", "Volume");
pub const CRD: Kind = Kind::new("apiextensions.k8s.io/v1", "CustomResourceDefinition");

impl Kind {
    pub const fn new(api_version: &'static str, name: &'static str) -> Self {
        Self { api_version, name }
    }

    /// The collection's path. An empty namespace stands for a cluster-wide kind, or for all namespaces.
    pub fn path(self, namespace: &str) -> String {
        collection(self.api_version, self.name, namespace)
    }
}

pub(super) fn collection(api_version: &str, kind: &str, namespace: &str) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    let kind = kind.to_lowercase();
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    format!("/{root}/{api_version}{scope}/{plural}")
}
