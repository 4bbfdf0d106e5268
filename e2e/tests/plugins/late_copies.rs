//! Longhorn binds a restored PVC first, and copies its data afterwards.

use crate::rollback::{holdings, paste, rollback};
use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(no_command_succeeds_or_swaps_before_the_copy_has_ended),
        shared(a_copy_that_fails_fails_the_command_and_a_slow_one_is_no_verdict),
        shared(a_missing_snap_fails_at_once),
        shared(a_volume_that_a_copy_reads_is_not_offered_for_discard),
        shared(what_could_not_be_seen_is_said),
        shared(a_backup_is_restored_at_its_own_size),
        shared(the_report_says_what_a_driver_will_not_discard),
    ]
}

/// The PVC `data`, which held "A" for the snapshot `nightly` of that type and holds "B" now, and the snapshot's handle.
async fn longhorn(t: &Test, kind: &str) -> (Sandbox, Volume, String) {
    let longhorn = t.using(&t.stage.longhorn).await;
    let (volume, class) =
        (longhorn.volume("data").await, longhorn.class_with(kind, json!({"parameters": {"type": kind}})).await);
    volume.write("A");
    let (_, content) = longhorn.settled(&longhorn.snapshot_in("nightly", &volume, &class).await).await;
    volume.write("B");
    (longhorn, volume, content.text("/status/snapshotHandle").into())
}

async fn no_command_succeeds_or_swaps_before_the_copy_has_ended(t: Test) {
    let (longhorn, volume, handle) = longhorn(&t, "snap").await;
    let staging = Sandbox::new(&t.api, &t.global("staging"), &longhorn.driver).await;
    let (before, slow) = (volume.get().await, longhorn.driver.on(Rpc::Copy, &handle, Act::Hang));
    let elsewhere = format!("volumesnapshot restore nightly --to-namespace {}", staging.namespace);
    let lines = ["volumesnapshot restore nightly --to copy --wait", &elsewhere, &rollback("data --to nightly")];
    let mut commands = lines.map(|line| t.admin.start(line));
    for command in &commands {
        command.notes("is still copying into").await;
    }
    assert!(!commands.iter_mut().any(Running::has_ended) && staging.list(kind::PVC).await.is_empty());
    assert_eq!(volume.get().await, before);
    slow.end();
    for (command, (place, name)) in
        commands.into_iter().zip([(&longhorn, "copy"), (&staging, "data"), (&longhorn, "data")])
    {
        command.end().await.prints(&[]);
        assert_eq!(place.bound(&place.object(kind::PVC, name)).await.read(), "A");
    }
}

async fn a_copy_that_fails_fails_the_command_and_a_slow_one_is_no_verdict(t: Test) {
    let (longhorn, _, handle) = longhorn(&t, "bak").await;
    let result = async || {
        t.object(kind::SNAPSHOT, "nightly")
            .get()
            .await
            .annotation("snapshot-controller/verify-result")
            .map(String::from)
    };
    let slow = longhorn.driver.on(Rpc::Copy, &handle, Act::Hang);
    t.admin.run("volumesnapshot verify nightly --timeout 5s").await.fails(&["could not be tried", "timed out"]);
    assert_eq!(result().await, None);
    slow.end();

    let _broken = longhorn.driver.on(Rpc::Copy, &handle, Act::fail(Code::Internal, "a block is missing"));
    for line in [
        &rollback("data --to nightly"),
        "volumesnapshot verify nightly",
        "volumesnapshot restore nightly --to copy --wait",
    ] {
        t.admin.run(line).await.fails(&["has failed to copy the data"]);
    }
    assert_eq!((holdings(&longhorn, "data").await, result().await), (vec!["B".into()], Some("failed".into())));
    t.object(kind::PVC, "copy").remove().await;
}

async fn a_missing_snap_fails_at_once(t: Test) {
    let (longhorn, _, handle) = longhorn(&t, "snap").await;
    longhorn.driver.lose_snapshot(&handle);
    t.user().await.run("volumesnapshot verify nightly").await.fails(&["nightly failed: it does not restore", "404"]);
    t.admin.run(&rollback("data --to nightly")).await.fails(&["404", "No PVC of yours has been touched"]);
    assert_eq!(holdings(&longhorn, "data").await, ["B"]);
}

async fn a_volume_that_a_copy_reads_is_not_offered_for_discard(t: Test) {
    let (longhorn, volume, _) = longhorn(&t, "snap").await;
    let (_, content) = longhorn.settled(&longhorn.snapshot("later", &volume).await).await;
    let slow = longhorn.driver.on(Rpc::Copy, content.text("/status/snapshotHandle"), Act::Hang);
    let copy = longhorn.restore("copy", &t.object(kind::SNAPSHOT, "later")).await;
    let output = t.admin.run(&rollback("data --to nightly")).await.prints(&[]).notes("is still copying from it");
    assert!(!output.stdout.contains("kubectl delete"), "{output:?}");
    output.notes("recurring jobs");
    slow.end();
    until("the copy to end", || copy.read() == "B").await;
}

async fn what_could_not_be_seen_is_said(t: Test) {
    let (longhorn, _, _) = longhorn(&t, "snap").await;
    let restore = "volumesnapshot restore nightly --to copy --wait";
    t.user()
        .await
        .run(restore)
        .await
        .prints(&["bound"])
        .notes("was not seen, as that takes a list of volumes.longhorn.io");

    let groups = ["", "apps", "storage.k8s.io", "snapshot.storage.k8s.io"];
    let rules = json!({"rules": [{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]});
    let role = t.create_global(Kind::new("rbac.authorization.k8s.io/v1", "ClusterRole"), "storage", rules).await;
    let blind = t.account("blind", "ClusterRoleBinding", &role.name, "patch persistentvolumes").await;
    let output = blind.run(&rollback("data --to nightly")).await.prints(&[]).notes("was not seen");
    assert!(!output.stdout.contains("kubectl delete"), "{output:?}");
    let volume = longhorn.bound(&t.object(kind::PVC, "data")).await;
    until("the copy to end", || volume.read() == "A").await;
}

async fn a_backup_is_restored_at_its_own_size(t: Test) {
    longhorn(&t, "bak").await;
    for by in [&t.admin, &t.user().await] {
        by.run("volumesnapshot restore nightly --to copy --size 2Gi").await.fails(&[
            "only at",
            "1Gi",
            "expand the PVC later",
        ]);
    }
}

async fn the_report_says_what_a_driver_will_not_discard(t: Test) {
    let zfs = Driver::start(&t.stage.cluster, "zfs.csi.openebs.io", Profile::Minimal).unwrap();
    let _provisioner = Provisioner::start(&t.api, &[&zfs]).await.unwrap();
    let sandbox = t.using(&zfs).await;
    let volume = sandbox.volume("data").await;
    volume.write("A");
    // No sidecar serves this driver, so the test tells what that would.
    let handle = zfs.add_snapshot(&volume.handle);
    let snapshot = sandbox.import("nightly", &handle, "Retain").await;
    snapshot.content().await.patch_status(json!({"snapshotHandle": handle, "readyToUse": true})).await;
    snapshot.ready().await;
    let output = t.admin.run(&rollback("data --to nightly --force")).await.prints(&[]).notes("ZFS does not destroy it");
    paste(&t.admin, &output.stdout, "To discard", "").await;
}
