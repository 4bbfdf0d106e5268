//! How containerd and the kubelet are set up.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::json;

use super::{ADDRESS, BUSYBOX, NAME};
use crate::cluster::Cluster;
use crate::process::Process;
use crate::tools;

pub(super) const SOCKET: &str = "/run/containerd/containerd.sock";
const PACKAGES: &str = "on Debian, install containerd crun containernetworking-plugins busybox-static iproute2";

pub(super) fn check_installed() -> Result<()> {
    for program in ["containerd", "ctr", "crun", "busybox", "ip"] {
        tools::installed(program).with_context(|| format!("{program} is not on PATH; {PACKAGES}"))?;
    }
    cni_plugins().map(drop)
}

fn cni_plugins() -> Result<&'static str> {
    let mut folders = ["/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"].into_iter();
    let found = folders.find(|folder| Path::new(folder).join("bridge").exists());
    found.with_context(|| format!("the CNI plugins are missing; {PACKAGES}"))
}

pub(super) fn containerd(cluster: &Cluster) -> Result<Process> {
    let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [{
        "type": "bridge",
        "bridge": "pods",
        "isDefaultGateway": true,
        "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"},
    }]});
    fs::create_dir("/run/networks")?;
    fs::write("/run/networks/pods.conflist", network.to_string())?;

    let plugins = cni_plugins()?;
    let settings = format!(
        r#"
        version = 2
        # It would make /opt/containerd.
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{BUSYBOX}"
        restrict_oom_score_adj = true
        # It would load a profile into the machine's kernel.
        disable_apparmor = true
        cni = {{ bin_dir = "{plugins}", conf_dir = "/run/networks" }}
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options = {{ BinaryName = "crun" }}
        "#
    );
    fs::write("/run/containerd.toml", settings)?;
    let program = tools::installed("containerd").context(PACKAGES)?;
    let process = Process::new(program, ["--config=/run/containerd.toml"], cluster.logs.join("containerd.log"));
    Ok(process.env("PATH", &env::var("PATH")?))
}

pub(super) fn kubelet(cluster: &Cluster) -> Result<Process> {
    let settings = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        // Nothing outside the node's network namespace can reach it.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        // These leave the machine as it is.
        "protectKernelDefaults": true,
        "oomScoreAdj": 0,
        "failSwapOn": false,
        "makeIPTablesUtilChains": false,
        "volumePluginDir": "/var/lib/kubelet/flexvolume",
        // No image could be pulled again.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        "localStorageCapacityIsolation": false,
        "maxPods": 250,
        "resolvConf": "",
        // Nothing answers there, but without one each pod gets a warning.
        "clusterDNS": ["10.96.0.10"],
        "nodeStatusUpdateFrequency": "2s",
    });
    fs::write("/run/kubelet.json", settings.to_string())?;
    let flags = [
        "--config=/run/kubelet.json".into(),
        format!("--kubeconfig={}", cluster.admin_kubeconfig().display()),
        format!("--container-runtime-endpoint=unix://{SOCKET}"),
        format!("--hostname-override={NAME}"),
        format!("--node-ip={ADDRESS}"),
    ];
    Ok(Process::new(tools::kubelet()?, flags, cluster.logs.join("kubelet.log")).env("PATH", &env::var("PATH")?))
}
