use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(a_handle_becomes_a_retained_pair),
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
