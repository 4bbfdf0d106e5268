//! Whole applications go back to a time, judged by what their pods read.

use std::fs;

use e2e::manual::Page;
use e2e::node::{BUSYBOX, Image, POSTGRES, pod_spec};

use crate::runner::*;

/// It takes an order five times a second.
const SHOP: &str = "
[ -d /data/pg ] || initdb -D /data/pg --waldir /wal/pg --no-sync
while sleep 0.2; do psql -qc 'insert into orders default values' 2>/dev/null || true; done &
exec postgres -D /data/pg -k /tmp -c listen_addresses= -c shared_buffers=16MB";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(a_dropped_table_comes_back_as_the_readme_shows).long().needs(Need::Postgres),
        shared(a_stateful_set_that_helm_made_goes_back_and_takes_an_upgrade).long(),
    ]
}

/// The StatefulSet `db`, whose PVCs go when it is scaled down.
fn stateful_set(t: &Test, replicas: usize, volumes: &[&str], mut pod: Value) -> Value {
    let (labels, claim) = (json!({"app": "db"}), t.claim_manifest("", json!({}))["spec"].take());
    pod["containers"][0]["volumeMounts"] =
        volumes.iter().map(|it| json!({"name": it, "mountPath": format!("/{it}")})).collect();
    let spec = json!({"spec": {
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
        "volumeClaimTemplates": Vec::from_iter(volumes.iter().map(|it| json!({"metadata": {"name": it}, "spec": claim}))),
        "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete", "whenDeleted": "Delete"},
    }});
    merged(e2e::sandbox::manifest(kind::STATEFUL_SET, &t.namespace, "db"), spec)
}

async fn a_dropped_table_comes_back_as_the_readme_shows(t: Test) -> Result<()> {
    Image::postgres()?.import()?;
    t.node.apply("deploy/scheduler")?;
    let mut spec = pod_spec(SHOP);
    (spec["securityContext"], spec["terminationGracePeriodSeconds"]) = (json!({"runAsUser": 999}), json!(30));
    spec["containers"][0]["image"] = POSTGRES.into();
    spec["containers"][0]["readinessProbe"] =
        json!({"exec": {"command": ["psql", "-c", "select 1"]}, "periodSeconds": 1});
    let set = t.api.create(stateful_set(&t, 1, &["data", "wal"], spec)).await;
    set.until("to be ready", |set| set["status"]["readyReplicas"] == 1).await;
    let pod = t.object(kind::POD, "db-0");
    let sql = async |query: &str| t.node.exec(&pod, &format!("psql -qAtc \"{query}\"")).await.trim().to_owned();
    let orders = async || sql("select count(*) from orders").await.parse::<u32>().unwrap();
    sql("create table orders (id serial primary key)").await;
    eventually("some orders", async || if orders().await > 5 { Ok(()) } else { Err(()) }).await;

    t.node.rolled_out("kube-system", "snapshot-scheduler").await;
    t.plugin(&format!("schedule create hourly --cron=@yearly --keep-last=5 -l app=db --class {}", t.class.name))
        .succeeds()?;
    let taken = orders().await;
    t.plugin("schedule run hourly --wait").succeeds()?;
    let accident = next_second().await.to_string();
    sql("drop table orders; create table since as select 'written since'").await;
    t.plugin("schedule run hourly --wait").succeeds()?;

    let blocks = Page::read("README.md")?.blocks;
    let shown = &blocks.iter().find(|block| block.text.contains("statefulset/db")).expect("the README's rollback").text;
    let command = shown.lines().find_map(|line| line.strip_prefix("$ kubectl volumesnapshot ")).expect("a command");
    let output = t.plugin(&format!("{} --yes --image {BUSYBOX}", command.replace("14:02", &accident))).succeeds()?;
    println!("{output}");
    for part in shown.lines().skip(1).filter(|line| !line.starts_with("Go ahead?")).flat_map(|line| line.split("...")) {
        assert!(output.contains(part.trim()), "the README shows {part:?}");
    }
    assert_eq!(sql(&format!("select count(*) from orders where id <= {taken}")).await, taken.to_string());
    assert_eq!(sql("select to_regclass('since') is null").await, "t");

    t.plugin("rollback statefulset/db --undo --yes").succeeds()?;
    assert_eq!(sql("select to_regclass('orders') is null, * from since").await, "t|written since");
    Ok(())
}

async fn a_stateful_set_that_helm_made_goes_back_and_takes_an_upgrade(t: Test) -> Result<()> {
    let chart = tempfile::tempdir()?;
    fs::create_dir(chart.path().join("templates"))?;
    let deploy = |version: u32, replicas: usize| {
        let mut set = stateful_set(&t, replicas, &["data"], pod_spec("trap exit TERM; sleep inf & wait"));
        set["metadata"]["labels"] = json!({"helm.sh/chart": format!("db-{version}")});
        fs::write(chart.path().join("Chart.yaml"), format!("apiVersion: v2\nname: db\nversion: {version}.0.0\n"))?;
        fs::write(chart.path().join("templates/set.yaml"), set.to_string())?;
        let mut helm = t.node.cluster.helm()?;
        helm.args(["upgrade", "--install", "db", "--wait", "-n", &t.namespace]).arg(chart.path()).succeeds()
    };
    let on_each = async |script: &str| {
        let mut output = String::new();
        for ordinal in 0..3 {
            output += &t.node.exec(&t.object(kind::POD, &format!("db-{ordinal}")), script).await;
        }
        output
    };
    deploy(1, 3)?;
    on_each("echo good $HOSTNAME >/data/file").await;
    t.plugin(&format!("create before-upgrade -l app=db --class {} --wait", t.class.name)).succeeds()?;
    on_each("echo bad >/data/file").await;

    t.plugin(&format!("rollback statefulset/db --to before-upgrade --yes --image {BUSYBOX}")).succeeds()?;
    let set = t.object(kind::STATEFUL_SET, "db").get().await;
    assert_eq!(set["status"]["readyReplicas"], 3);
    assert_eq!(set["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"], "Delete");
    // Helm would conflict with us if the replicas were still ours.
    deploy(2, 4)?;
    assert_eq!(on_each("cat /data/file").await, "good db-0\ngood db-1\ngood db-2\n");
    Ok(())
}
