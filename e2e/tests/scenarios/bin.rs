//! The recycle bin, as the controller keeps it. The plugins' tests bring snapshots back.

use anyhow::Context;
use jiff::Timestamp;

use crate::runner::*;

const RECORD: &str = "snapshot-controller/deleted";

pub fn scenarios() -> Vec<Scenario> {
    let scenarios = vec![
        shared(outlasts_its_namespace_and_its_class),
        shared(expires_when_its_period_is_over),
        shared(covers_older_snapshots_and_waits_for_a_period_that_can_be_read),
        shared(is_skipped_only_on_purpose),
        shared(keeps_what_was_imported_or_retained_meanwhile),
        shared(a_copy_of_a_content_is_no_consent),
        shared(says_that_the_secret_went_with_the_namespace),
        shared(keeps_a_group_whole).needs(Need::Groups),
        exclusive(goes_by_the_api_servers_clock).only(&[Mode::Direct]).needs(Need::Faketime),
        exclusive(outlasts_a_swap_to_upstream).only(&[Mode::Direct]).needs(Need::Peer),
    ];
    scenarios.into_iter().map(|scenario| scenario.needs(Need::OurController)).collect()
}

fn period(text: &str) -> Value {
    json!({"metadata": {"annotations": {UNDELETE_FOR: text}}})
}

fn recorded(content: &Value, key: &str) -> Value {
    serde_json::from_str(content.annotation(key).unwrap_or("null")).unwrap()
}

/// A volume, and the content of its deleted snapshot.
async fn binned(t: &Sandbox, name: &str, class: Value) -> (Volume, Handle) {
    let (class, volume) = tokio::join!(t.class_with(name, class), t.volume(name));
    let snapshot = t.snapshot_in(name, &volume, &class).await;
    let (_, content) = t.settled(&snapshot).await;
    snapshot.remove().await;
    (volume, t.api.handle(&content))
}

/// Stands for the passing of time.
async fn end_period(content: &Handle) {
    let record = merged(recorded(&content.get().await, RECORD), json!({"until": "2020-01-01T00:00:00Z"}));
    content.patch(json!({"metadata": {"annotations": {RECORD: record.to_string()}}})).await;
}

async fn is_kept(t: &Sandbox, volume: &Volume) {
    stays("the backend keeps it", async || t.driver.snapshots(&volume.handle).len() == 1).await;
}

async fn outlasts_its_namespace_and_its_class(t: Test) -> Result<()> {
    let class = t.class_with("bin", period("7d")).await;
    let shape = json!({"metadata": {"labels": {"app": "db"}}, "spec": {"accessModes": ["ReadWriteMany"]}});
    let volume = t.volume_with("data", shape).await;
    let snapshot = t.snapshot_in("first", &volume, &class).await;
    let content = t.api.handle(&t.settled(&snapshot).await.1);
    snapshot.patch(json!({"metadata": {"labels": {"snapshot-controller/hold": "audit"}}})).await;

    class.remove().await;
    let began = Timestamp::now();
    t.api.object(kind::NAMESPACE, "", &t.namespace).delete().await;
    snapshot.gone().await;
    let kept = content.get().await;
    let until: Timestamp = recorded(&kept, RECORD).text("/until").parse()?;
    assert_eq!((until.duration_since(began).as_secs() + 1) / 3600, 7 * 24);
    content.event_saying(&format!("is in the recycle bin until {until}")).await;
    let claim = recorded(&kept, "snapshot-controller/source-claim");
    assert_eq!(
        [claim.text("/name"), claim.text("/labels/app"), claim.text("/accessModes")],
        ["data", "db", "ReadWriteMany"]
    );
    let metadata = recorded(&kept, "snapshot-controller/snapshot-metadata");
    assert_eq!(metadata, json!({"labels": {"snapshot-controller/hold": "audit"}}));
    is_kept(&t, &volume).await;
    t.system().controller().metric_until("snapshot_controller_recycle_bin_bytes", &[], |bytes| bytes > 0.0).await;

    content.remove().await;
    assert!(t.driver.snapshots(&volume.handle).is_empty());
    Ok(())
}

async fn expires_when_its_period_is_over(t: Test) -> Result<()> {
    let (class, volume) = tokio::join!(t.class_with("bin", period("4s")), t.volume("data"));
    let snapshot = t.snapshot_in("first", &volume, &class).await;
    t.settled(&snapshot).await;
    let asked = std::time::Instant::now();
    snapshot.delete().await;
    t.nothing_left(&[&volume]).await;
    // The API server cuts the time of a deletion to whole seconds.
    assert!(t.driver.calls(Rpc::Delete, &volume.handle)[0].started >= asked + std::time::Duration::from_secs(3));
    Ok(())
}

