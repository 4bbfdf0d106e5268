//! An API server that loses, delays, refuses or garbles, and one that goes away.

use std::collections::HashSet;

use e2e::proxy::{Fault, Verb};

use super::{assert_kept, assert_never_failed, proxied, taken};
use crate::classes::naming_secret;
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        // Both binaries share their client, so the pair stands for direct mode where a scenario is slow.
        exclusive(a_silent_connection_is_replaced).only(&[Mode::Pair]),
        exclusive(a_server_restart_is_survived).only(&[Mode::Pair]),
        exclusive(a_content_that_lands_late_is_not_left_behind).ours(),
        exclusive(a_content_that_lands_after_a_kill_is_not_left_behind).ours(),
        exclusive(lost_replies_are_no_failures).ours(),
        exclusive(only_a_ready_server_forbids_a_secret).ours(),
        exclusive(retry_after_is_obeyed).ours(),
        exclusive(an_expired_watch_misses_nothing).ours(),
        exclusive(claims_are_not_listed_before_snapshots).only(&[Mode::Direct]),
        exclusive(an_undecodable_object_harms_only_itself).ours(),
    ]
}

/// Takes a snapshot and deletes an older one, with the processes that have run all along.
async fn assert_still_works(t: &Test, system: &Deployment, volume: &Volume, older: &Handle) {
    let newer = t.snapshot("newer", volume).await;
    older.remove().await;
    t.settled(&newer).await;
    assert_eq!((t.driver.snapshots(&volume.handle).len(), t.driver.deleted(&volume.handle).len()), (1, 1));
    assert!(system.servers().all(|server| server.is_running()));
}

async fn a_silent_connection_is_replaced(t: Test) -> Result<()> {
    let (proxy, system) = proxied(&t, t.deploy()).await?;
    let (volume, older, _) = taken(&t, "data").await;
    proxy.silence_connections();
    assert_still_works(&t, &system, &volume, &older).await;
    Ok(())
}

async fn a_server_restart_is_survived(t: Test) -> Result<()> {
    let system = t.deploy().start().await?;
    let ((volume, older, _), busy) = tokio::join!(taken(&t, "data"), t.volume("busy"));
    let answer = t.driver.on(Rpc::Create, &busy.handle, Act::HangAfter);
    let in_flight = t.snapshot("in-flight", &busy).await;
    answer.hit(1).await;

    t.cluster.api_server.kill();
    answer.end();
    t.cluster.restart_api_server().await?;

    assert_eq!(in_flight.ready().await.error(), "");
    assert_kept(&t, &busy);
    assert_still_works(&t, &system, &volume, &older).await;
    Ok(())
}

