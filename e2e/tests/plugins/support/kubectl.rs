//! Running kubectl, and looking at what it printed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use e2e::prelude::*;
use e2e::process;
use tempfile::NamedTempFile;

#[derive(Clone)]
pub struct Kubectl {
    /// The value of `KUBECONFIG`.
    pub kubeconfig: OsString,
    home: PathBuf,
}

pub struct Running {
    line: String,
    child: std::process::Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Output {
    line: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Kubectl {
    /// With a copy of `kubeconfig` whose context has `namespace`.
    pub fn new(cluster: &Cluster, kubeconfig: &Path, namespace: &str) -> Kubectl {
        let kubectl = Kubectl { kubeconfig: kubeconfig.into(), home: cluster.file("") };
        kubectl.edited(|config| config["contexts"][0]["context"]["namespace"] = namespace.into())
    }

    pub fn config(&self) -> Value {
        serde_json::from_slice(&std::fs::read(&self.kubeconfig).unwrap()).unwrap()
    }

    pub fn edited(&self, edit: impl FnOnce(&mut Value)) -> Kubectl {
        let mut config = self.config();
        edit(&mut config);
        self.using(self.save(&config.to_string()))
    }

    pub fn using(&self, kubeconfig: impl Into<OsString>) -> Kubectl {
        Kubectl { kubeconfig: kubeconfig.into(), ..self.clone() }
    }

    pub fn save(&self, text: &str) -> String {
        let file = self.home.join(format!("{:x}.kubeconfig", fastrand::u64(..)));
        std::fs::write(&file, text).unwrap();
        file.display().to_string()
    }

    /// `line` is what follows `kubectl` in a shell.
    pub async fn run(&self, line: &str) -> Output {
        self.start(line).end().await
    }

    /// Runs a command that the plugin has offered.
    pub async fn follow(&self, remedy: &Value) {
        self.run(remedy.text("/command").strip_prefix("kubectl ").expect("a kubectl command")).await.prints(&[]);
    }

    /// It inherits no environment, so it cannot find the developer's own cluster.
    pub fn start(&self, line: &str) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new_in(&self.home).unwrap());
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &format!("exec kubectl {line}")]).env_clear();
        command.env("PATH", self.home.join("bin")).env("HOME", &self.home).env("KUBECONFIG", &self.kubeconfig);
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Running { line: line.into(), child: process::spawn(command).unwrap(), stdout, stderr }
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into()
}

impl Running {
    pub async fn notes(&self, text: &str) {
        eventually(text, async || Some(read(&self.stderr)).filter(|said| !said.contains(text)).map_or(Ok(()), Err))
            .await;
    }

    /// Whatever the command, its output must hold nothing that steers a terminal.
    pub async fn end(mut self) -> Output {
        let exit = async || self.child.try_wait().unwrap().ok_or_else(|| read(&self.stderr));
        let code = eventually(&self.line, exit).await.code();
        let output = Output { line: self.line, code, stdout: read(&self.stdout), stderr: read(&self.stderr) };
        let steers = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
        assert!(!output.stdout.contains(steers) && !output.stderr.contains(steers), "{output:?}");
        output
    }
}

impl Output {
    pub fn success(self) -> Result<(), Output> {
        if self.code == Some(0) { Ok(()) } else { Err(self) }
    }

    #[track_caller]
    fn check(self, holds: bool, wanted: impl std::fmt::Debug) -> Output {
        let Output { line, code, stdout, stderr } = &self;
        assert!(
            holds,
            "wanted {wanted:?} from `kubectl {line}`, which ended with {code:?}\n{stdout}--- stderr\n{stderr}"
        );
        self
    }

    /// It succeeded, with each of these on stdout.
    #[track_caller]
    pub fn prints(self, texts: &[&str]) -> Output {
        let holds = self.code == Some(0) && texts.iter().all(|text| self.stdout.contains(text));
        self.check(holds, texts)
    }

    /// It failed, with each of these on stderr.
    #[track_caller]
    pub fn fails(self, texts: &[&str]) -> Output {
        let holds = matches!(self.code, Some(1 | 2)) && texts.iter().all(|text| self.stderr.contains(text));
        self.check(holds, ("failure", texts))
    }

    #[track_caller]
    pub fn notes(self, text: &str) -> Output {
        let holds = self.stderr.contains(text);
        self.check(holds, text)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON in {self:#?}"))
    }

    /// The words of each line of a table.
    pub fn rows(&self) -> Vec<Vec<&str>> {
        self.stdout.lines().map(|line| line.split_whitespace().collect()).collect()
    }
}
