use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(filters_and_orders_find_one),
        shared(templates_and_columns_print_what_kubectls_do),
        shared(a_watch_prints_each_change),
        shared(a_snap_without_its_volume_is_lost_to_every_command),
        shared(each_state_and_each_group_has_its_rows),
        shared(text_from_the_cluster_cannot_steer_the_terminal),
    ]
}

async fn each_state_and_each_group_has_its_rows(t: Test) {
    let (volume, user, driver) = (t.volume("data").await, t.user().await, t.driver.name());
    t.ready_group(&t.admin).await;
    t.ready_snapshot("ready", &volume).await;
    t.snapshot("failed", &t.object(kind::PVC, "absent")).await.failed("not found").await;
    let leaving = t.ready_snapshot("leaving", &volume).await;
    leaving.add_finalizer(PROVISIONER_FINALIZER).await;
    leaving.delete().await;

    let table = t.admin.run("volumesnapshot list").await.prints(&[]);
    let mut rows: Vec<_> = table.rows().iter().map(|row| row[..6].join(" ")).collect();
    let members: Vec<_> = rows.drain(3..5).collect();
    let expected = [
        "NAME SOURCE STATE SIZE POLICY DRIVER",
        "failed pvc/absent Failed <none> <none> <none>",
        &format!("g group Ready <none> Delete {driver}"),
        &format!("leaving pvc/data Terminating 1Gi Delete {driver}"),
        &format!("ready pvc/data Ready 1Gi Delete {driver}"),
    ];
    assert_eq!(rows, expected);
    assert!(members[0].starts_with("├─snapshot-") && members[1].starts_with("└─snapshot-"), "{members:?}");

    let selected = user.run("volumesnapshot list -l backup=nightly --no-headers").await.prints(&["pvc/a", "pvc/b"]);
    assert_eq!(selected.rows().iter().map(|row| row[4]).collect::<Vec<_>>(), ["<hidden>"; 3]);
    user.run("volumesnapshot list -A").await.fails(&["forbidden"]);
    let handle = &t.driver.snapshots(&volume.handle)[0].id;
    t.admin.run("volumesnapshot list -A -o wide").await.prints(&["NAMESPACE", handle, "/absent not found"]);
    assert_eq!(user.run("volumesnapshot list -o json --chunk-size 2").await.json().items("/items").len(), 6);
}

/// Every run's output is checked for control characters. This gives the commands some to print.
async fn text_from_the_cluster_cannot_steer_the_terminal(t: Test) {
    const TEXT: &str = "before\x1b[2J\r\u{9b}\u{202e}\x7fafter";
    let volume = t.volume("data").await;
    t.driver.on(Rpc::Create, &volume.handle, Act::fail(Code::Internal, TEXT));
    let snapshot = t.snapshot("s", &volume).await;
    snapshot.failed("after").await;
    let event = json!({"involvedObject": {"namespace": t.namespace, "uid": snapshot.get().await.uid()}, "reason": TEXT, "message": TEXT});
    t.create(kind::EVENT, "e", event).await;
    t.snapshot("odd", &t.object(kind::PVC, TEXT)).await;
    t.import("imported", TEXT, "Retain").await.content().await;

    for line in [
        "list",
        "list -o wide",
        "list -o jsonpath={..snapshotHandle}{..persistentVolumeClaimName}",
        "list -o custom-columns=PVC:.spec.source.*",
        "list -o json",
        "list -o yaml",
        "explain s",
        "explain s -o json",
        "explain odd",
        "explain imported",
    ] {
        t.admin.run(&format!("volumesnapshot {line}")).await.prints(&["before", "after"]);
    }
    assert!(t.admin.run("volumesnapshot doctor -o yaml").await.stdout.contains("before"));
}

