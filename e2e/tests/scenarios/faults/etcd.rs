//! An API server that goes back in time, because etcd is restored.

use e2e::proxy::Fault;

use super::{proxied, taken};
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    let fresh = |scenario: Scenario| scenario.fresh(Crds::Ours, false);
    vec![
        fresh(exclusive(a_standby_does_not_finish_an_undone_deletion)).only(&[
            Mode::Direct,
            Mode::Pair,
            Mode::Upstream,
        ]),
        fresh(exclusive(a_raised_revision_does_not_hide_the_restore)).only(&[Mode::Direct]),
    ]
}

/// Saves etcd with a ready snapshot, and then deletes that while the driver refuses to.
async fn begin_a_deletion(t: &Test) -> Result<(Volume, Handle, e2e::driver::Rule)> {
    let (volume, snapshot, _) = taken(t, "data").await;
    t.cluster.save_etcd()?;
    let refusal = t.driver.on(Rpc::Delete, &volume.handle, Act::fail(Code::Unavailable, "not now"));
    snapshot.delete().await;
    refusal.hit(2).await;
    Ok((volume, snapshot, refusal))
}

async fn assert_all_is_well(t: &Test, volume: &Volume, snapshot: &Handle) {
    t.settled(&t.snapshot("after", volume).await).await;
    let mark = t.cluster.audit.mark();
    for _ in 0..3 {
        stays("the backend has both", async || t.driver.snapshots(&volume.handle).len() == 2).await;
    }
    let restored = snapshot.get().await;
    assert!(restored.is_ready() && !restored.is_terminating(), "{restored}");
    let mut requests = t.cluster.audit.since(mark);
    requests.retain(|request| request.resource != "leases");
    assert!(requests.len() < 30, "a storm: {requests:#?}");
}

async fn a_standby_does_not_finish_an_undone_deletion(t: Test) -> Result<()> {
    let system = t.start_with_standby(t.deploy().lease_seconds(10)).await?;
    let (volume, snapshot, refusal) = begin_a_deletion(&t).await?;

    t.cluster.stop();
    let caller = t.driver.calls(Rpc::Delete, ANY).pop().expect("it was refused").caller;
    let leader = system.servers().find(|server| server.pid() == caller).expect("one of them called");
    leader.exited().await;
    refusal.end();
    t.cluster.restore_etcd().await?;

    // Upstream's standby keeps its cache from the undone future, and takes no snapshot until it is restarted.
    if t.mode == Mode::Upstream {
        tokio::time::sleep(Duration::from_secs(20)).await;
        system.restart().await?;
    }
    assert_all_is_well(&t, &volume, &snapshot).await;
    Ok(())
}

/// The watches could then go on from where they were, and would never hear that the deletion was undone.
async fn a_raised_revision_does_not_hide_the_restore(t: Test) -> Result<()> {
    let (proxy, _system) = proxied(&t, t.deploy().flags(&["--retry-interval-max=1s"])).await?;
    let (volume, snapshot, refusal) = begin_a_deletion(&t).await?;
    let reached = t.cluster.raise_revision(0).await?;

    let outage = proxy.rule(|_| Some(Fault::Drop));
    t.cluster.restore_etcd().await?;
    t.cluster.raise_revision(reached + 50).await?;
    refusal.end();
    outage.end();

    assert_all_is_well(&t, &volume, &snapshot).await;
    Ok(())
}
