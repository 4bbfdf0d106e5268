//! The plugins need only the API, so they serve under upstream's controller and sidecar too.

use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![alone(a_snapshot_is_taken_explained_brought_back_and_restored).needs(Need::Peer)]
}

async fn a_snapshot_is_taken_explained_brought_back_and_restored(t: Test) {
    let pair = Deployment::builder(&t.stage.cluster, Mode::Upstream, &[&t.driver]).unthrottled();
    let _pair = pair.flags(&["--retry-interval-max=1s"]).start().await.unwrap();
    let (volume, class) = (t.volume("data").await, t.class_with("keep", json!({"deletionPolicy": "Retain"})).await);
    volume.write("ledger");
    let plugin = async |line: &str| t.admin.run(&format!("volumesnapshot {line}")).await;
    plugin(&format!("create s --pvc data --class {} --wait", class.name)).await.prints(&["/s ready"]);
    plugin("explain s").await.prints(&["Ready to use."]);

    let snapshot = t.object(kind::SNAPSHOT, "s");
    let (old, pending) = (snapshot.content().await, json!({"spec": {"storageClassName": ""}}));
    let claim = t.restore_with("pending", &snapshot, pending).await;
    // Upstream knows of the claim only through its watch.
    claim.event("FailedBinding").await;
    snapshot.delete().await;
    snapshot.event("SnapshotDeletePending").await;
    plugin("explain s").await.prints(&["is being used to restore a PVC", "kubectl delete pvc/pending"]);
    claim.remove().await;
    // Upstream does not look again when the claim goes. By now it may have, and then the snapshot is gone.
    let _ = snapshot.try_update(|snapshot| snapshot["metadata"]["labels"] = json!({"wake": "up"})).await;
    snapshot.gone().await;

    plugin(&format!("import s --content {} --wait", old.name)).await.prints(&["/s ready"]);
    old.gone().await;
    plugin("restore s --to copy --wait").await.prints(&["bound"]);
    assert_eq!(t.bound(&t.object(kind::PVC, "copy")).await.read(), "ledger");
    plugin("doctor --stuck-after 0s").await.prints(&["No snapshot is stuck, of 1", "Every content has its snapshot"]);
}
