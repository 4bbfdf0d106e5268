//! The scheduler in its pod, by the real clock.

use std::fs;
use std::process::Command;

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        exclusive(a_drill_finds_an_emptied_snapshot_and_no_view_is_green_without_evidence).long(),
        exclusive(a_deleted_namespace_comes_back_with_two_commands).long(),
        shared(a_scheduled_snapshot_brings_back_a_lost_pvc).long(),
    ]
}

async fn a_scheduled_snapshot_brings_back_a_lost_pvc(t: Test) -> Result<()> {
    t.node.apply("deploy/scheduler")?;
    t.node.rolled_out("kube-system", "snapshot-scheduler").await;
    let volume = t.volume("data").await;
    t.run_on(&volume, "echo precious >/data/file").await;

    // The image has no zone files.
    let when = ["--cron=* * * * *", "--time-zone=Europe/Berlin", "--keep-last=1", "--class", &t.class.name];
    t.kubectl(&[&["volumesnapshot", "schedule", "create", "minutely"], &when[..]].concat()).succeeds()?;
    let newest = async || t.list(kind::SNAPSHOT).await.into_iter().rfind(Value::is_ready).ok_or("none is ready");
    let first = eventually("a snapshot", newest).await;
    t.api.handle(&first).gone().await;

    t.object(kind::SCHEDULE, "minutely").remove().await;
    volume.remove().await;
    let second = eventually("its successor", newest).await;
    t.kubectl(&["volumesnapshot", "restore", second.name(), "--to=data"]).succeeds()?;
    assert_eq!(t.run_on(&volume, "cat /data/file").await, "precious\n");
    Ok(())
}

async fn a_deleted_namespace_comes_back_with_two_commands(t: Test) -> Result<()> {
    t.node.kubectl(&["apply", "-f", "deploy/crds/groups.yaml"]).succeeds()?;
    t.node.longhorn.enable_groups()?;
    let t = crate::install::install_direct(&t).await?;
    t.node.apply("deploy/scheduler")?;
    t.node.rolled_out("kube-system", "snapshot-scheduler").await;
    for name in ["data", "wal"] {
        let volume = t.volume_with(name, json!({"metadata": {"labels": {"app": "db", "part": name}}})).await;
        t.run_on(&volume, &format!("echo {name} >/data/file")).await;
    }
    let bin =
        json!({"metadata": {"annotations": {"snapshot-controller/undelete-for": "7d"}}, "parameters": {"type": "bak"}});
    let spec = json!({
        "schedule": "@yearly",
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": t.namespace}},
        "claims": {"selector": {"matchLabels": {"app": "db"}}},
        "volumeGroupSnapshotClassName": t.group_class_with("backups", bin).await.name,
        "keep": {"last": 1},
    });
    let kind = Kind::new("snapshot-controller.io/v1", "ClusterSnapshotSchedule");
    let schedule = t.api.create(merged(e2e::sandbox::manifest(kind, "", "nightly"), json!({"spec": spec}))).await;
    let plugin = |line: &str| t.plugin(line).succeeds();
    let run = || -> Result<Value> {
        let made: Value =
            serde_json::from_str(&plugin("schedule run csnapsched/nightly --wait --timeout=2m -o json")?)?;
        Ok(made["items"][0].clone())
    };
    let group = run()?;

    t.node.kubectl(&["delete", "namespace", &t.namespace, "--timeout=2m"]).succeeds()?;
    assert!(plugin("list --deleted")?.contains("pvc/wal"));
    plugin("undelete --all --create-namespace --wait --timeout=2m")?;
    plugin(&format!("restore vgs/{} --wait --timeout=2m", group.name()))?;

    t.object(kind::SERVICE_ACCOUNT, "default").until("to exist", |_| true).await;
    for name in ["data", "wal"] {
        let claim = t.object(kind::PVC, name);
        assert_eq!(t.run_on(&claim, "cat /data/file").await, format!("{name}\n"));
        assert_eq!(claim.get().await.text("/metadata/labels/part"), name);
    }
    let next = t.api.handle(&run()?);
    assert_eq!(t.members(&next).await.len(), 2);
    // It is of PVCs that were deleted, so the new one does not push it out.
    assert!(!t.object(kind::GROUP, group.name()).get().await.is_terminating());

    // The other scenarios run on a default install.
    schedule.remove().await;
    t.node.kubectl(&["delete", "namespace", &t.namespace, "--timeout=2m"]).succeeds()?;
    plugin("empty-bin --yes")?;
    t.nothing_left(&[]).await;
    t.node.kubectl(&["delete", "-f", "deploy/crds/groups.yaml"]).succeeds().map(drop)
}