async fn filters_and_orders_find_one(t: Test) {
    let sized = |size| json!({"spec": {"resources": {"requests": {"storage": size}}}});
    t.ready_snapshot("big", &t.volume_with("data", sized("10Gi")).await).await;
    t.ready_snapshot("small", &t.volume_with("logs", sized("900Mi")).await).await;
    t.snapshot("wrong", &t.object(kind::PVC, "absent")).await.failed("not found").await;
    let user = t.user().await;
    for (flags, names) in [
        ("--pvc pvc/logs", &["small"][..]),
        ("--pvc data --pvc absent --state ready", &["big"]),
        ("--state Failed,pending", &["wrong"]),
        ("--older-than 30d", &[]),
        ("--older-than 0s --sort-by size", &["wrong", "small", "big"]),
        ("--sort-by .spec.source.persistentVolumeClaimName", &["wrong", "big", "small"]),
    ] {
        assert_eq!(
            user.run(&format!("volumesnapshot list {flags} -o name")).await.prints(&[]).names(),
            names,
            "{flags}"
        );
    }
    let table = user.run("volumesnapshot list --sort-by state --no-headers").await;
    assert_eq!(table.rows().iter().map(|row| row[0]).collect::<Vec<_>>(), ["wrong", "big", "small"]);
    for (flags, rule) in
        [("--state redy", "Ready"), ("--older-than 30", "with a unit"), ("--sort-by colour", "use name")]
    {
        user.run(&format!("volumesnapshot list {flags}")).await.fails(&[rule]);
    }
    user.run("volumesnapshot list --orphans").await.fails(&["may read contents"]);
}

/// kubectl itself is the oracle.
async fn templates_and_columns_print_what_kubectls_do(t: Test) {
    let (volume, labels) = (t.volume("data").await, json!({"metadata": {"labels": {"example.com/tier-1": "gold"}}}));
    t.settled(&t.snapshot_with("a", &volume, labels).await).await;
    t.snapshot("b", &t.object(kind::PVC, "absent")).await.failed("not found").await;
    for format in [
        "jsonpath={.items[*].metadata.name}",
        r#"jsonpath={range .items[*]}{.metadata.name}{": "}{.status.readyToUse}, {.spec.source}{"\n"}{end}"#,
        r"jsonpath=tier {.items[0].metadata.labels.example\.com/tier-1}{.items[-1:].metadata.name}",
        r#"jsonpath={.items[?(@.status.readyToUse==true)].metadata.name}{.items[?(@.metadata.name!="a")].kind}"#,
        "jsonpath={..persistentVolumeClaimName}{.nothing}",
        r"custom-columns=NAME:.metadata.name,SIZE:status.restoreSize,TIER:{.metadata.labels.example\.com/tier-1}",
    ] {
        let theirs = t.admin.run(&format!("get volumesnapshots -o '{format}'")).await.prints(&[]).stdout;
        assert_eq!(t.admin.run(&format!("volumesnapshot list -o '{format}'")).await.prints(&[]).stdout, theirs);
    }
    t.admin.run("volumesnapshot list -o 'jsonpath={.items['").await.fails(&["has no }"]);
    t.admin.run("volumesnapshot list -o custom-columns=NAME").await.fails(&["HEADING:PATH"]);
}

async fn a_watch_prints_each_change(t: Test) {
    let volume = t.volume("data").await;
    t.ready_snapshot("quiet", &volume).await;
    let watch = t.user().await.start("volumesnapshot list -w");
    let shows = async |name: &str, state: &str| {
        watch.prints(state, |table| table.lines().any(|row| row.starts_with(name) && row.contains(state))).await;
    };
    shows("quiet", "Ready").await;
    let upload = t.driver.keep_unready(&volume.handle);
    let snapshot = t.snapshot("new", &volume).await;
    shows("new", "Pending").await;
    upload.end();
    shows("new", "Ready").await;
    snapshot.delete().await;
    shows("new", "Gone").await;
    assert_eq!(watch.stop().await.stdout.matches("NAME").count(), 1);
}

async fn a_snap_without_its_volume_is_lost_to_every_command(t: Test) {
    let longhorn = t.using(&t.stage.longhorn).await;
    let backups = longhorn.class_with("backups", json!({"parameters": {"type": "bak"}})).await;
    let volume = longhorn.volume("data").await;
    longhorn.snapshot("inside", &volume).await.ready().await;
    longhorn.snapshot_in("outside", &volume, &backups).await.ready().await;
    let plugin = async |line: &str| t.admin.run(&format!("volumesnapshot {line}")).await;
    assert_eq!(plugin("list --state ready -o name").await.names(), ["inside", "outside"]);

    volume.remove().await;
    t.api.object(kind::PV, "", &volume.handle).gone().await;
    assert_eq!(plugin("list --state ready -o name").await.names(), ["outside"]);
    assert_eq!(plugin("list").await.rows()[1][..3], ["inside", "pvc/data", "Lost"]);
    plugin("explain inside").await.prints(&["inside: Lost", "cannot be restored"]);
    plugin("restore inside --to copy --size 1Gi").await.fails(&["which is gone"]);
    t.admin.follow(&plugin("explain inside -o json").await.json()["remedies"][0]).await;
}
