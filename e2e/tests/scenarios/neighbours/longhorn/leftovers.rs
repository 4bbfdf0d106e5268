//! What Longhorn keeps inside a volume under the name of our call, and never deletes by itself.

use e2e::proxy::{Fault, Proxy};
use e2e::webhook::{Verdict, Webhook};

use crate::runner::*;

const WITH_A_SIDECAR: &[Mode] = &[Mode::Pair, Mode::OurController];

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(a_backup_takes_its_snapshot_along),
        shared(a_snapshot_that_is_cut_after_its_error_goes),
        shared(anothers_finalizer_on_the_content_keeps_nothing_in_the_volume),
        shared(one_that_is_imported_or_retained_stays),
        shared(one_that_is_imported_while_its_deletion_fails_stays).only(&[Mode::OurController]),
        exclusive(one_that_is_retained_while_the_sidecar_is_down_stays).only(WITH_A_SIDECAR),
        exclusive(one_whose_call_fails_after_the_deletion_goes).only(WITH_A_SIDECAR),
        exclusive(one_that_is_imported_behind_a_lagging_watch_stays).only(&[Mode::Direct]),
        exclusive(a_backup_goes_although_admission_refuses_imports).only(WITH_A_SIDECAR),
    ]
}

async fn backups(t: &Test, policy: &str) -> (Sandbox, Volume, Handle) {
    let t = t.using(&t.longhorn).await;
    let class = t.class_with("bak", json!({"deletionPolicy": policy, "parameters": {"type": "bak"}})).await;
    let volume = t.volume("data").await;
    (t, volume, class)
}

fn inside(t: &Sandbox, volume: &Volume) -> Vec<String> {
    t.driver.snapshots(&volume.handle).into_iter().map(|held| held.id).filter(|id| id.starts_with("snap://")).collect()
}

async fn a_backup_takes_its_snapshot_along(t: Test) -> Result<()> {
    let (t, volume, class) = backups(&t, "Delete").await;
    let by_hand = t.driver.add_snapshot(&volume.handle);
    let backups = join_all(["a", "b", "c"].map(|name| t.snapshot_in(name, &volume, &class))).await;
    join_all(backups.iter().map(|backup| t.settled(backup))).await;
    assert_eq!(inside(&t, &volume).len(), 4);

    backups[0].content().await.delete().await;
    join_all(backups.iter().map(Handle::remove)).await;
    t.nothing_left(&[]).await;
    assert_eq!(Vec::from_iter(t.driver.snapshots(&volume.handle).into_iter().map(|held| held.id)), [by_hand]);
    Ok(())
}

