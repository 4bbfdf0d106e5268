//! Deletion policies, and what holds a deletion back.

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(delete_keeps_both_objects_until_the_driver_is_done),
        shared(retain_keeps_the_content_and_the_backend_snapshot),
        shared(follows_a_policy_changed_to_delete),
        shared(a_bound_content_outlasts_its_own_deletion),
        shared(is_retried_until_the_driver_agrees),
        shared(waits_for_a_pending_restore),
        shared(a_namespace_takes_its_snapshots_with_it),
        exclusive(nudges_a_sidecar_that_does_not_act).only(&[Mode::Pair, Mode::OurController]),
    ]
}

async fn delete_keeps_both_objects_until_the_driver_is_done(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    let snapshot = t.snapshot("first", &volume).await;
    let (_, content) = t.settled(&snapshot).await;
    let call = t.driver.on(Rpc::Delete, &volume.handle, Act::Hang);

    snapshot.delete().await;
    call.hit(1).await;
    let content = t.api.handle(&content).get().await;
    assert!(content.is_terminating());
    assert_eq!(content.annotation(BEING_DELETED), Some("yes"));
    stays("the snapshot exists", async || snapshot.exists().await).await;

    call.end();
    t.nothing_left(&[&volume]).await;
    assert_eq!(t.driver.calls(Rpc::Delete, &volume.handle)[0].id, content.text("/status/snapshotHandle"));
    Ok(())
}

async fn retain_keeps_the_content_and_the_backend_snapshot(t: Test) -> Result<()> {
    let retain = t.class_with("retain", json!({"deletionPolicy": "Retain"})).await;
    let volume = t.volume("data").await;
    let snapshot = t.snapshot_in("first", &volume, &retain).await;
    let (bound, before) = t.settled(&snapshot).await;
    assert_eq!(bound.finalizers(), [SOURCE_FINALIZER]);

    snapshot.remove().await;
    let content = t.api.handle(&before);
    let after = content.get().await;
    assert!(!after.is_terminating());
    assert_eq!(after.annotation(BEING_DELETED), Some("yes"));
    assert_eq!(after.finalizers(), [CONTENT_FINALIZER]);
    assert_eq!((&after["spec"], &after["status"]), (&before["spec"], &before["status"]));

    content.remove().await;
    assert!(t.driver.calls(Rpc::Delete, &volume.handle).is_empty());
    Ok(())
}

async fn follows_a_policy_changed_to_delete(t: Test) -> Result<()> {
    let retain = t.class_with("retain", json!({"deletionPolicy": "Retain"})).await;
    let volume = t.volume("data").await;
    let snapshot = t.snapshot_in("first", &volume, &retain).await;
    let (_, content) = t.settled(&snapshot).await;
    snapshot.remove().await;

    let content = t.api.handle(&content);
    content.patch(json!({"spec": {"deletionPolicy": "Delete"}})).await;
    stays("a missing snapshot deletes nothing", async || !content.get().await.is_terminating()).await;
    content.delete().await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn a_bound_content_outlasts_its_own_deletion(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    volume.write("old");
    let snapshot = t.snapshot("first", &volume).await;
    let content = t.api.handle(&t.settled(&snapshot).await.1);

    content.delete().await;
    stays("the content exists", async || content.exists().await).await;
    assert_eq!(t.restore("copy", &snapshot).await.read(), "old");

    snapshot.delete().await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn is_retried_until_the_driver_agrees(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    let snapshot = t.snapshot("first", &volume).await;
    let content = t.api.handle(&t.settled(&snapshot).await.1);
    let refusal = t.driver.on(Rpc::Delete, &volume.handle, Act::fail(Code::FailedPrecondition, "it has clones"));

    snapshot.delete().await;
    refusal.hit(3).await;
    let event = content.event("SnapshotDeleteError").await;
    assert_eq!(event["type"], "Warning");
    assert!(snapshot.exists().await && content.exists().await);

    refusal.end();
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn waits_for_a_pending_restore(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    let snapshot = t.snapshot("first", &volume).await;
    t.settled(&snapshot).await;
    let restore = t.restore_with("copy", &snapshot, json!({"spec": {"storageClassName": ""}})).await;
    t.claims_are_known().await;

    snapshot.delete().await;
    assert_eq!(snapshot.event("SnapshotDeletePending").await["involvedObject"]["name"], "first");
    stays("the backend keeps it", async || t.driver.snapshots(&volume.handle).len() == 1).await;

    restore.delete().await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn a_namespace_takes_its_snapshots_with_it(t: Test) -> Result<()> {
    let retain = t.class_with("retain", json!({"deletionPolicy": "Retain"})).await;
    let (gone, kept, busy) = tokio::join!(t.volume("gone"), t.volume("kept"), t.volume("busy"));
    t.settled(&t.snapshot("gone", &gone).await).await;
    let (_, retained) = t.settled(&t.snapshot_in("kept", &kept, &retain).await).await;
    let upload = t.driver.keep_unready(&busy.handle);
    let unready = t.snapshot("busy", &busy).await;
    upload.hit(2).await;
    unready.gains_finalizer(BOUND_FINALIZER).await;

    t.api.object(kind::NAMESPACE, "", &t.namespace).remove().await;

    assert_eq!(t.contents().await.iter().map(Value::name).collect::<Vec<_>>(), [retained.name()]);
    assert_eq!([&gone, &kept, &busy].map(|volume| t.driver.snapshots(&volume.handle).len()), [0, 1, 0]);
    Ok(())
}

/// Upstream's sidecar can overlook a deletion that began during its create call, until an annotation changes.
async fn nudges_a_sidecar_that_does_not_act(t: Test) -> Result<()> {
    let system = t.deploy().start().await?;
    let volume = t.volume("data").await;
    let snapshot = t.snapshot("first", &volume).await;
    let content = t.api.handle(&t.settled(&snapshot).await.1);

    system.sidecar().pause();
    snapshot.delete().await;
    let nudged = content.until("to be nudged", |now| now.annotation("snapshot-controller/nudged").is_some()).await;
    stays("once is enough", async || content.get().await == nudged).await;

    system.sidecar().resume();
    t.nothing_left(&[&volume]).await;
    Ok(())
}
