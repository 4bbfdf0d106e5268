//! Contents whose snapshot went behind the controller's back, and the reverse.

use base64::prelude::*;
use e2e::api::Method;
use e2e::proxy::{Fault, Proxy, Verb};

use super::{assert_kept, force_away, policy, proxied, taken};
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        exclusive(a_dynamic_one_stays_until_its_owner_chooses).needs(Need::OurController),
        shared(another_clusters_content_can_be_applied_and_pruned),
        exclusive(a_hundred_copied_contents_delay_nobody).only(&[Mode::Direct]),
        exclusive(an_old_one_is_announced).only(&[Mode::Direct]).needs(Need::Faketime),
        exclusive(a_shared_handle_or_an_import_is_only_released).needs(Need::OurController),
        exclusive(a_snapshot_that_lost_its_content_is_not_cut_again).needs(Need::OurController),
        exclusive(a_deletion_that_passes_the_finalizer_is_finished).ours(),
        exclusive(a_deletion_that_passes_the_finalizer_waits_for_a_restore).ours(),
    ]
}

async fn orphan(system: &Deployment, objects: &[&Handle]) -> Result<()> {
    system.kill();
    join_all(objects.iter().copied().map(force_away)).await;
    system.restart().await
}

async fn a_dynamic_one_stays_until_its_owner_chooses(t: Test) -> Result<()> {
    let system = t.deploy().start().await?;
    let (doomed, kept, tidied) = tokio::join!(taken(&t, "doomed"), taken(&t, "kept"), taken(&t, "tidied"));
    orphan(&system, &[&doomed.1, &kept.1, &tidied.1]).await?;

    for (volume, _, content) in [&doomed, &kept] {
        content.delete().await;
        content.event_saying("To keep that").await;
        assert_kept(&t, volume);
    }
    t.paste(&kept.2.event_saying("To keep that").await, "To keep that: ")?;
    t.paste(&doomed.2.event_saying("To delete it").await, "To delete it: ")?;
    let announced = tidied.2.event("BackendSnapshotKept").await;
    assert_kept(&t, &tidied.0);
    tokio::task::block_in_place(|| t.paste(&announced, "delete both: "))?;

    t.nothing_left(&[&doomed.0, &tidied.0]).await;
    assert_kept(&t, &kept.0);
    Ok(())
}

fn random_uid() -> String {
    format!("{:08x}-0000-4000-8000-{:012x}", fastrand::u32(..), fastrand::u64(..1 << 48))
}

/// The driver finds the other cluster's snapshot by its name, so the copy becomes ready with that one's handle.
async fn another_clusters_content_can_be_applied_and_pruned(t: Test) -> Result<()> {
    let (volume, uid) = (t.volume("data").await, random_uid());
    let theirs = t.driver.add_named_snapshot(&format!("snapshot-{uid}"), &volume.handle);
    let copy = t.copied_content("backup", &uid, &volume).await;
    assert_eq!(copy.ready().await["status"]["snapshotHandle"], theirs);

    copy.delete().await;
    t.claims_are_known().await;
    stays("the other cluster has its snapshot", async || t.driver.snapshots(&theirs).len() == 1).await;

    copy.patch(policy("Retain")).await;
    if t.mode.has_our_controller() {
        copy.gone().await;
        copy.event_saying(&format!("Released with no call to driver {}", t.driver.name())).await;
    }
    assert_kept(&t, &volume);
    Ok(())
}

/// Each makes us look in the API server's history for how its snapshot went, and here those watches say nothing.
async fn a_hundred_copied_contents_delay_nobody(t: Test) -> Result<()> {
    let (proxy, _system) = proxied(&t, t.deploy()).await?;
    let (theirs, volume) = tokio::join!(t.volume("theirs"), t.volume("data"));
    t.claims_are_known().await;
    let history = proxy.rule(|request| request.is(Verb::Watch, kind::SNAPSHOT).then_some(Fault::Hold));
    let copies =
        join_all((0..100).map(async |n| t.copied_content(&format!("c{n}"), &random_uid(), &theirs).await)).await;
    history.hit(1).await;
    join_all(copies.iter().map(Handle::delete)).await;

    t.snapshot("ours", &volume).await.ready().await;
    assert!(history.hits() < 60, "it waited for {} of the copies", history.hits());
    assert_eq!(t.driver.calls(Rpc::Delete, &theirs.handle).len(), 0);
    Ok(())
}

async fn an_old_one_is_announced(t: Test) -> Result<()> {
    let system = t.deploy().start().await?;
    let (volume, snapshot, content) = taken(&t, "data").await;
    drop(system);
    force_away(&snapshot).await;

    let faketime = e2e::tools::libfaketime().expect("the scenario needs it");
    let an_hour_later = t.deploy().env("LD_PRELOAD", &faketime.to_string_lossy()).env("FAKETIME", "+1h");
    let _system = an_hour_later.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").start().await?;
    content.event_saying(&t.driver.snapshots(&volume.handle)[0].id).await;
    assert_kept(&t, &volume);
    Ok(())
}

