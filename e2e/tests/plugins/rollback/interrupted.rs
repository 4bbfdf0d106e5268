//! The command is stopped before one of its writes, and the binder, other claims and the user do their worst.

use futures::future::join_all;

use super::*;

/// Those of a swap, if none has to be repeated.
const WRITES: usize = 13;

pub fn tests() -> Vec<Case> {
    vec![
        shared(killed_before_any_write_the_same_command_finishes),
        shared(killed_before_any_write_an_abort_takes_it_back).long(),
        shared(an_undo_and_an_abort_can_be_killed_too).long(),
        shared(a_group_that_is_killed_goes_back_once).long(),
        shared(a_claim_that_is_made_again_gets_the_snapshots_data_or_is_left_to_the_user),
        shared(an_abort_keeps_what_was_written_to_the_new_volume),
        shared(an_abort_keeps_it_also_if_its_claim_has_gone_since),
        shared(a_claim_that_is_made_again_with_a_free_volume_is_deleted_safely),
        shared(a_delete_that_arrives_after_the_abort_does_nothing),
        shared(a_stored_record_is_shown_and_finished),
    ]
}

/// Asks for each volume that was made for the PVC `name`, until the binder has turned that down.
async fn try_to_take(t: &Test, name: &str) {
    for pv in t.api.list(kind::PV, "").await {
        let claim = &pv["spec"]["claimRef"];
        if claim["namespace"] == t.namespace && claim.text("/name").split('-').next() == Some(name) {
            let thief = t.claim_with(&format!("thief-{}", pv.name()), json!({"spec": {"volumeName": pv.name()}})).await;
            thief.event_saying("already bound to a different claim").await;
            thief.remove().await;
        }
    }
}

/// Runs `play` for each write, with a PVC of its own, until it says that the command had no more.
async fn for_each_write(t: &Test, play: impl AsyncFn(&str, usize) -> bool) {
    let play = async |count| {
        let name = format!("data{count}");
        changed(t, &name, json!({})).await;
        play(&name, count).await
    };
    let mut killed = Vec::new();
    while !killed.contains(&false) {
        killed.extend(join_all((killed.len()..killed.len() + 5).map(&play)).await);
    }
    assert_eq!(killed[..WRITES], [true; WRITES]);
}

async fn killed_before_any_write_the_same_command_finishes(t: Test) {
    for_each_write(&t, async |name, count| {
        let line = rollback(&format!("{name} --to {name}-a"));
        let killed = kill_before(&t, &line, count).await;
        if killed {
            try_to_take(&t, name).await;
            t.admin.run(&line).await.prints(&["rolled back"]);
        }
        assert_eq!(holdings(&t, name).await, ["A", "B"], "write {count}");
        killed
    })
    .await;
}

async fn killed_before_any_write_an_abort_takes_it_back(t: Test) {
    for_each_write(&t, async |name, count| {
        let killed = kill_before(&t, &rollback(&format!("{name} --to {name}-a")), count).await;
        if killed && count > 0 {
            let claim = t.object(kind::PVC, name);
            // Once the new volume has been under the PVC's name, a pod may have written to it.
            let was_exposed = claim.exists().await && t.bound(&claim).await.read() == "A";
            t.admin.run(&rollback(&format!("{name} --abort"))).await.prints(&["is as it was"]);
            let expected: &[&str] = if was_exposed { &["B", "A"] } else { &["B"] };
            assert_eq!(holdings(&t, name).await, expected, "write {count}");
        }
        killed
    })
    .await;
    // The volumes of the restores that were given up go too.
    let left = async || {
        let mut volumes = t.api.list(kind::PV, "").await;
        volumes.retain(|pv| pv["spec"]["claimRef"]["namespace"] == t.namespace && pv["status"]["phase"] != "Bound");
        if volumes.is_empty() { Ok(()) } else { Err(volumes) }
    };
    eventually("no volume to be left without a claim", left).await;
}

