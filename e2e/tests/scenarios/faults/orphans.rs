//! Contents whose snapshot went behind the controller's back, and the reverse.

use base64::prelude::*;
use e2e::api::Method;
use e2e::proxy::{Fault, Proxy};

use super::{assert_kept, force_away, policy, taken};
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        exclusive(a_dynamic_one_follows_its_policy).needs(Need::OurController),
        exclusive(a_shared_handle_or_an_import_is_only_released).needs(Need::OurController),
        exclusive(a_snapshot_that_lost_its_content_is_not_cut_again).needs(Need::OurController),
        exclusive(a_deletion_that_passes_the_finalizer_is_finished).ours(),
    ]
}

async fn orphan(system: &Deployment, objects: &[&Handle]) -> Result<()> {
    system.kill();
    join_all(objects.iter().copied().map(force_away)).await;
    system.restart().await
}

async fn a_dynamic_one_follows_its_policy(t: Test) -> Result<()> {
    let system = t.deploy().start().await?;
    let ((doomed, first, deleted), (kept, second, retained)) = tokio::join!(taken(&t, "doomed"), taken(&t, "kept"));
    retained.patch(policy("Retain")).await;
    orphan(&system, &[&first, &second]).await?;

    retained.remove().await;
    assert!(!deleted.get().await.is_terminating(), "a missing snapshot is no reason to delete");
    assert_kept(&t, &doomed);
    deleted.remove().await;

    assert_eq!(t.driver.deleted(&doomed.handle).len(), 1);
    assert_kept(&t, &kept);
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
