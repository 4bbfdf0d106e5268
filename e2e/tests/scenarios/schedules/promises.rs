//! What is taken, what stays, and what goes.

use e2e::deployment::scheduler;

use super::site::*;
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scheduled(it_takes_what_it_selects_and_deletes_only_its_own).only(&[Mode::Direct, Mode::Upstream]),
        scheduled(failures_and_uploads_push_out_nothing_and_hold_up_nobody),
        scheduled(history_follows_the_pvc_and_not_its_name),
        scheduled(snapshots_inside_the_volume_push_out_no_backup),
        scheduled(a_slow_cut_is_waited_for_and_then_passed_over),
        scheduled(an_edit_starts_nothing),
        scheduled(history_outlives_the_schedule_and_its_crd),
        scheduled(a_cluster_schedule_takes_one_group_in_each_namespace),
    ]
}

async fn it_takes_what_it_selects_and_deletes_only_its_own(t: Test) -> Result<()> {
    let t = Site::start(t).await?;
    let db = json!({"metadata": {"labels": {"app": "db"}}});
    let data = t.volume_with("data", db.clone()).await;
    t.volume("unlabelled").await;
    t.using(&t.longhorn).await.volume_with("other-class", db.clone()).await;
    let neighbour = Sandbox::new(&t.api, &t.global("b"), &t.driver).await;
    neighbour.volume_with("data", db).await;
    let claims = json!({"selector": {"matchLabels": {"app": "db"}}, "storageClassNames": [t.driver.name()]});
    let schedule = t.schedule(1, json!({"claims": claims, "keep": {"last": 2}})).await;
    let copy = merged(scheduler::marks("nightly", &data.get().await, t.calendar.slot(-9)), json!({"name": "copy"}));
    let copy = t.snapshot_with("copy", &data, json!({"metadata": copy})).await;
    copy.ready().await;

    let mut kept = Vec::new();
    for (day, days) in [(1, &[1][..]), (2, &[1, 2]), (3, &[2, 3])] {
        data.write(&format!("day {day}"));
        t.run(&schedule, day, 0).await;
        kept = t.keeps("data", days).await;
    }
    assert_eq!((t.did("create").len(), t.did("delete").len()), (3, 1));
    assert_eq!(t.restore("back", &kept[0]).await.read(), "day 2");
    until("the backend to hold the two and the copy", || t.driver.snapshots(&data.handle).len() == 3).await;
    assert!(!copy.get().await.is_terminating() && neighbour.list(kind::SNAPSHOT).await.is_empty());

    let newest = kept[1].get().await;
    assert_eq!(
        newest["metadata"]["labels"],
        scheduler::marks("nightly", &data.get().await, t.calendar.slot(3))["labels"]
    );
    assert_eq!(newest.annotation("snapshot-controller/source-storage-class"), Some(t.driver.name()));
    assert_eq!(schedule.get().await["status"]["nextScheduleTime"], json!(t.calendar.slot(4)));
    let (metrics, of_data) = (t.scheduler.metrics().await, [("claim_namespace", &*t.namespace), ("claim", "data")]);
    let unscheduled = |labels| metrics.sum("snapshot_scheduler_claim_unscheduled", labels);
    assert_eq!((unscheduled(&[("claim", "unlabelled")]), unscheduled(&of_data)), (Some(1.0), None));
    Ok(())
}

async fn failures_and_uploads_push_out_nothing_and_hold_up_nobody(t: Test) -> Result<()> {
    let t = Site::start(t).await?;
    let (failing, slow) = (t.volume("failing").await, t.volume("slow").await);
    t.volume("healthy").await;
    let schedule = t.schedule(3, json!({"keep": {"last": 1}, "readyTimeout": "1w"})).await;
    t.run(&schedule, 1, 0).await;
    t.keeps("failing", &[1]).await;
    t.keeps("slow", &[1]).await;

    t.driver.on(Rpc::Create, &failing.handle, Act::fail(Code::Internal, "the disk is full"));
    let upload = t.driver.keep_unready(&slow.handle);
    for day in [2, 3, 4] {
        t.run(&schedule, day, usize::from(day > 2)).await;
        t.has(kind::SNAPSHOT, &[day], |it| it.error().contains("the disk is full")).await;
        t.keeps("healthy", &[day]).await;
    }
    t.keeps("failing", &[1]).await;
    t.has(kind::SNAPSHOT, &[1, 2], |it| it.name().contains("slow")).await;
    let status = &shows(&schedule, "failedClaims", 1).await["status"];
    assert!(status["failures"][0]["claim"] == "failing" && status.text("/failures/0/message").contains("disk is full"));

    upload.end();
    t.keeps("slow", &[4]).await;

    // The failed snapshot lets go of its PVC, and the last good one stays.
    failing.remove().await;
    schedule.event_saying("the disk is full").await;
    schedule.event("Recovered").await;
    t.keeps("failing", &[1]).await;
    Ok(())
}

