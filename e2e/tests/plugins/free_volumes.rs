//! The binder gives a new claim any free volume that fits, whatever snapshot the claim names.

use e2e::proxy::{Fault, Verb};

use crate::rollback::{changed, hold, holdings, paste, rollback};
use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(every_command_refuses_while_a_free_volume_fits),
        shared(a_volume_that_is_freed_after_the_check_is_given_back),
        shared(a_user_leaves_it_bound_and_an_administrator_gives_it_back),
        shared(a_killed_clean_up_destroys_nothing_and_is_finished),
        shared(an_abort_frees_a_volume_that_a_killed_rollback_had_detached),
        shared(a_volume_that_the_scheduler_hands_out_is_not_mounted),
        shared(a_volume_whose_scratch_claim_was_deleted_by_hand_is_only_shown),
        shared(a_copy_of_a_scratch_claims_labels_is_not_removed),
        shared(a_retained_volume_that_is_made_after_ctrl_c_is_named_and_found),
    ]
}

/// A class of the test's own, with the PVC `data` and its snapshot `data-a`.
async fn class_with_data(t: &Test) -> String {
    let class = t.storage_class("own", json!({})).await;
    changed(t, "data", json!({"spec": {"storageClassName": class}})).await;
    class
}

fn commands(t: &Test, class: &str) -> [String; 4] {
    [
        "volumesnapshot verify data-a".into(),
        format!("volumesnapshot check --storage-class {class} --class {}", t.class.name),
        "volumesnapshot restore data-a --to copy".into(),
        rollback("data --to data-a"),
    ]
}

async fn only_data_is_left(t: &Test) {
    assert_eq!(Vec::from_iter(t.list(kind::PVC).await.iter().map(Value::name)), ["data"]);
    assert_eq!(holdings(t, "data").await, ["B"]);
}

async fn every_command_refuses_while_a_free_volume_fits(t: Test) {
    let (class, _kubelet) = (class_with_data(&t).await, t.kubelet());
    let free = t.unwatched_volume(&class, "Retain").await;
    let staging = Sandbox::new(&t.api, &t.global("staging"), &t.driver).await;
    let mut said = String::new();
    let elsewhere = format!("volumesnapshot restore data-a --to-namespace {}", staging.namespace);
    for line in commands(&t, &class).into_iter().chain([elsewhere]) {
        said = t.admin.run(&line).await.fails(&[&free.handle.name, "Nothing was changed"]).stderr;
        free.is_untouched().await;
    }
    only_data_is_left(&t).await;

    paste(&t.admin, &said, "Reserve it", "").await;
    for line in commands(&t, &class) {
        t.admin.run(&line).await.prints(&[]);
    }
    assert_eq!(holdings(&t, "data").await, ["A", "B"]);
    assert_eq!(t.bound(&t.object(kind::PVC, "copy")).await.read(), "A");
    free.has_its_data();
}

async fn a_volume_that_is_freed_after_the_check_is_given_back(t: Test) {
    let (class, _kubelet) = (class_with_data(&t).await, t.kubelet());
    for (line, policy) in commands(&t, &class).iter().zip(["Retain", "Delete", "Delete", "Retain"]) {
        let held = hold(&t, line, |request| request.is_about(kind::PVC)).await.unwrap();
        let free = t.unwatched_volume(&class, policy).await;
        held.release().await.fails(&["the existing PersistentVolume", &free.handle.name]);
        free.is_untouched().await;
        only_data_is_left(&t).await;
        free.handle.remove().await;
    }
}

async fn a_user_leaves_it_bound_and_an_administrator_gives_it_back(t: Test) {
    let (class, _kubelet, user) = (class_with_data(&t).await, t.kubelet(), t.user().await);
    let free = t.free_volume(&class, "Delete").await;
    for line in &commands(&t, &class)[..3] {
        user.run(line).await.fails(&[&free.handle.name, "stays bound"]);
        let doctor = user.run("volumesnapshot doctor").await.stdout;
        let command = doctor.split("kubectl ").find(|rest| rest.starts_with("volumesnapshot cleanup")).expect(&doctor);
        let command = command.lines().next().unwrap();
        user.run(command).await.fails(&["stays bound"]);
        free.has_its_data();
        t.admin.run(command).await.prints(&[]).notes("given back");
        free.is_untouched().await;
        only_data_is_left(&t).await;
    }
    assert_eq!(t.object(kind::SNAPSHOT, "data-a").get().await.annotation("snapshot-controller/verify-result"), None);
}

