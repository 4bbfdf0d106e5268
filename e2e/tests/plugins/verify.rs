//! What `verify` and `check` do before a pod runs. The node's tests have the rest.

use e2e::api::kind::POD;

use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(a_pod_that_does_not_start_is_no_verdict_and_ctrl_c_leaves_nothing),
        shared(doctor_finds_what_a_killed_run_left),
        shared(lost_backend_data_fails_and_is_recorded),
        shared(check_names_the_stage_that_failed_and_leaves_nothing),
        shared(an_empty_snapshot_passes_only_if_that_is_meant),
        shared(only_the_drivers_own_failure_is_held_against_a_snapshot),
        shared(check_passes_and_tells_a_program),
    ]
}

async fn only_the_source_is_left(t: &Test) {
    assert_eq!(Vec::from_iter(t.list(kind::PVC).await.iter().map(Value::name)), ["data"]);
    assert!(t.list(POD).await.is_empty());
}

async fn a_pod_that_does_not_start_is_no_verdict_and_ctrl_c_leaves_nothing(t: Test) {
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    t.api.object(kind::NAMESPACE, "", &t.namespace).patch(restricted).await;
    let snapshot = t.ready_snapshot("nightly", &t.volume("data").await).await;
    let retain = json!({"provisioner": t.driver.name(), "reclaimPolicy": "Retain"});
    let retain = t.create_global(kind::STORAGE_CLASS, "retain", retain).await;

    let running = t.admin.start(&format!("volumesnapshot verify nightly --storage-class {}", retain.name));
    running.notes("has not been scheduled").await;
    let scratch = t.list(kind::PVC).await.pop().unwrap();
    running.signal("INT").end().await.fails(&["could not be tried", "interrupted"]);
    only_the_source_is_left(&t).await;
    t.api.object(kind::PV, "", scratch.text("/spec/volumeName")).gone().await;

    t.user().await.run("volumesnapshot verify nightly --timeout 2s").await.fails(&["could not be tried", "timed out"]);
    t.admin.run("volumesnapshot verify nightly --run-as 0").await.fails(&["violates PodSecurity"]);
    only_the_source_is_left(&t).await;
    assert_eq!(snapshot.get().await.annotation("snapshot-controller/verify-result"), None);
}

async fn doctor_finds_what_a_killed_run_left(t: Test) {
    t.ready_snapshot("nightly", &t.volume("data").await).await;
    let user = t.user().await;
    let running = user.start("volumesnapshot verify pvc/data");
    running.notes("has not been scheduled").await;
    running.signal("KILL").end().await;

    let report = user.run("volumesnapshot doctor -o json").await.json();
    let finding = report.items("/findings").iter().find(|finding| finding["check"] == "rollbacks").unwrap();
    assert!(finding.text("/message").ends_with("is left over from verify"), "{finding}");
    user.follow(&finding["remedy"]).await;
    only_the_source_is_left(&t).await;
}

async fn lost_backend_data_fails_and_is_recorded(t: Test) {
    let volume = t.volume("data").await;
    t.ready_snapshot("nightly", &volume).await;
    t.driver.lose_snapshot(&t.driver.snapshots(&volume.handle)[0].id);
    t.admin.run("volumesnapshot verify nightly").await.fails(&["nightly failed: it does not restore", "NotFound"]);
    only_the_source_is_left(&t).await;
    t.admin.run("volumesnapshot explain nightly").await.prints(&["Verification failed"]);
    t.admin.run("volumesnapshot list").await.prints(&["VERIFIED", "failed"]);

    // The annotations are a stored format.
    let stored = json!({"snapshot-controller/verified-at": "2020-01-02T03:04:05Z", "snapshot-controller/verify-result": "passed"});
    t.object(kind::SNAPSHOT, "nightly").patch(json!({"metadata": {"annotations": stored}})).await;
    let explained = t.admin.run("volumesnapshot explain nightly -o json").await.json();
    assert_eq!(explained["verified"], json!({"at": "2020-01-02T03:04:05Z", "passed": true}));
}

