//! `schedule create`, `hold`, `release` and `prune`, and what `list` and `doctor` say of schedules.

use e2e::deployment::scheduler;

use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(prune_shows_its_reasons_and_deletes_only_when_told),
        shared(prune_leaves_what_is_anothers_or_in_doubt),
        shared(a_rollback_carries_a_history_over_and_a_copy_of_its_manifest_does_not),
        alone(a_schedule_is_made_by_a_tenant_and_looked_over_by_doctor),
    ]
}

async fn prune_shows_its_reasons_and_deletes_only_when_told(t: Test) {
    let (lost, user) = (t.volume("data").await, t.user().await);
    t.ready_snapshot("of-the-lost", &lost).await;
    lost.remove().await;
    let data = t.volume("data").await;
    // To the user, a snapshot of its first second could be the lost PVC's.
    next_second().await;
    for name in ["a-held", "b-restored", "c-old", "d-new"] {
        t.ready_snapshot(name, &data).await;
    }
    t.snapshot_with("scheduled", &data, json!({"metadata": {"labels": {"snapshot-controller/schedule": "gone"}}}))
        .await
        .ready()
        .await;
    t.driver.on(Rpc::Create, &data.handle, Act::fail(Code::Internal, "the disk is full"));
    t.snapshot("e-failed", &data).await.failed("full").await;
    t.restore_with("back", &t.object(kind::SNAPSHOT, "b-restored"), json!({"spec": {"storageClassName": ""}})).await;

    user.run("volumesnapshot hold a-held").await.prints(&["/a-held held"]);
    assert_eq!(user.run("volumesnapshot hold a-held -o json").await.json().text("/items/0/metadata/name"), "a-held");
    user.run("volumesnapshot hold a-hold").await.fails(&["Did you mean a-held"]);
    let table = user.run("volumesnapshot list").await.prints(&["SCHEDULE", "HELD"]);
    let column = |title| table.rows()[0].iter().position(|it| *it == title).unwrap();
    let marks = |name| {
        table.rows().into_iter().find(|row| row[0] == name).map(|row| [row[column("SCHEDULE")], row[column("HELD")]])
    };
    assert_eq!([marks("a-held"), marks("scheduled")], [Some(["<none>", "yes"]), Some(["gone", "no"])]);

    let plan = t.admin.run("volumesnapshot prune --keep-last 1 --dry-run -o json").await.json();
    let reasons = plan.items("/items").iter().map(|it| (it.text("/name"), it["keptBy"].clone()));
    let expected = json!({
        "of-the-lost": ["last"], "a-held": ["held"], "b-restored": ["being restored"], "c-old": [], "d-new": ["last"],
        "e-failed": ["not ready"], "scheduled": ["made by schedule gone"],
    });
    assert_eq!(Value::from_iter(reasons), expected);

    user.run("volumesnapshot prune --yes").await.fails(&["at least one"]);
    user.run("volumesnapshot prune --keep-within 6m --yes").await.fails(&["6mo or 6min"]);
    user.run("volumesnapshot prune --keep-last 1 </dev/null").await.fails(&["--yes"]);
    user.run("volumesnapshot prune --keep-last 1 --pvc other --yes").await.prints(&[]);
    let left = async || {
        Vec::from_iter(
            t.list(kind::SNAPSHOT).await.iter().filter(|it| !it.is_terminating()).map(|it| it.name().to_owned()),
        )
    };
    assert_eq!(left().await.len(), 7);

    user.run("volumesnapshot release a-held").await.prints(&["/a-held released"]);
    t.admin.run("volumesnapshot prune --keep-last 1 --yes").await.prints(&[
        "KEPT BY",
        "/a-held deleted",
        "/c-old deleted",
    ]);
    assert_eq!(left().await, ["b-restored", "d-new", "e-failed", "of-the-lost", "scheduled"]);
}

/// The snapshots that are not being deleted.
async fn left(t: &Test, claim: &str) -> Vec<String> {
    let mut all = t.list(kind::SNAPSHOT).await;
    all.retain(|it| !it.is_terminating() && it["spec"]["source"]["persistentVolumeClaimName"] == claim);
    all.iter().map(|it| it.name().to_owned()).collect()
}