async fn an_abort_frees_a_volume_that_a_killed_rollback_had_detached(t: Test) {
    let class = class_with_data(&t).await;
    let create = hold(&t, &rollback("data --to data-a"), |request| request.is_about(kind::PVC)).await.unwrap();
    let free = t.free_volume(&class, "Retain").await;
    let delete = create.proxy.rule(|it| (it.is(Verb::Delete, kind::PVC) && !it.is_dry_run).then_some(Fault::Hold));
    create.rule.end();
    delete.hit(1).await;
    create.kill().await;
    assert!(free.handle.get().await.text("/spec/claimRef/name").starts_with("detached"));
    t.admin.run(&rollback("data --abort")).await.prints(&[]);
    only_data_is_left(&t).await;
}

async fn a_killed_clean_up_destroys_nothing_and_is_finished(t: Test) {
    let (class, user) = (class_with_data(&t).await, t.user().await);
    let free = t.free_volume(&class, "Delete").await;
    for count in 0..3 {
        let said = user.run("volumesnapshot verify data-a").await.fails(&["stays bound"]).stderr;
        let line = said.lines().find_map(|line| line.trim().strip_prefix("kubectl ")).unwrap();
        let mut writes = 0..;
        hold(&t, line, move |_| writes.next() == Some(count)).await.unwrap().kill().await;
        let doctor = t.admin.run(&format!("volumesnapshot doctor -n {}", t.namespace)).await.stdout;
        assert!(doctor.contains(line), "{doctor}");
        t.admin.run(line).await.prints(&[]);
        free.is_untouched().await;
    }
}

async fn a_volume_that_the_scheduler_hands_out_is_not_mounted(t: Test) {
    let class = t.storage_class("late", json!({"volumeBindingMode": "WaitForFirstConsumer"})).await;
    let (_kubelet, user) = (t.kubelet(), t.user().await);
    let line = format!("volumesnapshot check --storage-class {class} --class {}", t.class.name);
    user.run(&line).await.prints(&["Snapshots work"]);
    let free = t.free_volume(&class, "Retain").await;
    let output = user.run(&line).await.fails(&["the stage \"write\" failed", "stays bound"]);
    free.has_its_data();
    paste(&t.admin, &output.stderr, "To remove them", "").await;
}

async fn a_volume_whose_scratch_claim_was_deleted_by_hand_is_only_shown(t: Test) {
    let (class, user) = (class_with_data(&t).await, t.user().await);
    let free = t.unwatched_volume(&class, "Retain").await;
    let output = user.run("volumesnapshot verify data-a").await.fails(&["stays bound"]);
    t.api.handle(&t.list(kind::PVC).await.pop().unwrap()).remove().await;
    free.handle.until("to be released", |pv| pv["status"]["phase"] == "Released").await;
    t.watch(Bystander::of(free.handle.clone()).await);
    paste(&t.admin, &output.stderr, "To remove them", "").await;
    let doctor = t.admin.run(&format!("volumesnapshot doctor -n {}", t.namespace)).await.stdout;
    paste(&t.admin, &doctor, "See whose it is", "").await;
    free.has_its_data();
}

async fn a_copy_of_a_scratch_claims_labels_is_not_removed(t: Test) {
    let (_, _kubelet) = (class_with_data(&t).await, t.kubelet());
    let output = t.admin.run("volumesnapshot verify data-a --keep").await.prints(&["verified"]);
    let scratch = t.list(kind::PVC).await.pop().unwrap();
    let metadata = json!({"labels": scratch["metadata"]["labels"]});
    let mine = t.bound(&t.claim_with("mine", json!({"metadata": metadata})).await).await;
    t.watch(Bystander::of(mine.pvc).await);
    paste(&t.admin, &output.stderr, "To remove it", "").await;
    t.api.object(kind::PV, "", scratch.text("/spec/volumeName")).gone().await;
}

async fn a_retained_volume_that_is_made_after_ctrl_c_is_named_and_found(t: Test) {
    let volume = changed(&t, "data", json!({})).await;
    let class = t.storage_class("retain", json!({"reclaimPolicy": "Retain"})).await;
    let slow = t.driver.on(Rpc::Restore, &t.driver.snapshots(&volume.handle)[0].id, Act::Hang);
    let running = t.admin.start(&format!("volumesnapshot verify data-a --storage-class {class}"));
    slow.hit(1).await;
    let pv = t.api.object(kind::PV, "", &format!("pvc-{}", t.list(kind::PVC).await.pop().unwrap().uid()));
    running.signal("INT").end().await.fails(&["interrupted", &pv.name]);
    slow.end();
    pv.until("to be released", |pv| pv["status"]["phase"] == "Released").await;
    let doctor = t.admin.run(&format!("volumesnapshot doctor -n {}", t.namespace)).await.stdout;
    paste(&t.admin, doctor.split_once(&pv.name).expect(&doctor).1, "Delete the volume", "").await;
    pv.gone().await;
}
