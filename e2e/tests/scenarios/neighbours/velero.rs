//! Velero's CSI support: backup, data mover, restore, and the deletion of a backup.

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(a_backup_leaves_only_the_backend_snapshot).ours(),
        shared(a_failed_backup_leaves_nothing),
        shared(the_data_mover_takes_the_handle_over),
        shared(a_restore_brings_old_finalizers_along),
        shared(deleting_a_backup_after_it_is_ready),
        shared(deleting_a_backup_before_it_has_a_status).needs(Need::OurSidecar),
        shared(an_error_on_the_content_reaches_the_snapshot_and_leaves_it_last).ours(),
    ]
}

fn policy(policy: &str) -> Value {
    json!({"spec": {"deletionPolicy": policy}})
}

async fn a_backup_leaves_only_the_backend_snapshot(t: Test) -> Result<()> {
    // Several, because a stale policy would show only in a race.
    join_all((0..5).map(async |number| {
        let volume = t.volume(&format!("data{number}")).await;
        let snapshot = t.snapshot(&volume.name, &volume).await;
        snapshot.ready().await;
        let content = snapshot.content().await;

        content.patch(policy("Retain")).await;
        content.delete().await;
        snapshot.delete().await;

        tokio::join!(content.gone(), snapshot.gone());
        assert!(t.driver.calls(Rpc::Delete, &volume.handle).is_empty());
        assert_eq!(t.driver.snapshots(&volume.handle).len(), 1);
    }))
    .await;
    t.nothing_left(&[]).await;
    Ok(())
}

async fn a_failed_backup_leaves_nothing(t: Test) -> Result<()> {
    let retain = t.class_with("retain", json!({"deletionPolicy": "Retain"})).await;
    let volume = t.volume("data").await;
    let snapshot = t.snapshot_in("backup", &volume, &retain).await;
    let content = t.api.handle(&t.settled(&snapshot).await.1);

    content.patch(policy("Delete")).await;
    content.delete().await;
    snapshot.delete().await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn the_data_mover_takes_the_handle_over(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    volume.write("old");
    let first = t.snapshot("first", &volume).await;
    let (_, first_content) = t.settled(&first).await;
    let id = first_content.text("/status/snapshotHandle");

    let second = t.import_snapshot_with("second", json!({"spec": {"volumeSnapshotClassName": t.class.name}})).await;
    let mut copy = json!({"spec": {
        "deletionPolicy": "Delete",
        "volumeSnapshotClassName": t.class.name,
        "volumeSnapshotRef": {"uid": second.get().await.uid()},
    }});
    if t.mode.has_our_sidecar() {
        // The copy can be taken before the first content has lost this mark.
        copy["metadata"] = json!({"annotations": {BEING_CREATED: "yes"}});
    }
    t.import_content_with("second", id, copy).await;
    let first_content = t.api.handle(&first_content);
    first_content.patch(policy("Retain")).await;
    first.remove().await;
    first_content.remove().await;

    assert_eq!(t.restore("moved", &second).await.read(), "old");
    t.settled(&second).await;
    second.delete().await;
    t.nothing_left(&[&volume]).await;
    assert_eq!(t.driver.deleted(&volume.handle).len(), 1, "a second snapshot was cut");
    Ok(())
}

async fn a_restore_brings_old_finalizers_along(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    volume.write("old");
    let id = t.driver.add_snapshot(&volume.handle);
    let content =
        t.import_content_with("restored", &id, json!({"metadata": {"finalizers": [CONTENT_FINALIZER]}})).await;
    let finalizers = json!({"metadata": {"finalizers": [SOURCE_FINALIZER, BOUND_FINALIZER]}});
    let snapshot = t.import_snapshot_with("restored", finalizers).await;

    assert_eq!(t.restore("copy", &snapshot).await.read(), "old");
    snapshot.remove().await;
    content.remove().await;
    assert_eq!(t.driver.snapshots(&id).len(), 1);
    Ok(())
}

/// The content that Velero makes only to delete it.
async fn content_for_deletion(t: &Test, volume: &Volume) -> Handle {
    t.secret("storage", json!({"key": "value"})).await;
    let fields = json!({
        "metadata": {
            "finalizers": [CONTENT_FINALIZER],
            "annotations": {DELETION_SECRET_NAME: "storage", DELETION_SECRET_NAMESPACE: t.namespace},
        },
        "spec": {"deletionPolicy": "Delete", "volumeSnapshotRef": {"namespace": t.global("nowhere")}},
    });
    t.import_content_with("vsc", &t.driver.add_snapshot(&volume.handle), fields).await
}

fn assert_deleted_with_the_secret(t: &Test, volume: &Volume) {
    assert!(t.driver.snapshots(&volume.handle).is_empty());
    assert_eq!(t.driver.calls(Rpc::Delete, &volume.handle)[0].secrets["key"], "value");
}

async fn deleting_a_backup_after_it_is_ready(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    let content = content_for_deletion(&t, &volume).await;
    content.ready().await;
    content.remove().await;
    assert_deleted_with_the_secret(&t, &volume);
    Ok(())
}

async fn deleting_a_backup_before_it_has_a_status(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    t.driver.on(Rpc::List, &volume.handle, Act::fail(Code::Unavailable, "busy"));
    content_for_deletion(&t, &volume).await.remove().await;
    assert_deleted_with_the_secret(&t, &volume);
    Ok(())
}

/// Velero fails a backup whose content shows an error that its snapshot does not.
async fn an_error_on_the_content_reaches_the_snapshot_and_leaves_it_last(t: Test) -> Result<()> {
    let (snapshots, contents) =
        tokio::join!(t.api.record(kind::SNAPSHOT, &t.namespace), t.api.record(kind::CONTENT, ""));
    let volume = t.volume("data").await;
    let outage = t.driver.on(Rpc::Create, &volume.handle, Act::fail(Code::Unavailable, "busy"));
    let snapshot = t.snapshot("backup", &volume).await;
    snapshot.failed("busy").await;
    outage.end();
    let (snapshot, content) = t.settled(&snapshot).await;

    // One etcd numbers the versions of both kinds.
    let cleared_at = |versions: Vec<Value>| {
        let last_failed = versions.iter().rposition(|version| !version.error().is_empty()).expect("an error");
        versions[last_failed + 1].version().parse::<u64>()
    };
    assert!(cleared_at(contents.up_to(&content).await)? < cleared_at(snapshots.up_to(&snapshot).await)?);
    Ok(())
}
