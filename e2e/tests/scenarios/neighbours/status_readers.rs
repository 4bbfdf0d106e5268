//! CloudNativePG, VolSync and Velero act on whichever version of a snapshot they happen to see.

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(every_version_of_a_quick_snapshot).needs(Need::OurController),
        shared(every_version_of_a_slow_snapshot).needs(Need::OurController),
        shared(every_version_of_a_snapshot_that_fails_at_first).ours(),
    ]
}

/// What must hold for each version on its own, and from each to the next.
fn assert_safe_to_act_on(versions: &[Value]) {
    for version in versions {
        let status = &version["status"];
        let is_bound = status["boundVolumeSnapshotContentName"].is_string();
        assert!(!is_bound || status["readyToUse"].is_boolean(), "VolSync takes this for ready: {version:#}");
        assert!(status["error"].is_null() || !version.error().is_empty(), "Velero needs a message: {version:#}");
        if version.is_ready() {
            assert!(is_bound && status["creationTime"].is_string() && status["restoreSize"] == "1Gi", "{version:#}");
            assert!(status["error"].is_null(), "for CloudNativePG an error outranks readiness: {version:#}");
        }
    }
    for pair in versions.windows(2) {
        assert!(!pair[0].is_ready() || pair[1].is_ready(), "it went back to unready: {pair:#?}");
        let time = &pair[0]["status"]["creationTime"];
        assert!(time.is_null() || *time == pair[1]["status"]["creationTime"], "its time changed: {pair:#?}");
    }
}

fn assert_never_failed(versions: &[Value]) {
    let errors: Vec<_> = versions.iter().map(Value::error).filter(|error| !error.is_empty()).collect();
    assert!(errors.is_empty(), "CloudNativePG fails the backup on {errors:?}");
}

async fn every_version_of_a_quick_snapshot(t: Test) -> Result<()> {
    let history = t.api.record(kind::SNAPSHOT, &t.namespace).await;
    // As for a database with several volumes.
    let volumes = join_all(["data", "wal", "tablespace"].map(|name| t.volume(name))).await;
    for snapshot in join_all(volumes.iter().map(|volume| t.snapshot(&volume.name, volume))).await {
        let versions = history.up_to(&t.settled(&snapshot).await.0).await;
        assert_safe_to_act_on(&versions);
        assert_never_failed(&versions);
    }
    Ok(())
}

async fn every_version_of_a_slow_snapshot(t: Test) -> Result<()> {
    let history = t.api.record(kind::SNAPSHOT, &t.namespace).await;
    let volume = t.volume("data").await;
    let cut = t.driver.on(Rpc::Create, &volume.handle, Act::Hang);
    let upload = t.driver.keep_unready(&volume.handle);
    let snapshot = t.snapshot("first", &volume).await;

    // VolSync wants the binding without a wait for the driver.
    snapshot.content().await;
    cut.hit(1).await;
    // CloudNativePG lets the database write again as soon as it sees a time.
    let before_the_cut = history.up_to(&snapshot.get().await).await;
    assert!(before_the_cut.iter().all(|version| version["status"]["creationTime"].is_null()), "{before_the_cut:#?}");
    cut.end();
    assert!(!snapshot.until("to have a time", |now| now["status"]["creationTime"].is_string()).await.is_ready());
    upload.end();

    let versions = history.up_to(&t.settled(&snapshot).await.0).await;
    assert_safe_to_act_on(&versions);
    assert_never_failed(&versions);
    Ok(())
}

async fn every_version_of_a_snapshot_that_fails_at_first(t: Test) -> Result<()> {
    const THROTTLED: &str = "Retriable: true, RetryAfter: 5s, HTTPStatusCode: 429";
    let history = t.api.record(kind::SNAPSHOT, &t.namespace).await;
    let volume = t.volume("data").await;
    let throttling = t.driver.on(Rpc::Create, &volume.handle, Act::fail(Code::Internal, THROTTLED));
    let upload = t.driver.keep_unready(&volume.handle);
    let snapshot = t.snapshot("first", &volume).await;
    snapshot.failed(THROTTLED).await;

    // CloudNativePG gives up ten minutes after an error, so any good answer must clear it, even "not ready".
    throttling.end();
    snapshot.until("to be cut", |now| now["status"]["creationTime"].is_string() && now.error().is_empty()).await;
    upload.end();

    let versions = history.up_to(&t.settled(&snapshot).await.0).await;
    assert_safe_to_act_on(&versions);
    assert!(versions.iter().map(Value::error).all(|error| error.is_empty() || error.contains(THROTTLED)));
    Ok(())
}
