//! The namespaces that the node itself lives in.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![shared(a_killed_run_leaves_nothing)]
}

async fn a_killed_run_leaves_nothing(_: Test) -> Result<()> {
    let mut keeper = e2e::node::isolation::keeper();
    keeper.args(["sh", "-ec", "touch /var/lib/litter; setsid sleep 600 & echo started; wait"]);
    let mut keeper = keeper.stdout(Stdio::piped()).spawn()?;
    let name = format!("snapshot-e2e.{}", keeper.id());
    let cgroups = || Command::new("find").args(["/sys/fs/cgroup", "-maxdepth", "2", "-name", &name]).succeeds();
    let mut output = BufReader::new(keeper.stdout.take().expect("it is piped")).lines();
    assert_eq!(output.next().transpose()?.as_deref(), Some("started"));
    assert_ne!(cgroups()?, "");

    // As the kernel does when the test program is killed.
    drop(keeper.stdin.take());

    until("the keeper to end", || keeper.try_wait().is_ok_and(|status| status.is_some())).await;
    assert_eq!(cgroups()?, "", "a cgroup can be removed only once its processes are gone");
    assert!(!Path::new("/var/lib/litter").exists());
    Ok(())
}
