//! `status`, and the commands that steer a schedule.

use e2e::deployment::scheduler;
use jiff::{SignedDuration, Timestamp};

use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![
        alone(status_is_green_only_by_evidence),
        shared(status_says_what_snapshots_would_outlast),
        shared(a_new_schedule_is_checked_as_a_snapshot_is),
        shared(the_time_of_the_cut_and_the_state_are_shown),
    ]
}

/// By the PVCs' names.
async fn status(who: &Kubectl) -> Value {
    let report = who.run("volumesnapshot status -o json").await.json();
    Value::from_iter(report.items("/items").iter().map(|item| (item.text("/name"), item.clone())))
}

async fn until_state(who: &Kubectl, claim: &str, state: &str, reason: &str) {
    eventually(&format!("{claim} to be {state}"), async || {
        let item = status(who).await[claim].take();
        if item["state"] == state && item["reasons"].to_string().contains(reason) { Ok(()) } else { Err(item) }
    })
    .await
}

async fn status_is_green_only_by_evidence(t: Test) {
    let (cluster, controller) = (&t.stage.cluster, t.stage.deploy().await.unwrap());
    scheduler::install(cluster).await.unwrap();
    let server = scheduler::server(cluster, &cluster.url(), &cluster.logs, &["--leader-election=false"]).await.unwrap();
    server.restart().await.unwrap();
    let user = t.account("user", "RoleBinding", "edit", "create snapshotschedules").await;
    let data = t.volume_with("data", json!({"metadata": {"labels": {"app": "db"}}})).await;
    let cache = t.volume("cache").await;
    t.volume_with("old", json!({"metadata": {"labels": {"snapshot-controller/role": "kept"}}})).await;
    let line = (Timestamp::now() - SignedDuration::from_hours(12)).strftime("0 %-H * * *").to_string();
    let flags = format!("--cron '{line}' -l app=db --class {} --keep-last 2 --snapshot-labels team=shop", t.class.name);
    user.run(&format!("volumesnapshot schedule create nightly {flags} --spread 5h")).await.prints(&[]);
    until_state(&user, "data", "Waiting", "no snapshot yet").await;

    // Each run has the data as it was when it was asked for, even within one minute.
    for text in ["first", "second"] {
        data.write(text);
        let made = user.run("volumesnapshot schedule run nightly --wait -o json").await.json();
        assert_eq!((made.items("/items").len(), made.text("/items/0/metadata/labels/team")), (1, "shop"));
        let copy = t.restore(text, &t.api.handle(&made["items"][0])).await;
        assert_eq!(copy.read(), text);
        copy.remove().await;
    }
    let states = async |who| {
        status(who).await.as_object().unwrap().values().map(|it| it.text("/state")).collect::<Vec<_>>().join(" ")
    };
    // A ClusterSnapshotSchedule that the tenant may not read could cover the cache.
    assert_eq!((states(&t.admin).await, states(&user).await), ("Uncovered OK Kept".into(), "Unknown OK Kept".into()));
    user.run("volumesnapshot status --check").await.fails(&["1 of 3"]);
    cache.patch(json!({"metadata": {"annotations": {"snapshot-controller/unprotected": "only a cache"}}})).await;
    let mark = cluster.audit.mark();
    let table = user.run("volumesnapshot status --check").await.prints(&["Exempt"]);
    let row = |name| table.rows().into_iter().find(|row| row.first() == Some(&name)).unwrap();
    assert_eq!(
        [&row("data")[..3], &row("data")[4..5], &row("old")[..3]].concat().join(" "),
        "data OK nightly 2 old Kept 1Gi"
    );
    let requests = cluster.audit.since(mark).into_iter().filter(|it| it.account == "user");
    assert!(requests.filter(|it| it.verb == "get" && it.resource.starts_with("persistentvolumeclaims")).count() == 0);
    t.admin.run(&format!("volumesnapshot status -n {}x", t.namespace)).await.fails(&["Did you mean"]);

    user.run("volumesnapshot schedule suspend nightly").await.prints(&["/nightly suspended"]);
    until_state(&user, "data", "Uncovered", "suspended").await;
    user.run("volumesnapshot schedule run nightly").await.fails(&["is suspended"]);
    user.run("volumesnapshot schedule resume nightli").await.fails(&["Did you mean nightly"]);
    user.run("volumesnapshot schedule resume nightly").await.prints(&["/nightly resumed"]);
    until_state(&user, "data", "OK", "").await;
    user.run("volumesnapshot schedule list").await.prints(&["nightly", " OK "]);

    // A wrong clock has given this one a slot in the future. It must not pass for the next run's.
    let slot = Timestamp::from_second((Timestamp::now().as_second() / 60 + 600) * 60).unwrap();
    let early =
        t.snapshot_with("", &data, json!({"metadata": scheduler::marks("nightly", &data.get().await, slot)})).await;
    early.ready().await;
    next_second().await;
    next_second().await;
    let fault = t.driver.on(Rpc::Create, &data.handle, Act::fail(Code::Internal, "the disk is full"));
    user.run("volumesnapshot schedule run nightly --wait").await.fails(&["the disk is full"]);
    early.remove().await;
    until_state(&user, "data", "Failed", "the disk is full").await;
    fault.end();
    until_state(&user, "data", "OK", "").await;

    assert!(server.terminate().await.success());
    until_state(&user, "data", "Uncovered", "has no scheduler").await;
    user.run("volumesnapshot schedule list").await.prints(&["NoScheduler", "unknown"]);
    user.run("volumesnapshot schedule run nightly").await.fails(&["has no scheduler"]);
    drop(controller);
}

