//! Metrics and logs.

use e2e::deployment::Metrics;

use crate::runner::*;

const OPERATIONS: &str = "snapshot_controller_operation_total_seconds";
const CALLS: &str = "csi_sidecar_operations_seconds";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        exclusive(has_upstreams_metrics),
        exclusive(counts_snapshots_by_state).needs(Need::OurController),
        exclusive(logs_json_and_moves_the_metrics).ours(),
        exclusive(one_search_tells_a_snapshots_story_and_a_kept_one_is_counted).ours(),
    ]
}

/// The upper bounds of one series of a histogram.
fn buckets(metrics: &Metrics, histogram: &str, labels: &[(&str, &str)]) -> String {
    let buckets = metrics.select(&format!("{histogram}_bucket"), labels);
    buckets.iter().map(|bucket| bucket.labels["le"].as_str()).collect::<Vec<_>>().join(" ")
}

async fn has_upstreams_metrics(t: Test) -> Result<()> {
    let system = t.deploy().start().await?;
    let volume = t.volume("data").await;
    t.driver.on_next(1, Rpc::Create, &volume.handle, Act::fail(Code::Unavailable, "once"));
    let imported = t.import("imported", &t.driver.add_snapshot(&volume.handle), "Delete").await;
    for snapshot in [t.snapshot("dynamic", &volume).await, imported] {
        t.settled(&snapshot).await;
        snapshot.remove().await;
    }
    let upload = t.driver.keep_unready(&volume.handle);
    let cancelled = t.snapshot("cancelled", &volume).await;
    upload.hit(2).await;
    let in_flight = "snapshot_controller_operations_in_flight";
    system.controller().metric_until(in_flight, &[], |count| count >= 1.0).await;
    cancelled.remove().await;

    let operation = |name, kind, status| {
        [
            ("driver_name", t.driver.name()),
            ("operation_name", name),
            ("snapshot_type", kind),
            ("operation_status", status),
        ]
    };
    let mut expected = vec![operation("CreateSnapshotAndReady", "dynamic", "cancel")];
    for name in ["CreateSnapshot", "CreateSnapshotAndReady", "DeleteSnapshot"] {
        expected.extend(["dynamic", "pre-provisioned"].map(|kind| operation(name, kind, "success")));
    }
    for labels in &expected {
        system.controller().metric_until(&format!("{OPERATIONS}_count"), labels, |count| count >= 1.0).await;
    }
    system.controller().metric_until(in_flight, &[], |count| count == 0.0).await;
    let metrics = system.controller().metrics().await;
    assert_eq!(buckets(&metrics, OPERATIONS, &expected[0]), "0.1 0.25 0.5 1 2.5 5 10 15 30 60 120 300 600 +Inf");

    let metrics = system.sidecar().metrics().await;
    for (method, code) in [("Create", "Unavailable"), ("Create", "OK"), ("Delete", "OK")] {
        let method = format!("/csi.v1.Controller/{method}Snapshot");
        let labels = [("driver_name", t.driver.name()), ("method_name", &method), ("grpc_status_code", code)];
        assert_eq!(buckets(&metrics, CALLS, &labels), "0.1 0.25 0.5 1 2.5 5 10 15 25 50 120 300 600 +Inf");
    }
    for server in system.servers().filter(|server| server.is_ours) {
        assert!(server.metrics().await.sum("process_start_time_seconds", &[]) > Some(1e9));
    }
    Ok(())
}

async fn counts_snapshots_by_state(t: Test) -> Result<()> {
    const STATES: [&str; 4] = ["ready", "pending", "failed", "terminating"];
    let system = t.deploy().start().await?;
    let volumes = join_all(STATES.map(|state| t.volume(state))).await;
    t.driver.keep_unready(&volumes[1].handle);
    t.driver.on(Rpc::Create, &volumes[2].handle, Act::fail(Code::Internal, "no"));
    t.driver.on(Rpc::Delete, &volumes[3].handle, Act::Hang);
    let snapshots = join_all(volumes.iter().map(|volume| t.snapshot(&volume.name, volume))).await;
    t.settled(&snapshots[3]).await;
    snapshots[3].delete().await;

    let controller = system.controller();
    for state in STATES {
        let labels = [("kind", "snapshot"), ("driver_name", t.driver.name()), ("state", state)];
        controller.metric_until("snapshot_controller_snapshots", &labels, |count| count == 1.0).await;
    }
    for positive in ["snapshot_controller_waits", "snapshot_controller_oldest_unready_seconds", "workqueue_adds_total"]
    {
        controller.metric_until(positive, &[], |value| value > 0.0).await;
    }
    let created = [("verb", "create"), ("resource", "volumesnapshotcontents"), ("code", "201")];
    controller.metric_until("snapshot_controller_api_requests_total", &created, |count| count == 4.0).await;
    Ok(())
}

