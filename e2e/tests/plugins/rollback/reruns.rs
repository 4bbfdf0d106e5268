//! A command that is run again gives what is asked for now, or refuses.

use super::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(a_snapshot_that_was_taken_again_is_not_mistaken_for_the_first),
        shared(other_flags_are_refused_and_the_printed_command_has_the_first_ones),
        shared(a_newer_latest_snapshot_is_not_passed_over),
        shared(a_groups_members_end_alike_whichever_is_named),
        shared(ctrl_c_in_a_swap_says_what_it_left),
        shared(an_abort_keeps_a_used_volume_that_was_recovered_by_hand),
        shared(an_abort_keeps_the_copy_if_the_snapshot_and_the_pvc_are_gone),
        shared(the_last_copy_of_a_snapshot_can_be_saved),
        shared(a_policy_that_is_set_between_the_two_releases_stays),
        shared(a_group_whose_member_was_swapped_alone_is_not_undone),
        shared(a_swap_whose_volume_was_reserved_elsewhere_is_led_back),
        shared(an_abort_ends_a_swap_whose_old_volume_is_gone),
    ]
}

/// Once the scratch claim is there, and nothing else.
async fn kill_after_the_restore(t: &Test, line: &str) {
    hold(t, line, |request| request.is_about(kind::PV)).await.unwrap().kill().await;
}

async fn take_again(t: &Test, name: &str, volume: &Volume) {
    t.remove_at_once(name).await;
    volume.write("C");
    t.settled(&t.snapshot(name, volume).await).await;
}

async fn a_snapshot_that_was_taken_again_is_not_mistaken_for_the_first(t: Test) {
    let staging = Sandbox::new(&t.api, &t.global("staging"), &t.driver).await;
    for (name, writes) in [("restored", 1), ("recorded", 3), ("elsewhere", 1)] {
        let volume = changed(&t, name, json!({})).await;
        let (line, place) = match name {
            "elsewhere" => (format!("volumesnapshot restore {name}-a --to-namespace {}", staging.namespace), &staging),
            _ => (rollback(&format!("{name} --to {name}-a")), &*t),
        };
        assert!(kill_before(&t, &line, writes).await);
        take_again(&t, &format!("{name}-a"), &volume).await;
        let output = t.admin.run(&line).await.fails(&["an earlier snapshot of that name"]);
        assert!(!output.stderr.contains("Finish it"), "{output:?}");
        paste(&t.admin, &output.stderr, "Take it back", "--yes").await;
        t.admin.run(&line).await.prints(&[]);
        assert_eq!(holdings(place, name).await[0], "C");
    }
}

async fn other_flags_are_refused_and_the_printed_command_has_the_first_ones(t: Test) {
    changed(&t, "data", json!({})).await;
    let staging = Sandbox::new(&t.api, &t.global("staging"), &t.driver).await;
    let line = format!("volumesnapshot restore data-a --to-namespace {}", staging.namespace);
    kill_after_the_restore(&t, &format!("{line} --size 2Gi --labels team=shop")).await;
    let output = t.admin.run(&format!("{line} --size 3Gi")).await.fails(&["with other flags"]);
    paste(&t.admin, &output.stderr, "Finish it", "").await;
    let copy = staging.object(kind::PVC, "data").get().await;
    assert_eq!([copy.text("/spec/resources/requests/storage"), copy.text("/metadata/labels/team")], ["2Gi", "shop"]);

    let fast = t.storage_class("fast", json!({})).await;
    t.volume("other").await;
    let line = rollback("other --to data-a --force");
    kill_after_the_restore(&t, &line).await;
    let output = t.admin.run(&format!("{line} --storage-class {fast}")).await.fails(&["with other flags"]);
    paste(&t.admin, &output.stderr, "Finish it", "--yes").await;
    assert_eq!(holdings(&t, "other").await, ["A", ""]);
}

async fn a_newer_latest_snapshot_is_not_passed_over(t: Test) {
    let (volume, line) = (changed(&t, "data", json!({})).await, rollback("data --latest"));
    assert!(kill_before(&t, &line, 3).await);
    t.settled(&t.snapshot("newer", &volume).await).await;
    let output = t.admin.run(&line).await.fails(&["to data-a is half done"]);
    t.remove_at_once("data-a").await;
    paste(&t.admin, &output.stderr, "Finish it", "--yes").await;
    assert_eq!(holdings(&t, "data").await, ["A", "B"]);
}

