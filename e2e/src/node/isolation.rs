//! The namespaces that a node lives in, so that it changes nothing on the machine.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nix::unistd::{AccessFlags, access};

use super::runtime;
use crate::command::Run;
use crate::{paths, tools};

const INSIDE: &str = "E2E_INSIDE_NODE";

/// Whether this program was started by [`rerun_inside`].
pub fn is_inside() -> bool {
    env::var_os(INSIDE).is_some()
}

/// Why no node can run on this machine, if so.
pub fn obstacle() -> Option<String> {
    let check = || {
        let namespaces = ["--mount", "--net", "--pid", "--cgroup", "--uts", "--ipc", "--fork", "true"];
        Command::new("unshare").args(namespaces).succeeds().ok().context("it needs root, to make namespaces")?;
        let is_writable = |cgroups: &str| access(&Path::new(cgroups).join("cgroup.procs"), AccessFlags::W_OK).is_ok();
        ensure!(is_writable("/sys/fs/cgroup") || is_writable("/sys/fs/cgroup/memory"), "the cgroups are read-only");
        ensure!(fs::read_to_string("/proc/filesystems")?.contains("overlay"), "the kernel has no overlayfs");
        runtime::check_installed()
    };
    check().err().map(|error| format!("no node can run here: {error:#}"))
}

/// Runs its arguments in new namespaces, until they end or its standard input closes.
pub fn keeper() -> Command {
    let mut keeper = Command::new("bash");
    // In a group of its own, it outlives a Ctrl-C and can tidy up.
    keeper.arg(paths::repository().join("e2e/src/node/keeper.sh")).stdin(Stdio::piped()).process_group(0);
    keeper
}

/// Runs this program again, with the same arguments, in new namespaces.
pub fn rerun_inside() -> Result<ExitCode> {
    // No route leads out of them, so whatever must be installed or built comes first.
    for tool in [tools::etcd, tools::kube_apiserver, tools::kubelet, tools::kubectl, tools::helm] {
        tool()?;
    }
    let product = paths::product()?;
    let _logs = paths::own_logs()?;

    let mut keeper = keeper();
    keeper.arg(env::current_exe()?).args(env::args_os().skip(1)).env(INSIDE, "1").env("PRODUCT", product);
    let mut keeper = keeper.spawn().context("cannot run bash")?;
    // The kernel closes it if this program is killed.
    let _lifeline = keeper.stdin.take();
    Ok(if keeper.wait()?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
