//! Many backups of one volume at once. Longhorn fails all but five of those that end together.

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(only_five_backups_of_a_volume_run_at_once).needs(Need::OurController),
        shared(backups_that_fail_hold_up_no_other),
        shared(a_backup_that_waits_for_its_turn_can_be_deleted).needs(Need::OurController),
    ]
}

async fn take(t: &Sandbox, count: usize, volume: &Volume, class: &Handle) -> Vec<Handle> {
    join_all((0..count).map(async |number| t.snapshot_in(&format!("backup-{number}"), volume, class).await)).await
}

fn begun(t: &Sandbox, volume: &Volume) -> usize {
    t.driver.snapshots(&volume.handle).iter().filter(|held| held.id.starts_with("bak://")).count()
}

async fn only_five_backups_of_a_volume_run_at_once(t: Test) -> Result<()> {
    let t = t.using(&t.longhorn).await;
    // A class with no type makes backups.
    let (class, volume, other) = (t.class_with("bak", json!({})).await, t.volume("data").await, t.volume("b").await);
    let uploading = t.driver.keep_unready(&volume.handle);
    let backups = take(&t, 12, &volume, &class).await;
    until("five backups to begin", || begun(&t, &volume) >= 5).await;

    t.settled(&t.snapshot_in("of-another-volume", &other, &class).await).await;
    let inside = t.snapshot("inside", &volume).await;
    eventually("a snapshot inside the volume to be cut", async || {
        let seen = inside.get().await;
        if seen["status"]["creationTime"].is_string() { Ok(()) } else { Err(seen) }
    })
    .await;
    stays("the other seven wait", async || begun(&t, &volume) == 5).await;

    uploading.end();
    join_all(backups.iter().map(|backup| t.settled(backup))).await;
    assert_eq!(begun(&t, &volume), 12);
    Ok(())
}

async fn backups_that_fail_hold_up_no_other(t: Test) -> Result<()> {
    let t = t.using(&t.longhorn).await;
    let (class, volume) = (t.class_with("bak", json!({})).await, t.volume("data").await);
    t.driver.on(Rpc::Create, &volume.handle, Act::fail(Code::Internal, "the bucket is full"));
    let backups = take(&t, 7, &volume, &class).await;
    join_all(backups.iter().map(|backup| backup.failed("the bucket is full"))).await;
    Ok(())
}

async fn a_backup_that_waits_for_its_turn_can_be_deleted(t: Test) -> Result<()> {
    let t = t.using(&t.longhorn).await;
    let (class, volume) = (t.class_with("bak", json!({})).await, t.volume("data").await);
    let uploading = t.driver.keep_unready(&volume.handle);
    let backups = take(&t, 5, &volume, &class).await;
    until("five backups to begin", || begun(&t, &volume) == 5).await;
    let sixth = t.snapshot_in("sixth", &volume, &class).await;
    let event = sixth.event("SnapshotPending").await;
    assert!(event["type"] == "Normal" && event.text("/message").contains("5 other backups"), "{event}");
    assert_eq!(sixth.get().await["status"]["error"], Value::Null);

    sixth.remove().await;
    uploading.end();
    join_all(backups.iter().map(|backup| t.settled(backup))).await;
    assert_eq!(begun(&t, &volume), 5);
    join_all(backups.iter().map(Handle::remove)).await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}
