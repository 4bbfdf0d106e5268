//! Running kubectl, helm and make from the root of the repository.

use std::path::Path;
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};
use e2e::{paths, tools};
use serde_json::{Value, json};

pub trait Run {
    /// Its stdout.
    fn succeeds(&mut self) -> Result<String>;
    /// It must fail, and say `text` on stderr.
    fn fails_with(&mut self, text: &str) -> Result<()>;

    /// The YAML documents that it prints.
    fn objects(&mut self) -> Result<Vec<Value>> {
        let documents: Vec<Value> = serde_saphyr::from_multiple(&self.succeeds()?)?;
        Ok(documents.into_iter().filter(Value::is_object).collect())
    }
}

impl Run for Command {
    fn succeeds(&mut self) -> Result<String> {
        let (output, report) = finish(self)?;
        ensure!(output.status.success(), "failed: {report}");
        Ok(String::from_utf8(output.stdout)?)
    }

    fn fails_with(&mut self, text: &str) -> Result<()> {
        let (output, report) = finish(self)?;
        let said = String::from_utf8_lossy(&output.stderr).contains(text);
        ensure!(!output.status.success() && said, "should have failed with {text:?}: {report}");
        Ok(())
    }
}

fn finish(command: &mut Command) -> Result<(Output, String)> {
    if command.get_current_dir().is_none() {
        command.current_dir(paths::repository());
    }
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    let report = format!("{command:?}\n{stdout:.4000}{stderr}");
    Ok((output, report))
}

pub fn kustomize(folder: impl AsRef<Path>) -> Result<Command> {
    let mut kubectl = Command::new(tools::kubectl()?);
    kubectl.arg("kustomize").arg(folder.as_ref());
    Ok(kubectl)
}

/// What a user gets who copies `deploy/` beside a kustomization of their own.
pub fn vendored(resource: &str, components: &[&str]) -> Result<Vec<Value>> {
    let folder = tempfile::tempdir()?;
    std::os::unix::fs::symlink(paths::repository().join("deploy"), folder.path().join("deploy"))?;
    let components: Vec<_> = components.iter().map(|name| format!("deploy/components/{name}")).collect();
    let kustomization = json!({"resources": [resource], "components": components});
    std::fs::write(folder.path().join("kustomization.yaml"), kustomization.to_string())?;
    kustomize(folder.path())?.objects()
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
