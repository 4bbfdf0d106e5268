//! The finalizer with which external-provisioner holds a snapshot while it restores it.

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(a_restore_outlives_the_snapshots_deletion),
        shared(its_finalizer_alone_holds_the_content).needs(Need::OurController),
    ]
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
