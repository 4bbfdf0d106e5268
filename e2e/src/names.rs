//! Names that are part of the snapshot API's contract.

pub const SOURCE_FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshot-as-source-protection";
pub const BOUND_FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshot-bound-protection";
pub const CONTENT_FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";
pub const PVC_FINALIZER: &str = "snapshot.storage.kubernetes.io/pvc-as-source-protection";
pub const PROVISIONER_FINALIZER: &str = "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection";

pub const BEING_CREATED: &str = "snapshot.storage.kubernetes.io/volumesnapshot-being-created";
pub const BEING_DELETED: &str = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted";
pub const DELETION_SECRET_NAME: &str = "snapshot.storage.kubernetes.io/deletion-secret-name";
pub const DELETION_SECRET_NAMESPACE: &str = "snapshot.storage.kubernetes.io/deletion-secret-namespace";
pub const IS_DEFAULT_CLASS: &str = "snapshot.storage.kubernetes.io/is-default-class";
pub const IS_DEFAULT_GROUP_CLASS: &str = "groupsnapshot.storage.kubernetes.io/is-default-class";
pub const ALLOW_MODE_CHANGE: &str = "snapshot.storage.kubernetes.io/allow-volume-mode-change";
pub const MANAGED_BY: &str = "snapshot.storage.kubernetes.io/managed-by";

pub const IN_GROUP_FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshot-in-group-protection";
pub const GROUP_FINALIZER: &str = "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-bound-protection";
pub const GROUP_CONTENT_FINALIZER: &str =
    "groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection";
pub const GROUP_BEING_CREATED: &str = "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-created";
pub const GROUP_HANDLE: &str = "groupsnapshot.storage.k8s.io/volumeGroupSnapshotHandle";

pub const CONTROLLER_LEASE: &str = "snapshot-controller-leader";
pub const CONTROLLER_LEASE_NAMESPACE: &str = "kube-system";
pub const DRIVER_LEASE_PREFIX: &str = "external-snapshotter-leader-";
pub const DRIVER_LEASE_NAMESPACE: &str = "default";
pub const SCHEDULER_LEASE: &str = "snapshot-scheduler-leader";
pub const UNDELETE_FOR: &str = "snapshot-controller/undelete-for";
