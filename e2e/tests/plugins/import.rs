use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(a_handle_becomes_a_retained_pair),
        shared(an_import_learns_what_the_cluster_knows_of_its_source),
        shared(a_namespace_comes_back_as_far_as_it_can),
        shared(what_would_fail_half_way_or_endanger_data_is_refused),
        shared(a_retained_content_comes_back_wherever_the_command_stopped),
    ]
}

async fn a_handle_becomes_a_retained_pair(t: Test) {
    let volume = t.volume("data").await;
    let handle = t.driver.add_snapshot(&volume.handle);
    let flags =
        format!("--driver {} --handle '{handle}' --volume-mode Block --deletion-secret vault/key", t.driver.name());
    let line = format!("volumesnapshot import old {flags}");
    t.admin.using("").run(&format!("{line} -n x --dry-run=client")).await.prints(&["/old created (dry run)"]);
    t.admin.run(&format!("{line} --dry-run=server")).await.prints(&["/old created (server dry run)"]);
    assert!(t.contents().await.is_empty());

    t.admin
        .run(&format!("{line} --wait"))
        .await
        .prints(&["volumesnapshotcontent.snapshot.storage.k8s.io/import-", "/old ready"]);
    let snapshot = t.object(kind::SNAPSHOT, "old");
    let content = snapshot.content().await.get().await;
    let spec = ["deletionPolicy", "sourceVolumeMode", "source/snapshotHandle"]
        .map(|field| content.text(&format!("/spec/{field}")));
    assert_eq!(spec, ["Retain", "Block", &handle]);
    assert_eq!(
        [DELETION_SECRET_NAMESPACE, DELETION_SECRET_NAME].map(|key| content.annotation(key)),
        [Some("vault"), Some("key")]
    );
    t.admin.run(&line).await.prints(&["/old unchanged"]);

    snapshot.remove().await;
    t.admin.run(&line).await.fails(&[&format!("import old --content={}", content.name())]);
    t.admin
        .run(&format!("volumesnapshot import old --content={} --wait", content.name()))
        .await
        .prints(&["/old ready"]);
    assert_eq!(t.driver.snapshots(&handle).len(), 1);
}

async fn what_would_fail_half_way_or_endanger_data_is_refused(t: Test) {
    let volume = t.volume("data").await;
    let content = t.ready_snapshot("live", &volume).await.content().await.name;
    let by_handle = format!("--driver {} --handle '{}'", t.driver.name(), t.driver.snapshots(&volume.handle)[0].id);
    let import = async |words: String| t.admin.run(&format!("volumesnapshot import {words}")).await;
    import(format!("live {by_handle}")).await.fails(&["already exists"]);
    import(format!("s {by_handle} -n absent")).await.fails(&["\"absent\" not found"]);
    import(format!("s {by_handle} --deletion-policy Delete")).await.fails(&[&content, "would lose its data"]);
    import(format!("s {by_handle} --dry-run=server")).await.prints(&[]).notes("deleting that deletes this data");
    import(format!("s --content {content}")).await.fails(&["still belongs to"]);
    import(format!("s --content {content} --deletion-policy Delete")).await.fails(&["cannot be used with"]);
    t.user().await.run(&format!("volumesnapshot import s {by_handle}")).await.fails(&["needs rights on contents"]);

    let orphan = t.import_content_with("orphan", "h", json!({"spec": {"deletionPolicy": "Delete"}})).await;
    import(format!("s --content {}", orphan.name)).await.fails(&["First make it safe"]);
    assert_eq!((t.list(kind::SNAPSHOT).await.len(), t.contents().await.len()), (1, 2));
}

/// The command writes a content, then a snapshot, then deletes the old content.
async fn a_retained_content_comes_back_wherever_the_command_stopped(t: Test) {
    let longhorn = t.using(&t.stage.longhorn).await;
    let volume = longhorn.volume("data").await;
    volume.write("ledger");
    let class = longhorn.class_with("keep", json!({"deletionPolicy": "Retain", "parameters": {"type": "snap"}})).await;
    for writes_done in 0..3 {
        let snapshot = longhorn.snapshot_in("lost", &volume, &class).await;
        snapshot.ready().await;
        let old = snapshot.content().await;
        snapshot.remove().await;

        let line = format!("volumesnapshot import back{writes_done} --content {}", old.name);
        for write in
            &t.admin.run(&format!("{line} --dry-run=client -o json")).await.json().items("/items")[..writes_done]
        {
            t.api.create(write.clone()).await;
        }
        assert!(t.contents().await.iter().all(|content| content["spec"]["deletionPolicy"] == "Retain"));
        t.admin.run(&format!("{line} --wait")).await.prints(&[&format!("{} deleted", old.name), " ready\n"]);
        old.gone().await;
        assert_eq!(t.contents().await.len(), writes_done + 1);
    }
    assert!(longhorn.driver.calls(Rpc::Delete, &volume.handle).is_empty());
    t.admin.run("volumesnapshot restore back0 --to copy --wait").await.prints(&["bound"]);
    assert_eq!(longhorn.bound(&t.object(kind::PVC, "copy")).await.read(), "ledger");
}

