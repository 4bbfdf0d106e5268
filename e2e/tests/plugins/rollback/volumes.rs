//! The new volume is the right one, in the right place and of the right size.

use super::*;

const ZONE: &str = "topology.kubernetes.io/zone";

pub fn tests() -> Vec<Case> {
    vec![
        shared(a_zonal_volume_stays_in_its_zone),
        shared(no_verify_works_twice_where_a_class_waits_for_a_pod),
        shared(an_expanded_pvc_goes_back_on_a_driver_that_restores_only_at_the_snapshots_size),
        shared(a_namesakes_snapshots_are_told_apart),
        shared(any_kept_volume_comes_back_in_one_command),
        alone(failing_snapshots_of_a_broken_volume_are_named_with_the_way_out),
        shared(an_empty_snapshot_is_not_swapped_in_unasked),
    ]
}

/// Other tests may choose it too.
async fn node_in(t: &Test, zone: &str) -> String {
    t.create_global(kind::NODE, zone, json!({"metadata": {"labels": {ZONE: t.global(zone)}}})).await.name
}

async fn zone_of(t: &Test, claim: &Handle) -> String {
    let pv = t.api.object(kind::PV, "", &t.bound(claim).await.handle).get().await;
    pv.text("/spec/nodeAffinity/required/nodeSelectorTerms/0/matchExpressions/0/values/0").into()
}

async fn a_zonal_volume_stays_in_its_zone(t: Test) {
    let zones = ["a", "b", "c", "d", "e"];
    let topology = json!([{"matchLabelExpressions": [{"key": ZONE, "values": zones.map(|zone| t.global(zone))}]}]);
    let class = t.storage_class("zonal", json!({"allowedTopologies": topology})).await;
    for zone in zones {
        node_in(&t, zone).await;
    }
    let volume = changed(&t, "data", json!({"spec": {"storageClassName": class}})).await;
    let zone = zone_of(&t, &volume).await;
    assert!(!zone.is_empty());
    for _ in 0..2 {
        t.admin.run(&rollback("data --to data-a")).await.prints(&[]);
        assert_eq!(zone_of(&t, &volume).await, zone);
    }
    t.api.object(kind::NODE, "", &zone).remove().await;
    t.admin.run(&rollback("data --to data-a")).await.fails(&["no node can reach", "--force"]);
    t.admin.run(&rollback("data --to data-a --force")).await.prints(&[]);
}

