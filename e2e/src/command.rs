//! Running a command to its end, from the root of the repository unless it names a folder.

use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::paths;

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