async fn history_follows_the_pvc_and_not_its_name(t: Test) -> Result<()> {
    let t = Site::start(t).await?;
    let (lost, rolled_back) = (t.volume("lost").await, t.volume("rolled").await);
    let schedule = t.schedule(2, json!({"keep": {"last": 1, "afterClaimDeleted": "5d"}})).await;
    t.run(&schedule, 1, 0).await;
    t.keeps("lost", &[1]).await;
    t.keeps("rolled", &[1]).await;

    let (lost_uid, replaced_uid) = (lost.get().await.uid().to_owned(), rolled_back.get().await.uid().to_owned());
    lost.remove().await;
    rolled_back.remove().await;
    t.volume("lost").await;
    let previous = json!({"metadata": {"annotations": {"snapshot-controller/previous-claim-uids": replaced_uid}}});
    let successor = t.volume_with("rolled", previous).await;
    let proof = json!({"snapshot-controller/successor-uid": successor.get().await.uid()});
    successor.patch(json!({"metadata": {"annotations": proof}})).await;
    t.volume_with("kept", json!({"metadata": {"labels": {"snapshot-controller/role": "kept"}}})).await;
    let is_noted =
        |it: &Value| Vec::from_iter(it.items("/status/deletedClaims").iter().map(|it| it.text("/uid"))) == [&lost_uid];
    schedule.until("to note the deletion", is_noted).await;

    // Only the scheduler's clock says that the five days are over.
    for day in [2, 40, 41] {
        t.run(&schedule, day, 0).await;
        t.keeps("rolled", &[day]).await;
        t.keeps("lost", &[1, day]).await;
    }
    // The time of the deletion survives a restart.
    t.scheduler.kill();
    schedule.patch_status(json!({"deletedClaims": [{"uid": lost_uid, "since": t.calendar.slot(-5)}]})).await;
    t.scheduler.restart().await?;
    t.keeps("lost", &[41]).await;
    t.keeps("kept", &[]).await;
    Ok(())
}

async fn history_outlives_the_schedule_and_its_crd(t: Test) -> Result<()> {
    let t = Site::start(t).await?;
    let data = t.volume("data").await;
    for day in [-3, -2, -1] {
        let marks = scheduler::marks("nightly", &data.get().await, t.calendar.slot(day));
        t.snapshot_with("", &data, json!({"metadata": marks})).await.ready().await;
    }
    t.keeps("data", &[-3, -2, -1]).await;
    let schedule = t.schedule(1, json!({})).await;
    for (name, day) in [("last_ready", -1), ("due", 0)] {
        let (name, time) = (format!("snapshot_scheduler_claim_{name}_timestamp_seconds"), t.calendar.slot(day));
        t.scheduler.metric_until(&name, &[("claim", "data")], |found| found == time.as_second() as f64).await;
    }
    t.run(&schedule, 1, 0).await;
    let newest = t.keeps("data", &[-3, -2, -1, 1]).await.remove(3);
    assert_eq!(newest.get().await["metadata"]["ownerReferences"], Value::Null);

    t.api.object(kind::CRD, "", "snapshotschedules.snapshot-controller.io").remove().await;
    scheduler::install(&t.cluster).await?;
    t.schedule(1, json!({"keep": {"last": 2}})).await;
    // The newest was taken early by the API server's clock, and so pushes out none.
    t.keeps("data", &[-2, -1, 1]).await;
    assert_eq!((t.did("create").len(), t.did("delete").len()), (1, 1));
    Ok(())
}

async fn a_cluster_schedule_takes_one_group_in_each_namespace(t: Test) -> Result<()> {
    let t = Site::start(t).await?;
    let outside = Sandbox::new(&t.api, &t.global("b"), &t.driver).await;
    outside.volumes("db", 1).await;
    let volumes = t.volumes("db", 2).await;
    t.volume_with("kept", json!({"metadata": {"labels": {"snapshot-controller/role": "kept"}}})).await;
    let mut schedule = t.spec(json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": t.namespace}},
        "volumeSnapshotClassName": null,
        "volumeGroupSnapshotClassName": t.group_class_with("groups", json!({})).await.name,
        "keep": {"last": 1},
    }));
    schedule["metadata"] = json!({"name": "nightly"});
    let schedule = t.create_global(kind::CLUSTER_SCHEDULE, "", schedule).await;
    shows(&schedule, "matchedClaims", 2).await;

    t.run(&schedule, 1, 0).await;
    let first = t.has(kind::GROUP, &[1], Value::is_ready).await.remove(0);
    let recorded: Value =
        serde_json::from_str(first.get().await.annotation("snapshot-controller/source-claims").unwrap())?;
    let claim = volumes[0].get().await;
    assert_eq!(recorded[claim.name()]["labels"], claim["metadata"]["labels"]);
    assert_eq!(recorded[claim.name()]["accessModes"], claim["spec"]["accessModes"][0]);
    let member = t.api.handle(&t.ready_members(&first, 2).await[0]);
    member.patch(json!({"metadata": {"labels": {HOLD: "true"}}})).await;
    for day in [2, 3] {
        t.run(&schedule, day, 0).await;
        t.has(kind::GROUP, &[1, day], Value::is_ready).await;
    }
    member.patch(json!({"metadata": {"labels": {HOLD: null}}})).await;
    t.has(kind::GROUP, &[3], Value::is_ready).await;
    assert_eq!(outside.list(kind::GROUP).await, [] as [Value; 0]);
    Ok(())
}

