use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(a_user_restores_like_the_source_even_once_it_is_gone),
        shared(a_source_recorded_in_format_1_is_followed),
        shared(what_could_never_be_bound_is_refused),
        shared(waiting_for_a_first_consumer_is_no_failure),
        shared(with_nothing_to_go_by_it_takes_the_only_class_or_names_the_flags),
        shared(a_lost_pvc_gets_its_labels_back_and_a_copy_does_not),
        shared(a_whole_group_comes_back_in_one_command),
        shared(another_namespace_gets_a_volume_and_nothing_of_the_snapshot),
        shared(helm_adopts_a_restored_pvc_and_upgrades_it),
        shared(the_volume_attributes_class_comes_along_while_it_exists),
    ]
}

async fn a_user_restores_like_the_source_even_once_it_is_gone(t: Test) {
    let class = t.create_global(kind::STORAGE_CLASS, "block", json!({"provisioner": t.driver.name()})).await;
    let spec = json!({
        "storageClassName": class.name,
        "accessModes": ["ReadWriteMany", "ReadOnlyMany"],
        "volumeMode": "Block",
        "resources": {"requests": {"storage": "3Gi"}},
    });
    let (volume, user) = (t.volume_with("data", json!({"spec": spec})).await, t.user().await);
    volume.write("ledger");
    t.ready_snapshot("plain", &volume).await;
    user.run(&format!("create volumesnapshot noted --pvc data --class {} --wait", t.class.name)).await.prints(&[]);
    let restores = async |snapshot: &str, claim: &str| {
        let output = user.run(&format!("volumesnapshot restore {snapshot} --to {claim} --wait")).await.prints(&[]);
        assert_eq!(
            output.stdout,
            format!("persistentvolumeclaim/{claim} created\npersistentvolumeclaim/{claim} bound\n")
        );
        let restored = t.bound(&t.object(kind::PVC, claim)).await;
        let made = restored.get().await;
        assert!(spec.as_object().unwrap().iter().all(|(field, value)| made["spec"][field] == *value), "{made}");
        assert_eq!(restored.read(), "ledger");
    };
    restores("plain", "copy").await;
    user.run("volumesnapshot restore noted --to data").await.fails(&["never overwrites"]);
    volume.remove().await;
    restores("noted", "data").await;
}

async fn a_source_recorded_in_format_1_is_followed(t: Test) {
    let stored: Value = serde_json::from_str(include_str!("../fixtures/format-1.json")).unwrap();
    let class = e2e::sandbox::manifest(kind::STORAGE_CLASS, "", "format-1");
    let class = t.api.create(merged(class, json!({"provisioner": t.driver.name()}))).await;
    let volume = t.volume_with("data", json!({"spec": {"volumeMode": "Block"}})).await;
    t.ready_snapshot("old", &volume).await.patch(json!({"metadata": {"annotations": stored["snapshot"]}})).await;
    volume.remove().await;

    let made = t.admin.run("volumesnapshot restore old --to data --dry-run=server -o json").await.json();
    let fields =
        ["/storageClassName", "/volumeMode", "/resources/requests/storage", "/accessModes/0", "/accessModes/1"];
    let expected = ["format-1", "Block", "3Gi", "ReadWriteMany", "ReadOnlyMany"];
    assert_eq!(fields.map(|field| made["spec"].text(field)), expected);
    class.remove().await;
}