async fn status_says_what_snapshots_would_outlast(t: Test) {
    let (longhorn, user) = (t.using(&t.stage.longhorn).await, t.user().await);
    for (name, kind, policy) in
        [("inside", "snap", "Retain"), ("backup", "bak", "Delete"), ("retained", "bak", "Retain")]
    {
        let class = longhorn.class_with(name, json!({"parameters": {"type": kind}, "deletionPolicy": policy})).await;
        longhorn.snapshot_in(name, &longhorn.volume(name).await.pvc, &class).await.ready().await;
    }
    // An earlier PVC's snapshot is no protection for its namesake.
    let lost = t.volume("namesake").await;
    t.ready_snapshot("of-the-lost", &lost).await;
    lost.remove().await;
    next_second().await;
    t.volume("namesake").await;

    let outlasts = async |who| {
        let all = status(who).await;
        ["inside", "backup", "retained", "namesake"].map(|name| {
            ["badWrite", "claimDeletion", "namespaceDeletion"]
                .map(|it| all[name]["outlasts"][it].as_str().unwrap())
                .join(" ")
        })
    };
    assert_eq!(outlasts(&t.admin).await, ["yes no no", "yes yes no", "yes yes yes", "no no no"]);
    let hidden = "yes unknown unknown";
    assert_eq!(outlasts(&user).await, [hidden, hidden, hidden, "no no no"]);
}

async fn a_new_schedule_is_checked_as_a_snapshot_is(t: Test) {
    let volumes = ["data", "wal"].map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    for name in ["data", "wal"] {
        t.volume(name).await;
    }
    t.create(kind::SERVICE_ACCOUNT, "db", json!({})).await;
    let spec = json!({"serviceAccountName": "db", "containers": [{"name": "db", "image": "db"}], "volumes": volumes});
    t.create(kind::POD, "db-0", json!({"spec": spec})).await;
    let create =
        async |flags: String| t.admin.run(&format!("volumesnapshot schedule create s --cron @daily {flags}")).await;
    create(format!("--class {}x", t.class.name)).await.fails(&["Did you mean", "--force"]);
    create(format!("--class {}", t.using(&t.stage.longhorn).await.class.name)).await.fails(&["--force"]);
    create("--group-class missing".into()).await.fails(&["not found"]);
    // This cluster has no scheduler's CRDs, which is found last.
    create(format!("--class {}", t.class.name)).await.fails(&["pod db-0 uses the PVCs data, wal", "scheduler.enabled"]);
}

async fn the_time_of_the_cut_and_the_state_are_shown(t: Test) {
    let data = t.volume("data").await;
    let delay = t.driver.on(Rpc::Create, &data.handle, Act::Hang);
    let late = t.snapshot("late", &data).await;
    delay.hit(1).await;
    next_second().await;
    delay.end();
    let ready = late.ready().await;
    let cut = ready.text("/status/creationTime");
    assert_ne!(cut, ready.text("/metadata/creationTimestamp"));

    let prune = "prune --keep-last 1 --dry-run";
    for command in ["list", "explain late", prune, "status -o yaml"] {
        t.admin.run(&format!("volumesnapshot {command}")).await.prints(&[cut.trim_end_matches('Z')]);
    }
    for (command, at) in [("list", "/items/0/summary"), ("explain late", ""), (prune, "/items/0")] {
        let json = t.admin.run(&format!("volumesnapshot {command} -o json")).await.json();
        assert_eq!((json.text(&format!("{at}/cut")), json.text(&format!("{at}/state"))), (cut, "Ready"), "{command}");
    }

    let refusal = t.driver.on(Rpc::Delete, &data.handle, Act::fail(Code::FailedPrecondition, "it has a clone"));
    let content = late.content().await;
    late.delete().await;
    content.failed("it has a clone").await;
    let doctor = format!("volumesnapshot doctor -n {} --stuck-after 0s", t.namespace);
    assert!(t.admin.run(&doctor).await.stdout.contains("it has a clone"));
    refusal.end();
}
