//! Types each page's `console` blocks into a shell, on the cluster of `make up`, and compares what is printed.
//!
//! docs/development.md#examples-in-the-manual says how to write such a block.

use std::collections::BTreeMap;
use std::process::Output;

use e2e::manual::{self, Page};
use e2e::{paths, wait};
use tempfile::TempDir;

use crate::support::*;

/// What these print depends on how far the controller has come, so they are repeated until it is as shown.
const REPEATED: [&str; 3] =
    ["kubectl volumesnapshot explain", "kubectl volumesnapshot doctor", "kubectl volumesnapshot list"];
const WILDCARD: &str = "...";
const DATA: &str = "Monday's figures";

pub fn tests() -> Vec<Case> {
    vec![alone(readme), alone(take_and_restore), alone(groups), alone(unstick)]
}

async fn readme(t: Test) {
    follow(&t, "README.md", &["copy"]).await;
}

async fn take_and_restore(t: Test) {
    follow(&t, "docs/snapshots.md", &["copy"]).await;
}

async fn groups(t: Test) {
    follow(&t, "docs/groups.md", &["db-copy-data"]).await;
}

async fn unstick(t: Test) {
    follow(&t, "docs/troubleshooting.md", &[]).await;
}

/// `copies` are the PVCs that the page restores from `data`.
async fn follow(t: &Test, page: &str, copies: &[&str]) {
    t.class.remove().await;
    let (sandbox, volume) = manual::set_up_examples(&t.api, &t.driver).await;
    volume.write(DATA);
    let _controller = t.stage.deploy().await.unwrap();

    let mut shell = Shell { cluster: &t.stage.cluster, folder: TempDir::new().unwrap(), variables: BTreeMap::new() };
    let mut commands = 0;
    for block in Page::read(page).unwrap().blocks {
        let file = block.text.lines().next().and_then(|line| line.strip_prefix("# "));
        match (block.language.as_str(), file) {
            ("yaml", Some(file)) => std::fs::write(shell.folder.path().join(file), &block.text).unwrap(),
            ("console", _) => {
                let lines: Vec<_> = block.text.lines().collect();
                for example in lines.chunk_by(|_, next| !next.starts_with("$ ")) {
                    let command = example[0].strip_prefix("$ ").expect("a console block starts with a command");
                    shell.check(command, &example[1..]).await;
                    commands += 1;
                }
            }
            _ => {}
        }
    }
    assert!(commands > 0, "{page} has no console block");
    for copy in copies {
        assert_eq!(sandbox.bound(&sandbox.object(kind::PVC, copy)).await.read(), DATA);
    }
}

/// Each command gets a process of its own, so this carries the variables from one to the next.
struct Shell<'a> {
    cluster: &'a Cluster,
    folder: TempDir,
    variables: BTreeMap<String, String>,
}

impl Shell<'_> {
    async fn check(&mut self, command: &str, shown: &[&str]) {
        if let Some((name, _)) = command.split_once("=$(").filter(|(name, _)| !name.contains(' ')) {
            let output = self.run(&format!("{command}; printf %s \"${name}\"")).await;
            assert!(output.status.success() && !output.stdout.is_empty(), "$ {command}\n{output:?}");
            self.variables.insert(name.into(), String::from_utf8(output.stdout).unwrap());
            return;
        }
        let is_repeated = REPEATED.iter().any(|start| command.starts_with(start));
        let limit = if is_repeated { wait::patience() } else { Duration::ZERO };
        if let Err(printed) = wait::within(limit, async || compare(shown, self.run(command).await)).await {
            panic!("$ {command}\n--- the manual shows\n{}\n--- but it printed\n{printed}", shown.join("\n"));
        }
    }

    async fn run(&self, command: &str) -> Output {
        let plugin = paths::product().unwrap().join("kubectl-volumesnapshot");
        let mut shell = tokio::process::Command::from(manual::shell(self.cluster, &[plugin], command).unwrap());
        let output = shell.current_dir(&self.folder).envs(&self.variables).kill_on_drop(true).output();
        let output = tokio::time::timeout(wait::patience(), output).await;
        output.unwrap_or_else(|_| panic!("$ {command}\ndid not end")).unwrap()
    }
}

/// A page must show all of stdout. It may leave out lines of stderr, where a slow run reports its progress.
fn compare(shown: &[&str], output: Output) -> Result<(), String> {
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    let should_fail = shown.iter().any(|line| line.starts_with("error: "));
    // The width of a column depends on the longest name in it.
    let squeezed = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    let on_stdout = shown.iter().filter(|line| !stderr.lines().any(|said| said == **line));
    let (shown, printed): (Vec<_>, Vec<_>) =
        (on_stdout.map(|line| squeezed(line)).collect(), stdout.lines().map(squeezed).collect());
    let is_as_shown = output.status.success() != should_fail && lines_match(&shown, &printed);
    if is_as_shown { Ok(()) } else { Err(format!("{stdout}{stderr}({})", output.status)) }
}

fn lines_match(shown: &[String], printed: &[String]) -> bool {
    match (shown, printed) {
        ([line, rest @ ..], _) if line == WILDCARD => {
            (0..=printed.len()).any(|skipped| lines_match(rest, &printed[skipped..]))
        }
        ([line, rest @ ..], [first, others @ ..]) => line_matches(line, first) && lines_match(rest, others),
        _ => shown.is_empty() && printed.is_empty(),
    }
}

fn line_matches(shown: &str, printed: &str) -> bool {
    let Some((start, rest)) = shown.split_once(WILDCARD) else { return shown == printed };
    let Some(tail) = printed.strip_prefix(start) else { return false };
    (0..=tail.len()).filter_map(|skipped| tail.get(skipped..)).any(|tail| line_matches(rest, tail))
}
