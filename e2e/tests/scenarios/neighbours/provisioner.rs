//! The finalizer with which external-provisioner holds a snapshot while it restores it.

use e2e::driver::Rule;

use crate::faults::proxied;
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    let with_either = || {
        [
            exclusive(a_second_restore_outlives_the_first),
            exclusive(a_second_restore_of_a_member_outlives_the_first).needs(Need::Groups).needs(Need::OurController),
            exclusive(a_second_restore_is_found_while_the_watch_of_claims_lags).needs(Need::OurController),
            exclusive(it_shares_and_keeps_its_finalizer_as_we_assume).only(&[Mode::Direct]),
        ]
    };
    let mut scenarios = vec![
        shared(a_restore_outlives_the_snapshots_deletion),
        shared(its_finalizer_alone_holds_the_content).needs(Need::OurController),
    ];
    scenarios.extend(with_either().into_iter().chain(with_either().map(Scenario::with_real_provisioner)));
    scenarios
}

/// Starts a restore, and returns it with the rule that keeps its copy running.
async fn slow_restore(t: &Test, name: &str, snapshot: &Handle) -> (Handle, Rule) {
    let copying = t.driver.on_next(1, Rpc::Restore, ANY, Act::Hang);
    let claim = t.restore_with(name, snapshot, json!({})).await;
    copying.hit(1).await;
    (claim, copying)
}

/// Deletes `doomed` during one restore of `snapshot`, starts a second, and lets the first end.
async fn overlap_restores(t: &Test, volume: &Volume, snapshot: &Handle, doomed: &Handle) -> (Handle, Rule) {
    let (first, first_copy) = slow_restore(t, "first", snapshot).await;
    doomed.delete().await;
    // The second claim must be visibly younger than the deletion, and timestamps are in whole seconds.
    tokio::time::sleep(Duration::from_millis(1100)).await;
    let second = slow_restore(t, "second", snapshot).await;
    first_copy.end();
    first.bound().await;
    for _ in 0..3 {
        stays("the second copy has its source", async || t.driver.snapshots(&volume.handle).len() == 1).await;
    }
    second
}

async fn a_second_restore_outlives_the_first(t: Test) -> Result<()> {
    let _system = t.deploy().start().await?;
    let volume = t.volume("data").await;
    volume.write("old");
    let snapshot = t.snapshot("backup", &volume).await;
    t.settled(&snapshot).await;

    let (second, copying) = overlap_restores(&t, &volume, &snapshot, &snapshot).await;
    copying.end();
    assert_eq!(t.bound(&second).await.read(), "old");
    if t.mode.has_our_controller() {
        t.nothing_left(&[&volume]).await;
    }
    Ok(())
}

async fn a_second_restore_of_a_member_outlives_the_first(t: Test) -> Result<()> {
    let _system = t.deploy().groups(true).start().await?;
    let volumes = t.volumes("db", 2).await;
    volumes[0].write("old");
    let group = t.group("db").await;
    let member = t.api.handle(&t.ready_members(&group, 2).await[0]);

    let (second, copying) = overlap_restores(&t, &volumes[0], &member, &group).await;
    copying.end();
    assert_eq!(t.bound(&second).await.read(), "old");
    t.no_group_left(&volumes).await;
    Ok(())
}

async fn a_second_restore_is_found_while_the_watch_of_claims_lags(t: Test) -> Result<()> {
    let (proxy, _system) = proxied(&t, t.deploy()).await?;
    let volume = t.volume("data").await;
    volume.write("old");
    let snapshot = t.snapshot("backup", &volume).await;
    t.settled(&snapshot).await;

    let lag = proxy.hold_watches(kind::PVC);
    let (second, copying) = overlap_restores(&t, &volume, &snapshot, &snapshot).await;
    lag.end();
    copying.end();
    assert_eq!(t.bound(&second).await.read(), "old");
    t.nothing_left(&[&volume]).await;
    Ok(())
}

/// All that the model check and the imitation take the provisioner to do.
async fn it_shares_and_keeps_its_finalizer_as_we_assume(t: Test) -> Result<()> {
    let system = t.deploy().start().await?;
    let volume = t.volume("data").await;
    let snapshot = t.snapshot("backup", &volume).await;
    t.settled(&snapshot).await;
    system.kill();

    // A failure leaves the finalizer, until no Pending claim names the snapshot.
    let failure = t.driver.on(Rpc::Restore, ANY, Act::fail(Code::InvalidArgument, "no"));
    let failing = t.restore_with("failing", &snapshot, json!({})).await;
    failure.hit(1).await;
    stays("it is protected", async || snapshot.get().await.has_finalizer(PROVISIONER_FINALIZER)).await;
    failing.remove().await;
    snapshot.loses_finalizer(PROVISIONER_FINALIZER).await;
    failure.end();

    // A deleted snapshot serves new restores while it has the finalizer, which the first success takes off.
    let (_, copying) = overlap_restores(&t, &volume, &snapshot, &snapshot).await;
    assert!(!snapshot.get().await.has_finalizer(PROVISIONER_FINALIZER));
    t.restore_with("third", &snapshot, json!({})).await.event_saying("is being deleted").await;
    copying.end();
    Ok(())
}

async fn a_restore_outlives_the_snapshots_deletion(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    volume.write("old");
    let snapshot = t.snapshot("first", &volume).await;
    t.settled(&snapshot).await;
    let restore = t.driver.on(Rpc::Restore, &volume.handle, Act::Hang);
    let copy = t.restore_with("copy", &snapshot, json!({})).await;
    restore.hit(1).await;
    t.claims_are_known().await;

    snapshot.delete().await;
    snapshot.event("SnapshotDeletePending").await;
    assert!(snapshot.get().await.has_finalizer(PROVISIONER_FINALIZER));
    restore.end();

    assert_eq!(t.bound(&copy).await.read(), "old");
    t.nothing_left(&[&volume]).await;
    Ok(())
}

/// The PVC is gone, but the driver may still be reading the snapshot.
async fn its_finalizer_alone_holds_the_content(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    let snapshot = t.snapshot("first", &volume).await;
    let (_, content) = t.settled(&snapshot).await;
    snapshot.add_finalizer(PROVISIONER_FINALIZER).await;

    snapshot.delete().await;
    snapshot.event("SnapshotDeletePending").await;
    stays("the content is untouched", async || t.api.handle(&content).get().await == content).await;

    snapshot.remove_finalizer(PROVISIONER_FINALIZER).await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}