async fn snapshots_inside_the_volume_push_out_no_backup(t: Test) -> Result<()> {
    let t = Site::start_on(t, &["--leader-election=false"], true).await?;
    let longhorn = t.using(&t.longhorn).await;
    let data = longhorn.volume("data").await;
    let backups = longhorn.class_with("backups", json!({"parameters": {"type": "bak"}})).await;
    let local = longhorn.class_with("local", json!({"parameters": {"type": "snap"}})).await;
    let schedule = t.schedule(1, json!({"volumeSnapshotClassName": backups.name, "keep": {"last": 1}})).await;
    t.run(&schedule, 1, 0).await;
    t.keeps("data", &[1]).await;

    schedule.patch(json!({"spec": {"volumeSnapshotClassName": local.name}})).await;
    schedule.until("to see the edit", |it| it["status"]["observedGeneration"] == 2).await;
    for day in [2, 3] {
        t.run(&schedule, day, 0).await;
        t.keeps("data", &[1, day]).await;
    }
    // The first class's name now stands for the other type.
    backups.patch(json!({"parameters": {"type": "snap"}})).await;
    schedule.patch(json!({"spec": {"volumeSnapshotClassName": backups.name}})).await;
    schedule.until("to see the edit", |it| it["status"]["observedGeneration"] == 3).await;
    for day in [4, 5] {
        t.run(&schedule, day, 0).await;
        t.keeps("data", &[1, 3, day]).await;
    }
    assert_eq!(t.longhorn.snapshots(&data.handle).iter().filter(|it| it.id.starts_with("bak://")).count(), 1);
    Ok(())
}

async fn a_slow_cut_is_waited_for_and_then_passed_over(t: Test) -> Result<()> {
    let t = Site::start(t).await?;
    let data = t.volume("data").await;
    t.driver.on(Rpc::Create, &data.handle, Act::LoseAnswer(Code::DeadlineExceeded));
    let schedule = t.schedule(1, json!({"keep": {"last": 1}, "readyTimeout": "5d"})).await;
    t.run(&schedule, 1, 0).await;
    t.has(kind::SNAPSHOT, &[1], |it| it.error().contains("DeadlineExceeded")).await;
    shows(&schedule, "failedClaims", 1).await;
    for day in [2, 3, 4] {
        t.run(&schedule, day, 1).await;
    }
    assert_eq!((t.did("create").len(), t.did("delete").len()), (1, 0));
    t.run(&schedule, 6, 0).await;
    t.has(kind::SNAPSHOT, &[1, 6], |_| true).await;
    Ok(())
}

async fn an_edit_starts_nothing(t: Test) -> Result<()> {
    let t = Site::start(t).await?;
    t.volume("data").await;
    let own = json!({"labels": {"team": "shop"}, "annotations": {"example.com/ticket": "none"}});
    let schedule = t.schedule(1, json!({"keep": {"last": 1}, "snapshotMetadata": own})).await;
    t.run(&schedule, 1, 0).await;
    let first = t.keeps("data", &[1]).await[0].get().await;

    let (later, next) = [1, 2].map(|day| t.calendar.slot(day) + jiff::SignedDuration::from_hours(1)).into();
    schedule.patch(json!({"spec": {"schedule": later.strftime("0 %-H * * *").to_string()}})).await;
    let status = schedule.until("to see the edit", |it| it["status"]["nextScheduleTime"] == json!(next)).await;
    assert_eq!(status["status"]["lastScheduleTime"], json!(t.calendar.slot(1)));
    t.calendar.set(2)?;
    t.keeps("data", &[2]).await;
    assert_eq!(t.did("create").len(), 2);
    assert_eq!((first.text("/metadata/labels/team"), first.annotation("example.com/ticket")), ("shop", Some("none")));
    Ok(())
}