async fn what_could_never_be_bound_is_refused(t: Test) {
    let snapshot = t.ready_snapshot("nightly", &t.volume("data").await).await;
    let restore = async |words: &str| t.admin.run(&format!("volumesnapshot restore {words} --to copy")).await;
    restore("nightl").await.fails(&["Did you mean nightly?"]);
    restore("vgs/nightly").await.fails(&["VolumeGroupSnapshot \"nightly\" not found"]);
    restore("nightly --size 1000Mi").await.fails(&["less than the snapshot's 1Gi"]);
    restore("nightly --size 1GB").await.fails(&["such as 500Mi"]);
    restore("nightly --storage-class absent").await.fails(&["\"absent\" not found"]);
    restore("nightly --storage-class driver.longhorn.io").await.fails(&["cannot restore a snapshot of"]);
    restore("nightly --volume-mode Block").await.fails(&[ALLOW_MODE_CHANGE]);

    snapshot.content().await.patch(json!({"metadata": {"annotations": {ALLOW_MODE_CHANGE: "true"}}})).await;
    let spec = &restore("nightly --volume-mode Block --size 2Gi --access-modes ReadOnlyMany --dry-run=server -o json")
        .await
        .json()["spec"];
    let chosen = ["/volumeMode", "/resources/requests/storage", "/accessModes/0"].map(|field| spec.text(field));
    assert_eq!(chosen, ["Block", "2Gi", "ReadOnlyMany"]);
    t.using(&t.stage.longhorn).await.import("inside", "snap://pvc-gone/snapshot-1", "Retain").await.ready().await;
    restore("inside --size 1Gi").await.fails(&["Longhorn volume pvc-gone, which is gone"]);
    snapshot.add_finalizer("example.com/keep").await;
    snapshot.delete().await;
    restore("nightly").await.fails(&["is being deleted"]);
    assert!(!t.object(kind::PVC, "copy").exists().await);
}

async fn waiting_for_a_first_consumer_is_no_failure(t: Test) {
    t.ready_snapshot("s", &t.volume("data").await).await;
    let late = json!({"provisioner": t.driver.name(), "volumeBindingMode": "WaitForFirstConsumer"});
    let late = t.create_global(kind::STORAGE_CLASS, "late", late).await.name;
    for (by, claim) in [(&t.admin, "one"), (&t.user().await, "two")] {
        by.run(&format!("volumesnapshot restore s --to {claim} --storage-class {late} --wait"))
            .await
            .prints(&["once a pod uses it"]);
    }
}

async fn with_nothing_to_go_by_it_takes_the_only_class_or_names_the_flags(t: Test) {
    // Longhorn tells no size for an import, and no other test gives it a second storage class.
    let longhorn = t.using(&t.stage.longhorn).await;
    let volume = longhorn.volume("data").await;
    volume.write("ledger");
    longhorn.import("s", &longhorn.driver.add_snapshot(&volume.handle), "Retain").await.ready().await;
    t.user().await.run("volumesnapshot restore s --to copy").await.fails(&["pass --size and --storage-class"]);
    // An administrator sees the volume, whose size a `snap` must have.
    t.admin.run("volumesnapshot restore s --to copy --wait").await.prints(&["bound"]).notes("ReadWriteOnce");
    assert_eq!(longhorn.bound(&t.object(kind::PVC, "copy")).await.read(), "ledger");
}