async fn a_groups_members_end_alike_whichever_is_named(t: Test) {
    let group = t.ready_group(&t.admin).await;
    let read = async || [holdings(&t, "a").await.remove(0), holdings(&t, "b").await.remove(0)];
    for name in ["a", "b"] {
        t.bound(&t.object(kind::PVC, name)).await.write("since");
    }
    // With `a` deleted, and `b` not.
    let is_b = |request: &Request| request.is(Verb::Delete, kind::PVC) && request.name == "b";
    hold(&t, &rollback("--to vgs/g"), is_b).await.unwrap().kill().await;
    t.admin.run(&rollback("b --abort")).await.prints(&["/a is as it was", "/b is as it was"]);
    assert_eq!(read().await, ["since", "since"]);

    let output = t.admin.run(&rollback("--to vgs/g")).await.prints(&[]);
    let undo =
        output.stdout.lines().skip_while(|line| !line.contains("all members back")).nth(1).expect(&output.stdout);
    let undo = format!("{} --yes", undo.trim().strip_prefix("kubectl ").unwrap());
    // With `a` finished, and `b` not.
    let (volume, mut has_created) = (t.bound(&t.object(kind::PVC, "b")).await.handle, false);
    let is_last = move |it: &Request| {
        has_created |= it.is(Verb::Create, kind::PVC);
        has_created && it.name == volume
    };
    let held = hold(&t, &undo, is_last).await.unwrap();
    let kept =
        t.object(kind::PVC, t.object(kind::PVC, "a").get().await.annotation("snapshot-controller/kept-claim").unwrap());
    t.api
        .object(kind::PV, "", &t.bound(&kept).await.handle)
        .until("to be released", |pv| pv["metadata"]["labels"].is_null())
        .await;
    held.kill().await;
    t.admin.run(&rollback("--to vgs/g --abort")).await.fails(&["too late to abort"]);
    group.remove().await;
    let output = t.admin.run(&rollback("b --abort")).await.fails(&["too late to abort"]);
    paste(&t.admin, &output.stderr, "Finish it", "--yes").await;
    assert_eq!(read().await, ["since", "since"]);
}

async fn ctrl_c_in_a_swap_says_what_it_left(t: Test) {
    changed(&t, "data", json!({})).await;
    let held = hold_in_the_gap(&t, &rollback("data --to data-a")).await;
    let output = held.command.signal("INT").end().await.fails(&["interrupted", "the PVC may be missing", "--abort"]);
    paste(&t.admin, &output.stderr, "Finish it", "--yes").await;
    assert_eq!(holdings(&t, "data").await, ["A", "B"]);
}

async fn an_abort_keeps_a_used_volume_that_was_recovered_by_hand(t: Test) {
    // A class of its own, as a volume without a `claimRef` is free for any test's claim.
    let own = json!({"spec": {"storageClassName": t.storage_class("own", json!({})).await}});
    for (name, reference) in [("data", json!({"uid": null, "resourceVersion": null})), ("logs", Value::Null)] {
        changed(&t, name, own.clone()).await;
        hold_in_the_gap(&t, &rollback(&format!("{name} --to {name}-a"))).await.kill().await;
        let claim = t.bound(&t.claim_with(name, own.clone()).await).await;
        claim.write("C");
        claim.remove().await;
        t.api.object(kind::PV, "", &claim.handle).patch(json!({"spec": {"claimRef": reference}})).await;
        t.admin.run(&rollback(&format!("{name} --abort"))).await.prints(&["keeps the other volume"]);
        assert_eq!(holdings(&t, name).await, ["B", "C"]);
    }
}

async fn an_abort_keeps_the_copy_if_the_snapshot_and_the_pvc_are_gone(t: Test) {
    let (volume, line) = (changed(&t, "data", json!({})).await, rollback("data --to data-a"));
    kill_after_the_restore(&t, &line).await;
    t.remove_at_once("data-a").await;
    volume.remove().await;
    let output = t.admin.run(&line).await.fails(&["the snapshot has been deleted"]);
    paste(&t.admin, &output.stderr, "Take it back, and keep the last copy", "--yes").await;
    assert_eq!(holdings(&t, "data").await, ["A"]);
}

