//! No loss, and No theft, with caches that the proxy keeps out of date.

use e2e::proxy::Verb;

use super::{assert_kept, force_away, policy, proxied, taken};
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        exclusive(an_unseen_retain_keeps_the_content).ours(),
        exclusive(an_unseen_retain_stops_the_next_delete_call).ours(),
        exclusive(an_unseen_restore_holds_the_content).ours(),
        exclusive(an_unseen_snapshot_holds_its_content).ours(),
        exclusive(a_content_given_to_another_is_not_deleted).ours(),
        exclusive(a_content_given_to_another_is_not_bound).ours(),
        exclusive(a_namesake_does_not_inherit_the_content).ours(),
    ]
}

fn for_another_snapshot() -> Value {
    json!({"spec": {"volumeSnapshotRef": {"name": "another", "uid": "00000000-0000-0000-0000-000000000001"}}})
}

async fn an_unseen_retain_keeps_the_content(t: Test) -> Result<()> {
    let (proxy, _system) = proxied(&t, t.deploy()).await?;
    let (volume, snapshot, content) = taken(&t, "data").await;

    proxy.hold_watches(kind::CONTENT);
    content.patch(policy("Retain")).await;
    snapshot.remove().await;

    assert!(!content.get().await.is_terminating());
    assert_kept(&t, &volume);
    Ok(())
}

async fn an_unseen_retain_stops_the_next_delete_call(t: Test) -> Result<()> {
    let (proxy, _system) = proxied(&t, t.deploy().flags(&["--retry-interval-max=250ms"])).await?;
    let (volume, snapshot, content) = taken(&t, "data").await;
    // The call hangs, so that none is between its read and its start when the policy changes.
    let call = t.driver.on_next(1, Rpc::Delete, ANY, Act::Hang);
    t.driver.on_next(1, Rpc::Delete, ANY, Act::fail(Code::Unavailable, "busy"));
    snapshot.delete().await;
    call.hit(1).await;

    let stale = proxy.hold_watches(kind::CONTENT);
    content.patch(policy("Retain")).await;
    call.end();
    content.gone().await;
    stale.end();

    snapshot.gone().await;
    assert_eq!((t.driver.calls(Rpc::Delete, ANY).len(), t.driver.snapshots(&volume.handle).len()), (1, 1));
    Ok(())
}

/// The PVC never reaches the controller, so the provisioner's finalizer is all that it has to go by.
async fn an_unseen_restore_holds_the_content(t: Test) -> Result<()> {
    let (proxy, _system) = proxied(&t, t.deploy()).await?;
    let (volume, snapshot, content) = taken(&t, "data").await;
    proxy.hold_watches(kind::PVC);
    let restore = t.driver.on(Rpc::Restore, ANY, Act::Hang);
    let copy = t.restore_with("copy", &snapshot, json!({})).await;
    restore.hit(1).await;

    snapshot.delete().await;
    snapshot.event("SnapshotDeletePending").await;
    assert_eq!(content.get().await.annotation(BEING_DELETED), None);
    assert_kept(&t, &volume);

    restore.end();
    copy.bound().await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn an_unseen_snapshot_holds_its_content(t: Test) -> Result<()> {
    let (proxy, _system) = proxied(&t, t.deploy()).await?;
    let volume = t.volume("data").await;
    let stale = proxy.hold_watches(kind::SNAPSHOT);
    let snapshot = t.snapshot("first", &volume).await;
    // As an earlier leader would have made it.
    let uid = snapshot.get().await.uid().to_owned();
    let mut content = e2e::sandbox::manifest(kind::CONTENT, "", &format!("snapcontent-{uid}"));
    content["metadata"]["finalizers"] = json!([CONTENT_FINALIZER]);
    content["spec"] = json!({
        "driver": t.driver.name(),
        "deletionPolicy": "Delete",
        "volumeSnapshotClassName": t.class.name,
        "source": {"volumeHandle": volume.handle},
        "volumeSnapshotRef": {"namespace": t.namespace, "name": snapshot.name, "uid": uid},
    });
    let content = t.api.create(content).await;
    content.ready().await;

    content.delete().await;
    until("a live read", || proxy.requests().iter().any(|request| request.is(Verb::Get, kind::SNAPSHOT))).await;
    stays("the content is held", async || content.get().await.annotation(BEING_DELETED).is_none()).await;
    assert_kept(&t, &volume);

    stale.end();
    snapshot.delete().await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn a_content_given_to_another_is_not_deleted(t: Test) -> Result<()> {
    let (proxy, _system) = proxied(&t, t.deploy()).await?;
    let (volume, snapshot, content) = taken(&t, "data").await;

    proxy.hold_watches(kind::CONTENT);
    content.patch(for_another_snapshot()).await;
    snapshot.remove().await;

    let content = content.get().await;
    assert!(!content.is_terminating() && content.annotation(BEING_DELETED).is_none(), "{content}");
    assert_kept(&t, &volume);
    Ok(())
}

async fn a_content_given_to_another_is_not_bound(t: Test) -> Result<()> {
    let (proxy, _system) = proxied(&t, t.deploy()).await?;
    let history = t.api.record(kind::SNAPSHOT, &t.namespace).await;
    let (volume, ..) = taken(&t, "data").await;
    let handle = t.driver.snapshots(&volume.handle).remove(0).id;
    let content = t.import_content_with("import", &handle, policy("Delete")).await;
    content.ready().await;
    // Contents arrive in order, so the controller has now seen that one free.
    taken(&t, "probe").await;

    proxy.hold_watches(kind::CONTENT);
    let given = content.patch(for_another_snapshot()).await;
    let snapshot = t.import_snapshot_with("import", json!({})).await;
    let refused = snapshot.failed("bound to a different snapshot").await;
    assert!(!history.up_to(&refused).await.iter().any(Value::is_ready));
    snapshot.remove().await;

    let content = content.get().await;
    assert!(content["spec"] == given["spec"] && !content.is_terminating(), "{content}");
    assert_kept(&t, &volume);
    Ok(())
}

async fn a_namesake_does_not_inherit_the_content(t: Test) -> Result<()> {
    let (proxy, _system) = proxied(&t, t.deploy()).await?;
    let (old, new) = tokio::join!(t.volume("old"), t.volume("new"));
    let answer = t.driver.on(Rpc::Create, &old.handle, Act::HangAfter);
    let snapshot = t.snapshot("nightly", &old).await;
    let first = snapshot.content().await;
    snapshot.gains_finalizer(BOUND_FINALIZER).await;

    let stale = proxy.hold_watches(kind::SNAPSHOT);
    force_away(&snapshot).await;
    let history = t.api.record(kind::SNAPSHOT, &t.namespace).await;
    t.snapshot("nightly", &new).await;
    answer.end();
    first.ready().await;
    stays("it is not bound to the old content", async || !snapshot.get().await.to_string().contains(&first.name)).await;
    stale.end();

    let (ready, second) = t.settled(&snapshot).await;
    assert_eq!(second["spec"]["source"]["volumeHandle"], new.handle);
    for version in history.up_to(&ready).await {
        assert!(["", second.name()].contains(&version.text("/status/boundVolumeSnapshotContentName")), "{version}");
    }
    snapshot.remove().await;
    assert_kept(&t, &old);
    Ok(())
}
