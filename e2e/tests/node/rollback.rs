//! `rollback`, `verify` and `check`, judged by what pods read.

use e2e::node::BUSYBOX;

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(a_stateful_set_goes_back_and_forth),
        shared(verify_tells_a_good_snapshot_from_a_lost_one),
        shared(verify_blames_the_pod_and_not_the_snapshot).long(),
        exclusive(a_group_is_verified_as_its_workloads_user).long(),
        shared(a_class_that_waits_for_a_pod_works_in_any_namespace).long(),
        shared(check_proves_the_storage_or_names_the_stage).long(),
        shared(the_examples_in_the_help_run).long(),
    ]
}

/// `kubectl volumesnapshot LINE -- COMMAND`, with an image that the node has.
fn plugin(t: &Test, line: &str, command: &[&str]) -> std::process::Command {
    let (verb, rest) = line.split_once(' ').expect("a command has arguments");
    let mut plugin = t.plugin(&format!("{verb} --image {BUSYBOX} {rest} --"));
    plugin.args(command);
    plugin
}

async fn claims(t: &Test) -> Vec<String> {
    assert_eq!(t.list(kind::POD).await, [] as [Value; 0]);
    t.list(kind::PVC).await.iter().map(|claim| claim.name().into()).collect()
}

async fn restrict(t: &Test) {
    let labels = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    t.api.object(kind::NAMESPACE, "", &t.namespace).patch(labels).await;
}

/// The snapshot `nightly` of the PVC `data`, after `script`.
async fn snapshot_of(t: &Test, script: &str) -> (Volume, Handle) {
    let volume = t.volume("data").await;
    t.run_on(&volume, script).await;
    let snapshot = t.snapshot("nightly", &volume).await;
    snapshot.ready().await;
    (volume, snapshot)
}

async fn a_stateful_set_goes_back_and_forth(t: Test) -> Result<()> {
    let set = t.stateful_set("db", 1).await;
    let pod = t.object(kind::POD, "db-0");
    t.node.exec(&pod, "echo A >/data/file").await;
    t.snapshot("before", &t.object(kind::PVC, "data-db-0")).await.ready().await;
    t.node.exec(&pod, "echo B >/data/file").await;
    plugin(&t, "rollback data-db-0 --to before --yes", &[]).fails_with("kubectl scale statefulset/db")?;

    for (how, data) in [("--to before", "A\n"), ("--undo", "B\n")] {
        set.patch(json!({"spec": {"replicas": 0}})).await;
        pod.gone().await;
        plugin(&t, &format!("rollback data-db-0 {how} --yes"), &[]).succeeds()?;
        set.patch(json!({"spec": {"replicas": 1}})).await;
        assert_eq!(t.node.exec(&pod, "cat /data/file").await, data);
    }
    Ok(())
}

async fn verify_tells_a_good_snapshot_from_a_lost_one(t: Test) -> Result<()> {
    let (volume, snapshot) =
        snapshot_of(&t, "mkdir /data/a; head -c 70000 /dev/zero >/data/a/b; echo ledger >/data/c").await;
    restrict(&t).await;
    let result = async || snapshot.get().await.annotation("snapshot-controller/verify-result").map(String::from);
    let output = plugin(&t, "verify nightly", &[]).succeeds()?;
    assert_eq!(output, "Read 70007 bytes\nvolumesnapshot.snapshot.storage.k8s.io/nightly verified\n");
    assert_eq!(result().await.as_deref(), Some("passed"));

    t.driver.lose_snapshot(&t.driver.snapshots(&volume.handle)[0].id);
    plugin(&t, "verify nightly", &[]).fails_with("it does not restore")?;
    assert_eq!((result().await.as_deref(), claims(&t).await), (Some("failed"), vec!["data".into()]));
    Ok(())
}

