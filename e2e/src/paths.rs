//! Where the repository, the built binaries, the logs and upstream's files are.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("e2e is a folder of the repository")
}

/// The folder with upstream's manifests, one subfolder per version, if `UPSTREAM` names one.
pub fn upstream() -> Option<PathBuf> {
    from_env("UPSTREAM")
}

/// The folder with upstream's two binaries, if `PEER` names one.
pub fn peer() -> Option<PathBuf> {
    from_env("PEER")
}

/// external-provisioner, if it is beside them.
pub fn real_provisioner() -> Option<PathBuf> {
    peer().map(|folder| folder.join("csi-provisioner")).filter(|program| program.exists())
}

/// An empty folder for the logs of `name`. It outlives the run, until the next one of that name.
pub fn fresh_logs(name: &str) -> Result<PathBuf> {
    let folder = profile_folder().join("e2e-logs").join(name.replace("::", "."));
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(folder)
}

/// Waits until no other run of this test program holds its logs, and holds them until the file is dropped.
/// Two runs at once would write into, and count from, one audit log.
pub fn own_logs() -> Result<File> {
    let program = File::open(this_program())?;
    if program.try_lock().is_err() {
        eprintln!("waiting for another run of these tests to end");
        program.lock()?;
    }
    Ok(program)
}

/// The folder with our binaries: `PRODUCT` if set, else they are built with the running program's profile.
pub fn product() -> Result<PathBuf> {
    static BUILT: OnceLock<Result<(), String>> = OnceLock::new();
    if let Some(folder) = from_env("PRODUCT") {
        return Ok(folder);
    }
    BUILT.get_or_init(|| build().map_err(|error| format!("{error:#}"))).clone().map_err(|error| anyhow!(error))?;
    Ok(profile_folder())
}

pub(crate) fn from_env(name: &str) -> Option<PathBuf> {
    // Cargo runs tests in `e2e/`, but people give paths from the root.
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| repository().join(value))
}

fn this_program() -> PathBuf {
    env::current_exe().expect("the running program has a path")
}

/// `target/debug` or its like.
fn profile_folder() -> PathBuf {
    this_program()
        .ancestors()
        .skip(1)
        .find(|folder| !folder.ends_with("deps"))
        .expect("a program is in a folder")
        .into()
}

fn build() -> Result<()> {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(repository()).args(["build", "--quiet", "--workspace", "--exclude=bench", "--bins"]);
    if let Some(profile) = profile_folder().file_name().filter(|name| *name != "debug") {
        cargo.arg("--profile").arg(profile);
    }
    // Naming the running test selects the features that it was built with, so no dependency is built twice.
    let program = this_program();
    let test = program.file_name().and_then(|name| name.to_str()?.rsplit_once('-'));
    if let (true, Some((test, _hash))) = (program.parent().is_some_and(|folder| folder.ends_with("deps")), test) {
        cargo.args(["--test", test]);
    }
    // Build scripts watch the variables that cargo set for this program, and would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") || text == "OUT_DIR" {
            cargo.env_remove(&name);
        }
    }
    ensure!(cargo.status().context("cannot run cargo")?.success(), "the binaries under test did not build");
    Ok(())
}
