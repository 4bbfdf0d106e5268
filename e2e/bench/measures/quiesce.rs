//! How long a schedule leaves a pod frozen, on a real node: alone, and with 200 due at once, one of whose hooks is stuck.
//!
//! The hooks only note the time, and the driver cuts at once. So all between the two notes is what we add, together
//! with the time that the kubelet takes to end one command and to start the next.

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};

use super::{Bench, Contender, Figure};
use e2e::command::Run;
use e2e::deployment::scheduler;
use e2e::node::{Node, pod_spec};
use e2e::prelude::*;
use e2e::wait::{patience, within};

const NOTE: &str = "read now idle </proc/uptime; echo $now >>/data/times";

pub async fn measure(bench: &mut Bench) -> Result<()> {
    let node = Node::start().await?;
    node.install().await?;
    scheduler::install(&node.cluster).await?;
    let sandbox = Sandbox::new(&node.cluster.api, "bench", &node.driver).await;
    sandbox.object(kind::SERVICE_ACCOUNT, "default").until("to exist", |_| true).await;
    node.kubectl(&["apply", "-n", "bench", "-f", "deploy/components/quiesce/binding.yaml"]).succeeds()?;
    let server = scheduler::server(&node.cluster, &node.cluster.url(), &node.cluster.logs, &[]).await?;
    server.restart().await?;

    let mut pods = vec![pod(&sandbox, "alone", NOTE).await];
    for round in 0..bench.rounds {
        bench.record(
            Contender::Direct,
            Figure::Freeze,
            freezes(&node, &sandbox, &format!("one-{round}"), &pods).await?[0],
        );
    }
    pod(&sandbox, "a-stuck-one", "sleep 1000").await;
    let others = (2..bench.count(200)).map(async |number| pod(&sandbox, &format!("pod-{number}"), NOTE).await);
    pods.extend(stream::iter(others).buffered(8).collect::<Vec<_>>().await);
    for round in 0..bench.rounds {
        let all = freezes(&node, &sandbox, &format!("all-{round}"), &pods).await?;
        bench.record(Contender::Direct, Figure::Freeze200, all[all.len() / 2]);
        bench.record(Contender::Direct, Figure::Freeze200Longest, all[all.len() - 1]);
    }
    Ok(())
}

async fn pod(sandbox: &Sandbox, name: &str, freeze: &str) -> Handle {
    let mut spec = pod_spec("trap exit TERM; sleep inf & wait");
    spec["volumes"] =
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": sandbox.volume(name).await.pvc.name}}]);
    let [pre, post] = [freeze, NOTE].map(|script| json!(["sh", "-c", script]).to_string());
    let hooks = json!({"pre.hook.backup.velero.io/command": pre, "post.hook.backup.velero.io/command": post});
    let pod = sandbox.create(kind::POD, name, json!({"metadata": {"annotations": hooks}, "spec": spec})).await;
    pod.until("to run", |pod| pod["status"]["phase"] == "Running").await;
    pod
}

/// Runs a new schedule once, and returns the seconds for which each pod was frozen, the least first.
async fn freezes(node: &Node, sandbox: &Sandbox, name: &str, pods: &[Handle]) -> Result<Vec<f64>> {
    let spec =
        json!({"schedule": "@yearly", "claims": {}, "volumeSnapshotClassName": sandbox.class.name, "quiesce": {}});
    let schedule = sandbox.create(kind::SCHEDULE, name, json!({"spec": spec})).await;
    schedule.until("to be seen", |it| it["status"]["matchedClaims"].is_number()).await;
    node.kubectl(&["volumesnapshot", "schedule", "run", name, "-n", &sandbox.namespace]).succeeds()?;
    let are_quiesced = async || {
        // Listing them often would take the time that is measured.
        tokio::time::sleep(Duration::from_secs(10)).await;
        let is_done = |it: &&Value| {
            it.name().starts_with(name)
                && it.annotation("snapshot-controller/quiesce").is_some_and(|it| it.contains(r#""quiesced""#))
        };
        let count = sandbox.list(kind::SNAPSHOT).await.iter().filter(is_done).count();
        if count == pods.len() { Ok(()) } else { Err(count) }
    };
    let outcome = within(3 * patience(), are_quiesced).await;
    ensure!(outcome.is_ok(), "of {}, these were quiesced: {outcome:?}", pods.len());
    schedule.remove().await;
    let mut lengths = Vec::new();
    for pod in pods {
        let notes = node.exec(pod, "cat /data/times; rm /data/times").await;
        let times = notes.lines().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        ensure!(times.len() == 2, "the hooks of pod {} ran at {times:?}", pod.name);
        lengths.push(times[1] - times[0]);
    }
    lengths.sort_by(f64::total_cmp);
    Ok(lengths)
}
