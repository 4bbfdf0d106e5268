//! The ways to install, under the limits that a node enforces.

use std::fs;

use crate::restore::a_pod_reads_what_the_snapshot_saw;
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        // First, while the node has no CRDs.
        exclusive(no_pod_is_ready_until_the_crds_are_served),
        exclusive(helm_installs_into_a_restricted_namespace).long(),
        exclusive(direct_mode_needs_no_sidecar),
        exclusive(the_way_back_is_the_image_alone).long().needs(Need::Peer),
        shared(the_memory_limit_is_enforced),
    ]
}

const RESTRICTED: &str = "pod-security.kubernetes.io/enforce=restricted";

async fn no_pod_is_ready_until_the_crds_are_served(t: Test) -> Result<()> {
    assert!(t.api.list(kind::CRD, "").await.iter().all(|crd| !crd.name().contains("snapshot")));
    t.node.kubectl(&["label", "namespace/kube-system", RESTRICTED]).succeeds()?;
    t.node.kubectl(&["apply", "-k", "deploy/controller"]).succeeds()?;

    for pod in controller_pods(&t).await {
        pod.event_saying("Readiness probe failed: HTTP probe failed with statuscode: 503").await;
        assert_eq!(pod.get().await["status"]["containerStatuses"][0]["ready"], false);
    }
    t.node.apply("deploy")?;
    t.node.rolled_out("kube-system", "snapshot-controller").await;
    Ok(())
}

async fn helm_installs_into_a_restricted_namespace(t: Test) -> Result<()> {
    t.node.kubectl(&["create", "namespace", "storage"]).succeeds()?;
    t.node.kubectl(&["label", "namespace/storage", RESTRICTED]).succeeds()?;
    let mut helm = t.node.cluster.helm()?;
    helm.args(["install", "snapshot-controller", "deploy/chart", "--namespace=storage"]);
    // Earlier scenarios leave their CRDs and roles.
    helm.args(["--take-ownership", "--force-conflicts"]).succeeds()?;
    t.node.apply_sidecar().await?;
    t.node.rolled_out("storage", "snapshot-controller").await;

    a_pod_reads_what_the_snapshot_saw(t.using(&t.node.driver).await).await
}

async fn direct_mode_needs_no_sidecar(t: Test) -> Result<()> {
    a_pod_reads_what_the_snapshot_saw(install_direct(&t).await?).await
}

async fn the_way_back_is_the_image_alone(t: Test) -> Result<()> {
    const IMAGE: &str = "localhost/upstream:1";
    let peer = e2e::paths::peer().expect("the scenario needs PEER");
    e2e::node::Image::of(IMAGE, &peer.join("snapshot-controller"))?.import()?;
    t.node.install().await?;

    let image = format!("snapshot-controller={IMAGE}");
    t.node.kubectl(&["set", "image", "-n", "kube-system", "deployment/snapshot-controller", &image]).succeeds()?;
    t.node.rolled_out("kube-system", "snapshot-controller").await;

    a_pod_reads_what_the_snapshot_saw(t.using(&t.node.driver).await).await
}

async fn the_memory_limit_is_enforced(t: Test) -> Result<()> {
    for pod in controller_pods(&t).await {
        let cgroup = format!("kubepods/burstable/pod{}", pod.get().await.uid());
        let files = [format!("{cgroup}/memory.max"), format!("memory/{cgroup}/memory.limit_in_bytes")];
        let limit = files.iter().find_map(|file| fs::read_to_string(format!("/sys/fs/cgroup/{file}")).ok());
        assert_eq!(limit, Some(format!("{}\n", 512 << 20)));
    }

    // That such a limit bites on this node.
    let container = json!({
        "name": "main",
        "image": e2e::node::BUSYBOX,
        "command": ["dd", "if=/dev/zero", "of=/dev/null", "bs=128M", "count=1"],
        "resources": {"limits": {"memory": "32Mi"}},
    });
    let pod =
        t.create(kind::POD, "greedy", json!({"spec": {"restartPolicy": "Never", "containers": [container]}})).await;
    pod.until("to be killed", |pod| pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 137)
        .await;
    Ok(())
}

/// Installs direct mode for Longhorn, and returns the test with that driver's volumes and our class for it.
pub async fn install_direct(t: &Test) -> Result<Test> {
    t.api.apply(&e2e::sandbox::manifest(kind::NAMESPACE, "", "longhorn-system")).await?;
    t.node.apply("deploy/overlays/longhorn-direct")?;
    t.node.apply("deploy/overlays/longhorn")?;
    t.node.rolled_out("kube-system", "snapshot-controller").await;
    let mut t = t.using(&t.node.longhorn).await;
    t.sandbox.class = t.api.object(kind::CLASS, "", "longhorn-snapshot");
    Ok(t)
}

/// Waits until there are two.
pub async fn controller_pods(t: &Test) -> Vec<Handle> {
    eventually("the controller's pods", async || {
        let mut pods = t.api.list(kind::POD, "kube-system").await;
        pods.retain(|pod| pod.name().starts_with("snapshot-controller-"));
        if pods.len() == 2 { Ok(pods.iter().map(|pod| t.api.handle(pod)).collect()) } else { Err(pods.len()) }
    })
    .await
}
