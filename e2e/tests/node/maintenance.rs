//! Every pod of the controller is replaced while the driver owes it an answer.

use crate::install::{controller_pods, install_direct};
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![exclusive(a_rolling_update_loses_no_work).long(), exclusive(a_drain_of_the_only_node_loses_no_work).long()]
}

async fn a_rolling_update_loses_no_work(t: Test) -> Result<()> {
    with_work_in_flight(t, &[&["rollout", "restart", "-n", "kube-system", "deployment/snapshot-controller"]]).await
}

async fn a_drain_of_the_only_node_loses_no_work(t: Test) -> Result<()> {
    let patience = format!("--timeout={}s", e2e::wait::patience().as_secs());
    with_work_in_flight(t, &[&["drain", e2e::node::NAME, "--force", &patience], &["uncordon", e2e::node::NAME]]).await
}

/// Runs kubectl `commands` while one snapshot is being taken and another is being deleted.
async fn with_work_in_flight(t: Test, commands: &[&[&str]]) -> Result<()> {
    let t = install_direct(&t).await?;
    let volume = t.volume("data").await;
    t.run_on(&volume, "echo precious >/data/file").await;
    let old = t.snapshot("old", &volume).await;
    t.settled(&old).await;
    let rules = [(Rpc::Create, Act::HangAfter), (Rpc::Delete, Act::Hang)];
    let rules = rules.map(|(rpc, act)| t.driver.on(rpc, &volume.handle, act));
    let new = t.snapshot("new", &volume).await;
    old.delete().await;
    for rule in &rules {
        rule.hit(1).await;
    }
    t.run_on(&volume, "echo damage >/data/file").await;

    let pods = controller_pods(&t).await;
    for command in commands {
        t.node.kubectl(command).succeeds()?;
    }
    for pod in pods {
        pod.gone().await;
    }
    t.node.rolled_out("kube-system", "snapshot-controller").await;
    assert!(!new.get().await.is_ready() && old.exists().await);
    rules.iter().for_each(e2e::driver::Rule::end);

    new.ready().await;
    old.gone().await;
    assert_eq!([t.driver.snapshots(&volume.handle).len(), t.driver.deleted(&volume.handle).len()], [1, 1]);
    assert_eq!(t.run_on(&*t.restore("copy", &new).await, "cat /data/file").await, "precious\n");
    Ok(())
}
