//! What the install tests share.

mod command;
mod pod;
mod runner;
mod site;

pub use anyhow::Result;
pub use command::{kustomization, kustomize, make, template, vendored};
pub use e2e::api::{Method, merged, read_manifests};
pub use e2e::command::Run;
pub use e2e::prelude::*;
pub use e2e::{paths, tools};
pub use pod::{Image, Pod, http};
pub use runner::{Case, case, run};
pub use site::{Site, Stored};

/// The one version of the workspace.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

/// A file or folder of one of upstream's releases.
pub fn upstream(version: &str, name: &str) -> String {
    paths::upstream().expect("the case needs UPSTREAM").join(version).join(name).display().to_string()
}
