//! The plugin's unit tests cover every reason. These check real clusters, and that the commands offered do work.

use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(the_chain_runs_from_the_claim_to_the_handle),
        shared(naming_a_class_unblocks_a_snapshot),
        shared(giving_up_a_restore_unblocks_a_deletion),
        shared(a_failing_driver_can_be_waited_for_or_given_up),
        shared(a_backup_that_waits_for_its_turn_says_so),
        shared(a_content_that_outlives_its_snapshot_is_explained),
        shared(a_member_goes_with_its_group),
        shared(a_refused_write_shows_through_the_controllers_events),
        alone(a_missing_controller_is_named),
    ]
}

/// Waits until the explanation has this reason, and tries its remedies out.
pub async fn explained(by: &Kubectl, name: &str, reason: &str) -> Value {
    let explain = async || {
        let explanation = by.run(&format!("volumesnapshot explain {name} -o json")).await.prints(&[]).json();
        if explanation["reason"] == reason { Ok(explanation) } else { Err(explanation) }
    };
    let explanation = eventually(reason, explain).await;
    by.try_out(explanation.items("/remedies")).await;
    explanation
}

async fn the_chain_runs_from_the_claim_to_the_handle(t: Test) {
    let (volume, user) = (t.volume("data").await, t.user().await);
    let content = t.ready_snapshot("nightly", &volume).await.content().await.name;
    let handle = &t.driver.snapshots(&volume.handle)[0].id;
    t.admin.run("volumesnapshot explain nightly").await.prints(&[
        &format!("PersistentVolumeClaim data: Bound, volume {}", volume.handle),
        "\n└─ VolumeSnapshot nightly: Ready, 1Gi, class ",
        &format!("\n   └─ VolumeSnapshotContent {content}: Ready, policy Delete\n      └─ Handle {handle}, driver "),
        "\nReady to use.\n",
    ]);
    user.run("volumesnapshot explain vs/nightly")
        .await
        .prints(&[&format!("{content}: hidden from you\n"), "Ready to use."]);
    user.run("volumesnapshot explain nighty").await.fails(&["Did you mean nightly?"]);
}

async fn naming_a_class_unblocks_a_snapshot(t: Test) {
    let (volume, user) = (t.volume("data").await, t.user().await);
    let snapshot =
        t.snapshot_with("s", &volume, json!({"spec": {"volumeSnapshotClassName": format!("{}x", t.class.name)}})).await;
    let failed = snapshot.failed("not found").await;
    assert_eq!(explained(&user, "s", "unknown").await["message"], failed.error());
    let explanation = explained(&t.admin, "s", "failed").await;
    assert!(failed.error().ends_with(explanation.text("/message")), "{explanation}");
    t.admin.follow(&explanation["remedies"][0]).await;
    assert_eq!(snapshot.ready().await["spec"]["volumeSnapshotClassName"], t.class.name);
}

async fn giving_up_a_restore_unblocks_a_deletion(t: Test) {
    let (volume, user) = (t.volume("data").await, t.user().await);
    let snapshot = t.ready_snapshot("s", &volume).await;
    t.restore_with("copy", &snapshot, json!({"spec": {"storageClassName": ""}})).await;
    snapshot.add_finalizer(PROVISIONER_FINALIZER).await;
    snapshot.delete().await;
    explained(&t.admin, "s", "restoring").await;
    user.follow(&explained(&user, "s", "restoring").await["remedies"][1]).await;

    let left = explained(&user, "s", "restoring").await;
    assert!(left.text("/message").contains(PROVISIONER_FINALIZER), "{left}");
    user.follow(&left["remedies"][1]).await;
    snapshot.gone().await;
}

async fn a_backup_that_waits_for_its_turn_says_so(t: Test) {
    let longhorn = t.using(&t.stage.longhorn).await;
    let (class, volume) = (longhorn.class_with("bak", json!({})).await, longhorn.volume("data").await);
    let uploading = longhorn.driver.keep_unready(&volume.handle);
    for number in 0..30 {
        longhorn.snapshot_in(&format!("backup-{number}"), &volume, &class).await;
    }
    // Which of them wait, and for how long, is up to the controller.
    let (last, remedy) = eventually("one to be explained as waiting", async || {
        let last = t.list(kind::SNAPSHOT).await.into_iter().rfind(|it| it["status"].is_null()).expect("some wait");
        let mut told = t.admin.run(&format!("volumesnapshot explain {} -o json", last.name())).await.prints(&[]).json();
        if told["reason"] == "backup_limit" { Ok((t.api.handle(&last), told["remedies"][0].take())) } else { Err(told) }
    })
    .await;
    uploading.end();
    t.admin.follow(&remedy).await;
    assert!(last.get().await.is_ready());
}

