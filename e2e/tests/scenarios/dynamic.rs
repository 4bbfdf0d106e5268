//! Snapshots of a PVC, from creation to deletion.

use jiff::Timestamp;

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(restores_the_old_bytes),
        shared(fills_in_every_field),
        shared(announces_each_stage),
        shared(holds_the_source_until_ready),
        shared(holds_a_shared_source_until_the_last_is_ready),
        shared(waits_for_a_source_that_comes_later),
        shared(refuses_a_terminating_source),
        shared(records_the_volume_mode),
        shared(keeps_what_others_put_on_its_objects),
        shared(a_reused_name_is_a_new_snapshot),
    ]
}

async fn restores_the_old_bytes(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    volume.write("old");
    let snapshot = t.snapshot("first", &volume).await;
    snapshot.ready().await;
    volume.write("new");

    assert_eq!(t.restore("copy", &snapshot).await.read(), "old");
    assert_eq!(volume.read(), "new");

    snapshot.delete().await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn fills_in_every_field(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    let handle = t.snapshot("first", &volume).await;
    let (snapshot, content) = t.settled(&handle).await;
    let [cut] = &t.driver.snapshots(&volume.handle)[..] else { panic!("not exactly one backend snapshot") };
    let cut_at = Timestamp::try_from(cut.created)?;

    assert_eq!(cut.name, format!("snapshot-{}", snapshot.uid()));
    assert_eq!(content.name(), format!("snapcontent-{}", snapshot.uid()));
    assert_eq!(snapshot.finalizers(), [SOURCE_FINALIZER, BOUND_FINALIZER]);
    assert_eq!(content.finalizers(), [CONTENT_FINALIZER]);
    let annotations =
        Vec::from_iter(content["metadata"]["annotations"].as_object().into_iter().flat_map(|all| all.keys()));
    let origin = ["snapshot-controller/snapshot-metadata", "snapshot-controller/source-claim"];
    assert_eq!(annotations, if t.mode.has_our_controller() { &origin[..] } else { &[] }, "{content:#}");
    assert_eq!(
        snapshot["status"],
        json!({
            "boundVolumeSnapshotContentName": content.name(),
            "creationTime": Timestamp::from_second(cut_at.as_second())?.to_string(),
            "readyToUse": true,
            "restoreSize": "1Gi",
        })
    );
    assert_eq!(
        content["status"],
        json!({"snapshotHandle": cut.id, "creationTime": cut_at.as_nanosecond(), "readyToUse": true, "restoreSize": 1 << 30})
    );
    assert_eq!(
        merged(content["spec"].clone(), json!({"volumeSnapshotRef": {"resourceVersion": null}})),
        json!({
            "driver": t.driver.name(),
            "deletionPolicy": "Delete",
            "source": {"volumeHandle": volume.handle},
            "sourceVolumeMode": "Filesystem",
            "volumeSnapshotClassName": t.class.name,
            "volumeSnapshotRef": {
                "apiVersion": kind::SNAPSHOT.api_version,
                "kind": "VolumeSnapshot",
                "namespace": t.namespace,
                "name": "first",
                "uid": snapshot.uid(),
            },
        })
    );
    Ok(())
}

async fn announces_each_stage(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    let snapshot = t.snapshot("first", &volume).await;
    let uid = snapshot.ready().await.uid().to_owned();

    for reason in ["CreatingSnapshot", "SnapshotCreated", "SnapshotReady"] {
        let event = snapshot.event(reason).await;
        assert_eq!(event["type"], "Normal");
        assert_eq!(event["source"]["component"], "snapshot-controller");
        // `kubectl describe` finds events by these.
        assert_eq!(event["involvedObject"]["uid"], uid);
        assert_eq!(event["involvedObject"]["kind"], "VolumeSnapshot");
    }
    Ok(())
}

async fn holds_the_source_until_ready(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    let call = t.driver.on(Rpc::Create, &volume.handle, Act::Hang);
    let snapshot = t.snapshot("first", &volume).await;
    call.hit(1).await;
    assert!(volume.get().await.has_finalizer(PVC_FINALIZER));
    assert_eq!(snapshot.content().await.get().await.annotation(BEING_CREATED), Some("yes"));

    volume.delete().await;
    stays("the source exists", async || volume.exists().await).await;
    call.end();

    snapshot.ready().await;
    volume.gone().await;
    Ok(())
}

async fn holds_a_shared_source_until_the_last_is_ready(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    // The class comes last, so that the slow snapshot's name is known before its first call.
    let slow = t.snapshot_in("slow", &volume, &t.api.object(kind::CLASS, "", &t.global("late"))).await;
    let upload = t.driver.keep_unready(&format!("snapshot-{}", slow.get().await.uid()));
    t.class_with("late", json!({})).await;
    upload.hit(1).await;

    t.snapshot("quick", &volume).await.ready().await;
    stays("the source is held", async || volume.get().await.has_finalizer(PVC_FINALIZER)).await;

    upload.end();
    volume.loses_finalizer(PVC_FINALIZER).await;
    assert!(slow.get().await.is_ready());
    Ok(())
}

async fn waits_for_a_source_that_comes_later(t: Test) -> Result<()> {
    let snapshot = t.snapshot("first", &t.object(kind::PVC, "data")).await;
    snapshot.event_saying(if t.mode.has_our_controller() { "data" } else { "cannot get claim" }).await;
    assert_eq!(t.contents().await, [] as [Value; 0]);

    t.volume("data").await;
    snapshot.until("to be ready, with no error", |now| now.is_ready() && now.error().is_empty()).await;
    Ok(())
}

async fn refuses_a_terminating_source(t: Test) -> Result<()> {
    let volume = t.volume_with("data", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    volume.delete().await;
    let snapshot = t.snapshot("first", &volume).await;

    eventually("a warning", async || {
        let events = snapshot.events().await;
        if events.iter().any(|event| event["type"] == "Warning") { Ok(()) } else { Err(events) }
    })
    .await;
    assert!(t.driver.calls(Rpc::Create, &volume.handle).is_empty());
    snapshot.delete().await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn records_the_volume_mode(t: Test) -> Result<()> {
    let volume = t.volume_with("disk", json!({"spec": {"volumeMode": "Block"}})).await;
    volume.write("blocks");
    let snapshot = t.snapshot("first", &volume).await;
    snapshot.ready().await;
    let content = snapshot.content().await;
    assert_eq!(content.get().await["spec"]["sourceVolumeMode"], "Block");

    let as_files = t.restore_with("files", &snapshot, json!({})).await;
    as_files.event_saying("changes the volume mode").await;
    content.patch(json!({"metadata": {"annotations": {ALLOW_MODE_CHANGE: "true"}}})).await;
    assert_eq!(t.bound(&as_files).await.read(), "blocks");
    Ok(())
}

async fn keeps_what_others_put_on_its_objects(t: Test) -> Result<()> {
    const THEIRS: &str = "example.com/theirs";
    let marks = json!({"metadata": {"labels": {THEIRS: "a"}, "annotations": {THEIRS: "b"}, "finalizers": [THEIRS]}});
    let assert_marked = |object: Value| {
        assert_eq!(object["metadata"]["labels"][THEIRS], "a", "{object:#}");
        assert_eq!(object.annotation(THEIRS), Some("b"), "{object:#}");
        assert!(object.has_finalizer(THEIRS), "{object:#}");
    };
    let volume = t.volume_with("data", marks.clone()).await;
    let call = t.driver.on(Rpc::Create, &volume.handle, Act::Hang);
    let snapshot = t.snapshot_with("first", &volume, marks.clone()).await;
    let content = snapshot.content().await;
    content.gains_finalizer(CONTENT_FINALIZER).await;
    content.patch(merged(marks, json!({"metadata": {"finalizers": [CONTENT_FINALIZER, THEIRS]}}))).await;
    call.end();

    let (ready_snapshot, ready_content) = t.settled(&snapshot).await;
    [ready_snapshot, ready_content, volume.get().await].into_iter().for_each(assert_marked);

    snapshot.delete().await;
    assert_marked(content.loses_finalizer(CONTENT_FINALIZER).await);
    assert!(t.driver.snapshots(&volume.handle).is_empty());
    content.remove_finalizer(THEIRS).await;
    assert_marked(snapshot.until("to be let go", |now| now.finalizers() == [THEIRS]).await);
    Ok(())
}

async fn a_reused_name_is_a_new_snapshot(t: Test) -> Result<()> {
    let retain = t.class_with("retain", json!({"deletionPolicy": "Retain"})).await;
    let volume = t.volume("data").await;
    volume.write("monday");
    let snapshot = t.snapshot_in("daily", &volume, &retain).await;
    let (_, first) = t.settled(&snapshot).await;
    snapshot.remove().await;

    volume.write("tuesday");
    let (_, second) = t.settled(&t.snapshot("daily", &volume).await).await;
    assert_ne!(first.name(), second.name());
    assert_eq!(t.restore("copy", &snapshot).await.read(), "tuesday");

    snapshot.remove().await;
    let kept: Vec<_> = t.driver.snapshots(&volume.handle).into_iter().map(|kept| kept.id).collect();
    assert_eq!(kept, [first.text("/status/snapshotHandle")]);
    Ok(())
}
