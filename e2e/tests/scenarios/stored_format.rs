//! What earlier releases stored still means the same. The fixtures never change: a new format gets a new one.

use std::time::{Duration, Instant};

use e2e::sandbox::manifest;

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![exclusive(format_1_work_under_way_is_finished).ours(), exclusive(format_1_lease_tells_of_late_writes).ours()]
}

fn format_1(part: &str) -> Value {
    serde_json::from_str::<Value>(include_str!("../fixtures/format-1.json")).expect("it is JSON")[part].take()
}

async fn format_1_work_under_way_is_finished(t: Test) -> Result<()> {
    let stored = async |name: &str, annotations: &str| {
        let volume = t.volume(name).await;
        let protected = json!({"metadata": {"finalizers": [SOURCE_FINALIZER, BOUND_FINALIZER]}});
        let snapshot = t.snapshot_with(name, &volume, protected).await;
        let uid = snapshot.get().await.text("/metadata/uid").to_owned();
        let content = json!({
            "metadata": {"finalizers": [CONTENT_FINALIZER], "annotations": format_1(annotations)},
            "spec": {
                "driver": t.driver.name(),
                "deletionPolicy": "Delete",
                "volumeSnapshotClassName": t.class.name,
                "source": {"volumeHandle": volume.handle},
                "volumeSnapshotRef": {"namespace": t.namespace, "name": name, "uid": uid},
            },
        });
        let content = merged(manifest(kind::CONTENT, "", &format!("snapcontent-{uid}")), content);
        (volume, snapshot, t.api.create(content).await)
    };
    // The backend has cut this one, under a name and with parameters that no flag or class would give today.
    let (volume, snapshot, _) = stored("taking", "contentBeingCreated").await;
    let handle = t.driver.add_named_snapshot("nightly-5b0e7c1a", &volume.handle);
    volume.add_finalizer(PVC_FINALIZER).await;
    volume.patch(json!({"metadata": {"annotations": format_1("claim")}})).await;

    let (old_volume, old_snapshot, old_content) = stored("leaving", "contentBeingDeleted").await;
    let status = json!({"snapshotHandle": t.driver.add_snapshot(&old_volume.handle), "readyToUse": true});
    old_content.patch_status(status).await;
    tokio::join!(old_snapshot.delete(), old_content.delete());

    let _system = t.deploy().start().await?;
    assert_eq!(t.settled(&snapshot).await.1["status"]["snapshotHandle"], handle);
    assert_eq!(t.driver.snapshots(&volume.handle).len(), 1);
    assert_eq!(t.driver.calls(Rpc::Create, &volume.handle)[0].parameters["type"], "bak");
    assert_eq!(volume.get().await.annotation("snapshot-controller/nudged"), None);
    old_snapshot.gone().await;
    assert!(t.driver.snapshots(&old_volume.handle).is_empty());
    Ok(())
}

async fn format_1_lease_tells_of_late_writes(t: Test) -> Result<()> {
    let lease = t.controller_lease();
    let released = json!({"spec": format_1("releasedLease")});
    t.api.create(merged(manifest(kind::LEASE, &lease.namespace, &lease.name), released)).await;
    // The last leader may have sent the create of its content.
    let protected = json!({"metadata": {"finalizers": [SOURCE_FINALIZER, BOUND_FINALIZER]}});
    let snapshot = t.snapshot_with("first", &*t.volume("data").await, protected).await;
    snapshot.delete().await;

    let began = Instant::now();
    let _system = t.deploy().leader_election().start().await?;
    snapshot.gone().await;
    assert!(began.elapsed() >= Duration::from_secs(5), "it went while that create could still land");
    Ok(())
}
