//! No leak, and Source held: deletions at awkward moments, lost answers, and PVCs that must not stay pinned.

use tokio::time::sleep;

use super::{assert_kept, policy, taken};
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(quick_deletions_leave_nothing).ours(),
        exclusive(quick_deletions_and_kills_leave_nothing).ours(),
        shared(a_lost_answer_is_asked_for_again).needs(Need::OurSidecar),
        exclusive(a_lost_answer_outlives_the_class_and_the_process).ours(),
        shared(retain_at_the_last_moment_keeps_both).ours(),
        exclusive(a_retained_failure_is_not_tried_for_ever).ours(),
        shared(an_unknown_reserved_parameter_is_named).ours(),
        shared(a_missing_class_pins_no_pvc).needs(Need::OurController),
        exclusive(a_leftover_pvc_finalizer_is_released).needs(Need::OurController),
    ]
}

/// Makes snapshots of one PVC, and deletes them from 0 to 150 ms later.
async fn make_and_delete(t: &Test, volume: &Volume, round: u64, count: u64) {
    join_all((0..count).map(async |number| {
        let snapshot = t.snapshot(&format!("s{round}-{number}"), volume).await;
        sleep(Duration::from_millis(number * 150 / (count - 1))).await;
        snapshot.delete().await;
    }))
    .await;
}

async fn quick_deletions_leave_nothing(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    for round in 0..3 {
        make_and_delete(&t, &volume, round, 8).await;
    }
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn quick_deletions_and_kills_leave_nothing(t: Test) -> Result<()> {
    let system = t.deploy().start().await?;
    let volume = t.volume("data").await;
    t.driver.on(Rpc::Create, ANY, Act::Delay(Duration::from_millis(30)));
    for round in 0..8 {
        let kill = async {
            sleep(Duration::from_millis(round * 30)).await;
            system.kill();
        };
        tokio::join!(make_and_delete(&t, &volume, round, 4), kill);
        system.restart().await?;
    }
    t.nothing_left(&[&volume]).await;
    Ok(())
}

/// Every create call was the same, and the one snapshot that they cut is deleted.
fn assert_repeated_and_deleted(t: &Test, volume: &Volume) {
    let calls = t.driver.calls(Rpc::Create, &volume.handle);
    assert!(calls.iter().all(|call| (&call.name, &call.parameters) == (&calls[0].name, &calls[0].parameters)));
    assert_eq!(calls.last().and_then(|call| call.outcome), Some(Code::Ok));
    assert_eq!(t.driver.deleted(&volume.handle).len(), 1);
}

async fn a_lost_answer_is_asked_for_again(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    let loss = t.driver.on(Rpc::Create, &volume.handle, Act::LoseAnswer(Code::DeadlineExceeded));
    let snapshot = t.snapshot("first", &volume).await;
    snapshot.failed("DeadlineExceeded").await;
    snapshot.gains_finalizer(BOUND_FINALIZER).await;

    snapshot.delete().await;
    snapshot.content().await.until("to be deleted", Value::is_terminating).await;
    loss.hit(loss.hits() + 1).await;
    loss.end();

    t.nothing_left(&[&volume]).await;
    assert_repeated_and_deleted(&t, &volume);
    Ok(())
}

async fn a_lost_answer_outlives_the_class_and_the_process(t: Test) -> Result<()> {
    let system = t.deploy().sidecar_flags(&["--extra-create-metadata"]).start().await?;
    let class = t.class_with("tiered", json!({"parameters": {"tier": "cold"}})).await;
    let volume = t.volume("data").await;
    let loss = t.driver.on(Rpc::Create, &volume.handle, Act::LoseAnswer(Code::Unavailable));
    let snapshot = t.snapshot_in("first", &volume, &class).await;
    snapshot.failed("Unavailable").await;

    system.kill();
    loss.end();
    class.remove().await;
    snapshot.delete().await;
    system.restart().await?;

    t.nothing_left(&[&volume]).await;
    assert_repeated_and_deleted(&t, &volume);
    assert_eq!(t.driver.calls(Rpc::Create, ANY)[0].parameters["tier"], "cold");
    Ok(())
}

async fn retain_at_the_last_moment_keeps_both(t: Test) -> Result<()> {
    join_all((0..4).map(async |number| {
        let (volume, snapshot, content) = taken(&t, &format!("data-{number}")).await;
        content.patch(policy("Retain")).await;
        snapshot.remove().await;

        assert!(!content.get().await.is_terminating());
        assert_kept(&t, &volume);
    }))
    .await;
    Ok(())
}

async fn a_retained_failure_is_not_tried_for_ever(t: Test) -> Result<()> {
    let system = t.deploy().flags(&["--retry-interval-max=250ms"]).start().await?;
    let retain = t.class_with("retain", json!({"deletionPolicy": "Retain"})).await;
    let volume = t.volume("data").await;
    let open = t.driver.on(Rpc::Create, ANY, Act::fail(Code::Unavailable, "perhaps"));
    let definite = t.driver.on(Rpc::Create, ANY, Act::fail(Code::InvalidArgument, "never"));
    let snapshot = t.snapshot_in("first", &volume, &retain).await;
    snapshot.failed("perhaps").await;
    let content = snapshot.content().await;

    snapshot.delete().await;
    content.until("to be given up", |content| content.annotation(BEING_DELETED).is_some()).await;
    open.hit(open.hits() + 2).await;
    open.end();
    snapshot.gone().await;
    content.until("to lose its mark", |content| content.annotation(BEING_CREATED).is_none()).await;
    volume.loses_finalizer(PVC_FINALIZER).await;

    let calls = definite.hits();
    stays("the calls have stopped", async || definite.hits() == calls).await;
    system.restart().await?;
    stays("a restart brings none back", async || definite.hits() == calls).await;
    Ok(())
}

async fn an_unknown_reserved_parameter_is_named(t: Test) -> Result<()> {
    let class = t.class_with("typo", json!({"parameters": {"csi.storage.k8s.io/snapshoter-secret": "x"}})).await;
    let volume = t.volume("data").await;
    let snapshot = t.snapshot_in("first", &volume, &class).await;
    snapshot.failed("csi.storage.k8s.io/snapshoter-secret").await;

    snapshot.delete().await;
    t.nothing_left(&[&volume]).await;
    assert_eq!(t.driver.calls(Rpc::Create, &volume.handle).len(), 0);
    Ok(())
}

async fn a_missing_class_pins_no_pvc(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    let missing = t.api.object(kind::CLASS, "", &t.global("missing"));
    t.snapshot_in("bad", &volume, &missing).await.failed(&missing.name).await;
    t.snapshot("good", &volume).await.ready().await;

    volume.remove().await;
    Ok(())
}

async fn a_leftover_pvc_finalizer_is_released(t: Test) -> Result<()> {
    let pinned = json!({"metadata": {"finalizers": [PVC_FINALIZER]}});
    let (idle, deleted) = tokio::join!(t.volume_with("idle", pinned.clone()), t.volume_with("deleted", pinned.clone()));
    deleted.delete().await;

    let _system = t.deploy().start().await?;
    let restored = t.volume_with("restored-from-a-backup", pinned).await;

    deleted.gone().await;
    idle.loses_finalizer(PVC_FINALIZER).await;
    restored.loses_finalizer(PVC_FINALIZER).await;
    Ok(())
}
