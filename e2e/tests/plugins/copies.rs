//! What `explain` and `doctor` say of Longhorn's copies and backups.

use e2e::sandbox::manifest;

use crate::doctor::Report;
use crate::explain::explained;
use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(a_deletion_that_waits_for_a_copy_names_the_volume),
        shared(a_bound_claim_whose_copy_has_failed_is_a_fault),
        shared(a_failed_backup_is_to_be_taken_anew),
        alone(a_leader_that_cannot_see_copies_is_given_the_rule),
    ]
}

async fn ready_backup(t: &Sandbox) -> (Volume, Handle) {
    let volume = t.volume("source").await;
    let backup =
        t.snapshot_in("backup", &volume, &t.class_with("bak", json!({"parameters": {"type": "bak"}})).await).await;
    backup.ready().await;
    (volume, backup)
}

async fn a_deletion_that_waits_for_a_copy_names_the_volume(t: Test) {
    let longhorn = t.using(&t.stage.longhorn).await;
    let (volume, backup) = ready_backup(&longhorn).await;
    let pause = longhorn.driver.on(Rpc::Copy, &volume.handle, Act::Hang);
    let copy = longhorn.restore("copy", &backup).await;
    backup.delete().await;

    let explanation = explained(&t.admin, "backup", "copying").await;
    assert!(explanation.text("/message").contains(&copy.handle), "{explanation:#}");
    t.admin.try_out(explanation.items("/remedies")).await;
    pause.end();
    backup.gone().await;
}

async fn a_bound_claim_whose_copy_has_failed_is_a_fault(t: Test) {
    let longhorn = t.using(&t.stage.longhorn).await;
    let (volume, backup) = ready_backup(&longhorn).await;
    longhorn.restore("good", &backup).await;
    longhorn.driver.called(1, Rpc::Copy, &volume.handle).await;
    longhorn.driver.on(Rpc::Copy, &volume.handle, Act::fail(Code::Internal, "the target is down"));
    let bad = longhorn.restore("bad", &backup).await;
    let object = t.api.object(kind::LONGHORN_VOLUME, "longhorn-system", &bad.handle);
    object.until("to be faulted", |now| now["status"]["robustness"] == "faulted").await;

    let report = Report::of(&t.admin, &format!("-n {}", t.namespace)).await;
    report.has("fault", "copies", &format!("{}/bad is bound but lacks its data", t.namespace));
    let text = t.admin.run(&format!("volumesnapshot doctor -n {}", t.namespace)).await.stdout;
    assert!(!text.contains("/good"), "{text}");
    Report::of(&t.user().await, "").await.has("skipped", "copies", "you may not read");
    bad.remove().await;
    object.gone().await;
}

async fn a_failed_backup_is_to_be_taken_anew(t: Test) {
    let longhorn = t.using(&t.stage.longhorn).await;
    let (volume, class) =
        (longhorn.volume("source").await, longhorn.class_with("bak", json!({"parameters": {"type": "bak"}})).await);
    let upload = longhorn.driver.keep_unready(&volume.handle);
    let backup = longhorn.snapshot_in("backup", &volume, &class).await;
    upload.hit(1).await;
    longhorn.driver.on(Rpc::Create, &volume.handle, Act::fail(Code::Internal, "failed to upload a block"));
    backup.failed("failed to upload a block").await;

    let explanation = explained(&t.admin, "backup", "driver_failed").await;
    assert!(explanation.text("/remedies/0/advice").contains("take a new snapshot"), "{explanation:#}");
    t.admin.follow(&explanation["remedies"][0]).await;
    until("the backend to be empty", || longhorn.driver.snapshots(&volume.handle).is_empty()).await;
}

async fn a_leader_that_cannot_see_copies_is_given_the_rule(t: Test) {
    t.using(&t.stage.longhorn).await;
    t.create(kind::SERVICE_ACCOUNT, "swapped", json!({})).await;
    let spec = json!({"serviceAccountName": "swapped", "containers": [{"name": "controller", "image": "ours"}]});
    let pod = t.create(kind::POD, "controller-1", json!({"spec": spec})).await;
    let lease = t.controller_lease();
    let held = json!({"spec": {"holderIdentity": "controller-1-0123456789ab"}});
    t.api.create(merged(manifest(kind::LEASE, &lease.namespace, &lease.name), held)).await;

    let admin = t.admin.astray();
    let report = admin.run("volumesnapshot doctor -o json --context e2e").await.json();
    let finding =
        report.items("/findings").iter().find(|finding| finding["check"] == "copies" && finding["level"] == "warning");
    let finding = finding.unwrap_or_else(|| panic!("{report:#}"));
    assert!(finding.text("/message").ends_with("{apiGroups: [longhorn.io], resources: [volumes], verbs: [list]}"));
    for command in finding.text("/remedy/command").split(" && ") {
        admin.follow(&json!({"command": command})).await;
    }
    let is_kept = async || t.admin.run("volumesnapshot doctor").await.stdout.contains("A snapshot is kept while");
    eventually("the right to count", async || is_kept().await.then_some(()).ok_or("it does not")).await;
    pod.delete().await;
}
