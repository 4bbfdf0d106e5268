//! Pastes what the plugins print, with a current context that cannot log in: a command that drops `--context` fails.
//!
//! The tests of `explain` and `doctor` also try out each remedy that they meet, and follow those that are alternatives.

use futures::future::join_all;

use crate::explain::explained;
use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(each_remedy_for_a_source_runs),
        shared(each_remedy_for_a_class_runs),
        shared(each_remedy_for_a_content_runs),
        shared(a_secret_in_a_terminating_namespace_has_two_ways_out),
        shared(the_commands_in_errors_and_findings_run),
    ]
}

/// Pastes every remedy for the snapshot, in order, once its explanation has this reason and says `text`.
async fn paste_all(t: &Test, name: &str, reason: &str, text: &str) {
    paste(t, name, reason, text, ..).await;
}

async fn paste(
    t: &Test,
    name: &str,
    reason: &str,
    text: &str,
    which: impl std::slice::SliceIndex<[Value], Output = [Value]>,
) {
    let admin = t.admin.astray();
    let explanation = explained(&admin, &format!("{name} --context e2e"), reason).await;
    let remedies = &explanation.items("/remedies")[which];
    assert!(explanation.text("/message").contains(text) && !remedies.is_empty(), "{explanation:#}");
    for remedy in remedies {
        admin.follow(remedy).await;
    }
}