async fn an_undo_and_an_abort_can_be_killed_too(t: Test) {
    for_each_write(&t, async |name, count| {
        let [forth, abort, undo] =
            [&format!("--to {name}-a"), "--abort", "--undo"].map(|how| rollback(&format!("{name} {how}")));
        hold_in_the_gap(&t, &forth).await.kill().await;
        if kill_before(&t, &abort, count).await {
            t.admin.run(&abort).await.prints(&[]);
        }
        assert_eq!(holdings(&t, name).await, ["B"], "write {count} of the abort");

        t.admin.run(&forth).await.prints(&[]);
        let killed = kill_before(&t, &undo, count).await;
        let aborts = killed && count % 2 == 1;
        if killed {
            t.admin.run(if aborts { &abort } else { &undo }).await.prints(&[]);
        }
        assert_eq!(holdings(&t, name).await, if aborts { ["A", "B"] } else { ["B", "A"] }, "write {count} of the undo");
        killed
    })
    .await;
}

async fn a_group_that_is_killed_goes_back_once(t: Test) {
    t.ready_group(&t.admin).await;
    let cut = t.bound(&t.object(kind::PVC, "a")).await.read();
    for name in ["a", "b"] {
        t.bound(&t.object(kind::PVC, name)).await.write("since");
    }
    // Each run gets one write further, or the test would not end.
    let mut runs = 0;
    while kill_before(&t, &rollback("--to vgs/g"), 1).await {
        runs += 1;
        assert!(runs < 3 * WRITES);
    }
    assert!(runs > WRITES);
    assert_eq!([holdings(&t, "a").await, holdings(&t, "b").await], [[cut.as_str(), "since"]; 2]);
}

async fn a_claim_that_is_made_again_gets_the_snapshots_data_or_is_left_to_the_user(t: Test) {
    changed(&t, "fits", json!({"metadata": {"labels": {"app": "db"}}})).await;
    let held = hold_in_the_gap(&t, &rollback("fits --to fits-a")).await;
    // With no class, as the test's provisioner would not wait for the binder to ask.
    let claim = t.volume_with("fits", json!({"spec": {"storageClassName": ""}})).await;
    held.rule.end();
    held.command.end().await.prints(&["rolled back"]);
    assert_eq!(holdings(&t, "fits").await, ["A", "B"]);
    let claim = claim.get().await;
    assert!(claim["metadata"]["labels"]["app"] == "db" && claim.annotation(PREVIOUS_UIDS).is_some(), "{claim}");

    changed(&t, "large", json!({})).await;
    let held = hold_in_the_gap(&t, &rollback("large --to large-a")).await;
    let claim = t.volume_with("large", json!({"spec": {"resources": {"requests": {"storage": "5Gi"}}}})).await;
    claim.write("somebody's");
    held.rule.end();
    let output = held.command.end().await.fails(&["somebody has made a new PVC", "No volume is lost"]);
    assert_eq!(claim.read(), "somebody's");
    paste(&t.admin, &output.stderr, "If it holds nothing that you need", "").await;
    paste(&t.admin, &output.stderr, "Finish it", "--yes").await;
    assert_eq!(holdings(&t, "large").await, ["A", "B"]);

    let volume = changed(&t, "pinned", json!({})).await;
    let held = hold_in_the_gap(&t, &rollback("pinned --to pinned-a")).await;
    t.claim_with("pinned", json!({"spec": {"volumeName": volume.handle}})).await;
    held.rule.end();
    held.command.end().await.prints(&["rolled back"]);
    assert_eq!(holdings(&t, "pinned").await, ["A", "B"]);
}

async fn an_abort_keeps_what_was_written_to_the_new_volume(t: Test) {
    changed(&t, "data", json!({})).await;
    hold_in_the_gap(&t, &rollback("data --to data-a")).await.kill().await;
    t.bound(&t.claim_with("data", json!({"spec": {"storageClassName": ""}})).await).await.write("C");
    let pod = t.create(POD, "app", json!({"spec": pod_spec("data")})).await;
    t.admin.run(&rollback("data --abort")).await.fails(&["used by pod app"]);
    pod.remove().await;
    t.admin.run(&rollback("data --to data-a")).await.fails(&["half taken back"]);
    t.admin.run(&rollback("data --abort")).await.prints(&["keeps the other volume"]);
    assert_eq!(holdings(&t, "data").await, ["B", "C"]);
}