async fn a_failing_driver_can_be_waited_for_or_given_up(t: Test) {
    let volume = t.volume("data").await;
    let unready = t.driver.keep_unready(&volume.handle);
    let kept = t.snapshot("kept", &volume).await;
    let uploading = explained(&t.admin, "kept", "uploading").await;
    unready.end();
    t.admin.follow(&uploading["remedies"][0]).await;
    assert!(kept.get().await.is_ready());

    t.driver.on(Rpc::Delete, &volume.handle, Act::fail(Code::Internal, "array is offline"));
    kept.delete().await;
    kept.failed("array is offline").await;
    t.admin.run("volumesnapshot explain kept").await.prints(&["kept: Terminating for ", "array is offline"]);
    t.admin.follow(&explained(&t.admin, "kept", "deleting").await["remedies"][1]).await;
    kept.gone().await;
    assert_eq!(t.driver.snapshots(&volume.handle).len(), 1);

    t.driver.on(Rpc::Create, &volume.handle, Act::fail(Code::Unavailable, "backup target is not available"));
    let doubtful = t.snapshot("doubtful", &volume).await;
    let failing = explained(&t.admin, "doubtful", "driver_failed").await;
    assert!(failing.text("/message").contains("backup target is not available"), "{failing}");
    doubtful.delete().await;
    t.admin.follow(&explained(&t.admin, "doubtful", "call_in_doubt").await["remedies"][1]).await;
    doubtful.gone().await;
}

async fn a_content_that_outlives_its_snapshot_is_explained(t: Test) {
    let volume = t.volume("data").await;
    let content = t.copied_content("elsewhere", "0b7e1c52-copied", &volume).await;
    content.ready().await;
    content.delete().await;

    t.user().await.run("volumesnapshot explain elsewhere").await.fails(&["not found"]);
    let handle = &t.driver.snapshots(&volume.handle)[0].id;
    let output = t.admin.run("volumesnapshot explain elsewhere").await.fails(&["not found", &content.name, handle]);
    let command = output.stderr.lines().map(str::trim).find(|line| line.starts_with("kubectl "));
    t.admin.follow(&json!({"command": command})).await;
    content.gone().await;
    assert_eq!(t.driver.snapshots(&volume.handle).len(), 1, "the first way out keeps the data");
}

async fn a_member_goes_with_its_group(t: Test) {
    let user = t.user().await;
    t.ready_group(&user).await;
    let branches = [
        "VolumeGroupSnapshot g: Ready",
        "├─ VolumeGroupSnapshotContent",
        "─ PersistentVolumeClaim b: Bound",
        "member of g",
    ];
    t.admin.run("volumesnapshot explain g").await.prints(&branches);
    let member = t.api.handle(&t.list(kind::SNAPSHOT).await[0]);
    member.delete().await;
    explained(&t.admin, &member.name, "in_group").await;
    user.follow(&explained(&user, &member.name, "in_group").await["remedies"][0]).await;
    member.gone().await;
}

async fn a_refused_write_shows_through_the_controllers_events(t: Test) {
    const ADMISSION: &str = "admissionregistration.k8s.io/v1";
    let volume = t.volume("data").await;
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["volumesnapshotcontents"], "operations": ["CREATE"]});
    let expression = format!("object.spec.?volumeSnapshotClassName.orValue('') != '{}'", t.class.name);
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": expression, "message": "frozen today"}]});
    let policy =
        t.create_global(Kind::new(ADMISSION, "ValidatingAdmissionPolicy"), "freeze", json!({"spec": policy})).await;
    let binding = json!({"spec": {"policyName": policy.name, "validationActions": ["Deny"]}});
    t.create_global(Kind::new(ADMISSION, "ValidatingAdmissionPolicyBinding"), "freeze", binding).await;
    let probe = json!({"apiVersion": kind::CONTENT.api_version, "kind": kind::CONTENT.name, "metadata": {"name": "probe"}, "spec": {
        "driver": "d", "deletionPolicy": "Retain", "volumeSnapshotClassName": t.class.name, "source": {"snapshotHandle": "h"},
        "volumeSnapshotRef": {"namespace": t.namespace, "name": "probe"},
    }});
    let path = kind::CONTENT.path("") + "?dryRun=All";
    let is_refused = async || match t.api.request(e2e::api::Method::POST, &path, Some(&probe)).await {
        Err(error) if error.message.contains("frozen today") => Ok(()),
        other => Err(other),
    };
    eventually("the policy to take effect", is_refused).await;

    t.snapshot("s", &volume).await.event_saying("frozen today").await;
    t.admin
        .run("volumesnapshot explain s")
        .await
        .prints(&["controller to create VolumeSnapshotContent", "frozen today"]);
    t.user().await.run("volumesnapshot explain s").await.prints(&["frozen today"]);
    policy.delete().await;
}

async fn a_missing_controller_is_named(t: Test) {
    t.snapshot("s", &t.volume("data").await.pvc).await;
    t.admin
        .run("volumesnapshot explain s")
        .await
        .prints(&["Waiting for the snapshot controller to take it up", "doctor"]);
    explained(&t.admin, "s", "controller").await;
}
