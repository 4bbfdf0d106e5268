//! Snapshots and restores, judged by what pods read.

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![shared(a_pod_reads_what_the_snapshot_saw), shared(the_plugins_restore_a_running_stateful_sets_volume).long()]
}

pub async fn a_pod_reads_what_the_snapshot_saw(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    let writer = t.pod("writer", &volume, "sleep inf").await;
    let written = t.node.exec(&writer, "head -c 1000000 /dev/urandom >/data/file; sha256sum /data/file").await;

    let snapshot = t.snapshot("before", &volume).await;
    snapshot.ready().await;
    assert_ne!(t.node.exec(&writer, "echo damage >/data/file; sha256sum /data/file").await, written);
    writer.delete().await;

    let copy = t.restore("copy", &snapshot).await;
    assert_eq!(t.run_on(&copy, "sha256sum /data/file").await, written);

    snapshot.delete().await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn the_plugins_restore_a_running_stateful_sets_volume(t: Test) -> Result<()> {
    t.stateful_set("db", 1).await;
    let pod = t.object(kind::POD, "db-0");
    t.node.exec(&pod, "echo old >/data/file").await;

    t.kubectl(&["create", "volumesnapshot", "before", "--pvc=data-db-0", "--class", &t.class.name]).succeeds()?;
    t.object(kind::SNAPSHOT, "before").ready().await;
    t.node.exec(&pod, "echo new >/data/file").await;
    t.kubectl(&["volumesnapshot", "restore", "before", "--to=copy"]).succeeds()?;

    assert_eq!(t.run_on(&t.object(kind::PVC, "copy"), "cat /data/file").await, "old\n");
    Ok(())
}