async fn a_lost_pvc_gets_its_labels_back_and_a_copy_does_not(t: Test) {
    let volume = t.volume_with("data", json!({"metadata": {"labels": {"app": "db", "tier": "old"}}})).await;
    t.admin.run(&format!("create volumesnapshot s --pvc data --class {} --wait", t.class.name)).await.prints(&[]);
    let stored = t.object(kind::SNAPSHOT, "s").get().await;
    assert_eq!(stored.annotation("snapshot-controller/source-labels"), Some(r#"{"app":"db","tier":"old"}"#));
    let copy = t.admin.run("volumesnapshot restore s --to copy -o json").await.json();
    assert!(copy["metadata"]["labels"].is_null(), "{copy}");
    volume.remove().await;
    t.admin.run("volumesnapshot restore s --labels tier=new").await.prints(&["persistentvolumeclaim/data created"]);
    assert_eq!(volume.get().await["metadata"]["labels"], json!({"app": "db", "tier": "new"}));
}

async fn a_whole_group_comes_back_in_one_command(t: Test) {
    let user = t.user().await;
    let group = t.ready_group(&user).await.get().await;
    let stored: Value = serde_json::from_str(group.annotation("snapshot-controller/source-claims").unwrap()).unwrap();
    let origin = json!({
        "storageClass": t.driver.name(),
        "accessModes": "ReadWriteOnce",
        "volumeMode": "Filesystem",
        "size": "1Gi",
        "labels": {"app": "db", "part": "b"},
        "claimUid": t.object(kind::PVC, "b").get().await.uid(),
    });
    assert_eq!(stored["b"], origin);
    user.run("volumesnapshot restore g --to copy --wait").await.prints(&["/copy-a bound", "/copy-b bound"]);

    let [a, b] = ["a", "b"].map(|name| t.object(kind::PVC, name));
    a.remove().await;
    user.run("volumesnapshot restore vgs/g").await.fails(&["/b already exists"]);
    assert!(!a.exists().await);
    b.remove().await;
    user.run("volumesnapshot restore vgs/g --wait").await.prints(&["/a bound", "/b bound"]);
    assert_eq!(b.get().await["metadata"]["labels"], origin["labels"]);
}

async fn another_namespace_gets_a_volume_and_nothing_of_the_snapshot(t: Test) {
    let volume = t.volume("data").await;
    volume.write("ledger");
    let snapshot = t.snapshot("nightly", &volume).await;
    let before = t.settled(&snapshot).await.1;
    let staging = Sandbox::new(&t.api, &t.global("staging"), &t.driver).await;
    let line = format!("volumesnapshot restore nightly --to-namespace {}", staging.namespace);

    t.admin.run(&format!("{line}x")).await.fails(&["not found"]);
    t.user().await.run(&line).await.fails(&["PersistentVolumes"]);
    t.admin.run(&format!("{line} --dry-run")).await.prints(&["data created (dry run)"]);
    assert!(staging.list(kind::PVC).await.is_empty());
    let busy =
        t.driver.on(Rpc::Restore, &t.driver.snapshots(&volume.handle)[0].id, Act::fail(Code::Unavailable, "busy"));
    let slow = format!("{line} --timeout 1s");
    t.admin.run(&slow).await.fails(&["timed out", "--abort"]);
    t.admin.run(&format!("volumesnapshot rollback data --abort --yes -n {}", staging.namespace)).await.prints(&[]);
    assert_eq!(t.list(kind::PVC).await.len(), 1);
    t.admin.run(&slow).await.fails(&["timed out"]);
    busy.end();
    t.admin.run(&line).await.prints(&["persistentvolumeclaim/data created"]);
    t.admin.run(&line).await.fails(&["never overwrites"]);
    let copy = staging.bound(&staging.object(kind::PVC, "data")).await;
    assert_eq!((copy.read(), t.list(kind::PVC).await.len()), ("ledger".into(), 1));
    assert!(copy.get().await["spec"]["dataSource"].is_null() && staging.contents().await.is_empty());

    copy.remove().await;
    t.api.object(kind::PV, "", &copy.handle).gone().await;
    assert_eq!((t.contents().await, t.driver.snapshots(&volume.handle).len()), (vec![before], 1));
}

async fn helm_adopts_a_restored_pvc_and_upgrades_it(t: Test) {
    let (release, user) = (t.release("data", Driver::NAME).await, t.user().await);
    t.bound(&release.claim).await.write("ledger");
    user.run(&format!("create volumesnapshot s --pvc data --class {} --wait", t.class.name)).await.prints(&[]);
    release.helm("uninstall", &[]).await;
    release.claim.gone().await;
    user.run("volumesnapshot restore s --wait").await.prints(&[]);
    release.deploy(1).await;
    release.deploy(2).await;
    assert_eq!(t.bound(&release.claim).await.read(), "ledger");
}

async fn the_volume_attributes_class_comes_along_while_it_exists(t: Test) {
    let class = json!({"driverName": t.driver.name(), "parameters": {"iops": "9000"}});
    let class = t.create_global(Kind::new("storage.k8s.io/v1", "VolumeAttributesClass"), "gold", class).await;
    let volume = t.volume_with("data", json!({"spec": {"volumeAttributesClassName": class.name}})).await;
    t.admin.run(&format!("create volumesnapshot s --pvc data --class {} --wait", t.class.name)).await.prints(&[]);
    volume.remove().await;
    let line = "volumesnapshot restore s --dry-run=server -o json";
    assert_eq!(t.admin.run(line).await.json()["spec"]["volumeAttributesClassName"], class.name);
    // No controller takes the protection off here.
    class.patch(json!({"metadata": {"finalizers": null}})).await;
    class.remove().await;
    assert_eq!(t.admin.run(line).await.notes("is gone").json()["spec"]["volumeAttributesClassName"], Value::Null);
}
