//! What Longhorn keeps inside a volume under the name of our call, and never deletes by itself.

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(a_backup_takes_its_snapshot_along),
        shared(a_snapshot_that_is_cut_after_its_error_goes),
        shared(one_that_is_imported_or_retained_stays),
    ]
}

async fn backups(t: &Test, policy: &str) -> (Sandbox, Volume, Handle) {
    let t = t.using(&t.longhorn).await;
    let class = t.class_with("bak", json!({"deletionPolicy": policy, "parameters": {"type": "bak"}})).await;
    let volume = t.volume("data").await;
    (t, volume, class)
}

fn inside(t: &Sandbox, volume: &Volume) -> Vec<String> {
    t.driver.snapshots(&volume.handle).into_iter().map(|held| held.id).filter(|id| id.starts_with("snap://")).collect()
}

async fn a_backup_takes_its_snapshot_along(t: Test) -> Result<()> {
    let (t, volume, class) = backups(&t, "Delete").await;
    let by_hand = t.driver.add_snapshot(&volume.handle);
    let backups = join_all(["a", "b", "c"].map(|name| t.snapshot_in(name, &volume, &class))).await;
    join_all(backups.iter().map(|backup| t.settled(backup))).await;
    assert_eq!(inside(&t, &volume).len(), 4);

    backups[0].content().await.delete().await;
    join_all(backups.iter().map(Handle::remove)).await;
    t.nothing_left(&[]).await;
    assert_eq!(Vec::from_iter(t.driver.snapshots(&volume.handle).into_iter().map(|held| held.id)), [by_hand]);
    Ok(())
}

async fn a_snapshot_that_is_cut_after_its_error_goes(t: Test) -> Result<()> {
    let t = t.using(&t.longhorn).await;
    let volume = t.volume("data").await;
    t.driver.on(Rpc::Create, &volume.handle, Act::LoseAnswer(Code::Internal));
    let snapshot = t.snapshot("late", &volume).await;
    snapshot.failed("Internal").await;
    assert_eq!(inside(&t, &volume).len(), 1);

    snapshot.delete().await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn one_that_is_imported_or_retained_stays(t: Test) -> Result<()> {
    let (t, volume, class) = backups(&t, "Delete").await;
    let [imported, retained] = [t.snapshot_in("a", &volume, &class).await, t.snapshot_in("b", &volume, &class).await];
    let name = format!("snapshot-{}", t.settled(&imported).await.0.uid());
    t.settled(&retained).await;
    let before = inside(&t, &volume);
    t.import("inside", &format!("snap://{}/{name}", volume.handle), "Retain").await.ready().await;

    // As Velero ends a backup, with no pause.
    let content = retained.content().await;
    content.patch(json!({"spec": {"deletionPolicy": "Retain"}})).await;
    content.delete().await;
    tokio::join!(retained.remove(), imported.remove());
    content.gone().await;
    stays("both are in the volume", async || inside(&t, &volume) == before).await;
    assert_eq!((before.len(), t.driver.deleted(&volume.handle).len()), (2, 1));
    Ok(())
}
