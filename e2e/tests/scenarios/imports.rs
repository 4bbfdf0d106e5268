//! Snapshots that exist on the backend before Kubernetes knows them.

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(binds_restores_and_deletes),
        shared(retain_keeps_the_backend_snapshot),
        shared(the_snapshot_may_come_first),
        shared(takes_the_class_from_the_snapshot),
        shared(a_withdrawn_import_keeps_the_backend_snapshot),
        shared(reports_an_unknown_handle),
        shared(is_polled_until_ready),
        shared(is_trusted_without_list_snapshots),
        shared(cannot_take_the_content_of_another),
        shared(cannot_take_a_dynamic_content),
    ]
}

/// A volume, and the handle of a backend snapshot of it that holds "old".
async fn backend_snapshot(t: &Sandbox) -> (Volume, String) {
    let volume = t.volume("data").await;
    volume.write("old");
    let id = t.driver.add_snapshot(&volume.handle);
    (volume, id)
}

async fn binds_restores_and_deletes(t: Test) -> Result<()> {
    let (volume, id) = backend_snapshot(&t).await;
    let handle = t.import("old", &id, "Delete").await;

    let (snapshot, content) = t.settled(&handle).await;
    assert_eq!(content["spec"]["volumeSnapshotRef"]["uid"], snapshot.uid());
    assert_eq!(content["status"]["snapshotHandle"], id);
    assert_eq!(snapshot["status"]["restoreSize"], "1Gi");
    assert_eq!(snapshot["spec"]["volumeSnapshotClassName"], Value::Null);
    assert_eq!(snapshot.finalizers(), [SOURCE_FINALIZER, BOUND_FINALIZER]);
    assert_eq!(t.restore("copy", &handle).await.read(), "old");

    handle.delete().await;
    t.nothing_left(&[&volume]).await;
    assert!(t.driver.calls(Rpc::Create, &volume.handle).is_empty());
    Ok(())
}

async fn retain_keeps_the_backend_snapshot(t: Test) -> Result<()> {
    let (_, id) = backend_snapshot(&t).await;
    let snapshot = t.import("old", &id, "Retain").await;
    let (_, content) = t.settled(&snapshot).await;

    snapshot.remove().await;
    t.api.handle(&content).remove().await;
    assert!(t.driver.calls(Rpc::Delete, &id).is_empty());
    Ok(())
}

async fn the_snapshot_may_come_first(t: Test) -> Result<()> {
    let (_, id) = backend_snapshot(&t).await;
    let snapshot = t.import_snapshot_with("old", json!({})).await;
    snapshot.failed("VolumeSnapshotContent is missing").await;
    snapshot.event("SnapshotContentMissing").await;

    t.import_content_with("old", &id, json!({})).await;
    assert_eq!(snapshot.ready().await.error(), "");
    Ok(())
}

async fn takes_the_class_from_the_snapshot(t: Test) -> Result<()> {
    let (_, id) = backend_snapshot(&t).await;
    t.import_content_with("old", &id, json!({})).await;
    let snapshot = t.import_snapshot_with("old", json!({"spec": {"volumeSnapshotClassName": t.class.name}})).await;

    let (_, content) = t.settled(&snapshot).await;
    assert_eq!(content["spec"]["volumeSnapshotClassName"], t.class.name);
    assert_eq!(content["spec"]["deletionPolicy"], "Retain", "the class's policy is not the import's");
    Ok(())
}

async fn a_withdrawn_import_keeps_the_backend_snapshot(t: Test) -> Result<()> {
    let (_, id) = backend_snapshot(&t).await;
    let content = t.import_content_with("old", &id, json!({"spec": {"deletionPolicy": "Delete"}})).await;
    content.ready().await;
    stays("an unbound content has no finalizer", async || content.get().await.finalizers().is_empty()).await;

    content.remove().await;
    stays("the backend keeps it", async || t.driver.snapshots(&id).len() == 1).await;
    Ok(())
}

async fn reports_an_unknown_handle(t: Test) -> Result<()> {
    let snapshot = t.import("old", "no-such-handle", "Retain").await;
    let failed = snapshot.failed("can not find snapshot for snapshotID no-such-handle").await;
    assert_eq!(failed["status"]["readyToUse"], false);
    snapshot.content().await.event("SnapshotContentCheckandUpdateFailed").await;
    snapshot.remove().await;
    Ok(())
}

async fn is_polled_until_ready(t: Test) -> Result<()> {
    let (volume, id) = backend_snapshot(&t).await;
    let upload = t.driver.keep_unready(&id);
    let snapshot = t.import("old", &id, "Retain").await;
    upload.hit(2).await;
    assert!(!snapshot.get().await.is_ready());

    upload.end();
    snapshot.ready().await;
    assert!(t.driver.calls(Rpc::Create, &volume.handle).is_empty());
    Ok(())
}

async fn is_trusted_without_list_snapshots(t: Test) -> Result<()> {
    let t = t.using(&t.longhorn).await;
    let (_, id) = backend_snapshot(&t).await;
    let snapshot = t.import("old", &id, "Retain").await;

    let ready = snapshot.ready().await;
    assert!(ready.text("/status/creationTime") > "2000", "{ready:#}");
    // A size of 0 would break clones that take it at its word.
    assert_eq!(ready["status"]["restoreSize"], Value::Null);
    assert_eq!(t.restore("copy", &snapshot).await.read(), "old");
    assert!(t.driver.calls(Rpc::List, &id).is_empty());
    Ok(())
}

async fn cannot_take_the_content_of_another(t: Test) -> Result<()> {
    let (_, id) = backend_snapshot(&t).await;
    let (_, content) = t.settled(&t.import("owner", &id, "Delete").await).await;
    let source = json!({"spec": {"source": {"volumeSnapshotContentName": content.name()}}});
    let thief = t.import_snapshot_with("thief", source).await;

    let failed =
        thief.failed(&format!("VolumeSnapshotContent [{}] is bound to a different snapshot", content.name())).await;
    assert!(!failed.is_ready());
    thief.event("SnapshotContentMisbound").await;
    thief.remove().await;
    assert_eq!(t.api.handle(&content).get().await, content);
    assert!(t.driver.calls(Rpc::Delete, &id).is_empty());
    Ok(())
}

/// The same name and namespace as the first owner, but another UID.
async fn cannot_take_a_dynamic_content(t: Test) -> Result<()> {
    let retain = t.class_with("retain", json!({"deletionPolicy": "Retain"})).await;
    let volume = t.volume("data").await;
    let first = t.snapshot_in("daily", &volume, &retain).await;
    let (_, content) = t.settled(&first).await;
    first.remove().await;

    let source = json!({"spec": {"source": {"volumeSnapshotContentName": content.name()}}});
    let second = t.import_snapshot_with("daily", source).await;
    assert!(!second.failed("").await.is_ready());
    second.remove().await;
    assert_eq!(t.api.handle(&content).get().await["spec"], content["spec"]);
    assert_eq!(t.driver.snapshots(&volume.handle).len(), 1);
    Ok(())
}
