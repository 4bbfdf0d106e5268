//! Whose binaries run.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result};

use crate::paths;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// Our controller, calling the drivers itself.
    Direct,
    /// Our controller and our sidecar.
    Pair,
    /// Our controller and upstream's sidecar.
    OurController,
    /// Upstream's controller and our sidecar.
    OurSidecar,
    /// Upstream's controller and sidecar.
    Upstream,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Pair => "pair",
            Self::OurController => "our_controller",
            Self::OurSidecar => "our_sidecar",
            Self::Upstream => "upstream",
        }
    }

    pub fn has_our_controller(self) -> bool {
        matches!(self, Self::Direct | Self::Pair | Self::OurController)
    }

    /// Whether the half that calls the driver is ours.
    pub fn has_our_sidecar(self) -> bool {
        matches!(self, Self::Direct | Self::Pair | Self::OurSidecar)
    }

    pub fn needs_peer(self) -> bool {
        !matches!(self, Self::Direct | Self::Pair)
    }

    /// Whether both halves speak a group API of `v1beta2` or later.
    pub fn has_groups(self) -> bool {
        // Builds from source carry no version, but this gate came in the same release as that API.
        static PEER_HAS_GROUPS: LazyLock<bool> = LazyLock::new(|| {
            let help =
                binary(false, "snapshot-controller").and_then(|path| Ok(Command::new(path).arg("-h").output()?));
            help.is_ok_and(|help| String::from_utf8_lossy(&help.stderr).contains("ReleaseLeaderElectionOnExit"))
        });
        !self.needs_peer() || *PEER_HAS_GROUPS
    }
}

pub(super) fn binary(ours: bool, name: &str) -> Result<PathBuf> {
    let folder = if ours { paths::product()? } else { paths::peer().context("PEER is not set")? };
    Ok(folder.join(name))
}