async fn each_remedy_for_a_source_runs(t: Test) {
    let volume = t.volume("data").await;
    t.ready_snapshot("ready", &volume).await;
    paste_all(&t, "ready", "ready", "Ready").await;
    assert_eq!(t.list(kind::PVC).await.len(), 1, "only the user knows which PVC to make");

    // Longhorn tells no size for an import, so a restore of this one needs more than a name.
    let longhorn = t.using(&t.stage.longhorn).await;
    longhorn.import("bare", "bak://pvc-elsewhere/backup-1", "Retain").await.ready().await;
    paste_all(&t, "bare", "ready", "Ready").await;

    t.snapshot("unbound", &t.claim_with("pending", json!({"spec": {"storageClassName": ""}})).await).await;
    paste_all(&t, "unbound", "failed", "not yet bound").await;
    t.group("nothing").await;
    paste_all(&t, "vgs/nothing", "failed", "matches no PVC").await;

    let labelled = |app: &str| json!({"metadata": {"labels": {"app": app}}});
    t.volume_with("one", merged(labelled("mixed"), json!({"metadata": {"labels": {"alone": "yes"}}}))).await;
    longhorn.volume_with("other", labelled("mixed")).await;
    for (selector, text) in [
        (json!({"matchLabels": {"app": "mixed"}}), "different drivers"),
        (json!({"matchExpressions": [{"key": "app", "operator": "In"}]}), "is invalid"),
        (json!({"matchLabels": {"alone": "yes"}}), "\"absent\" not found"),
    ] {
        let class = text.contains("absent").then_some("absent");
        let spec = json!({"source": {"selector": selector}, "volumeGroupSnapshotClassName": class});
        let group = t.create(kind::GROUP, "hopeless", json!({"spec": spec})).await;
        paste_all(&t, "vgs/hopeless", "failed", text).await;
        assert!(!group.exists().await);
    }

    // With no class, the binder could give it to any test's claim that has none.
    let class = json!({"spec": {"storageClassName": "local"}});
    let local = json!({"spec": {"hostPath": {"path": "/data"}, "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}});
    let local = t.create_global(kind::PV, "local", merged(local, class.clone())).await;
    let local = t.volume_with("local", merged(class, json!({"spec": {"volumeName": local.name}}))).await;
    volume.add_finalizer("example.com/keep").await;
    volume.delete().await;
    for (claim, text) in
        [(&t.object(kind::PVC, "absent"), "not found"), (&local, "no CSI volume"), (&volume, "too late")]
    {
        let snapshot = t.snapshot("hopeless", claim).await;
        paste_all(&t, "hopeless", "failed", text).await;
        assert!(!snapshot.exists().await);
    }

    let held = t.object(kind::SNAPSHOT, "ready");
    held.add_finalizer("example.com/keep").await;
    held.delete().await;
    paste_all(&t, "ready", "foreign_finalizer", "example.com/keep").await;
    held.gone().await;
}

async fn each_remedy_for_a_class_runs(t: Test) {
    let volume = t.volume_with("data", json!({"metadata": {"labels": {"app": "db"}}})).await;
    let slip = t.class_with("slip", json!({"driver": t.driver.name().replace("csi", "cis")})).await;
    let snapshot = t.snapshot_in("slip", &volume, &slip).await;
    paste(&t, "slip", "failed", &format!("is known in this cluster; the nearest is {}", t.driver.name()), ..1).await;
    assert_eq!(snapshot.ready().await["spec"]["volumeSnapshotClassName"], slip.name);

    let odd = t.class_with("odd", json!({"parameters": {"csi.storage.k8s.io/x": "y"}})).await;
    t.snapshot_in("odd", &volume, &odd).await;
    paste_all(&t, "odd", "failed", "csi.storage.k8s.io/x").await;
    odd.remove().await;

    // The remedy names the driver's first class, whichever test that belongs to.
    t.api
        .create(merged(
            e2e::sandbox::manifest(kind::CLASS, "", "a-first"),
            json!({"driver": t.driver.name(), "deletionPolicy": "Delete"}),
        ))
        .await;
    let classless = t.snapshot_with("classless", &volume, json!({"spec": {"volumeSnapshotClassName": null}})).await;
    paste_all(&t, "classless", "failed", "cannot find default").await;
    classless.ready().await;

    t.group_class_with("groups", json!({})).await;
    let selector = json!({"selector": {"matchLabels": {"app": "db"}}});
    let group = t.create(kind::GROUP, "g", json!({"spec": {"source": selector}})).await;
    paste_all(&t, "vgs/g", "failed", "cannot find default").await;
    group.ready().await;
}

async fn each_remedy_for_a_content_runs(t: Test) {
    let volume = t.volume("data").await;
    let missing = t.import_snapshot_with("missing", json!({})).await;
    paste_all(&t, "missing", "failed", "is missing").await;
    assert!(!missing.exists().await && t.contents().await.is_empty(), "only the user knows the handle");

    let slip = json!({"spec": {"driver": t.driver.name().replace("csi", "cis")}});
    t.import_content_with("slip", &t.driver.add_snapshot(&volume.handle), slip).await;
    let snapshot = t.import_snapshot_with("slip", json!({})).await;
    paste(&t, "slip", "no_sidecar", &format!("the nearest is {}", t.driver.name()), ..).await;
    snapshot.ready().await;

    // What a user tries first: a new snapshot that names the retained content.
    let (content, keep) = (snapshot.content().await, t.class_with("keep", json!({"deletionPolicy": "Retain"})).await);
    let dynamic = t.snapshot_in("dynamic", &volume, &keep).await;
    dynamic.ready().await;
    for (old, content, text) in
        [(&snapshot, content, "different snapshot"), (&dynamic, dynamic.content().await, "pre-provisioned")]
    {
        old.remove().await;
        t.import_snapshot_with(&old.name, json!({"spec": {"source": {"volumeSnapshotContentName": content.name}}}))
            .await;
        paste_all(&t, &old.name, "failed", text).await;
        old.ready().await;
    }

    let (robbed, stranger) = (t.snapshot_in("robbed", &volume, &keep).await, json!({"uid": "another"}));
    t.settled(&robbed).await;
    robbed.content().await.patch(json!({"spec": {"volumeSnapshotRef": stranger}})).await;
    paste_all(&t, "robbed", "failed", "not bound").await;

    let held = t.ready_snapshot("held", &volume).await;
    let content = held.content().await;
    content.delete().await;
    paste_all(&t, "held", "content_held", "was deleted").await;
    content.gone().await;
    assert!(t.driver.deleted(&volume.handle).is_empty());
}

async fn a_secret_in_a_terminating_namespace_has_two_ways_out(t: Test) {
    let vault = Sandbox::new(&t.api, &t.global("vault"), &t.driver).await;
    let secret = vault.secret("key", json!({"password": "hush"})).await;
    vault.secret("blocker", json!({})).await.add_finalizer("example.com/keep").await;
    let parameters = json!({
        "csi.storage.k8s.io/snapshotter-secret-name": "key",
        "csi.storage.k8s.io/snapshotter-secret-namespace": vault.namespace,
    });
    let (volume, class) = (t.volume("data").await, t.class_with("locked", json!({"parameters": parameters})).await);
    let snapshots = join_all(["moved", "left"].map(|name| t.snapshot_in(name, &volume, &class))).await;
    join_all(snapshots.iter().map(Handle::ready)).await;
    t.api.object(kind::NAMESPACE, "", &vault.namespace).delete().await;
    secret.remove().await;
    for snapshot in &snapshots {
        snapshot.delete().await;
        snapshot.failed("not found").await;
    }

    let text = format!("The namespace of its Secret {}/key is terminating", vault.namespace);
    t.admin.run("volumesnapshot explain left").await.prints(&[&text, "The next try is "]);
    paste(&t, "left", "deleting", &text, ..).await;
    snapshots[1].gone().await;

    paste(&t, "moved", "deleting", &text, ..1).await;
    assert_eq!(snapshots[0].content().await.get().await.annotation(DELETION_SECRET_NAMESPACE), Some(&*vault.namespace));
    t.secret("key", json!({"password": "hush"})).await;
    let advised = explained(&t.admin, "moved", "deleting").await["remedies"][0]["command"].take();
    let filled_in = advised.text("").replace("=default --dry-run=server", &format!("={}", t.namespace));
    t.admin.follow(&json!({"command": filled_in})).await;
    snapshots[0].gone().await;
    assert_eq!((t.driver.deleted(&volume.handle).len(), t.driver.snapshots(&volume.handle).len()), (1, 1));
}

async fn the_commands_in_errors_and_findings_run(t: Test) {
    let (admin, volume) = (t.admin.astray(), t.volume("data").await);
    let plugin = async |line: &str| admin.run(&format!("volumesnapshot {line} --context e2e")).await;
    t.ready_snapshot("s", &volume).await;
    let late = "create late --pvc absent --force --wait --timeout 1s";
    admin.follow(&plugin(late).await.fails(&[]).remedy()).await;
    let as_block = "restore s --to copy --volume-mode Block --wait";
    admin.follow(&plugin(as_block).await.fails(&[]).remedy()).await;
    plugin(as_block).await.prints(&["bound"]);

    // Contents of a namespace that is gone, of a name that is taken, and of one that is free.
    let gone = t.global("gone");
    for (name, namespace) in [("homeless", &gone), ("s", &t.namespace), ("free", &t.namespace)] {
        let reference = json!({"spec": {"volumeSnapshotRef": {"namespace": namespace, "uid": "gone"}}});
        t.import_content_with(name, &t.driver.add_snapshot(&volume.handle), reference).await;
    }
    admin.follow(&plugin(&format!("create free --content {}", t.global("free"))).await.fails(&[]).remedy()).await;
    t.object(kind::SNAPSHOT, "free").ready().await;
    for (name, namespace) in [("homeless", &gone), ("s", &t.namespace)] {
        let report = plugin(&format!("doctor -o json -n {namespace}")).await.json();
        let about = format!("VolumeSnapshotContent {}", t.global(name));
        admin
            .follow(&report.items("/findings").iter().find(|finding| finding["object"] == about).unwrap()["remedy"])
            .await;
        t.api.object(kind::CONTENT, "", &t.global(name)).gone().await;
    }
    t.api.object(kind::SNAPSHOT, &gone, "homeless").ready().await;
}
