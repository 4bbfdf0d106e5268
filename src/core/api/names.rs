//! Finalizers, annotations and derived names. Upstream's other half reads and writes the same ones.

use super::Family;

pub const SNAPSHOT_AS_SOURCE: &str = "snapshot.storage.kubernetes.io/volumesnapshot-as-source-protection";
pub const SNAPSHOT_IN_GROUP: &str = "snapshot.storage.kubernetes.io/volumesnapshot-in-group-protection";
pub const CLAIM_AS_SOURCE: &str = "snapshot.storage.kubernetes.io/pvc-as-source-protection";
/// The external-provisioner's finalizer on a snapshot that it is restoring.
pub const PROVISIONER_RESTORING: &str = "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection";

pub const MEMBER_OF: &str = "groupsnapshot.storage.k8s.io/volumeGroupSnapshotHandle";
pub const MANAGED_BY: &str = "snapshot.storage.kubernetes.io/managed-by";
/// What our own labels and annotations start with.
pub const OURS: &str = "snapshot-controller/";
/// Ours: on a class and its contents, how long a deleted snapshot stays in the recycle bin.
pub const UNDELETE_FOR: &str = "snapshot-controller/undelete-for";
/// Ours: on a content in the recycle bin, its record.
pub const DELETED: &str = "snapshot-controller/deleted";
/// Ours: the snapshot's own UID, if it is deleted to free space.
pub const SKIP_BIN: &str = "snapshot-controller/skip-bin";
/// Ours: a label or annotation by which a user keeps a snapshot from retention.
pub const HOLD: &str = "snapshot-controller/hold";
/// Ours: on a content, the claim that it was cut from.
pub const SOURCE_CLAIM: &str = "snapshot-controller/source-claim";
/// Ours: on a content, its snapshot's labels and annotations.
pub const SNAPSHOT_METADATA: &str = "snapshot-controller/snapshot-metadata";
/// Ours: it means nothing, but changing it gives the object a new resourceVersion.
pub const NUDGED: &str = "snapshot-controller/nudged";
/// Ours: the create call as it was first made.
pub const CREATE_REQUEST: &str = "snapshot-controller/create-request";
/// Ours: the handles of a driver that answered one create call in several ways.
pub const ANSWERED_HANDLES: &str = "snapshot-controller/answered-handles";
/// Ours: the label of what the plugins make or hold for their own ends.
pub const ROLE: &str = "snapshot-controller/role";
/// The role of a claim that holds nothing but a copy.
pub const SCRATCH_ROLE: &str = "scratch";

/// The names that differ between the families.
pub struct Names {
    pub api_group: &'static str,
    pub snapshot_finalizer: &'static str,
    pub content_finalizer: &'static str,
    pub being_created: &'static str,
    pub being_deleted: &'static str,
    pub secret_name: &'static str,
    pub secret_namespace: &'static str,
    pub default_class: &'static str,
    pub content_prefix: &'static str,
}

const SINGLE: Names = Names {
    api_group: "snapshot.storage.k8s.io",
    snapshot_finalizer: "snapshot.storage.kubernetes.io/volumesnapshot-bound-protection",
    content_finalizer: "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection",
    being_created: "snapshot.storage.kubernetes.io/volumesnapshot-being-created",
    being_deleted: "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted",
    secret_name: "snapshot.storage.kubernetes.io/deletion-secret-name",
    secret_namespace: "snapshot.storage.kubernetes.io/deletion-secret-namespace",
    default_class: "snapshot.storage.kubernetes.io/is-default-class",
    content_prefix: "snapcontent-",
};

const GROUP: Names = Names {
    api_group: "groupsnapshot.storage.k8s.io",
    snapshot_finalizer: "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-bound-protection",
    content_finalizer: "groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection",
    being_created: "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-created",
    being_deleted: "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-deleted",
    secret_name: "groupsnapshot.storage.kubernetes.io/deletion-secret-name",
    secret_namespace: "groupsnapshot.storage.kubernetes.io/deletion-secret-namespace",
    default_class: "groupsnapshot.storage.kubernetes.io/is-default-class",
    content_prefix: "groupsnapcontent-",
};

impl Family {
    pub const fn names(self) -> &'static Names {
        self.pick(&SINGLE, &GROUP)
    }
}

pub const MEMBER_PREFIX: &str = "snapshot-";
pub const CONTROLLER_LEASE: &str = "snapshot-controller-leader";

/// The reason of the event that announces a failed call's next try. Its message ends in the pause, such as `32s`.
pub const RETRY_SCHEDULED: &str = "SnapshotRetryScheduled";

/// The lease that a stock sidecar of this driver takes.
pub fn driver_lease(driver: &str) -> String {
    lease_safe(&format!("external-snapshotter-leader-{driver}"))
}

/// What a process of ours calls itself in a lease. `nonce` tells apart a pod's restarts, and pods on the host's network.
pub fn identity(host: &str, nonce: u64) -> String {
    lease_safe(&format!("{host}-{:012x}", nonce % (1 << 48)))
}

/// The host, which in a cluster is the pod, if the identity is one of ours. Upstream's are the host alone.
pub fn host_of_identity(identity: &str) -> Option<&str> {
    let (host, nonce) = identity.rsplit_once('-')?;
    (nonce.len() == 12 && nonce.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(host)
}

pub fn lease_safe(name: &str) -> String {
    let mut safe: String = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    if safe.ends_with('-') {
        safe.push('X');
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn driver_leases_have_the_sidecars_names() {
        assert_eq!(driver_lease("driver.longhorn.io"), "external-snapshotter-leader-driver-longhorn-io");
        assert_eq!(driver_lease("Odd."), "external-snapshotter-leader-Odd-X");
    }
}