async fn covers_older_snapshots_and_waits_for_a_period_that_can_be_read(t: Test) -> Result<()> {
    let (class, volume) = tokio::join!(t.class_with("bin", json!({})), t.volume("data"));
    let snapshot = t.snapshot_in("first", &volume, &class).await;
    let content = t.api.handle(&t.settled(&snapshot).await.1);
    class.patch(period("6m")).await;
    content.until("to get the period", |content| content.annotation(UNDELETE_FOR).is_some()).await;
    snapshot.remove().await;
    content.event_saying("write 6mo or 6min").await;
    is_kept(&t, &volume).await;

    class.patch(period("1s")).await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn is_skipped_only_on_purpose(t: Test) -> Result<()> {
    let (class, volume) = tokio::join!(t.class_with("bin", period("7d")), t.volume("data"));
    for (name, is_own, hold) in [("expired", true, None), ("copied", false, None), ("held", true, Some("yes"))] {
        let snapshot = t.snapshot_in(name, &volume, &class).await;
        let (ready, content) = t.settled(&snapshot).await;
        let uid = if is_own { ready.uid() } else { "another" };
        let annotations = json!({"snapshot-controller/skip-bin": uid, "snapshot-controller/hold": hold});
        snapshot.patch(json!({"metadata": {"annotations": annotations}})).await;
        snapshot.remove().await;
        assert_eq!(t.api.handle(&content).exists().await, name != "expired", "{name}");
    }
    assert_eq!(t.driver.snapshots(&volume.handle).len(), 2);
    Ok(())
}

async fn keeps_what_was_imported_or_retained_meanwhile(t: Test) -> Result<()> {
    let (imported, retained) = tokio::join!(binned(&t, "imported", period("7d")), binned(&t, "retained", period("7d")));
    t.import("back", imported.1.get().await.text("/status/snapshotHandle"), "Retain").await.ready().await;
    retained.1.patch(json!({"spec": {"deletionPolicy": "Retain"}})).await;
    for (volume, content) in [imported, retained] {
        end_period(&content).await;
        content.event("BackendSnapshotKept").await;
        content.remove().await;
        is_kept(&t, &volume).await;
    }
    Ok(())
}

async fn a_copy_of_a_content_is_no_consent(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    t.driver.add_named_snapshot("snapshot-elsewhere", &volume.handle);
    let copy = t.copied_content("far", "elsewhere", &volume).await;
    let record = json!({"uid": "there", "at": "2020-01-01T00:00:00Z", "until": "2020-01-02T00:00:00Z"});
    copy.patch(json!({"metadata": {"annotations": {RECORD: record.to_string()}}})).await;
    copy.ready().await;
    copy.delete().await;
    copy.event_saying("was not deleted in this cluster").await;
    is_kept(&t, &volume).await;
    Ok(())
}

async fn says_that_the_secret_went_with_the_namespace(t: Test) -> Result<()> {
    let secret = t.secret("key", json!({"key": "open"})).await;
    let parameters = json!({"parameters": {
        "csi.storage.k8s.io/snapshotter-secret-name": "key",
        "csi.storage.k8s.io/snapshotter-secret-namespace": "${volumesnapshot.namespace}",
    }});
    let (volume, content) = binned(&t, "data", merged(period("7d"), parameters)).await;
    secret.remove().await;
    end_period(&content).await;
    let event = content.event_saying("needs the secret").await;

    let elsewhere = Sandbox::new(&t.api, &t.global("vault"), &t.driver).await;
    elsewhere.secret("key", json!({"key": "open"})).await;
    t.paste(&json!({"message": event.text("/message").replace("NAMESPACE", &elsewhere.namespace)}), "name that: ")?;
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn keeps_a_group_whole(t: Test) -> Result<()> {
    let (class, volumes) = tokio::join!(t.group_class_with("bin", period("7d")), t.volumes("db", 2));
    let group = t.group_in("db", &class).await;
    let members = t.ready_members(&group, 2).await;
    group.remove().await;
    join_all(members.iter().map(async |member| t.api.handle(member).gone().await)).await;
    let claims = t.contents().await.into_iter().map(|content| recorded(&content, "snapshot-controller/source-claim"));
    let mut claims = Vec::from_iter(claims.map(|claim| format!("{} of {}", claim.text("/name"), claim.text("/group"))));
    claims.sort();
    assert_eq!(claims, Vec::from_iter(volumes.iter().map(|volume| format!("{} of {}", volume.name, group.name))));
    is_kept(&t, &volumes[0]).await;

    end_period(&t.api.handle(&t.group_contents().await[0])).await;
    t.no_group_left(&volumes).await;
    Ok(())
}

async fn goes_by_the_api_servers_clock(t: Test) -> Result<()> {
    let library = e2e::tools::libfaketime().context("libfaketime is gone")?;
    let deploy = t.deploy().env("LD_PRELOAD", &library.to_string_lossy()).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    let ahead = deploy.clone().env("FAKETIME", "+40d").start().await?;
    let (kept, _) = binned(&t, "kept", period("7d")).await;
    is_kept(&t, &kept).await;
    ahead.terminate().await;

    let _behind = deploy.env("FAKETIME", "-40d").start().await?;
    let (expired, content) = binned(&t, "expired", period("2s")).await;
    content.gone().await;
    assert!(t.driver.snapshots(&expired.handle).is_empty());
    is_kept(&t, &kept).await;
    Ok(())
}

async fn outlasts_a_swap_to_upstream(t: Test) -> Result<()> {
    let ours = t.deploy().start().await?;
    let (volume, content) = binned(&t, "data", period("7d")).await;
    ours.terminate().await;
    let upstream = t.deploy().mode(Mode::Upstream).start().await?;
    end_period(&content).await;
    t.snapshot("sign-of-life", &t.volume("other").await.pvc).await.ready().await;
    is_kept(&t, &volume).await;
    upstream.terminate().await;

    let _ours = t.deploy().start().await?;
    content.gone().await;
    assert!(t.driver.snapshots(&volume.handle).is_empty());
    Ok(())
}
