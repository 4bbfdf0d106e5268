//! Running kubectl, helm and make from the root of the repository.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use e2e::command::Run;
use e2e::tools;
use serde_json::{Value, json};
use tempfile::TempDir;

pub fn kustomize(folder: impl AsRef<Path>) -> Result<Command> {
    let mut kubectl = Command::new(tools::kubectl()?);
    kubectl.arg("kustomize").arg(folder.as_ref());
    Ok(kubectl)
}

/// What a user gets who copies `deploy/` beside a kustomization of their own.
pub fn vendored(resource: &str, components: &[&str]) -> Result<Vec<Value>> {
    let folder = kustomization(resource, components, None)?;
    kustomize(folder.path())?.objects()
}

/// A folder with such a kustomization, which may move everything to `namespace`.
pub fn kustomization(resource: &str, components: &[&str], namespace: Option<&str>) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    Command::new("cp").args(["-R", "deploy"]).arg(folder.path()).succeeds()?;
    let components: Vec<_> = components.iter().map(|name| format!("deploy/components/{name}")).collect();
    let kustomization = json!({"resources": [resource], "components": components, "namespace": namespace});
    std::fs::write(folder.path().join("kustomization.yaml"), kustomization.to_string())?;
    Ok(folder)
}

/// `helm template`, with each of `values` given to `--set`.
pub fn template(chart: impl AsRef<Path>, values: &[&str]) -> Result<Command> {
    let mut helm = Command::new(tools::helm()?);
    helm.args(["template", "snapshot-controller", "--namespace=kube-system"]).arg(chart.as_ref());
    helm.args(values.iter().map(|value| format!("--set={value}")));
    Ok(helm)
}

/// `make`, with binaries that are built already.
pub fn make(target: &str, binaries: &Path) -> Result<Command> {
    let mut make = Command::new("make");
    make.env("KUBECTL", tools::kubectl()?).env("HELM", tools::helm()?).env("BINARIES", binaries);
    make.env_remove("MAKEFLAGS").arg(target);
    Ok(make)
}