async fn a_drill_finds_an_emptied_snapshot_and_no_view_is_green_without_evidence(t: Test) -> Result<()> {
    t.node.kubectl(&["create", "namespace", "backups"]).succeeds()?;
    let drill = format!("drills.namespaces[0].name={},drills.namespaces[0].schedule=@yearly", t.namespace);
    let drill = format!("{drill},drills.namespaces[0].extraArgs[0]=--image={}", e2e::node::BUSYBOX);
    let mut helm = t.node.cluster.helm()?;
    helm.args(["install", "drills", "deploy/chart", "--namespace=backups", "--set=scheduler.enabled=true,replicas=1"]);
    // Earlier scenarios leave their CRDs and roles.
    helm.args(["--set", &drill, "--take-ownership", "--force-conflicts"]).succeeds()?;
    t.node.apply_sidecar().await?;
    t.node.rolled_out("backups", "snapshot-controller").await;
    t.node.rolled_out("backups", "snapshot-scheduler").await;
    let t = t.using(&t.node.driver).await;
    let volume = t.volume("data").await;
    t.run_on(&volume, "echo precious >/data/file").await;
    t.kubectl(&["create", "rolebinding", "tenant", "--clusterrole=edit", "--user=tenant"]).succeeds()?;
    let tenant = |line: &str| t.kubectl(&Vec::from_iter(line.split(' ').chain(["--as=tenant"])));
    let works = async |line: &str| eventually(line, async || tenant(line).succeeds()).await;
    works(&format!("volumesnapshot schedule create nightly --cron=@yearly --keep-last=1 --class={}", t.class.name))
        .await;
    let run: Value = serde_json::from_str(&works("volumesnapshot schedule run nightly --wait -o json").await)?;

    let drill = async |name: &str| -> Result<bool> {
        t.kubectl(&["create", "job", name, "--from=cronjob/snapshot-drill"]).succeeds()?;
        let has_ended = |job: &Value| job["status"]["succeeded"] == 1 || job["status"]["failed"] == 1;
        let job = t.object(Kind::new("batch/v1", "Job"), name).until("to end", has_ended).await;
        println!("{}", t.kubectl(&["logs", &format!("job/{name}")]).succeeds()?);
        Ok(job["status"]["succeeded"] == 1)
    };
    assert!(drill("first").await?);
    assert!(tenant("volumesnapshot status --check").succeeds()?.contains("passed"));
    alert_fires(&t, false).await?;

    let content = t.api.handle(&run["items"][0]).content().await.get().await;
    t.node.driver.empty_snapshot(content.text("/status/snapshotHandle"));
    assert!(!drill("second").await?);
    let check = tenant("volumesnapshot status --check").output()?;
    assert!(check.status.code() == Some(1) && String::from_utf8(check.stdout)?.contains("restores empty"));
    alert_fires(&t, true).await?;
    assert_eq!(t.list(kind::PVC).await.len(), 1);

    // A good snapshot and a drill make all well again.
    works("volumesnapshot schedule run nightly --wait").await;
    assert!(drill("third").await?);
    let views = || -> Result<[bool; 4]> {
        let ready = tenant("get snapshotschedule nightly --no-headers").succeeds()?.contains(" True ");
        let listed = tenant("volumesnapshot schedule list").succeeds()?.contains(" OK ");
        let [status, doctor] =
            ["status --check", "doctor"].map(|it| tenant(&format!("volumesnapshot {it}")).succeeds());
        Ok([ready, listed, status.is_ok(), doctor.is_ok()])
    };
    let all_are = async |green: bool| {
        eventually("every view to agree", async || {
            views().map(|it| if it == [green; 4] { Ok(()) } else { Err(it) }).unwrap()
        })
        .await
    };
    all_are(true).await;
    let scale =
        |count: &str| t.node.kubectl(&["scale", "-n", "backups", "deployment/snapshot-scheduler", count]).succeeds();
    scale("--replicas=0")?;
    all_are(false).await;
    scale("--replicas=1")?;
    all_are(true).await;

    t.node.kubectl(&["delete", "--cascade=foreground", "-n", "kube-system", "deployment/example-csi"]).succeeds()?;
    let schedule = t.object(kind::SCHEDULE, "nightly");
    schedule.patch(json!({"spec": {"schedule": "* * * * *"}})).await;
    schedule
        .until("to be due", |it| {
            it["status"]["lastScheduleTime"].as_str() > it["status"]["timetable"]["editTime"].as_str()
                && it["status"]["observedGeneration"] == 2
        })
        .await;
    all_are(false).await;
    schedule.remove().await;
    Ok(())
}

/// Has promtool evaluate the shipped rule on the samples that the scheduler's pod serves.
async fn alert_fires(t: &Test, fires: bool) -> Result<()> {
    const METRIC: &str = "snapshot_scheduler_claim_verification_timestamp_seconds";
    let pod = t.api.list(kind::POD, "backups").await.into_iter().find(|it| it.name().starts_with("snapshot-scheduler"));
    let url = format!("http://{}:8080/metrics", pod.unwrap_or_default().text("/status/podIP"));
    let result = if fires { "failed" } else { "passed" };
    let sample = eventually("the drill's metric", async || {
        let text = Command::new("busybox")
            .args(["wget", "-Y", "off", "-qO-", &url])
            .succeeds()
            .map_err(|it| it.to_string())?;
        text.lines().find(|line| line.starts_with(METRIC) && line.contains(result)).map(String::from).ok_or(text)
    })
    .await;
    let (series, value) = sample.rsplit_once(' ').expect("a sample has a value");
    let firing = json!({"labels": "{}", "value": 1});
    let query = r#"count(ALERTS{alertname="PVCVerificationFailed", alertstate="firing"})"#;
    let test = json!({
        "input_series": [{"series": series, "values": format!("{value}x5")}],
        "promql_expr_test": [{"expr": query, "eval_time": "2m", "exp_samples": Vec::from_iter(fires.then_some(firing))}],
        "interval": "1m",
    });
    let folder = tempfile::tempdir()?;
    let rules = e2e::api::read_manifests(&e2e::paths::repository().join("deploy/scheduler/monitoring/alerts.yaml"))?;
    fs::write(folder.path().join("rules.json"), rules[0]["spec"].to_string())?;
    fs::write(folder.path().join("test.json"), json!({"rule_files": ["rules.json"], "tests": [test]}).to_string())?;
    Command::new("promtool").args(["test", "rules", "test.json"]).current_dir(&folder).succeeds().map(drop)
}