async fn prune_leaves_what_is_anothers_or_in_doubt(t: Test) {
    let user = t.user().await;
    for name in ["a-precious", "b-empty"] {
        let lost = t.volume("data").await;
        t.ready_snapshot(name, &lost).await;
        lost.remove().await;
    }
    let data = t.volume("data").await;
    next_second().await;
    let owner = t.secret("vm", json!({})).await.get().await;
    let owners = json!([{"apiVersion": "v1", "kind": "Secret", "name": "vm", "uid": owner.uid()}]);
    for (name, metadata) in [
        ("c-owned", json!({"ownerReferences": owners})),
        ("d-moved", json!({"labels": {"snapscheduler.backube/schedule": "old"}})),
        ("e-moved", json!({"labels": {"snapscheduler.backube/schedule": "old"}})),
        ("f-old", json!({})),
        ("g-new", json!({})),
        ("h-velero", json!({"labels": {"velero.io/backup-name": "b"}})),
        ("i-named", json!({"labels": {"app.kubernetes.io/managed-by": "an-operator"}})),
    ] {
        t.snapshot_with(name, &data, json!({"metadata": metadata})).await.ready().await;
    }
    let reasons = ["owned by Secret vm", "managed by Velero", "managed by an-operator", "of an unknown volume"];
    let report = user.run("volumesnapshot prune --pvc data --keep-last 1 --yes").await;
    assert_eq!(left(&t, "data").await.join(" "), "a-precious b-empty c-owned d-moved e-moved g-new h-velero i-named");
    report.prints(&reasons);
    user.run("volumesnapshot prune -l snapscheduler.backube/schedule=old --keep-last 1 --yes").await.prints(&[]);
    assert_eq!(left(&t, "data").await.join(" "), "a-precious b-empty c-owned e-moved g-new h-velero i-named");

    // A tenant cannot see how the earlier ones are kept, and a namesake of a schedule is not that schedule.
    t.class.patch(json!({"parameters": {"type": "another"}})).await;
    next_second().await;
    let of_cluster =
        json!({"snapshot-controller/schedule": "s", "snapshot-controller/schedule-kind": "ClusterSnapshotSchedule"});
    for (name, labels) in
        [("j-clusters", of_cluster), ("k-own", json!({"snapshot-controller/schedule": "s"})), ("l-new", json!({}))]
    {
        t.snapshot_with(name, &data, json!({"metadata": {"labels": labels}})).await.ready().await;
    }
    user.run("volumesnapshot prune --keep-last 1 --yes").await.prints(&["its class may have changed"]);
    t.admin.run("volumesnapshot prune --schedule s --keep-last 1 --yes").await.prints(&[]);
    assert!(left(&t, "data").await.join(" ").ends_with("g-new h-velero i-named j-clusters k-own l-new"));
}

async fn a_rollback_carries_a_history_over_and_a_copy_of_its_manifest_does_not(t: Test) {
    let (data, now) = (t.volume("data").await, jiff::Timestamp::now().as_second() / 60 * 60);
    let take = async |hours_ago: i64| {
        let slot = jiff::Timestamp::from_second(now - hours_ago * 3600).unwrap();
        let marks = scheduler::marks("nightly", &data.get().await, slot);
        t.snapshot_with("", &data, json!({"metadata": marks})).await.ready().await.name().to_owned()
    };
    let prune = "volumesnapshot prune --schedule nightly --keep-last 1";
    let first = take(3).await;
    t.admin.run(&format!("volumesnapshot rollback data --to {first} --no-verify --yes")).await.prints(&[]);
    let second = take(2).await;
    let plan = t.admin.run(&format!("{prune} --dry-run -o json")).await.json();
    assert_eq!(Vec::from_iter(plan.items("/items").iter().map(|it| &it["keep"])), [true, false]);

    let mut annotations = data.get().await["metadata"]["annotations"].take();
    annotations.as_object_mut().unwrap().retain(|key, _| key.starts_with("snapshot-controller/"));
    data.remove().await;
    t.volume_with("data", json!({"metadata": {"annotations": annotations}})).await;
    let of_the_empty = take(1).await;
    t.admin.run(&format!("{prune} --yes")).await.prints(&[]);
    assert_eq!(left(&t, "data").await, [first, second, of_the_empty]);
}

