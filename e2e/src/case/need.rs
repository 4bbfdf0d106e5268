//! What a case may need, and the setting that provides it.

use std::env;
use std::process::Command;

use crate::command::Run;
use crate::deployment::Mode;
use crate::node::isolation;
use crate::{paths, tools};

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// More than the short form has, which must fit a CI run on two cores.
    Time,
    /// A mode with our controller. The case is not listed for the others.
    OurController,
    /// A mode in which our code calls the driver, as the controller does in direct mode.
    OurSidecar,
    /// Both halves speak the present group API.
    Groups,
    /// Upstream's binaries.
    Peer,
    /// Upstream's binaries, from before the present group API.
    OldPeer,
    /// Upstream's manifests.
    Upstream,
    /// external-provisioner, which then serves the first driver in place of its imitation.
    RealProvisioner,
    Faketime,
    Postgres,
    /// A program that the tests do not install.
    Program(&'static str),
    StaticBinaries,
    /// User namespaces, to run a pod's container under bubblewrap.
    Pods,
    /// An order to start a real node, on a machine that can.
    Node,
    /// An order to use the cluster that `KUBECONFIG` names. The variable alone is none: many shells have it set.
    Cluster,
}

impl Need {
    /// What is lacking, if anything.
    pub fn unmet(self) -> Option<String> {
        let unless = |is_met: bool, reason: &str| (!is_met).then(|| reason.to_owned());
        let is_set = |variable| env::var_os(variable).is_some();
        match self {
            Self::Time => unless(!env::var("E2E_FORM").is_ok_and(|form| form == "short"), "only with FORM=whole"),
            Self::OurController | Self::OurSidecar => None,
            Self::Groups => unless(Mode::Upstream.has_groups(), "the peer's group API is too old"),
            Self::Peer => unless(paths::peer().is_some(), "PEER names no folder with upstream's binaries"),
            Self::OldPeer => unless(
                paths::peer().is_some() && !Mode::Upstream.has_groups(),
                "PEER names no folder with upstream's v8.2.0 binaries",
            ),
            Self::Upstream => unless(paths::upstream().is_some(), "UPSTREAM names no folder with upstream's manifests"),
            Self::RealProvisioner => unless(paths::real_provisioner().is_some(), "PEER has no csi-provisioner"),
            Self::Faketime => unless(tools::libfaketime().is_some(), "libfaketime is not installed").or_else(|| {
                let program = paths::from_env("PRODUCT")?.join("snapshot-controller");
                let libraries = Command::new("ldd").arg(program).output().ok()?.stdout;
                unless(
                    String::from_utf8_lossy(&libraries).contains("libc.so"),
                    "libfaketime cannot move the clock of PRODUCT's static binaries",
                )
            }),
            Self::Postgres => unless(tools::postgres().is_some(), "PostgreSQL is not installed"),
            Self::Program(name) => unless(tools::installed(name).is_some(), &format!("{name} is not on PATH")),
            Self::StaticBinaries => unless(is_set("BINARIES"), "BINARIES names no folder with our static binaries"),
            Self::Pods => {
                let args = ["--unshare-user", "--ro-bind", "/", "/", "true"];
                let attempt = tools::bubblewrap().and_then(|program| Command::new(program).args(args).succeeds());
                attempt.err().map(|error| format!("bubblewrap does not work here: {error:#}"))
            }
            Self::Node if isolation::is_inside() => None,
            Self::Node => unless(is_set("E2E_NODE"), "`make test-node` runs it").or_else(isolation::obstacle),
            Self::Cluster => unless(is_set("E2E_CLUSTER"), "`make test-cluster` runs it"),
        }
    }
}