async fn verify_blames_the_pod_and_not_the_snapshot(t: Test) -> Result<()> {
    let (_, snapshot) = snapshot_of(&t, "echo secret >/data/file; chmod 600 /data/file").await;
    plugin(&t, "verify nightly", &[]).fails_with("pass their owner to --run-as")?;
    plugin(&t, "verify nightly --image localhost/absent:1", &[]).fails_with("localhost/absent:1 cannot be pulled")?;
    plugin(&t, "verify nightly", &["pg_controldata", "/data"]).fails_with("cannot be run in this image")?;
    let mut elsewhere = e2e::node::pod_spec("true");
    elsewhere["nodeSelector"] = json!({"zone": "none"});
    elsewhere["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let workload = t.create(kind::POD, "workload", json!({"spec": elsewhere})).await;
    plugin(&t, "verify nightly --timeout 10s", &[]).fails_with("cannot be scheduled")?;
    workload.remove().await;
    assert_eq!(snapshot.get().await.annotation("snapshot-controller/verify-result"), None);

    plugin(&t, "verify nightly", &["sh", "-c", "exit 3"])
        .fails_with("failed: it restores, but the command ended with exit code 3")?;
    let output =
        plugin(&t, "verify nightly --run-as 0 --keep", &["sh", "-c", "echo $$ $(cat /data/file)"]).succeeds()?;
    assert!(output.starts_with("1 secret\n"), "{output}");
    assert_eq!(claims(&t).await.len(), 2);
    Ok(())
}

async fn a_group_is_verified_as_its_workloads_user(t: Test) -> Result<()> {
    t.node.kubectl(&["apply", "-f", "deploy/crds/groups.yaml"]).succeeds()?;
    t.node.longhorn.enable_groups()?;
    let t = crate::install::install_direct(&t).await?;
    let set = t.stateful_set("db", 2).await;
    set.patch(json!({"spec": {"template": {"spec": {"securityContext": {"runAsUser": 999}}}}})).await;
    for name in ["db-0", "db-1"] {
        let pod = t.object(kind::POD, name);
        pod.until("to have its user", |pod| pod["spec"]["securityContext"]["runAsUser"] == 999).await;
        t.node.exec(&pod, &format!("umask 077; echo {name} >/data/file")).await;
    }
    let class = t.group_class_with("groups", json!({"parameters": {"type": "snap"}})).await.name;
    t.kubectl(&["volumesnapshot", "create-group", "g", "-l", "app=db", "--class", &class, "--wait", "--timeout=60s"])
        .succeeds()?;
    let output = plugin(&t, "verify vgs/g", &["cat", "/data/data-db-0/file", "/data/data-db-1/file"]).succeeds()?;
    assert!(output.starts_with("db-0\ndb-1\n"), "{output}");

    // The other scenarios run on a default install.
    t.object(kind::GROUP, "g").remove().await;
    t.node.kubectl(&["delete", "-f", "deploy/crds/groups.yaml"]).succeeds().map(drop)
}

async fn a_class_that_waits_for_a_pod_works_in_any_namespace(t: Test) -> Result<()> {
    let late = json!({"provisioner": t.driver.name(), "volumeBindingMode": "WaitForFirstConsumer"});
    let late = t.create_global(kind::STORAGE_CLASS, "late", late).await.name;
    let claim = t.claim_with("data", json!({"spec": {"storageClassName": late}})).await;
    t.run_on(&claim, "echo A >/data/file").await;
    t.snapshot("nightly", &claim).await.ready().await;
    t.run_on(&claim, "echo B >/data/file").await;

    plugin(&t, "rollback data --to nightly --yes", &[]).succeeds()?;
    assert_eq!(t.run_on(&claim, "cat /data/file").await, "A\n");
    let staging = Sandbox::new(&t.api, &t.global("2"), &t.driver).await;
    plugin(&t, &format!("restore nightly --to-namespace {}", staging.namespace), &[]).succeeds()?;
    assert_eq!(staging.run_on(&staging.object(kind::PVC, "data"), "cat /data/file").await, "A\n");
    Ok(())
}

async fn check_proves_the_storage_or_names_the_stage(t: Test) -> Result<()> {
    restrict(&t).await;
    let line = format!("check --storage-class {}", t.driver.name());
    plugin(&t, &format!("{line} --class absent"), &[]).fails_with("the stage \"snapshot\" failed")?;
    let class = t.class_with("retain", json!({"deletionPolicy": "Retain"})).await;
    let output = plugin(&t, &format!("{line} --class {}", class.name), &[]).succeeds()?;
    let stages = Vec::from_iter(output.lines().filter_map(|line| line.strip_prefix("ok")?.split_whitespace().next()));
    assert_eq!(stages, ["write", "snapshot", "overwrite", "restore", "compare", "delete"]);
    assert!(claims(&t).await.is_empty() && t.contents().await.is_empty() && t.list(kind::SNAPSHOT).await.is_empty());
    Ok(())
}

/// Those of the other commands need no node, and run with the plugins' tests.
async fn the_examples_in_the_help_run(t: Test) -> Result<()> {
    snapshot_of(&t, "echo ledger >/data/file").await;
    t.stateful_set("db", 1).await;
    t.node.exec(&t.object(kind::POD, "db-0"), "echo ledger >/data/file").await;
    t.snapshot("hourly", &t.object(kind::PVC, "data-db-0")).await.ready().await;
    for command in ["verify", "rollback", "check"] {
        let help = t.node.kubectl(&["volumesnapshot", command, "--help"]).succeeds()?;
        let examples = help.lines().filter_map(|line| line.strip_prefix("  kubectl volumesnapshot "));
        let examples = Vec::from_iter(examples);
        assert!(!examples.is_empty(), "{help}");
        for example in examples {
            let example = example.replace("longhorn-snap", &t.class.name).replace("longhorn", t.driver.name());
            let example = example.replace("14:02", "0s");
            let (line, words) = example.split_once(" -- ").unwrap_or((&example, ""));
            plugin(&t, line, &Vec::from_iter(words.split_whitespace())).succeeds()?;
        }
    }
    Ok(())
}