async fn a_schedule_is_made_by_a_tenant_and_looked_over_by_doctor(t: Test) {
    let create =
        "volumesnapshot schedule create nightly --cron '0 2 * * *' --time-zone Asia/Tokyo -l app=db --keep-daily 7";
    let draft = t.admin.run(&format!("{create} --dry-run -o json")).await.notes(" 02:00 JST").json();
    let selector = json!({"matchLabels": {"app": "db"}});
    let spec = json!({"schedule": "0 2 * * *", "timeZone": "Asia/Tokyo", "claims": {"selector": selector}, "keep": {"daily": 7}});
    assert_eq!(draft["spec"], spec);
    t.admin.run("volumesnapshot schedule create x --cron '0 25 * * *' --dry-run").await.fails(&["no cron line"]);

    let cluster = &t.stage.cluster;
    scheduler::install(cluster).await.unwrap();
    let user = t.account("user", "RoleBinding", "edit", "create snapshotschedules").await;
    user.run(create).await.fails(&["matches no PVC", "--force"]);
    user.run("volumesnapshot schedule create x --cron '*/480 * * * *' --force").await.fails(&["means \"0 * * * *\""]);
    let made = user
        .run(&format!("{create} --force"))
        .await
        .prints(&["snapshotschedule.snapshot-controller.io/nightly created"]);
    assert_eq!(made.stdout.matches(" 02:00 JST").count(), 3);
    assert_eq!(t.object(kind::SCHEDULE, "nightly").get().await["spec"], spec);
    assert_eq!(user.run("auth can-i create clustersnapshotschedules").await.stdout.trim(), "no");

    let findings = async |who: &Kubectl| {
        let report = who.run("volumesnapshot doctor -o json").await.json();
        let about_schedules = report.items("/findings").iter().filter(|it| it["check"] == "schedules");
        Vec::from_iter(about_schedules.map(|it| it.text("/message").replace(&t.namespace, "NS")))
    };
    let (unserved, unmatched) = (
        "SnapshotSchedule NS/nightly has no scheduler, so it takes no snapshot",
        "SnapshotSchedule NS/nightly matches no PVC",
    );
    assert_eq!(findings(&t.admin).await, [unserved, unmatched]);
    assert_eq!(findings(&user).await, [unserved, unmatched]);

    let server = scheduler::server(cluster, &cluster.url(), &cluster.logs, &[]).await.unwrap();
    server.restart().await.unwrap();
    t.using(&t.stage.longhorn).await.volume_with("data", json!({"metadata": {"labels": {"app": "db"}}})).await;
    let schedule = t.object(kind::SCHEDULE, "nightly");
    schedule.until("to match", |it| it["status"]["matchedClaims"] == 1).await;
    assert_eq!(findings(&t.admin).await, ["Every schedule has a scheduler and PVCs"]);
    schedule.patch(json!({"spec": {"keep": {"within": "1y"}}})).await;
    let too_many = "SnapshotSchedule NS/nightly would pass the limit of 250 snapshots a volume of driver.longhorn.io on PVC NS/data";
    assert_eq!(findings(&t.admin).await, [too_many]);

    let elsewhere = t.admin.run("volumesnapshot doctor -n default -o json").await.json();
    assert!(!elsewhere.to_string().contains("nightly"), "{elsewhere}");
    let typo = format!("volumesnapshot doctor -n {}x", t.namespace);
    for (who, says) in [(&t.admin, "Did you mean"), (&user, "does not exist, or")] {
        assert!(who.run(&typo).await.fails(&[]).stdout.contains(says));
    }
    // The next slot is hours away.
    assert!(server.terminate().await.success());
    assert_eq!(findings(&user).await[0], unserved);
}