async fn logs_json_and_moves_the_metrics(t: Test) -> Result<()> {
    let system = t.deploy().flags(&["--logging-format=json", "--metrics-path=/stats", "--v=5"]).start().await?;
    let volume = t.volume("data").await;
    t.driver.on_next(1, Rpc::Create, &volume.handle, Act::fail(Code::Internal, "two\n\"lines\""));
    t.snapshot("first", &volume).await.ready().await;

    for server in system.servers() {
        assert!(server.http_get("/stats").await?.1.contains("process_start_time_seconds"));
        assert_eq!(server.http_get("/metrics").await?.0, 404);
        assert_eq!(server.terminate().await.code(), Some(0));
        let records: Vec<Value> = server.log().lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        assert!(
            records.iter().all(|record| ["timestamp", "level", "message"].iter().all(|key| record[key].is_string()))
        );
        assert!(records.iter().any(|record| record["level"] == "DEBUG"), "--v has no effect");
    }
    assert!(system.sidecar().log().contains("lines"), "the driver's error is not logged");
    Ok(())
}

async fn one_search_tells_a_snapshots_story_and_a_kept_one_is_counted(t: Test) -> Result<()> {
    const KEPT: &str = "snapshot_controller_backend_snapshots_kept_total";
    const ORPHANS: &str = "snapshot_controller_orphaned_contents";
    let system = t.deploy().start().await?;
    let volume = t.volume("data").await;
    t.driver.on_next(1, Rpc::Create, &volume.handle, Act::fail(Code::Internal, "pool is full"));
    let snapshot = t.snapshot("told", &volume).await;
    let content = t.settled(&snapshot).await.1.name().to_owned();
    snapshot.remove().await;
    assert_eq!(system.controller().metrics().await.sum(KEPT, &[("type", "Warning")]), Some(0.0));

    // A bound import whose snapshot was forced away gives no consent to delete its data.
    let handle = t.driver.add_snapshot(&volume.handle);
    let forced = t.import("forced", &handle, "Delete").await;
    let kept = t.api.handle(&t.settled(&forced).await.1);
    system.kill();
    forced.patch(json!({"metadata": {"finalizers": null}})).await;
    forced.remove().await;
    let told: String = system.servers().map(|server| server.log()).collect();
    system.restart().await?;
    system.controller().metric_until(ORPHANS, &[("policy", "Delete")], |count| count == 1.0).await;
    kept.event("BackendSnapshotKept").await;
    assert_eq!(system.controller().metrics().await.sum(KEPT, &[("type", "Warning")]), Some(0.0));
    kept.remove().await;
    system.controller().metric_until(ORPHANS, &[("policy", "Delete")], |count| count == 0.0).await;
    system.controller().metric_until(KEPT, &[("type", "Warning")], |count| count == 1.0).await;
    assert_eq!(t.driver.snapshots(&handle).len(), 1);
    system.controller().logged("reason=BackendSnapshotKept").await;

    let story = |log: &str, name: &str| -> String {
        let names = format!(" snapshot_namespace={} snapshot_name={name} ", t.namespace);
        log.split_inclusive('\n').filter(|line| line.contains(&names)).collect()
    };
    let found = story(&told, "told");
    for step in ["reason=CreatingSnapshot", "pool is full", "reason=SnapshotReady", " delete snap-"] {
        let is_told_by_default = |line: &str| line.contains(step) && !line.contains("level=DEBUG");
        assert!(found.lines().any(is_told_by_default), "no {step} in\n{found}");
    }
    assert!(told.lines().filter(|line| line.contains(&content)).all(|line| found.contains(line)), "{told}");
    let found = story(&system.controller().log(), "forced");
    assert!(["BackendSnapshotKept", t.driver.name(), &handle].iter().all(|text| found.contains(text)), "{found}");
    Ok(())
}