async fn the_last_copy_of_a_snapshot_can_be_saved(t: Test) {
    changed(&t, "data", json!({})).await;
    kill_after_the_restore(&t, &rollback("data --to data-a")).await;
    t.object(kind::SNAPSHOT, "data-a").delete().await;
    let output = t.admin.run(&rollback("data --to data-a")).await.fails(&["can delete the last copy"]);
    paste(&t.admin, &output.stderr, "Keep the copy", "").await;
    let kept = t.list(kind::PVC).await.pop().unwrap();
    t.admin.run(&rollback(&format!("data --undo --kept {}", kept.name()))).await.prints(&[]);
    assert_eq!(holdings(&t, "data").await, ["A", "B"]);

    let (volume, line) = (changed(&t, "logs", json!({})).await, rollback("logs --to logs-a"));
    assert!(kill_before(&t, &line, 3).await);
    take_again(&t, "logs-a", &volume).await;
    let output = t.admin.run(&line).await.fails(&["an earlier snapshot of that name"]);
    paste(&t.admin, &output.stderr, "Go on with the earlier", "--yes").await;
    assert_eq!(holdings(&t, "logs").await, ["A", "C"]);
}

async fn a_policy_that_is_set_between_the_two_releases_stays(t: Test) {
    let volume = changed(&t, "data", json!({})).await;
    let (old, mut patches) = (volume.handle.clone(), 0..);
    let mut has_created = false;
    let is_last = move |it: &Request| {
        has_created |= it.is(Verb::Create, kind::PVC) && patches.next() == Some(1);
        has_created && it.name == old
    };
    hold(&t, &rollback("data --to data-a"), is_last).await.unwrap().kill().await;
    let pv = t.api.object(kind::PV, "", &t.bound(&volume).await.handle);
    pv.patch(json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}})).await;
    t.api.handle(&t.list(kind::PVC).await.pop().unwrap()).remove().await;
    t.admin.run(&rollback("data --to data-a")).await.prints(&[]);
    assert_eq!(pv.get().await["spec"]["persistentVolumeReclaimPolicy"], "Retain");
}

async fn a_group_whose_member_was_swapped_alone_is_not_undone(t: Test) {
    t.ready_group(&t.admin).await;
    for words in ["--to vgs/g", "a --to vgs/g"] {
        t.admin.run(&rollback(words)).await.prints(&[]);
    }
    t.admin.run(&rollback("--to vgs/g --undo")).await.fails(&["not last rolled back together"]);
}

async fn a_swap_whose_volume_was_reserved_elsewhere_is_led_back(t: Test) {
    let old = changed(&t, "data", json!({})).await;
    hold_in_the_gap(&t, &rollback("data --to data-a")).await.kill().await;
    let restore = format!("volumesnapshot restore data-a --storage-class {}", Driver::NAME);
    let output = t.admin.run(&restore).await.fails(&["part of an unfinished rollback"]);
    assert!(!output.stderr.contains("kubectl patch"), "{output:?}");

    let pv = t.api.object(kind::PV, "", &old.handle);
    pv.until("to be reserved", |pv| pv["status"]["phase"] == "Available").await;
    pv.patch(json!({"spec": {"claimRef": {"name": "elsewhere"}}})).await;
    let output = t.admin.run(&rollback("data --to data-a")).await.fails(&["somebody gave volume"]);
    paste(&t.admin, &output.stderr, "for the swap again", "").await;
    paste(&t.admin, &output.stderr, "Finish it", "--yes").await;
    assert_eq!(holdings(&t, "data").await, ["A", "B"]);
}

async fn an_abort_ends_a_swap_whose_old_volume_is_gone(t: Test) {
    let volume = changed(&t, "data", json!({})).await;
    let old = volume.handle.clone();
    hold(&t, &rollback("data --to data-a"), move |request| request.name == old).await.unwrap().kill().await;
    volume.remove().await;
    t.api.object(kind::PV, "", &volume.handle).gone().await;
    t.volume("data").await.write("installed anew");
    t.admin.run(&rollback("data --abort")).await.prints(&[]);
    assert_eq!(holdings(&t, "data").await, ["installed anew"]);
}