async fn a_snapshot_that_is_cut_after_its_error_goes(t: Test) -> Result<()> {
    let t = t.using(&t.longhorn).await;
    let volume = t.volume("data").await;
    t.driver.on(Rpc::Create, &volume.handle, Act::LoseAnswer(Code::Internal));
    let snapshot = t.snapshot("late", &volume).await;
    snapshot.failed("Internal").await;
    assert_eq!(inside(&t, &volume).len(), 1);

    snapshot.delete().await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn anothers_finalizer_on_the_content_keeps_nothing_in_the_volume(t: Test) -> Result<()> {
    let (t, volume, class) = backups(&t, "Delete").await;
    let backup = t.snapshot_in("a", &volume, &class).await;
    t.settled(&backup).await;
    let content = backup.content().await;
    content.add_finalizer("example.com/audit").await;

    backup.delete().await;
    until("the backup and its snapshot to go", || t.driver.snapshots(&volume.handle).is_empty()).await;
    content.remove_finalizer("example.com/audit").await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn one_that_is_imported_or_retained_stays(t: Test) -> Result<()> {
    let (t, volume, class) = backups(&t, "Delete").await;
    let [imported, retained] = [t.snapshot_in("a", &volume, &class).await, t.snapshot_in("b", &volume, &class).await];
    let name = format!("snapshot-{}", t.settled(&imported).await.0.uid());
    t.settled(&retained).await;
    let before = inside(&t, &volume);
    t.import("inside", &format!("snap://{}/{name}", volume.handle), "Retain").await.ready().await;

    // As Velero ends a backup, with no pause.
    let content = retained.content().await;
    content.patch(json!({"spec": {"deletionPolicy": "Retain"}})).await;
    content.delete().await;
    tokio::join!(retained.remove(), imported.remove());
    content.gone().await;
    stays("both are in the volume", async || inside(&t, &volume) == before).await;
    assert_eq!((before.len(), t.driver.deleted(&volume.handle).len()), (2, 1));
    Ok(())
}

async fn one_that_is_imported_while_its_deletion_fails_stays(t: Test) -> Result<()> {
    let (t, volume, class) = backups(&t, "Delete").await;
    let backup = t.snapshot_in("a", &volume, &class).await;
    t.settled(&backup).await;
    let before = inside(&t, &volume);
    let refusal = t.driver.on(Rpc::Delete, &before[0], Act::fail(Code::Internal, "the volume is busy"));
    backup.remove().await;
    refusal.hit(1).await;

    t.import("keep", &before[0], "Retain").await.ready().await;
    let only_the_import = async || Some(t.contents().await).filter(|all| all.len() != 1).map_or(Ok(()), Err);
    eventually("the deletion to be called off", only_the_import).await;
    refusal.end();
    stays("it is in the volume", async || inside(&t, &volume) == before).await;
    Ok(())
}

async fn one_that_is_retained_while_the_sidecar_is_down_stays(t: Test) -> Result<()> {
    let system = t.deploy().drivers(&[&t.longhorn]).start().await?;
    let (t, volume, class) = backups(&t, "Delete").await;
    let backup = t.snapshot_in("a", &volume, &class).await;
    t.settled(&backup).await;
    let content = backup.content().await;
    system.sidecar().kill();
    backup.delete().await;
    let count = async |count| {
        let has = async || Some(t.contents().await).filter(|all| all.len() != count).map_or(Ok(()), Err);
        eventually("so many contents", has).await
    };
    count(2).await;

    content.patch(json!({"spec": {"deletionPolicy": "Retain"}})).await;
    backup.gone().await;
    count(1).await;
    system.sidecar().restart().await?;
    stays("the backend keeps both", async || t.driver.snapshots(&volume.handle).len() == 2).await;
    Ok(())
}

async fn one_whose_call_fails_after_the_deletion_goes(t: Test) -> Result<()> {
    let proxy = Proxy::start(&t.cluster).await?;
    let _system = t.deploy().drivers(&[&t.longhorn]).url(&proxy.url).start().await?;
    let t = t.using(&t.longhorn).await;
    // Upstream's sidecar takes its mark off first, and writes the error afterwards.
    for delay in [0, 500] {
        let volume = t.volume(&format!("data-{delay}")).await;
        let slow = t.driver.on(Rpc::Create, &volume.handle, Act::HangAfter);
        t.driver.on(Rpc::Create, &volume.handle, Act::LoseAnswer(Code::Internal));
        let snapshot = t.snapshot(&volume.name, &volume).await;
        slow.hit(1).await;
        let content = snapshot.content().await;
        snapshot.delete().await;
        content.until("to be marked", |content| content.annotation(BEING_DELETED).is_some()).await;
        let lag = proxy.rule(move |request| request.is_status.then_some(Fault::Delay(Duration::from_millis(delay))));
        slow.end();
        t.nothing_left(&[&volume]).await;
        lag.end();
    }
    Ok(())
}

async fn one_that_is_imported_behind_a_lagging_watch_stays(t: Test) -> Result<()> {
    let proxy = Proxy::start(&t.cluster).await?;
    let _system = t.deploy().drivers(&[&t.longhorn]).url(&proxy.url).start().await?;
    let (t, volume, class) = backups(&t, "Delete").await;
    let backup = t.snapshot_in("a", &volume, &class).await;
    t.settled(&backup).await;
    let before = inside(&t, &volume);
    let _lag = proxy.hold_watches(kind::CONTENT);
    t.import_content_with("keep", &before[0], json!({})).await;

    backup.delete().await;
    until("the backup to go", || t.driver.snapshots(&volume.handle).iter().all(|held| before.contains(&held.id))).await;
    assert_eq!(inside(&t, &volume), before);
    Ok(())
}

async fn a_backup_goes_although_admission_refuses_imports(t: Test) -> Result<()> {
    let _system = t.deploy().drivers(&[&t.longhorn]).start().await?;
    let (sandbox, volume, class) = backups(&t, "Delete").await;
    let backup = sandbox.snapshot_in("a", &volume, &class).await;
    sandbox.settled(&backup).await;
    let (content, leftover) = (backup.content().await, inside(&sandbox, &volume).remove(0));
    let judge = |content: &Value| match content.text("/spec/source/snapshotHandle") {
        "" => Verdict::Allow,
        _ => Verdict::Refuse(403, "only administrators may import a snapshot"),
    };
    let webhook = Webhook::start(&t.cluster, &sandbox, &["volumesnapshotcontents"], json!({}), judge).await?;

    backup.remove().await;
    content.event_saying(&format!("The backend may keep {leftover}")).await;
    webhook.configuration.delete().await;
    Ok(())
}
