//! `verify --all` and `verify -l`, and what `status` then says.

use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(a_drill_tries_each_pvcs_newest_and_its_result_outlasts_the_snapshot),
        shared(a_members_failure_is_its_groups),
        shared(a_backup_is_drilled_beside_newer_snapshots_whatever_the_drivers_clock_says),
    ]
}

async fn a_drill_tries_each_pvcs_newest_and_its_result_outlasts_the_snapshot(t: Test) {
    let (_kubelet, user) = (t.kubelet(), t.user().await);
    let labelled = || json!({"metadata": {"labels": {"app": "db"}}});
    let (good, bad) = (t.volume_with("good", labelled()).await, t.volume_with("bad", labelled()).await);
    t.volume("bare").await;
    for (volume, names) in [(&good, ["good-old", "good-new"]), (&bad, ["bad-old", "bad-new"])] {
        volume.write("rows");
        for name in names {
            next_second().await;
            t.ready_snapshot(name, volume).await;
        }
    }
    let passed = user.run("volumesnapshot verify -l app=db -o json").await.prints(&[]).json();
    assert_eq!(Vec::from_iter(passed.items("/items").iter().map(|it| it.text("/snapshot"))), ["bad-new", "good-new"]);
    user.run("volumesnapshot verify -l app=none").await.fails(&["matches no bound PVC"]);

    user.run("volumesnapshot status --check -l app=none").await.fails(&["matches no PVC"]);

    let newest = t.object(kind::SNAPSHOT, "bad-new");
    t.driver.empty_snapshot(newest.content().await.get().await.text("/status/snapshotHandle"));
    let report = user.run("volumesnapshot verify --all --parallel 2 -o json").await.fails(&["2 of 3"]).json();
    let results = Vec::from_iter(report.items("/items").iter().map(|it| [it.text("/pvc"), it.text("/result")]));
    assert_eq!(results, [["bad", "failed"], ["bare", "untried"], ["good", "passed"]]);
    assert_eq!(t.list(kind::PVC).await.len(), 3);

    // That an older snapshot is good changes nothing.
    assert_eq!(user.run("volumesnapshot verify bad-old -o json").await.json()["result"], "passed");
    newest.remove().await;
    let status = user.run("volumesnapshot status --check -o json").await.fails(&[]).json();
    let (item, record) = (&status["items"][0], &status["items"][0]["verification"]);
    assert_eq!(
        [item.text("/state"), record.text("/result"), record.text("/snapshot")],
        ["Failed", "failed", "bad-new"]
    );

    // Now it is the newest.
    user.run("volumesnapshot verify pvc/bad").await.prints(&[]);
    user.run("volumesnapshot verify -l app=db --stale-after 1s").await.prints(&["Passed: 2."]);
    eventually("the drill to go stale", async || {
        let table = user.run("volumesnapshot status -l app=db").await.stdout;
        if table.matches("stale").count() == 2 && table.contains("its last drill was") { Ok(()) } else { Err(table) }
    })
    .await;
}

async fn a_members_failure_is_its_groups(t: Test) {
    let (_kubelet, group) = (t.kubelet(), t.ready_group(&t.admin).await);
    t.admin.run("volumesnapshot verify -l part=a").await.fails(&["did not pass"]);
    assert_eq!(group.get().await.annotation("snapshot-controller/verify-result"), Some("failed"));

    // A look at it with another command does not make it good.
    t.admin.run("volumesnapshot verify pvc/a --allow-empty -- true").await.prints(&[]);
    assert_eq!(t.admin.run("volumesnapshot status -l part=a -o json").await.json().text("/items/0/state"), "Failed");
}

async fn a_backup_is_drilled_beside_newer_snapshots_whatever_the_drivers_clock_says(t: Test) {
    let (_kubelet, user, volume) = (t.kubelet(), t.user().await, t.volume("data").await);
    volume.write("rows");
    let backups = t.class_with("backups", json!({})).await;
    let early = t.snapshot_in("monday", &volume, &backups).await;
    early.ready().await;
    early.patch_status(json!({"creationTime": "2999-01-01T00:00:00Z"})).await;
    next_second().await;
    let backup = t.snapshot_in("tuesday", &volume, &backups).await;
    backup.ready().await;
    t.ready_snapshot("hourly", &volume).await;
    t.driver.empty_snapshot(backup.content().await.get().await.text("/status/snapshotHandle"));

    let report = user.run("volumesnapshot verify --all -o json").await.fails(&["1 of 1"]).json();
    assert_eq!([report.text("/items/0/snapshot"), report.text("/items/0/result")], ["tuesday", "failed"]);
    user.run("volumesnapshot verify hourly").await.prints(&[]);
    assert_eq!(user.run("volumesnapshot status -o json").await.json().text("/items/0/state"), "Failed");
}
