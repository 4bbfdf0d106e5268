//! Taking, restoring and deleting snapshots: by hand, on a schedule, and with the plugins.

use futures::future::try_join_all;

use crate::namespace::READ;
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        per_class(verify_and_rollback_give_the_old_bytes),
        per_class(a_schedule_keeps_the_last_and_it_restores),
        once(ten_deleted_backups_leave_nothing_in_the_volume),
        per_class(one_deleted_during_its_restore_restores_and_then_goes),
    ]
}

async fn verify_and_rollback_give_the_old_bytes(t: Test) -> Result<Outcome> {
    t.claim("data").await?;
    let old = t.write("data").await?;
    t.snapshot("before", "data").await?;
    let new = t.write("data").await?;
    let volume = t.volume("data").await?;

    let timeout = format!("--timeout={}s", e2e::wait::patience().as_secs());
    let image = format!("--image={}", t.cluster.image);
    let read = t.plugin(&["verify", "before", &image, &timeout], &["sh", "-c", READ]).await?;
    ensure!(read.contains(&old), "verify's pod read other bytes: wrote {old:?}, read {read:?}");

    t.plugin(&["rollback", "data", "--to=before", "--yes", &image, &timeout], &[]).await?;
    let kept = t.cluster.list(kind::PVC, &t.namespace, "labelSelector=snapshot-controller/role%3Dkept").await?;
    let kept = kept.first().context("the rollback kept no PVC")?;
    futures::try_join!(t.holds("data", &old), t.holds(kept.name(), &new))?;

    t.delete(kind::SNAPSHOT, "before").await?;
    t.nothing_left(&volume, 2).await?;
    Ok(Outcome::Passed)
}

async fn a_schedule_keeps_the_last_and_it_restores(t: Test) -> Result<Outcome> {
    if !t.cluster.has_crd("snapshotschedules.snapshot-controller.io").await? {
        return Ok(Outcome::Skipped("the cluster has no snapshot-scheduler"));
    }
    t.claim("data").await?;
    let written = t.write_and_stay("data").await?;
    t.plugin(&["schedule", "create", "minutely", "--cron=* * * * *", "--keep-last=1", "--class", &t.class], &[])
        .await?;

    // Their names hold the time, so the list is in the order of their slots.
    let newest = async || t.list(kind::SNAPSHOT).await?.into_iter().rfind(Value::is_ready).context("none is ready");
    let first = eventually("the schedule's first snapshot", newest).await?;
    t.gone(kind::SNAPSHOT, first.name()).await?;
    t.delete(kind::SCHEDULE, "minutely").await?;

    t.restore("copy", &newest().await.context("retention kept no snapshot")?).await?;
    t.holds("copy", &written).await?;
    for snapshot in t.list(kind::SNAPSHOT).await? {
        t.delete(kind::SNAPSHOT, snapshot.name()).await?;
    }
    t.nothing_left(&t.volume("data").await?, 2).await?;
    Ok(Outcome::Passed)
}

async fn ten_deleted_backups_leave_nothing_in_the_volume(t: Test) -> Result<Outcome> {
    let Some(longhorn) = t.longhorn() else { return Ok(Outcome::Skipped("the storage is not Longhorn")) };
    let Some(class) = longhorn.backup_class() else { return Ok(Outcome::Skipped("no class given makes backups")) };
    let t = Test { class: class.into(), ..t.clone() };
    t.claim("data").await?;
    t.write_and_stay("data").await?;
    let volume = t.volume("data").await?;

    let names = Vec::from_iter((0..10).map(|number| format!("backup-{number}")));
    try_join_all(names.iter().map(|name| t.snapshot(name, "data"))).await?;
    let made = longhorn.backups(&volume).await?.len();
    ensure!(made == names.len(), "ten snapshots are ready, but Longhorn has {made} backups");

    try_join_all(names.iter().map(|name| t.delete(kind::SNAPSHOT, name))).await?;
    t.nothing_left(&volume, 1).await?;
    Ok(Outcome::Passed)
}

async fn one_deleted_during_its_restore_restores_and_then_goes(t: Test) -> Result<Outcome> {
    t.claim("data").await?;
    let written = t.write("data").await?;
    let snapshot = t.snapshot("doomed", "data").await?;
    // Longhorn keeps the data of a volume's newest snapshot even when that is deleted, which would hide a loss.
    t.snapshot("newer", "data").await?;

    // No sooner: the provisioner does not start on a snapshot that is being deleted.
    let copy = t.restore("copy", &snapshot).await?;
    t.delete(kind::SNAPSHOT, "doomed").await?;
    let was_too_late = match t.longhorn() {
        Some(longhorn) => longhorn.unfinished_copy(&copy).await?.is_none(),
        None => false,
    };

    t.holds("copy", &written).await?;
    t.gone(kind::SNAPSHOT, "doomed").await?;
    t.delete(kind::SNAPSHOT, "newer").await?;
    t.nothing_left(&t.volume("data").await?, 2).await?;
    Ok(if was_too_late { Outcome::Skipped("the copy had ended before the deletion") } else { Outcome::Passed })
}