async fn an_abort_keeps_it_also_if_its_claim_has_gone_since(t: Test) {
    changed(&t, "data", json!({})).await;
    let line = rollback("data --to data-a");
    hold_in_the_gap(&t, &line).await.kill().await;
    let claim = t.bound(&t.claim_with("data", json!({})).await).await;
    claim.write("C");
    claim.remove().await;
    hold(&t, &line, |request| request.is(Verb::Create, kind::PVC)).await.unwrap().kill().await;
    t.admin.run(&rollback("data --abort")).await.prints(&["keeps the other volume"]);
    assert_eq!(holdings(&t, "data").await, ["B", "C"]);
}

async fn a_claim_that_is_made_again_with_a_free_volume_is_deleted_safely(t: Test) {
    changed(&t, "data", json!({})).await;
    let class = t.storage_class("own", json!({})).await;
    let free = t.unwatched_volume(&class, "Delete").await;
    let held = hold_in_the_gap(&t, &rollback("data --to data-a")).await;
    let large = json!({"spec": {"storageClassName": class, "resources": {"requests": {"storage": "5Gi"}}}});
    t.claim_with("data", large).await.bound().await;
    let output = held.release().await.fails(&["somebody has made a new PVC"]);
    for (advice, more) in [("keep it from going", ""), ("nothing that you need", ""), ("Finish it", "--yes")] {
        paste(&t.admin, &output.stderr, advice, more).await;
    }
    assert_eq!(holdings(&t, "data").await, ["A", "B"]);
    free.handle.until("to be released", |pv| pv["status"]["phase"] == "Released").await;
    free.has_its_data();
}

async fn a_delete_that_arrives_after_the_abort_does_nothing(t: Test) {
    changed(&t, "data", json!({})).await;
    let is_it = |request: &Request| request.is(Verb::Delete, kind::PVC) && request.name == "data";
    let held = hold(&t, &rollback("data --to data-a"), is_it).await.unwrap();
    t.admin.run(&rollback("data --abort")).await.prints(&[]);
    held.rule.end();
    held.command.end().await.fails(&["another command has ended this rollback"]);
    assert_eq!(holdings(&t, "data").await, ["B"]);
}

/// The record is a stored format: this one must open in every later release.
async fn a_stored_record_is_shown_and_finished(t: Test) {
    let old = changed(&t, "data", json!({})).await;
    let new = t.restore("data-scratch-0a1b2c3d", &t.object(kind::SNAPSHOT, "data-a")).await;
    let record = include_str!("record.json").replace("shop", &t.namespace).replace("example.com", t.driver.name());
    let record = record.replace("pv-old", &old.handle).replace("pv-new", &new.handle);
    for volume in [&old, &new] {
        let metadata =
            json!({"labels": {ROLE: "rolling-back"}, "annotations": {"snapshot-controller/rollback": record}});
        let patch = json!({"metadata": metadata, "spec": {"persistentVolumeReclaimPolicy": "Retain"}});
        t.api.object(kind::PV, "", &volume.handle).patch(patch).await;
        volume.remove().await;
    }
    let said = format!("rollback of PVC {}/data to data-a is half done", t.namespace);
    t.admin.run("volumesnapshot explain data-a").await.prints(&[&said, "--abort"]);
    let doctor = t.admin.run("volumesnapshot doctor").await.fails(&[]);
    t.object(kind::SNAPSHOT, "data-a").remove().await;
    paste(&t.admin, doctor.stdout.split_once(&said).expect("doctor tells of it").1, "finish it", "--yes").await;
    assert_eq!(holdings(&t, "data").await, ["A", "B"]);
    assert_eq!(old.get().await["metadata"]["labels"], json!({"app": "db"}));
}