async fn a_snapshot_that_lost_its_content_is_not_cut_again(t: Test) -> Result<()> {
    let system = t.deploy().start().await?;
    let (usual, undated) = tokio::join!(taken(&t, "usual"), taken(&t, "undated"));
    system.kill();
    undated.1.patch_status(json!({"creationTime": null})).await;
    orphan(&system, &[&usual.2, &undated.2]).await?;

    for (volume, snapshot, _) in [usual, undated] {
        let failed = snapshot.failed("VolumeSnapshotContent is missing").await;
        assert!(!failed.is_ready() && failed["status"]["creationTime"].is_string(), "{failed}");
        assert_kept(&t, &volume);
    }
    stays("no content is made", async || t.contents().await.is_empty()).await;
    Ok(())
}

async fn a_shared_handle_or_an_import_is_only_released(t: Test) -> Result<()> {
    let system = t.deploy().start().await?;
    let (shared, original, dynamic) = taken(&t, "shared").await;
    let shared_handle = t.driver.snapshots(&shared.handle).remove(0).id;
    let copy = t.import("copy", &shared_handle, "Retain").await;
    let foreign = t.volume("foreign").await;
    let foreign_handle = t.driver.add_snapshot(&foreign.handle);
    let import = t.import("import", &foreign_handle, "Delete").await;
    let imported = t.api.handle(&t.settled(&import).await.1);
    t.settled(&copy).await;
    orphan(&system, &[&original, &import]).await?;

    for (content, handle, volume) in [(dynamic, shared_handle, shared), (imported, foreign_handle, foreign)] {
        content.remove().await;
        content.event_saying(&handle).await;
        assert_kept(&t, &volume);
    }
    Ok(())
}

/// Makes the deletion of a snapshot wait at `proxy`, after the API server has looked for finalizers.
async fn route_deletions_past(t: &Test, proxy: &Proxy, snapshot: &Handle) -> Result<Handle> {
    let webhook = json!({"webhooks": [{
        "name": "slow.example.com",
        "clientConfig": {"url": proxy.url, "caBundle": BASE64_STANDARD.encode(std::fs::read(t.cluster.file("ca.crt"))?)},
        "rules": [{"operations": ["DELETE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["volumesnapshots"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": t.namespace}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "timeoutSeconds": 30,
    }]});
    let kind = Kind::new("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration");
    let webhook = t.create_global(kind, "slow", webhook).await;
    eventually("the webhook to be called", async || {
        let outcome = t.api.request(Method::DELETE, &format!("{}?dryRun=All", snapshot.path), None).await;
        if proxy.requests().is_empty() { Err(outcome) } else { Ok(()) }
    })
    .await;
    Ok(webhook)
}

/// The API server ignores a finalizer that lands while it is deleting the object.
async fn a_deletion_that_passes_the_finalizer_is_finished(t: Test) -> Result<()> {
    let (proxy, system) = (Proxy::start(&t.cluster).await?, t.deploy().build().await?);
    let volume = t.volume("data").await;
    let probe = t.snapshot("probe", &volume).await;
    let webhook = route_deletions_past(&t, &proxy, &probe).await?;
    probe.remove().await;
    for (name, is_killed) in [("seen", false), ("unseen", true)] {
        system.kill();
        let snapshot = t.snapshot(name, &volume).await;
        let held = proxy.rule(|_| Some(Fault::Hold));
        let take_it = async {
            held.hit(1).await;
            system.restart().await?;
            snapshot.ready().await;
            if is_killed {
                system.kill();
            }
            held.end();
            anyhow::Ok(())
        };
        tokio::join!(snapshot.delete(), take_it).1?;
        assert!(!snapshot.exists().await, "the race did not happen");

        if is_killed {
            system.restart().await?;
        }
        t.nothing_left(&[&volume]).await;
    }
    webhook.remove().await;
    Ok(())
}

async fn a_deletion_that_passes_the_finalizer_waits_for_a_restore(t: Test) -> Result<()> {
    let (proxy, system) = (Proxy::start(&t.cluster).await?, t.deploy().build().await?);
    let volume = t.volume("data").await;
    volume.write("old");
    let snapshot = t.snapshot("first", &volume).await;
    let webhook = route_deletions_past(&t, &proxy, &snapshot).await?;
    let (held, copying) = (proxy.rule(|_| Some(Fault::Hold)), t.driver.on(Rpc::Restore, ANY, Act::Hang));
    let restore_it = async {
        held.hit(1).await;
        system.restart().await?;
        snapshot.ready().await;
        let copy = t.restore_with("copy", &snapshot, json!({})).await;
        copying.hit(1).await;
        held.end();
        anyhow::Ok(copy)
    };
    let copy = tokio::join!(snapshot.delete(), restore_it).1?;
    assert!(!snapshot.exists().await, "the race did not happen");
    webhook.remove().await;

    t.claims_are_known().await;
    stays("the copy has its source", async || t.driver.snapshots(&volume.handle).len() == 1).await;
    copying.end();
    assert_eq!(t.bound(&copy).await.read(), "old");
    t.nothing_left(&[&volume]).await;
    Ok(())
}