async fn check_names_the_stage_that_failed_and_leaves_nothing(t: Test) {
    t.volume("data").await;
    t.admin.run("volumesnapshot check --storage-class absent").await.fails(&["\"absent\" not found"]);
    let line = format!("volumesnapshot check --storage-class {} --timeout 2s", t.driver.name());
    t.admin.run(&line).await.fails(&["the stage \"write\" failed", "timed out", "kubectl events"]);
    only_the_source_is_left(&t).await;
}

async fn result(snapshot: &Handle) -> Option<String> {
    snapshot.get().await.annotation("snapshot-controller/verify-result").map(String::from)
}

async fn an_empty_snapshot_passes_only_if_that_is_meant(t: Test) {
    let (volume, user, _kubelet) = (t.volume("data").await, t.user().await, t.kubelet());
    let snapshot = t.ready_snapshot("blank", &volume).await;
    for command in ["", "-- true"] {
        user.run(&format!("volumesnapshot verify blank {command}")).await.fails(&["blank failed: it restores empty"]);
    }
    assert_eq!(result(&snapshot).await.as_deref(), Some("failed"));
    user.run("volumesnapshot verify blank --allow-empty").await.prints(&["verified"]);
    user.run("annotate pvc/data snapshot-controller/may-be-empty=true").await.prints(&[]);
    user.run("volumesnapshot verify blank").await.prints(&["verified"]);

    let raw = t.volume_with("raw", json!({"spec": {"volumeMode": "Block"}})).await;
    for (name, data) in [("zeros", "\0\0\0"), ("sparse", "\0\0x")] {
        raw.write(data);
        t.ready_snapshot(name, &raw).await;
    }
    user.run("volumesnapshot verify zeros").await.fails(&["it restores empty"]);
    user.run("volumesnapshot verify sparse").await.prints(&["verified"]);
}

/// As the attach controller reports it. Returns how `verify` ends.
async fn verify_with_attach_error(t: &Test, by: &Kubectl, name: &str, error: &str) -> Output {
    let running = by.start(&format!("volumesnapshot verify {name}"));
    running.notes("has not been scheduled").await;
    let pod = t.list(POD).await.pop().unwrap();
    let about =
        json!({"apiVersion": "v1", "kind": "Pod", "namespace": t.namespace, "name": pod.name(), "uid": pod.uid()});
    let message = format!("AttachVolume.Attach failed for volume \"pvc-1\" : rpc error: code = {error}");
    let event = json!({"involvedObject": about, "type": "Warning", "reason": "FailedAttachVolume", "message": message});
    t.create(kind::EVENT, pod.name(), event).await;
    running.end().await
}

async fn only_the_drivers_own_failure_is_held_against_a_snapshot(t: Test) {
    let volume = t.volume("data").await;
    let snapshot = t.ready_snapshot("nightly", &volume).await;
    let id = &t.driver.snapshots(&volume.handle)[0].id;
    for (code, text) in [(Code::Aborted, "clone in progress"), (Code::Internal, "cannot get the secret")] {
        let rule = t.driver.on(Rpc::Restore, id, Act::fail(code, text));
        let mut timeout = 1;
        // Until the time has been enough for the provisioner to tell.
        while !t
            .admin
            .run(&format!("volumesnapshot verify nightly --timeout {timeout}s"))
            .await
            .fails(&["could not be tried"])
            .stderr
            .contains(text)
        {
            timeout *= 2;
        }
        rule.end();
    }
    assert_eq!(result(&snapshot).await, None);
    let longhorn = t.using(&t.stage.longhorn).await;
    let snapshot = longhorn.snapshot("inside", &longhorn.volume("disk").await.pvc).await;
    snapshot.ready().await;
    let faulted = "Aborted desc = volume pvc-1 is not ready for workloads: volume is faulted";
    verify_with_attach_error(&t, &t.user().await, "inside", faulted).await.fails(&["inside failed", "faulted"]);
    assert_eq!(result(&snapshot).await.as_deref(), Some("failed"));
}

async fn check_passes_and_tells_a_program(t: Test) {
    let _kubelet = t.kubelet();
    let line = format!("volumesnapshot check --storage-class {} --class {} -o json", Driver::NAME, t.class.name);
    let report = t.admin.run(&line).await.prints(&[]).json();
    assert_eq!((&report["passed"], report.items("/stages").len()), (&json!(true), 6));
    assert!(t.list(kind::PVC).await.is_empty() && t.contents().await.is_empty());
}
