//! Drivers of which we know only what their documentation and source say.

use std::collections::BTreeMap;

use super::{CutSignal, Profile};

pub const ZFS: &str = "zfs.csi.openebs.io";
pub const LVM: &str = "local.csi.openebs.io";
pub const VSPHERE: &str = "csi.vsphere.vmware.com";

/// OpenEBS ZFS LocalPV.
pub struct Zfs;

impl Profile for Zfs {
    fn cut_signal(&self, _: Option<&BTreeMap<String, String>>) -> CutSignal {
        CutSignal::Readiness
    }

    fn kept_volume_caveat(&self) -> Option<&'static str> {
        Some("ZFS does not destroy it while the new volume, a clone of its snapshot, exists")
    }
}

/// OpenEBS LVM LocalPV.
pub struct Lvm;

impl Profile for Lvm {
    fn cut_signal(&self, _: Option<&BTreeMap<String, String>>) -> CutSignal {
        CutSignal::Readiness
    }
}

pub struct Vsphere;

impl Profile for Vsphere {
    fn kept_volume_caveat(&self) -> Option<&'static str> {
        Some("vSphere does not delete it while it has snapshots")
    }
}
