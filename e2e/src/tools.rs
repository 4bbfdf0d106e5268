//! Finds the programs that tests run, and installs those that are missing from conda-forge.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::paths;

const DEFAULT_KUBERNETES: &str = "1.34.3";
const INSTALLERS: [&str; 4] = ["micromamba", "mamba", "conda", "pixi"];

pub fn etcd() -> Result<PathBuf> {
    find("etcd", "etcd=3.4.16")
}

pub fn kube_apiserver() -> Result<PathBuf> {
    kubernetes("kube-apiserver", "kubernetes-server")
}

pub fn kube_controller_manager() -> Result<PathBuf> {
    kubernetes("kube-controller-manager", "kubernetes-server")
}

pub fn kube_scheduler() -> Result<PathBuf> {
    kubernetes("kube-scheduler", "kubernetes-server")
}

pub fn kubelet() -> Result<PathBuf> {
    kubernetes("kubelet", "kubernetes-server")
}

pub fn kubectl() -> Result<PathBuf> {
    kubernetes("kubectl", "kubernetes-client")
}

pub fn helm() -> Result<PathBuf> {
    find("helm", "kubernetes-helm=4.2.0")
}

pub fn bubblewrap() -> Result<PathBuf> {
    find("bwrap", "bubblewrap=0.11.1")
}

/// The library that fakes a process's clock, where Debian or Fedora installs it.
pub fn libfaketime() -> Option<PathBuf> {
    let folders = [format!("/usr/lib/{}-linux-gnu", env::consts::ARCH), "/usr/lib64".into(), "/usr/lib".into()];
    folders.iter().map(|folder| Path::new(folder).join("faketime/libfaketimeMT.so.1")).find(|file| file.is_file())
}

/// `program` from `KUBEBUILDER_ASSETS` or `PATH`, else from the conda-forge `package`, given as `name=version`.
pub fn find(program: &str, package: &str) -> Result<PathBuf> {
    installed(program).map_or_else(|| install(program, package), Ok)
}

/// `program` from `KUBEBUILDER_ASSETS` or `PATH`, if it is there.
pub fn installed(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = paths::from_env("KUBEBUILDER_ASSETS").into_iter().chain(env::split_paths(&path));
    folders.map(|folder| folder.join(program)).find(|file| file.is_file())
}

/// A version that was asked for outranks whatever is on the machine.
fn kubernetes(program: &str, package: &str) -> Result<PathBuf> {
    match env::var("KUBERNETES_VERSION").ok().filter(|version| !version.is_empty()) {
        Some(version) => install(program, &format!("{package}={}", version.trim_start_matches('v'))),
        None => find(program, &format!("{package}={DEFAULT_KUBERNETES}")),
    }
}

fn install(program: &str, package: &str) -> Result<PathBuf> {
    let cache = cache()?;
    let prefix = cache.join(package.replace('=', "-"));
    let done = prefix.join(".installed");

    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(cache.join(".lock"))?;
    lock.lock()?;
    if !done.exists() {
        let Some(installer) = INSTALLERS.into_iter().find_map(installed) else {
            bail!(
                "{program} is missing, and so is a way to install it. Install one of {}; or put etcd, kube-apiserver, \
                 kube-controller-manager, kubectl and helm on PATH, or in the folder that KUBEBUILDER_ASSETS names.",
                INSTALLERS.join(", ")
            );
        };
        eprintln!("Installing {package} from conda-forge into {}", prefix.display());
        // An interrupted install leaves a folder that the installers refuse.
        let _ = fs::remove_dir_all(&prefix);
        let output = install_command(&installer, &prefix, package).output()?;
        ensure!(
            output.status.success(),
            "{} could not install {package}:\n{}{}",
            installer.display(),
            String::from_utf8_lossy(&output.stdout),
            String::from_utf8_lossy(&output.stderr)
        );
        File::create(&done)?;
    }
    let mut places = ["bin", "envs/tool/bin"].into_iter().map(|folder| prefix.join(folder).join(program));
    places.find(|file| file.is_file()).with_context(|| format!("the package {package} has no program {program}"))
}

fn install_command(installer: &Path, prefix: &Path, package: &str) -> Command {
    let mut command = Command::new(installer);
    if installer.ends_with("pixi") {
        command.env("PIXI_HOME", prefix).args(["global", "install", "--environment", "tool"]);
    } else {
        command.args(["create", "--yes", "--quiet", "--override-channels", "--prefix"]).arg(prefix);
    }
    command.args(["--channel", "conda-forge", package]);
    command
}

fn cache() -> Result<PathBuf> {
    let base = paths::from_env("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base.context("set HOME or XDG_CACHE_HOME, so that tools have a place")?.join("snapshot-controller-e2e"))
}

/// The folder with the programs of Debian's PostgreSQL, if that is installed.
pub fn postgres() -> Option<PathBuf> {
    let versions = std::fs::read_dir("/usr/lib/postgresql").ok()?;
    versions.filter_map(|version| Some(version.ok()?.path().join("bin"))).find(|it| it.join("initdb").exists())
}
