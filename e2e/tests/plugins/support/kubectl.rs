//! Running kubectl, and looking at what it printed.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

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

    /// Its current context cannot log in, so only a command with `--context e2e` works.
    pub fn astray(&self) -> Kubectl {
        self.edited(|config| {
            let context = json!({"name": "astray", "context": {"cluster": "e2e", "user": "astray"}});
            config["contexts"].as_array_mut().unwrap().push(context);
            config["users"].as_array_mut().unwrap().push(json!({"name": "astray", "user": {"token": "expired"}}));
            config["current-context"] = "astray".into();
        })
    }

    /// Runs each remedy that no test has tried yet, as a dry run if it would change something.
    pub async fn try_out(&self, remedies: impl IntoIterator<Item = &Value>) {
        static TRIED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        for remedy in remedies.into_iter().filter(|remedy| TRIED.lock().unwrap().insert(remedy.text("/advice").into()))
        {
            let line = remedy.text("/command").strip_prefix("kubectl ").expect("a kubectl command");
            let (mode, codes) = match line.split(' ').collect::<Vec<_>>()[..] {
                _ if line.contains("--dry-run") || line.contains("--help") => ("", 0..=0),
                // It lasts as long as the wait that it is for.
                ["wait", ..] => continue,
                ["volumesnapshot", "doctor", ..] => ("", 0..=1),
                ["volumesnapshot", "import", ..] => ("--dry-run=client", 0..=0),
                ["annotate" | "apply" | "delete" | "label" | "patch", ..] => ("--dry-run=server", 0..=0),
                _ => ("", 0..=0),
            };
            let output = self.run(&format!("{line} {mode}")).await;
            assert!(output.code.is_some_and(|code| codes.contains(&code)), "{output:#?}");
        }
    }

    /// It inherits no environment, so it cannot find the developer's own cluster.
    pub fn start(&self, line: &str) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new_in(&self.home).unwrap());
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &format!("exec kubectl {line}")]).env_clear();
        command.env("PATH", self.home.join("bin")).env("HOME", &self.home).env("KUBECONFIG", &self.kubeconfig);
        // Some remedies open an editor, or read from a checkout.
        command.env("KUBE_EDITOR", "/bin/true").current_dir(e2e::paths::repository());
        // kubectl is too short-lived to need its garbage collector, which takes a quarter of its CPU time.
        command.env("GOGC", "off");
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

    pub async fn prints(&self, what: &str, holds: impl Fn(&str) -> bool) {
        let look = async || {
            Some(read(&self.stdout)).filter(|said| !holds(said)).map_or(Ok(()), |said| Err(said + &read(&self.stderr)))
        };
        eventually(what, look).await;
    }

    /// Ends a command that would run for ever, and must not have ended by itself.
    pub async fn stop(mut self) -> Output {
        assert_eq!(self.child.try_wait().unwrap(), None, "{}", read(&self.stderr));
        self.child.kill().unwrap();
        self.end().await
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// `name` as in `KILL`. kubectl has become the plugin, so this reaches that.
    pub fn signal(self, name: &str) -> Running {
        assert!(
            Command::new("/bin/sh")
                .args(["-c", &format!("kill -{name} {}", self.child.id())])
                .status()
                .unwrap()
                .success()
        );
        self
    }

    /// Whatever the command, its output must hold nothing that steers a terminal.
    pub async fn end(mut self) -> Output {
        let exit = async || self.child.try_wait().unwrap().ok_or_else(|| read(&self.stderr));
        let code = eventually(&self.line, exit).await.code();
        let output = Output { line: self.line, code, stdout: read(&self.stdout), stderr: read(&self.stderr) };
        // kubectl's own `explain` lays its text out with tabs.
        let layout = if output.line.starts_with("explain ") { "\n\t" } else { "\n" };
        let steers = |c: char| (c.is_control() && !layout.contains(c)) || c == '\u{202e}';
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

    /// The command that an error or a warning has put in backquotes.
    #[track_caller]
    pub fn remedy(&self) -> Value {
        json!({"command": self.stderr.rsplit('`').nth(1).unwrap_or_else(|| panic!("no command in {self:#?}"))})
    }

    /// The names that `-o name` has printed, without their kind.
    pub fn names(&self) -> Vec<&str> {
        self.stdout.lines().filter_map(|line| Some(line.split_once('/')?.1)).collect()
    }

    /// The words of each line of a table.
    pub fn rows(&self) -> Vec<Vec<&str>> {
        self.stdout.lines().map(|line| line.split_whitespace().collect()).collect()
    }
}
