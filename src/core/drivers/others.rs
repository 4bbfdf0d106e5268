//! Drivers of which we know only what their documentation says about deleting a volume.

use super::Profile;

pub const ZFS: &str = "zfs.csi.openebs.io";
pub const VSPHERE: &str = "csi.vsphere.vmware.com";

/// OpenEBS ZFS LocalPV.
pub struct Zfs;

impl Profile for Zfs {
    fn kept_volume_caveat(&self) -> Option<&'static str> {
        Some("ZFS does not destroy it while the new volume, a clone of its snapshot, exists")
    }
}

pub struct Vsphere;

impl Profile for Vsphere {
    fn kept_volume_caveat(&self) -> Option<&'static str> {
        Some("vSphere does not delete it while it has snapshots")
    }
}
