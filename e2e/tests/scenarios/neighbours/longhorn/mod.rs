//! Longhorn's driver. In the modes with a sidecar, that runs under Longhorn's account.

mod bursts;
mod copies;
mod leftovers;

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    let own = vec![
        shared(each_type_is_taken_restored_and_deleted),
        shared(a_backup_stuck_on_its_target_says_so_and_can_go),
        exclusive(a_create_that_waits_its_turn_draws_no_warning).only(&[Mode::Direct]),
        exclusive(its_sidecar_arguments_work).only(&[Mode::Pair, Mode::OurSidecar, Mode::Upstream]),
    ];
    [own, bursts::scenarios(), copies::scenarios(), leftovers::scenarios()].into_iter().flatten().collect()
}

async fn each_type_is_taken_restored_and_deleted(t: Test) -> Result<()> {
    let t = t.using(&t.longhorn).await;
    join_all(["snap", "bak", "bi"].map(async |kind| {
        let class = t.class_with(kind, json!({"parameters": {"type": kind}})).await;
        let volume = t.volume(kind).await;
        volume.write(kind);
        let snapshot = t.snapshot_in(kind, &volume, &class).await;
        let (ready, content) = t.settled(&snapshot).await;
        assert!(content.text("/status/snapshotHandle").starts_with(&format!("{kind}://")));
        assert_eq!(ready["status"]["restoreSize"], "1Gi");
        let copy = t.restore(&format!("{kind}-copy"), &snapshot).await;
        until("the bytes", || copy.read() == kind).await;

        snapshot.remove().await;
        until("the backend to be empty", || t.driver.snapshots(&volume.handle).is_empty()).await;
        // A create after the delete would make a new one.
        stays("the backend is empty", async || t.driver.snapshots(&volume.handle).is_empty()).await;
        assert_eq!(t.driver.deleted(&volume.handle).len(), if kind == "bak" { 2 } else { 1 });
    }))
    .await;
    Ok(())
}

async fn a_backup_stuck_on_its_target_says_so_and_can_go(t: Test) -> Result<()> {
    const REASON: &str = "backup target default is not available";
    let t = t.using(&t.longhorn).await;
    let volume = t.volume("data").await;
    let outage = t.driver.on(Rpc::Create, &volume.handle, Act::fail(Code::Aborted, REASON));
    let snapshot = t.snapshot_in("first", &volume, &t.class_with("backup", json!({})).await).await;
    snapshot.failed(REASON).await;
    snapshot.gains_finalizer(BOUND_FINALIZER).await;

    // Aborted leaves open whether a backup was begun, so the deletion has to wait for an answer.
    snapshot.delete().await;
    outage.hit(outage.hits() + 1).await;
    snapshot.failed(REASON).await;
    outage.end();
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn a_create_that_waits_its_turn_draws_no_warning(t: Test) -> Result<()> {
    let _system =
        t.deploy().drivers(&[&t.longhorn]).sidecar_flags(&["--worker-threads=1", "--timeout=1h"]).start().await?;
    let t = t.using(&t.longhorn).await;
    let (volume, cutting) = (t.volume("data").await, t.driver.on(Rpc::Create, ANY, Act::Hang));
    let first = t.snapshot("first", &volume).await;
    cutting.hit(1).await;
    let second = t.snapshot("second", &volume).await;

    let event = second.event("SnapshotPending").await;
    assert!(event["type"] == "Normal" && !event.text("/message").contains("sidecar"), "{event}");
    cutting.end();
    tokio::join!(t.settled(&first), t.settled(&second));
    assert!(t.list(kind::EVENT).await.iter().all(|event| event["type"] == "Normal"));
    Ok(())
}

async fn its_sidecar_arguments_work(t: Test) -> Result<()> {
    let arguments = "--v=2 --timeout=1m50s --leader-election --leader-election-namespace=default \
                     --kube-api-qps=50 --kube-api-burst=100";
    let arguments: Vec<_> = arguments.split(' ').collect();
    let _system = t.deploy().drivers(&[&t.longhorn]).sidecar_flags(&arguments).start().await?;
    let t = t.using(&t.longhorn).await;
    let volume = t.volume("data").await;
    let snapshot = t.snapshot("first", &volume).await;
    t.settled(&snapshot).await;

    assert!(t.api.object(kind::LEASE, "default", "external-snapshotter-leader-driver-longhorn-io").exists().await);
    snapshot.delete().await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}
