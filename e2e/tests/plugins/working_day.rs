//! Four everyday jobs, done with nothing but kubectl and the plugins: by an administrator, and by a user of one namespace.
//! The test's own hands only set the scene, and look at the data afterwards.

use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(a_deleted_namespace_is_recovered),
        shared(an_application_is_saved_before_an_upgrade),
        shared(old_and_failed_snapshots_are_cleaned_up),
        shared(a_stuck_snapshot_is_found_and_unstuck),
    ]
}

/// An application's PVCs: `data`, and `wal`, which is a block device. Each holds its own name.
async fn application(sandbox: &Sandbox) -> [Volume; 2] {
    let volume = async |name: &str, mode: &str| {
        let volume = sandbox
            .volume_with(name, json!({"metadata": {"labels": {"app": "db"}}, "spec": {"volumeMode": mode}}))
            .await;
        volume.write(name);
        volume
    };
    [volume("data", "Filesystem").await, volume("wal", "Block").await]
}

async fn holds_the_application(sandbox: &Sandbox, prefix: &str) {
    for (name, mode) in [("data", "Filesystem"), ("wal", "Block")] {
        let volume = sandbox.bound(&sandbox.object(kind::PVC, &format!("{prefix}{name}"))).await;
        assert_eq!((volume.read().as_str(), volume.get().await.text("/spec/volumeMode")), (name, mode));
    }
}

async fn people(t: &Test) -> [(&'static str, Kubectl); 2] {
    [("admin", t.admin.clone()), ("user", t.user().await)]
}

async fn an_application_is_saved_before_an_upgrade(t: Test) {
    let volumes = application(&t).await;
    let people = people(&t).await;
    for (who, by) in &people {
        by.run(&format!("create volumesnapshot {who} -l app=db --class {} --wait", t.class.name)).await.prints(&[]);
    }
    volumes.iter().for_each(|volume| volume.write("upgraded"));
    for (who, by) in &people {
        for claim in ["data", "wal"] {
            by.run(&format!("volumesnapshot restore {who}-{claim} --to {who}-{claim} --wait")).await.prints(&["bound"]);
        }
        holds_the_application(&t, &format!("{who}-")).await;
    }
}

/// Only an administrator may touch contents, so a user's part begins once the snapshots are back.
async fn a_deleted_namespace_is_recovered(t: Test) {
    let (shop, keep) = (
        Sandbox::new(&t.api, &t.global("shop"), &t.driver).await,
        t.class_with("keep", json!({"deletionPolicy": "Retain"})).await,
    );
    let (old, volumes) = (&shop.namespace, application(&shop).await);
    t.admin
        .run(&format!("create volumesnapshot nightly --all --class {} --wait -n {old}", keep.name))
        .await
        .prints(&[]);
    t.admin.run(&format!("delete namespace {old} --wait=false")).await.prints(&[]);
    // The namespace controller takes its time.
    let is_gone = async || t.admin.run(&format!("wait --for=delete namespace/{old} --timeout=10s")).await.success();
    eventually("the namespace to go", is_gone).await;

    let orphans = t.admin.run("volumesnapshot list --orphans").await.prints(&["NAMESPACE", "SNAPSHOT", "CONTENT"]);
    let rows: Vec<_> = orphans.rows().into_iter().filter(|row| row[0] == old).map(|row| row[1].to_owned()).collect();
    assert_eq!(rows, ["nightly-data", "nightly-wal"]);
    t.admin
        .run(&format!("volumesnapshot list --orphans -n {old} -o wide"))
        .await
        .prints(&[&t.driver.snapshots(&volumes[0].handle)[0].id]);

    let (user, import) = (t.user().await, format!("volumesnapshot import --from-namespace {old}"));
    user.run(&format!("{import} -n {}", t.namespace)).await.fails(&["needs rights on contents"]);
    t.admin.run(&import).await.fails(&["--create-namespace"]);
    t.admin
        .run(&format!("{import} -n {} --wait", t.namespace))
        .await
        .prints(&["/nightly-data ready", "/nightly-wal ready"]);
    user.run("volumesnapshot explain nightly-wal").await.prints(&[&format!("snapshot {old}/nightly-wal")]);
    for (claim, by) in [("data", &t.admin), ("wal", &user)] {
        by.run(&format!(
            "volumesnapshot restore nightly-{claim} --to {claim} --storage-class {} --wait",
            t.driver.name()
        ))
        .await
        .prints(&["bound"]);
    }
    holds_the_application(&t, "").await;
    let none_left = async || {
        let left = t.admin.run(&format!("volumesnapshot list --orphans -n {old}")).await;
        if left.stderr.contains("No orphaned contents") { Ok(()) } else { Err(left) }
    };
    eventually("the old contents to go", none_left).await;
}

async fn old_and_failed_snapshots_are_cleaned_up(t: Test) {
    let [data, wal] = application(&t).await;
    t.ready_snapshot("wanted", &wal).await;
    for (_, by) in people(&t).await {
        t.ready_snapshot("old", &data).await;
        t.snapshot("failed", &t.object(kind::PVC, "absent")).await.failed("not found").await;
        for filter in ["--state failed", "--pvc data --older-than 1s"] {
            let find = async || {
                let found = by.run(&format!("volumesnapshot list {filter} -o name")).await.prints(&[]).stdout;
                if found.is_empty() { Err(filter) } else { Ok(found) }
            };
            by.run(&format!("delete {}", eventually("a match", find).await.replace('\n', " ")))
                .await
                .prints(&["deleted"]);
        }
        assert_eq!(by.run("volumesnapshot list -o name").await.names(), ["wanted"]);
        assert_eq!((t.driver.snapshots(&data.handle).len(), t.driver.snapshots(&wal.handle).len()), (0, 1));
    }
}

async fn a_stuck_snapshot_is_found_and_unstuck(t: Test) {
    let volume = t.volume("data").await;
    for (_, by) in people(&t).await {
        let snapshot = t.ready_snapshot("stuck", &volume).await;
        t.restore_with("forgotten", &snapshot, json!({"spec": {"storageClassName": ""}}))
            .await
            .event("FailedBinding")
            .await;
        by.run("delete volumesnapshot stuck --wait=false").await.prints(&[]);

        // As a person would: from the text, paste the last command that each step prints.
        let last_command =
            |text: &str| text.lines().rev().find_map(|line| line.trim().strip_prefix("kubectl ")).unwrap().to_owned();
        let report = by
            .run(&format!("volumesnapshot doctor -n {} --stuck-after 0s", t.namespace))
            .await
            .fails(&["need attention"]);
        let (_, finding) = report.stdout.split_once("/stuck, deleted").unwrap();
        let explain = last_command(&finding.split_inclusive('\n').take(3).collect::<String>());
        let explanation = by.run(&explain).await.prints(&["being used to restore a PVC", "/forgotten"]);
        by.run(&last_command(&explanation.stdout)).await.prints(&["deleted"]);
        by.run("wait --for=delete volumesnapshot/stuck").await.prints(&[]);
        assert!(t.driver.snapshots(&volume.handle).is_empty());
    }
}
