use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![shared(each_state_and_each_group_has_its_rows), shared(text_from_the_cluster_cannot_steer_the_terminal)]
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
