//! What we know of particular drivers, beyond what CSI says. Each has one module, which implements [`Profile`].

mod copies;
pub mod longhorn;
mod others;

use std::collections::BTreeMap;

use anyhow::Result;

pub use copies::{BackendVolume, Copies, CopyState, VolumeApi, VolumeCopy};

use crate::api::{Content, Text};

/// The defaults are those of a driver that does just what CSI says.
pub trait Profile: Sync {
    /// Where the driver's own volume objects are served, if it goes on copying into a volume after CreateVolume.
    fn volume_api(&self) -> Option<&'static VolumeApi> {
        None
    }

    /// Decodes one of those objects.
    fn volume(&self, _json: &str) -> Result<BackendVolume> {
        anyhow::bail!("this driver has no volume objects")
    }

    /// One spelling for all the handles that name one backend snapshot.
    fn canonical(&self, handle: &Text) -> Text {
        handle.clone()
    }

    /// The volume that a snapshot was cut from, if its handle tells.
    fn source_volume<'a>(&self, _handle: &'a str) -> Option<&'a str> {
        None
    }

    /// The volume inside which a snapshot is kept, and with which it is lost.
    fn host_volume<'a>(&self, _handle: &'a str) -> Option<&'a str> {
        None
    }

    /// Where a snapshot is kept, if the driver has several places. One replaces another only in the same place.
    fn place(&self, _handle: &str) -> &'static str {
        ""
    }

    /// How a snapshot shows that it has been cut, by the parameters of its class if those may be read.
    fn cut_signal(&self, _parameters: Option<&BTreeMap<String, String>>) -> CutSignal {
        CutSignal::CreationTime
    }

    /// How many snapshots one volume can have.
    fn snapshot_limit(&self) -> Option<usize> {
        None
    }

    /// How many backups of one volume may begin together, for a class with these parameters.
    fn backup_limit(&self, _parameters: &BTreeMap<String, String>) -> Option<usize> {
        None
    }

    /// The handle of what the content's create calls, under the CSI name `name`, may have made besides its snapshot.
    fn leftover(&self, _content: &Content, _name: &str) -> Option<Text> {
        None
    }

    /// Whether the driver will answer every further create call for this content with the error that it has.
    fn has_given_up(&self, _content: &Content) -> bool {
        false
    }

    /// Whether this error of CreateVolume says that the snapshot to restore does not exist.
    fn lacks_source(&self, error: &str) -> bool {
        error.contains("code = NotFound")
    }

    /// Whether this error of an attach or a mount says that the volume is broken for good.
    fn is_faulted(&self, _error: &str) -> bool {
        false
    }

    /// By the snapshot's handle or, where that may not be read, by the parameters of its class.
    fn restore_size(&self, _handle: Option<&str>, _parameters: &BTreeMap<String, String>) -> RestoreSize {
        RestoreSize::Any
    }

    /// What to know of a volume that is restored in a storage class with these parameters, as said of its snapshot.
    fn restore_caveat(&self, _parameters: &BTreeMap<String, String>) -> Option<&'static str> {
        None
    }

    /// What to know of the volume that a rollback has replaced.
    fn kept_volume_caveat(&self) -> Option<&'static str> {
        None
    }
}

/// What in a snapshot's status shows that the application may write again. The earliest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CutSignal {
    CreationTime,
    /// The driver answers before its node has acted.
    Readiness,
    Never,
}

/// The size at which a driver restores a snapshot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RestoreSize {
    /// At least the snapshot's, or else it says that it will not.
    Any,
    OfSnapshot,
    /// The present size of the [host volume](Profile::host_volume).
    OfHostVolume,
}

struct Plain;

impl Profile for Plain {}

pub fn profile(driver: &str) -> &'static dyn Profile {
    match driver {
        longhorn::DRIVER => &longhorn::Longhorn,
        others::ZFS => &others::Zfs,
        others::LVM => &others::Lvm,
        others::VSPHERE => &others::Vsphere,
        _ => &Plain,
    }
}

impl Content {
    pub fn profile(&self) -> &'static dyn Profile {
        profile(&self.driver)
    }
}
