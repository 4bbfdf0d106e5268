//! Container images, built with no container engine and handed straight to containerd.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{BUSYBOX, POSTGRES, runtime};
use crate::command::Run;
use crate::{paths, tools};

/// An image of one layer.
pub struct Image {
    name: String,
    /// The `config` of its OCI configuration.
    config: Value,
    root: TempDir,
}

impl Image {
    /// A shell and its tools. Left to itself it sleeps, so it is also each pod's sandbox.
    pub(super) fn busybox() -> Result<Self> {
        let busybox = tools::installed("busybox").context("busybox is not on PATH")?;
        let config = json!({"Cmd": ["/bin/sleep", "inf"], "Env": ["PATH=/bin"]});
        let image = Self::new(BUSYBOX, &busybox, "bin/busybox", config)?;
        for tool in Command::new(busybox).arg("--list").succeeds()?.lines().filter(|tool| *tool != "busybox") {
            symlink("busybox", image.root.path().join("bin").join(tool))?;
        }
        // Debian builds busybox without it.
        let flock = tools::installed("flock").context("flock is not on PATH")?;
        if !image.root.path().join("bin/flock").is_symlink() {
            image.add_program(&flock, "bin/flock")?;
        }
        Ok(image)
    }

    /// Debian builds busybox's tar without `--exclude`.
    pub fn with_gnu_tar(name: &str) -> Result<Self> {
        let image = Self { name: name.into(), ..Self::busybox()? };
        fs::remove_file(image.root.path().join("bin/tar"))?;
        image.add_program(&tools::installed("tar").context("tar is not on PATH")?, "bin/tar")?;
        Ok(image)
    }

    /// Debian's PostgreSQL with a shell, for the user 999. It needs [`tools::postgres`].
    pub fn postgres() -> Result<Self> {
        let programs = tools::postgres().context("PostgreSQL is not installed")?;
        let config = json!({"Env": [format!("PATH=/bin:{}", programs.display()), "PGHOST=/tmp"]});
        let image = Self { name: POSTGRES.into(), config, ..Self::busybox()? };
        let names = ["initdb", "pg_ctl", "pg_dump", "postgres", "psql", "../lib/plpgsql.so", "../lib/dict_snowball.so"];
        for file in names.map(|name| programs.join(name)) {
            for file in libraries(&file)?.into_iter().chain([file.canonicalize()?]) {
                image.add(&file, file.strip_prefix("/")?)?;
            }
        }
        let root = image.root.path();
        Command::new("cp").args(["--recursive", "--parents", "/usr/share/postgresql"]).arg(root).succeeds()?;
        Command::new("mkdir").args(["--mode=1777", "etc", "tmp"]).current_dir(root).succeeds()?;
        fs::write(root.join("etc/passwd"), "postgres:x:999:999::/tmp:/bin/sh\n")?;
        Ok(image)
    }

    /// Each image of the Dockerfile, with its user and entry point, under the name that `deploy/` gives it.
    pub(super) fn ours() -> Result<Vec<Self>> {
        let dockerfile = fs::read_to_string(paths::repository().join("Dockerfile"))?;
        let image = |stage: &str| {
            let value = |instruction| stage.lines().find_map(|line| line.strip_prefix(instruction));
            let program = stage.lines().next().unwrap_or_default();
            let entrypoint: Value = serde_json::from_str(value("ENTRYPOINT ").context("an image has no entry point")?)?;
            let name = format!("localhost/{program}:{}", env!("CARGO_PKG_VERSION"));
            let config = json!({"Entrypoint": entrypoint, "User": value("USER ")});
            Self::new(&name, &paths::product()?.join(program), program, config)
        };
        dockerfile.split("\nFROM base AS ").skip(1).map(image).collect()
    }

    /// An image that runs `program`.
    pub fn of(name: &str, program: &Path) -> Result<Self> {
        Self::new(name, program, "program", json!({"Entrypoint": ["/program"]}))
    }

    fn new(name: &str, program: &Path, place: &str, config: Value) -> Result<Self> {
        let image = Self { name: name.into(), config, root: tempfile::tempdir()? };
        image.add_program(program, place)?;
        Ok(image)
    }

    fn add_program(&self, program: &Path, place: &str) -> Result<()> {
        self.add(program, Path::new(place))?;
        libraries(program)?.iter().try_for_each(|library| self.add(library, library.strip_prefix("/")?))
    }

    fn add(&self, file: &Path, place: &Path) -> Result<()> {
        let target = self.root.path().join(place);
        fs::create_dir_all(target.with_file_name(""))?;
        fs::copy(file, target).map(drop).with_context(|| format!("cannot copy {}", file.display()))
    }

    /// Makes it known to the node.
    pub fn import(self) -> Result<()> {
        let archive = tempfile::tempdir()?;
        let run = |program: &str, args: &[&str]| Command::new(program).args(args).current_dir(&archive).succeeds();
        run("tar", &["-cf", "layer.tar", "--mode=a+rX", "-C", &self.root.path().to_string_lossy(), "."])?;
        let digest = format!("sha256:{:.64}", run("sha256sum", &["layer.tar"])?);
        let config = json!({
            "os": "linux",
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "config": self.config,
            "rootfs": {"type": "layers", "diff_ids": [digest]},
        });
        let manifest = json!([{"Config": "config.json", "RepoTags": [self.name], "Layers": ["layer.tar"]}]);
        fs::write(archive.path().join("config.json"), config.to_string())?;
        fs::write(archive.path().join("manifest.json"), manifest.to_string())?;
        run("tar", &["-cf", "image.tar", "manifest.json", "config.json", "layer.tar"])?;
        run("ctr", &["--address", runtime::SOCKET, "--namespace=k8s.io", "images", "import", "image.tar"]).map(drop)
    }
}

/// None for a static program, on which ldd fails.
fn libraries(program: &Path) -> Result<Vec<PathBuf>> {
    let listing = String::from_utf8(Command::new("ldd").arg(program).output().context("cannot run ldd")?.stdout)?;
    Ok(listing.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from).collect())
}
