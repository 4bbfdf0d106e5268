//! Settles, and Says why: what ends a wait, and what the snapshot's owner is told meanwhile.

use std::cell::Cell;
use std::time::Instant;

use tokio::time::sleep;

use super::{NO_RETRIES, assert_kept, assert_never_failed, owner_reads, taken};
use crate::classes::naming_secret;
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        // The controller's half is the same in every mode, and this takes a minute.
        shared(a_driver_with_no_sidecar_is_named_after_a_minute).only(&[Mode::Direct]),
        shared(any_pending_restore_holds_a_deletion).needs(Need::OurController),
        exclusive(a_watch_ends_each_wait).needs(Need::OurController),
        exclusive(an_upload_is_polled_apart_from_the_back_off).needs(Need::OurSidecar),
        shared(a_class_of_another_driver_is_refused).needs(Need::OurController),
        shared(a_ready_snapshot_does_not_miss_its_class).needs(Need::OurController),
        shared(the_owner_reads_why_it_is_not_taken_or_deleted).ours(),
        shared(edits_by_others_show_no_conflict).ours(),
    ]
}

fn never_provisioned() -> Value {
    json!({"spec": {"storageClassName": ""}})
}

async fn a_driver_with_no_sidecar_is_named_after_a_minute(t: Test) -> Result<()> {
    let unserved = Driver::start(&t.cluster, "unserved.csi.example.com", Profile::Minimal)?;
    let _provisioner = Provisioner::start(&t.api, &[&unserved]).await?;
    let sandbox = t.using(&unserved).await;
    let volume = sandbox.volume("data").await;
    let start = Instant::now();
    let snapshot = sandbox.snapshot("first", &volume).await;
    snapshot.content().await;
    let warnings = async || Vec::from_iter(snapshot.events().await.into_iter().filter(|e| e["type"] == "Warning"));

    sleep(Duration::from_secs(55).saturating_sub(start.elapsed())).await;
    let warning = eventually("a warning", async || warnings().await.pop().ok_or("none")).await;

    assert!(warning.text("/message").contains(unserved.name()), "{warning}");
    assert!(start.elapsed() > Duration::from_secs(58), "the warning came early");
    assert_eq!(snapshot.get().await.error(), "", "a wait is no failure");
    Ok(())
}