async fn an_import_learns_what_the_cluster_knows_of_its_source(t: Test) {
    let longhorn = t.using(&t.stage.longhorn).await;
    let block = json!({"spec": {"volumeMode": "Block", "resources": {"requests": {"storage": "2Gi"}}}});
    let (volume, user) = (longhorn.volume_with("data", block).await, t.user().await);
    let import = async |words: &str| t.admin.run(&format!("volumesnapshot import {words}")).await;
    let restored = async |name: &str| {
        let line = format!(
            "volumesnapshot restore {name} --to copy --dry-run=server -o jsonpath='{{.spec.volumeMode}} {{..requests.storage}}'"
        );
        user.run(&line).await.prints(&[]).stdout
    };

    // From another content with that handle.
    let live = t.ready_snapshot("live", &t.volume_with("raw", json!({"spec": {"volumeMode": "Block"}})).await).await;
    let handle = live.content().await.get().await["status"]["snapshotHandle"].take();
    import(&format!("twin --driver {} --handle {handle} --wait", t.driver.name())).await.prints(&[]);
    assert_eq!(restored("twin").await, "Block 1Gi");
    // From the volume that a Longhorn handle names.
    let handle = format!("--driver driver.longhorn.io --handle bak://{}/backup-1", volume.handle);
    assert!(!import(&format!("backup {handle} --size 3Gi --wait")).await.prints(&[]).stderr.contains("Warning"));
    assert_eq!(restored("backup").await, "Block 3Gi");
    let stranger = import("stranger --driver driver.longhorn.oi --handle h --dry-run=server").await.prints(&[]);
    stranger.notes("--volume-mode").notes("--size").notes("the nearest is driver.longhorn.io");

    // Its past outlasts a second loss, and that of its volume.
    let keep = longhorn.class_with("keep", json!({"deletionPolicy": "Retain", "parameters": {"type": "bak"}})).await;
    let mut snapshot = longhorn.snapshot_in("first", &volume, &keep).await;
    let taken = snapshot.ready().await["status"]["creationTime"].take();
    for name in ["second", "third"] {
        let old = snapshot.content().await;
        snapshot.remove().await;
        import(&format!("vs/{name} --content {} --wait", old.name)).await.prints(&[]);
        snapshot = t.object(kind::SNAPSHOT, name);
        if name == "second" {
            volume.remove().await;
            t.api.object(kind::PV, "", &volume.handle).gone().await;
        }
    }
    let stored = json!({
        "snapshot-controller/original-namespace": t.namespace,
        "snapshot-controller/original-name": "first",
        "snapshot-controller/source-pvc": "data",
        "snapshot-controller/source-volume-handle": volume.handle,
        "snapshot-controller/taken-at": taken,
        "snapshot-controller/source-storage-class": Driver::LONGHORN,
        "snapshot-controller/source-access-modes": "ReadWriteOnce",
        "snapshot-controller/source-volume-mode": "Block",
        "snapshot-controller/source-size": "2Gi",
    });
    assert_eq!(snapshot.get().await["metadata"]["annotations"], stored);
    // The same text, as another release would have left it.
    t.import_snapshot_with("stored", json!({"metadata": {"annotations": stored}})).await;
    let past =
        format!("snapshot {}/first, PVC data, volume {}, taken at {}", t.namespace, volume.handle, taken.text(""));
    user.run("volumesnapshot explain stored").await.prints(&[&past]);
    assert_eq!(user.run("volumesnapshot list --pvc data -o name").await.names(), ["backup", "stored", "third"]);
}

async fn a_namespace_comes_back_as_far_as_it_can(t: Test) {
    let (volume, keep) = (t.volume("data").await, t.class_with("keep", json!({"deletionPolicy": "Retain"})).await);
    for (name, data) in [("nightly", "monday"), ("nightly", "tuesday"), ("taken", "old")] {
        volume.write(data);
        let snapshot = t.snapshot_in(name, &volume, &keep).await;
        snapshot.ready().await;
        snapshot.remove().await;
    }
    t.ready_snapshot("taken", &volume).await;
    let bound = json!({"spec": {"deletionPolicy": "Delete", "volumeSnapshotRef": {"uid": "gone"}}});
    t.import_content_with("risky", &t.driver.add_snapshot(&volume.handle), bound).await;

    // As if a first run had stopped after its first write.
    let (admin, line) =
        (t.admin.astray(), format!("volumesnapshot import --from-namespace {} --context e2e", t.namespace));
    t.api.create(admin.run(&format!("{line} --dry-run=client -o json")).await.json()["items"][0].take()).await;
    let first = admin.run(&format!("{line} --wait")).await.fails(&["/risky is passed over", "1 of the contents"]);
    admin.follow(&first.remedy()).await;
    admin.run(&format!("{line} --wait")).await.prints(&["/risky ready"]);
    admin.run(&line).await.prints(&[]).notes("no content is left");

    let mut found = Vec::new();
    for snapshot in t.list(kind::SNAPSHOT).await.iter().filter(|found| !["risky", "taken"].contains(&found.name())) {
        let data = t.restore(snapshot.name(), &t.api.handle(snapshot)).await.read();
        found.push(format!("{} {data}", snapshot.name().split_inclusive('-').next().unwrap()));
    }
    assert_eq!(found, ["nightly tuesday", "nightly- monday", "taken- old"]);
    assert!(t.driver.deleted(&volume.handle).is_empty());
    t.admin.run("volumesnapshot import --from-namespace never-was").await.fails(&["list --orphans"]);
}
