//! Replacing one implementation with another, with work in flight and with none.

use crate::runner::*;

const OURS: &[Mode] = &[Mode::Direct, Mode::Pair];

pub fn scenarios() -> Vec<Scenario> {
    vec![
        exclusive(from_upstream_under_load).needs(Need::Peer).only(OURS),
        exclusive(back_to_upstream_under_load).needs(Need::Peer).only(OURS),
        exclusive(to_our_other_mode_under_load).only(OURS),
        exclusive(rewrites_nothing_that_upstream_settled).needs(Need::Peer).only(OURS),
        exclusive(rewrites_nothing_after_a_restart).only(OURS),
    ]
}

async fn from_upstream_under_load(t: Test) -> Result<()> {
    under_load(&t, Mode::Upstream, t.mode).await
}

async fn back_to_upstream_under_load(t: Test) -> Result<()> {
    under_load(&t, t.mode, Mode::Upstream).await
}

async fn to_our_other_mode_under_load(t: Test) -> Result<()> {
    under_load(&t, t.mode, if t.mode == Mode::Direct { Mode::Pair } else { Mode::Direct }).await
}

/// Each volume has an old snapshot that is being deleted and a new one that is being made. At the swap some calls
/// are held before their work and some after it, and the rest are wherever they happen to be.
async fn under_load(t: &Test, from: Mode, to: Mode) -> Result<()> {
    let deploy = t.deploy().sidecar_flags(&["--worker-threads=30"]);
    let old = deploy.clone().mode(from).start().await?;
    let volumes = join_all((0..12).map(async |number| t.volume(&format!("data{number}")).await)).await;
    let doomed = join_all(volumes.iter().map(async |volume| {
        let snapshot = t.snapshot(&format!("old-{}", volume.name), volume).await;
        t.settled(&snapshot).await;
        volume.write(&volume.name);
        snapshot
    }))
    .await;
    let churn = async |number: usize| {
        doomed[number].delete().await;
        t.snapshot(&volumes[number].name, &volumes[number]).await
    };

    let mut holds = Vec::new();
    for (volume, act) in volumes.iter().zip([Act::Hang, Act::Hang, Act::HangAfter, Act::HangAfter]) {
        holds.extend([Rpc::Create, Rpc::Delete].map(|rpc| t.driver.on(rpc, &volume.handle, act.clone())));
    }
    let mut snapshots = join_all((0..4).map(churn)).await;
    join_all(holds.iter().map(|hold| hold.hit(1))).await;
    snapshots.extend(join_all((4..10).map(churn)).await);
    old.terminate().await;
    holds.iter().for_each(|hold| hold.end());
    snapshots.extend(join_all((10..12).map(churn)).await);
    let _new = deploy.mode(to).start().await?;

    join_all(doomed.iter().map(Handle::gone)).await;
    for (volume, snapshot) in volumes.iter().zip(&snapshots) {
        let (_, content) = t.settled(snapshot).await;
        let held: Vec<_> = t.driver.snapshots(&volume.handle).into_iter().map(|held| held.id).collect();
        assert_eq!(held, [content.text("/status/snapshotHandle")]);
        assert_eq!(t.driver.deleted(&volume.handle).len(), 1);
    }
    assert_eq!(t.contents().await.len(), volumes.len());
    assert_eq!(t.restore("copy", &snapshots[2]).await.read(), volumes[2].name);

    join_all(snapshots.iter().map(Handle::delete)).await;
    t.nothing_left(&volumes.iter().collect::<Vec<_>>()).await;
    Ok(())
}

async fn rewrites_nothing_that_upstream_settled(t: Test) -> Result<()> {
    rewrites_nothing_after(&t, Mode::Upstream).await
}

async fn rewrites_nothing_after_a_restart(t: Test) -> Result<()> {
    rewrites_nothing_after(&t, t.mode).await
}

async fn rewrites_nothing_after(t: &Test, earlier: Mode) -> Result<()> {
    let old = t.deploy().mode(earlier).start().await?;
    let retain = t.class_with("retain", json!({"deletionPolicy": "Retain"})).await;
    let volume = t.volume("data").await;
    t.settled(&t.snapshot("deleting", &volume).await).await;
    t.settled(&t.snapshot_in("retaining", &volume, &retain).await).await;
    t.settled(&t.import("imported", &t.driver.add_snapshot(&volume.handle), "Delete").await).await;
    t.import_content_with("unbound", &t.driver.add_snapshot(&volume.handle), json!({})).await.ready().await;
    let released = t.snapshot_in("released", &volume, &retain).await;
    t.settled(&released).await;
    released.remove().await;
    old.terminate().await;

    // Making the volume also gives the last requests of the old processes time to be logged.
    let other = t.volume("other").await;
    let (mark, calls) = (t.cluster.audit.mark(), t.driver.all_calls().len());
    let _new = t.deploy().start().await?;
    let (_, content) = t.settled(&t.snapshot("other", &other).await).await;
    stays("only the new snapshot costs a call", async || t.driver.all_calls().len() == calls + 1).await;

    let mut writes = t.cluster.audit.since(mark);
    writes.retain(|write| write.is_write() && write.resource != "events");
    assert!(!writes.is_empty());
    writes.retain(|write| write.name != "other" && write.name != content.name());
    assert!(writes.is_empty(), "{writes:#?}");
    Ok(())
}