async fn no_verify_works_twice_where_a_class_waits_for_a_pod(t: Test) {
    let class = t.storage_class("late", json!({"volumeBindingMode": "WaitForFirstConsumer"})).await;
    let claim = t.applied("data", json!({"spec": {"storageClassName": class}})).await.handle;
    claim
        .patch(json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": node_in(&t, "a").await}}}))
        .await;
    change(&t, &t.bound(&claim).await).await;
    for _ in 0..2 {
        t.admin.run(&rollback("data --to data-a")).await.prints(&[]);
    }
    assert_eq!(holdings(&t, "data").await[0], "A");
}

/// What a resizer and a kubelet do.
async fn resize(t: &Test, claim: &Handle) {
    let asks = |claim: &Value| claim["status"]["phase"] == "Bound" && claim["status"]["capacity"]["storage"] == "1Gi";
    let claim =
        claim.until("to ask for more", |it| asks(it) && it["spec"]["resources"]["requests"]["storage"] == "2Gi").await;
    let capacity = json!({"capacity": {"storage": "2Gi"}});
    t.api.object(kind::PV, "", claim.text("/spec/volumeName")).patch(json!({"spec": capacity})).await;
    t.api.handle(&claim).patch_status(capacity).await;
}

async fn an_expanded_pvc_goes_back_on_a_driver_that_restores_only_at_the_snapshots_size(t: Test) {
    let class = json!({"allowVolumeExpansion": true, "parameters": {"restoresAt": "snapshot-size"}});
    let class = t.storage_class("strict", class).await;
    let sized = |size| json!({"spec": {"storageClassName": class, "resources": {"requests": {"storage": size}}}});
    let volume = changed(&t, "data", sized("1Gi")).await;
    t.applied("data", sized("2Gi")).await;
    resize(&t, &volume).await;

    let running = t.admin.start(&rollback("data --to data-a"));
    resize(&t, &volume).await;
    let output = running.end().await.prints(&["(1Gi)", "expand it to 2Gi"]);
    assert!(!output.stderr.contains("Warning"), "{output:?}");
    assert_eq!(holdings(&t, "data").await, ["A", "B"]);

    t.api.object(kind::STORAGE_CLASS, "", &class).patch(json!({"allowVolumeExpansion": false})).await;
    t.admin.run(&rollback("data --to data-a")).await.prints(&[]).notes("has 1Gi, and was not expanded to 2Gi");
    assert_eq!(holdings(&t, "data").await[0], "A");
}

async fn a_namesakes_snapshots_are_told_apart(t: Test) {
    changed(&t, "data", json!({})).await.remove().await;
    let volume = t.volume("data").await;
    volume.write("nothing yet");
    t.settled(&t.snapshot("fresh", &volume).await).await;
    let list = t.admin.run("volumesnapshot list").await;
    assert_eq!(Vec::from_iter(list.rows()[1..].iter().map(|row| row[1])), ["pvc/data(earlier)", "pvc/data"]);

    t.admin
        .run("volumesnapshot restore pvc/data --to copy")
        .await
        .fails(&["Which is meant?", "restore data-a --to copy"]);
    let output = t.admin.run(&rollback("data --latest")).await.fails(&["Which is meant?", "--to fresh"]);
    paste(&t.admin, &output.stderr, "the later PVC", "--dry-run").await;
    let output = paste(&t.admin, &output.stderr, "the earlier PVC", "--yes").await;
    output.prints(&["from an earlier PVC of this name"]);
    assert_eq!(holdings(&t, "data").await, ["A", "nothing yet"]);
    let plan = t.admin.run(&rollback("data --to fresh --dry-run -o json")).await.json();
    assert!(plan.text("/plan/0").contains("was cut at") && !plan.text("/plan/0").contains("earlier"), "{plan}");
}

async fn any_kept_volume_comes_back_in_one_command(t: Test) {
    let volume = changed(&t, "data", json!({})).await;
    let mut said = String::new();
    for (how, written) in [("--to data-a", "C"), ("--to data-a", "D"), ("--undo", "C"), ("--undo", "D")] {
        said = t.admin.run(&rollback(&format!("data {how}"))).await.prints(&[]).stdout;
        let now = t.bound(&volume).await;
        assert_eq!(now.read(), if how == "--undo" { written } else { "A" });
        now.write(written);
    }
    for kept in &t.list(kind::PVC).await[1..] {
        let holds = kept.annotation("snapshot-controller/holds").unwrap_or_default();
        let expected =
            if t.bound(&t.api.handle(kept)).await.read() == "B" { "original" } else { "restored from data-a" };
        assert!(holds.contains(expected) && kept.annotation("snapshot-controller/kept-since").is_some(), "{kept}");
    }
    paste(&t.admin, &said, "To bring back the original volume", "--yes").await;
    let mut all = holdings(&t, "data").await;
    all[1..].sort();
    assert_eq!(all, ["B", "C", "D"]);

    // A copy of its manifest has its annotations, but no claim on its volumes.
    let kept = volume.get().await.annotation("snapshot-controller/kept-claim").unwrap().to_owned();
    t.volume_with("clone", json!({"metadata": {"annotations": {"snapshot-controller/kept-claim": kept}}})).await;
    t.admin.run(&rollback("clone --undo")).await.fails(&["keeps no volume of"]);
}

async fn failing_snapshots_of_a_broken_volume_are_named_with_the_way_out(t: Test) {
    let _controller = t.stage.deploy().await.unwrap();
    e2e::deployment::scheduler::install(&t.stage.cluster).await.unwrap();
    let volume = changed(&t, "data", json!({"metadata": {"labels": {"app": "db"}}})).await;
    t.admin
        .run(&format!(
            "volumesnapshot schedule create hourly --cron @hourly -l app=db --keep-last 2 --class {}",
            t.class.name
        ))
        .await
        .prints(&[]);
    let marks =
        json!({"snapshot-controller/schedule": "hourly", "snapshot-controller/schedule-kind": "SnapshotSchedule"});
    let _broken = t.driver.on(Rpc::Create, &volume.handle, Act::fail(Code::Internal, "I/O error"));
    for name in ["broken-1", "broken-2"] {
        t.snapshot_with(name, &volume, json!({"metadata": {"labels": marks}})).await.failed("I/O error").await;
    }
    let output = t.admin.run(&rollback("data --latest")).await.fails(&["keeps failing", "I/O error"]);
    paste(&t.admin, &output.stderr, "Suspend its schedule", "").await;
    assert_eq!(t.object(kind::SCHEDULE, "hourly").get().await["spec"]["suspend"], true);
    for name in ["broken-1", "broken-2"] {
        paste(&t.admin, &output.stderr, &format!("Delete {name}"), "").await;
    }
    volume.loses_finalizer(PVC_FINALIZER).await;
    t.admin.run(&rollback("data --latest")).await.prints(&[]);
    assert_eq!(holdings(&t, "data").await, ["A", "B"]);
}

async fn an_empty_snapshot_is_not_swapped_in_unasked(t: Test) {
    let (volume, _kubelet) = (t.volume("data").await, t.kubelet());
    t.settled(&t.snapshot("blank", &volume).await).await;
    volume.write("B");
    let output = t.admin.run("volumesnapshot rollback data --to blank --yes").await.fails(&["restores empty"]);
    assert_eq!(t.bound(&volume).await.read(), "B");
    paste(&t.admin, &output.stderr, "Finish it all the same", "--yes").await;
    assert_eq!(holdings(&t, "data").await, ["", "B"]);

    t.admin.run("volumesnapshot verify blank").await.fails(&["restores empty"]);
    t.admin.run(&rollback("data --to blank --dry-run")).await.prints(&[]).notes("restored empty");
    t.bound(&volume).await.write("C");
    for verify in ["", "--no-verify"] {
        t.admin.run(&format!("volumesnapshot rollback data --to blank --yes {verify}")).await.fails(&["--allow-empty"]);
    }
    assert_eq!(holdings(&t, "data").await, ["C", "B"]);
    t.admin.run(&rollback("data --to blank --allow-empty")).await.prints(&[]);
    assert_eq!(t.bound(&volume).await.read(), "");
}
