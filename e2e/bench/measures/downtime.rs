//! How long `rollback statefulset/db` leaves a pod of one volume, and of ten, without a successor.
//!
//! The controller manager has its default rate limit, and its binder the default period. No kubelet runs, so a pod ends
//! as soon as it is deleted.

use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use super::{Bench, Contender, Figure};
use e2e::cluster::{Options, Tuning};
use e2e::paths;
use e2e::prelude::*;

pub async fn measure(bench: &mut Bench) -> Result<()> {
    let controller_manager_flags = ["--kube-api-qps=20", "--kube-api-burst=30"].map(String::from).into();
    let options =
        Options { tuning: Tuning::Production, runs_workloads: true, controller_manager_flags, ..Options::default() };
    let cluster = Cluster::start("bench-downtime", options).await?;
    let driver = Driver::start(&cluster, Driver::NAME, Profile::Full)?;
    let _provisioner = Provisioner::start(&cluster.api, &[&driver]).await?;
    let _controller = Deployment::builder(&cluster, Mode::Direct, &[&driver]).start().await?;
    for (volumes, figure) in [(1, Figure::Downtime1), (10, Figure::Downtime10)] {
        let sandbox = Sandbox::new(&cluster.api, &format!("volumes-{volumes}"), &driver).await;
        let claims = stateful_set(&sandbox, bench.count(volumes)).await;
        for _ in 0..bench.rounds {
            for claim in &claims {
                sandbox.bound(claim).await.write("since");
            }
            bench.record(Contender::Direct, figure, downtime(&cluster, &sandbox).await?.as_secs_f64());
            for claim in &claims {
                ensure!(sandbox.bound(claim).await.read().is_empty(), "{} did not go back", claim.name);
            }
        }
    }
    Ok(())
}

/// Returns its PVCs, of which the set `empty` has a snapshot each.
async fn stateful_set(sandbox: &Sandbox, volumes: usize) -> Vec<Handle> {
    let (labels, claim) = (json!({"app": "db"}), sandbox.claim_manifest("", json!({}))["spec"].take());
    let templates =
        Vec::from_iter((0..volumes).map(|at| json!({"metadata": {"name": format!("v{at}")}, "spec": claim})));
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "db"}]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": pod, "volumeClaimTemplates": templates});
    sandbox.create(kind::STATEFUL_SET, "db", json!({"spec": spec})).await;
    let mut claims = Vec::new();
    for at in 0..volumes {
        let claim = sandbox.bound(&sandbox.object(kind::PVC, &format!("v{at}-db-0"))).await;
        sandbox.settled(&sandbox.snapshot(&format!("empty-{}", claim.name), &claim).await).await;
        claims.push(claim.pvc);
    }
    claims
}

/// From the end of the old pod to the creation of the new one, as a watch shows them.
async fn downtime(cluster: &Cluster, sandbox: &Sandbox) -> Result<Duration> {
    let pod = sandbox.object(kind::POD, "db-0");
    let old = pod.until("to exist", |_| true).await;
    let mut pods = cluster.api.watch(kind::POD, &sandbox.namespace, old.version()).await?;
    let mut command = Command::new(paths::product()?.join("kubectl-volumesnapshot"));
    command.args(["rollback", "statefulset/db", "--to=empty", "--no-verify", "--yes", "-n", &sandbox.namespace]);
    command.env("KUBECONFIG", cluster.admin_kubeconfig()).stdout(Stdio::null()).stderr(Stdio::piped());
    let command = async {
        let output = command.kill_on_drop(true).output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    };
    let watch = async {
        let mut ended = Instant::now();
        while pods.next().await.context("the watch ended")?.1.uid() == old.uid() {
            ended = Instant::now();
        }
        let took = ended.elapsed();
        pod.patch_status(json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})).await;
        Ok(took)
    };
    Ok(tokio::try_join!(command, watch)?.1)
}