async fn any_pending_restore_holds_a_deletion(t: Test) -> Result<()> {
    let (volume, snapshot, _) = taken(&t, "data").await;
    let early = t.restore_with("early-bird", &snapshot, never_provisioned()).await;
    t.claims_are_known().await;
    snapshot.delete().await;
    snapshot.event_saying("early-bird").await;

    // Timestamps are in whole seconds.
    sleep(Duration::from_millis(1100)).await;
    t.restore_with("latecomer", &snapshot, never_provisioned()).await;
    t.claims_are_known().await;
    early.remove().await;
    let event = snapshot.event_saying("latecomer").await;
    assert_kept(&t, &volume);

    t.paste(&event, "To give it up: ")?;
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn a_watch_ends_each_wait(t: Test) -> Result<()> {
    let _system = t.deploy().controller_flags(&NO_RETRIES).start().await?;
    let storage = json!({"spec": {"storageClassName": t.global("late")}});
    let unbound = t.claim_with("unbound", storage.clone()).await;
    let for_binding = t.snapshot("for-binding", &unbound).await;
    let (volume, for_restore, _) = taken(&t, "data").await;
    let for_class = t.snapshot_in("for-class", &volume, &t.api.object(kind::CLASS, "", &t.global("late"))).await;
    let for_default = t.snapshot_with("for-default", &volume, json!({"spec": {"volumeSnapshotClassName": null}})).await;
    for snapshot in [&for_binding, &for_class, &for_default] {
        snapshot.failed("").await;
    }
    let restore = t.driver.on(Rpc::Restore, &volume.handle, Act::Hang);
    t.restore_with("copy", &for_restore, json!({})).await;
    restore.hit(1).await;
    for_restore.delete().await;
    for_restore.event("SnapshotDeletePending").await;

    t.create_global(kind::STORAGE_CLASS, "late", json!({"provisioner": t.driver.name()})).await;
    assert_eq!(for_binding.ready().await.error(), "");
    let class = t.class_with("late", json!({})).await;
    assert_eq!(for_class.ready().await.error(), "");
    class.patch(json!({"metadata": {"annotations": {IS_DEFAULT_CLASS: "true"}}})).await;
    assert_eq!(for_default.ready().await.error(), "");
    restore.end();
    for_restore.gone().await;
    Ok(())
}

async fn an_upload_is_polled_apart_from_the_back_off(t: Test) -> Result<()> {
    let _system = t.deploy().sidecar_flags(&NO_RETRIES).start().await?;
    let upload = t.driver.keep_unready(ANY);
    let snapshot = t.snapshot("first", &*t.volume("data").await).await;

    let polls = t.driver.called(4, Rpc::Create, ANY).await;
    upload.end();
    snapshot.ready().await;

    assert!(polls[3].started - polls[0].started > Duration::from_secs(2), "polls are a second apart at least");
    Ok(())
}

async fn a_class_of_another_driver_is_refused(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    let snapshot = t.snapshot_in("first", &volume, &t.using(&t.longhorn).await.class).await;

    // The class's name has its driver's in it.
    let error = snapshot.failed(t.driver.name()).await.error().replace(&t.global(t.longhorn.name()), "");
    assert!(error.contains(t.longhorn.name()), "{error}");
    assert_eq!(t.contents().await.len(), 0);
    assert!([&t.driver, &t.longhorn].iter().all(|driver| driver.calls(Rpc::Create, &volume.handle).is_empty()));
    assert!(!volume.get().await.has_finalizer(PVC_FINALIZER));
    Ok(())
}

async fn a_ready_snapshot_does_not_miss_its_class(t: Test) -> Result<()> {
    let (volume, snapshot, content) = taken(&t, "data").await;
    t.class.remove().await;
    let probe = t.snapshot("probe", &volume).await;
    probe.failed(&t.class.name).await;

    // An edit makes the controller look at them again.
    let touch = json!({"metadata": {"labels": {"touched": "yes"}}});
    let before = (snapshot.patch(touch.clone()).await, content.patch(touch).await);
    stays("nothing changes", async || (snapshot.get().await, content.get().await) == before).await;
    assert!(before.0.is_ready() && before.0.error().is_empty(), "{}", before.0);
    assert!(snapshot.events().await.iter().all(|event| event["type"] == "Normal"));

    tokio::join!(probe.delete(), snapshot.delete());
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn the_owner_reads_why_it_is_not_taken_or_deleted(t: Test) -> Result<()> {
    let class = t.class_with("secret", naming_secret("snapshotter", &t.namespace, "vault-key")).await;
    let volume = t.volume("data").await;
    let first = t.snapshot_in("first", &volume, &class).await;
    owner_reads(&first, "vault-key").await;
    let secret = t.secret("vault-key", json!({"key": "1"})).await;
    first.ready().await;

    // A second snapshot, whose events do not name the secret yet.
    let second = t.snapshot_in("second", &volume, &class).await;
    t.settled(&second).await;
    secret.remove().await;
    second.delete().await;
    owner_reads(&second, "vault-key").await;

    let refusal = t.driver.on(Rpc::Delete, &volume.handle, Act::fail(Code::FailedPrecondition, "it has two clones"));
    t.secret("vault-key", json!({"key": "2"})).await;
    owner_reads(&second, "it has two clones").await;
    refusal.end();
    first.delete().await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn edits_by_others_show_no_conflict(t: Test) -> Result<()> {
    let history = t.api.record(kind::SNAPSHOT, &t.namespace).await;
    let volume = t.volume("data").await;
    let edits = Cell::new(0);
    let edit_for_ever = async |objects: [&Handle; 2]| loop {
        for object in objects {
            let label = json!({"metadata": {"labels": {"edit": edits.replace(edits.get() + 1).to_string()}}});
            // The snapshot may not be there yet, or any more.
            let _ = t.api.request(e2e::api::Method::PATCH, &object.path, Some(&label)).await;
        }
        sleep(Duration::from_millis(fastrand::u64(..60))).await;
    };
    for name in ["first", "second", "third"] {
        let snapshot = t.object(kind::SNAPSHOT, name);
        let life = async {
            t.settled(&t.snapshot(name, &volume).await).await;
            assert_never_failed(&history, &snapshot.get().await).await;
            snapshot.remove().await;
        };
        tokio::select! {
            () = life => {}
            _ = edit_for_ever([&snapshot, &volume]) => {}
        }
        assert!(history.of(name).iter().all(|version| version.error().is_empty()));
    }

    t.nothing_left(&[&volume]).await;
    for event in t.list(kind::EVENT).await.iter().filter(|event| event["reason"] != "ProvisioningFailed") {
        let message = event.text("/message").to_lowercase();
        assert!(event["type"] == "Normal" && !message.contains("conflict") && !message.contains("modified"), "{event}");
    }
    Ok(())
}