/// The snapshot is deleted while the create of its content is still on its way.
async fn delete_before_the_content_lands(t: &Test, kill: bool) -> Result<()> {
    let (proxy, system) = proxied(t, t.deploy()).await?;
    let volume = t.volume("data").await;
    let contents = t.api.record(kind::CONTENT, "").await;
    let delay = Duration::from_secs(3);
    let mut fault = Some(if kill { Fault::Delay(delay) } else { Fault::Straggle(delay) });
    let is_create = |request: &e2e::proxy::Request| request.is(Verb::Create, kind::CONTENT);
    let creates = proxy.rule(move |request| is_create(request).then(|| fault.take().unwrap_or(Fault::Refuse(503))));
    let snapshot = t.snapshot("first", &volume).await;
    let content = format!("snapcontent-{}", snapshot.get().await.uid());
    creates.hit(1).await;

    if kill {
        system.restart().await?;
    }
    snapshot.delete().await;
    until("the content to land", || !contents.of(&content).is_empty()).await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn a_content_that_lands_late_is_not_left_behind(t: Test) -> Result<()> {
    delete_before_the_content_lands(&t, false).await
}

async fn a_content_that_lands_after_a_kill_is_not_left_behind(t: Test) -> Result<()> {
    delete_before_the_content_lands(&t, true).await
}

async fn lost_replies_are_no_failures(t: Test) -> Result<()> {
    let (proxy, _system) = proxied(&t, t.deploy()).await?;
    let history = t.api.record(kind::SNAPSHOT, &t.namespace).await;
    let volume = t.volume("data").await;
    // The first of each sort of write takes effect, and seems to fail.
    let mut seen = HashSet::new();
    let losses = proxy.rule(move |request| {
        let is_first = request.is_write() && seen.insert((request.verb, request.resource.clone(), request.is_status));
        is_first.then_some(if seen.len() % 2 == 0 { Fault::DropReply } else { Fault::FailReply(504) })
    });

    let snapshot = t.snapshot("first", &volume).await;
    assert_never_failed(&history, &snapshot.ready().await).await;
    snapshot.delete().await;

    t.nothing_left(&[&volume]).await;
    assert_eq!(t.driver.deleted(ANY).len(), 1);
    assert!(losses.hits() >= 6);
    Ok(())
}

async fn only_a_ready_server_forbids_a_secret(t: Test) -> Result<()> {
    let (proxy, _system) = proxied(&t, t.deploy()).await?;
    let history = t.api.record(kind::SNAPSHOT, &t.namespace).await;
    t.secret("vault-key", json!({"key": "value"})).await;
    let class = t.class_with("secret", naming_secret("snapshotter", &t.namespace, "vault-key")).await;
    let volume = t.volume("data").await;
    let is_secret = |request: &e2e::proxy::Request| request.is_about(kind::SECRET);

    // As a server that is starting does. The writes get through, so that a wrong error would show.
    let starting =
        proxy.rule(move |request| (is_secret(request) || request.resource.is_empty()).then_some(Fault::Refuse(403)));
    let first = t.snapshot_in("first", &volume, &class).await;
    starting.hit(4).await;
    starting.end();
    assert_never_failed(&history, &first.ready().await).await;

    proxy.rule(move |request| is_secret(request).then_some(Fault::Refuse(403)));
    let error = t.snapshot_in("second", &volume, &class).await.failed("grant get on it").await;
    assert!(error.error().contains("vault-key"), "{error}");
    Ok(())
}

async fn retry_after_is_obeyed(t: Test) -> Result<()> {
    let (proxy, _system) = proxied(&t, t.deploy()).await?;
    let history = t.api.record(kind::SNAPSHOT, &t.namespace).await;
    proxy.once(Verb::Create, kind::CONTENT, Fault::Throttle(3));

    let snapshot = t.snapshot("first", &*t.volume("data").await).await;
    assert_never_failed(&history, &snapshot.ready().await).await;

    let creates = Vec::from_iter(proxy.requests().into_iter().filter(|r| r.is(Verb::Create, kind::CONTENT)));
    assert!(creates[1].received - creates[0].received >= Duration::from_secs(3), "{creates:?}");
    Ok(())
}

async fn an_expired_watch_misses_nothing(t: Test) -> Result<()> {
    let (proxy, system) = proxied(&t, t.deploy()).await?;
    let ((volume, older, _), (source, restored, _)) = tokio::join!(taken(&t, "data"), taken(&t, "source"));
    let restore = t.restore_with("copy", &restored, json!({"spec": {"storageClassName": ""}})).await;
    t.claims_are_known().await;
    restored.delete().await;
    restored.event("SnapshotDeletePending").await;

    // A new object, a changed one and a deleted one, of which no watch ever tells.
    let gap = proxy.rule(|request| (request.verb == Verb::Event).then_some(Fault::Refuse(410)));
    proxy.expire_watches();
    let lists = proxy.rule(|request| (request.verb == Verb::List).then_some(Fault::Hold));
    let unseen = t.snapshot("unseen", &*t.volume("unseen").await).await;
    older.delete().await;
    restore.remove().await;
    gap.end();
    lists.end();

    unseen.ready().await;
    restored.gone().await;
    assert_eq!(t.driver.snapshots(&source.handle).len(), 0);
    assert_still_works(&t, &system, &volume, &older).await;
    Ok(())
}

/// Claims from before the snapshots could lack a restore whose finalizer has since come and gone.
async fn claims_are_not_listed_before_snapshots(t: Test) -> Result<()> {
    let (proxy, system) = proxied(&t, t.deploy()).await?;
    let (volume, older, _) = taken(&t, "data").await;
    let lists = |kind| proxy.requests().iter().filter(|request| request.is(Verb::List, kind)).count();
    let (claim_lists, volume_lists) = (lists(kind::PVC), lists(kind::PV));

    let held = proxy.rule(|request| request.is(Verb::List, kind::SNAPSHOT).then_some(Fault::Hold));
    proxy.once(Verb::Event, kind::CONTENT, Fault::Refuse(410));
    older.content().await.patch(json!({"metadata": {"labels": {"seen": "never"}}})).await;
    until("everything to be listed again", || held.hits() > 0 && lists(kind::PV) > volume_lists).await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_eq!(lists(kind::PVC), claim_lists);

    held.end();
    until("the claims to be listed", || lists(kind::PVC) > claim_lists).await;
    assert_still_works(&t, &system, &volume, &older).await;
    Ok(())
}

async fn an_undecodable_object_harms_only_itself(t: Test) -> Result<()> {
    let (proxy, system) = proxied(&t, t.deploy()).await?;
    let (first, second, third) = tokio::join!(taken(&t, "odd-snapshot"), taken(&t, "odd-content"), taken(&t, "sound"));
    // No API server would store this under our CRDs, so the proxy makes it up.
    let garbling = proxy.rule(|_| {
        Some(Fault::Garble(|object| {
            if object.name() == "odd-snapshot" || object["spec"]["volumeSnapshotRef"]["name"] == "odd-content" {
                object["status"]["readyToUse"] = json!({"perhaps": 1});
            }
        }))
    });
    let assert_both_wait = async || {
        stays("what cannot be read is not taken for deleted", async || {
            first.2.exists().await && second.1.exists().await
        })
        .await;
        assert!(!second.2.get().await.is_terminating());
        assert_kept(&t, &first.0);
        assert_kept(&t, &second.0);
    };

    // First in watch events, then in the lists of a new process.
    let touch = |count: &str| json!({"metadata": {"labels": {"touched": count}}});
    tokio::join!(first.1.patch(touch("1")), second.2.patch(touch("1")));
    first.1.event_saying("cannot be read").await;
    second.1.event_saying("cannot be read").await;
    tokio::join!(first.2.delete(), second.1.delete());
    assert_both_wait().await;
    system.restart().await?;
    assert_still_works(&t, &system, &third.0, &third.1).await;
    assert_both_wait().await;

    garbling.end();
    second.2.patch(touch("2")).await;
    second.1.gone().await;
    first.1.remove().await;
    assert_eq!(t.driver.snapshots(ANY).len(), 1);
    Ok(())
}
