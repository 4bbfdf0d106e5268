//! The scheduler in its pod, by the real clock.

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![shared(a_scheduled_snapshot_brings_back_a_lost_pvc).long()]
}

async fn a_scheduled_snapshot_brings_back_a_lost_pvc(t: Test) -> Result<()> {
    t.node.apply("deploy/scheduler")?;
    t.node.rolled_out("kube-system", "snapshot-scheduler").await;
    let volume = t.volume("data").await;
    t.run_on(&volume, "echo precious >/data/file").await;

    // The image has no zone files.
    let when = ["--cron=* * * * *", "--time-zone=Europe/Berlin", "--keep-last=1", "--class", &t.class.name];
    t.kubectl(&[&["volumesnapshot", "schedule", "create", "minutely"], &when[..]].concat()).succeeds()?;
    let newest = async || t.list(kind::SNAPSHOT).await.into_iter().rfind(Value::is_ready).ok_or("none is ready");
    let first = eventually("a snapshot", newest).await;
    t.api.handle(&first).gone().await;

    t.object(kind::SCHEDULE, "minutely").remove().await;
    volume.remove().await;
    let second = eventually("its successor", newest).await;
    t.kubectl(&["volumesnapshot", "restore", second.name(), "--to=data"]).succeeds()?;
    assert_eq!(t.run_on(&volume, "cat /data/file").await, "precious\n");
    Ok(())
}
