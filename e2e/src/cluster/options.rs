//! The choices for a control plane, and the command lines that they give.

use std::path::Path;

use super::Crds;
use super::files::Files;
use crate::process::{Process, free_port};

/// Those that deletion, binding and aggregated roles need. None needs a node.
const CONTROLLERS: &str = "namespace,pvc-protection,pv-protection,persistentvolume-binder,\
                           clusterrole-aggregation,serviceaccount";

#[derive(Clone)]
pub struct Options {
    pub crds: Crds,
    /// Whether the group CRDs are installed too.
    pub groups: bool,
    /// Whether the requests of service accounts are recorded, for [`Cluster::audit`].
    pub audit: bool,
    pub tuning: Tuning,
    /// Whether it runs every controller, and listens where pods look for it. Only for a node's own network.
    pub serves_node: bool,
    /// Whether objects go when their owners do.
    pub collects_garbage: bool,
    /// Whether StatefulSets and Deployments make their pods and claims, pods their ephemeral claims, and quotas are counted.
    pub runs_workloads: bool,
    pub api_server_flags: Vec<String>,
    pub controller_manager_flags: Vec<String>,
}

/// Settings that change how fast a control plane is, and none of its answers.
#[derive(Clone, Copy, PartialEq)]
pub enum Tuning {
    /// The programs' own defaults, for a benchmark.
    Production,
    /// For many control planes on few cores.
    Tests,
}

impl Tuning {
    /// A Go program with one thread wastes no time waking the others, which saves a quarter of a request's CPU time.
    pub(super) fn apply(self, process: Process) -> Process {
        match self {
            Self::Production => process,
            Self::Tests => process.env("GOMAXPROCS", "1").env("GOGC", "400"),
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            crds: Crds::from_env(),
            groups: true,
            audit: true,
            tuning: Tuning::Tests,
            collects_garbage: true,
            runs_workloads: false,
            serves_node: false,
            api_server_flags: Vec::new(),
            controller_manager_flags: Vec::new(),
        }
    }
}

pub(super) fn etcd_flags(files: &Files, port: u16, options: &Options) -> Vec<String> {
    let peer = format!("http://127.0.0.1:{}", free_port());
    vec![
        format!("--data-dir={}", files.path("etcd").display()),
        format!("--listen-client-urls=http://127.0.0.1:{port}"),
        format!("--advertise-client-urls=http://127.0.0.1:{port}"),
        format!("--listen-peer-urls={peer}"),
        format!("--initial-advertise-peer-urls={peer}"),
        format!("--initial-cluster=default={peer}"),
        format!("--unsafe-no-fsync={}", options.tuning == Tuning::Tests),
        format!("--quota-backend-bytes={}", 8_u64 << 30),
    ]
}

pub(super) fn api_server_flags(
    files: &Files,
    logs: &Path,
    port: u16,
    etcd_port: u16,
    options: &Options,
) -> Vec<String> {
    let file = |flag: &str, name: &str| format!("--{flag}={}", files.path(name).display());
    let mut flags = vec![
        format!("--etcd-servers=http://127.0.0.1:{etcd_port}"),
        format!("--secure-port={port}"),
        "--bind-address=127.0.0.1".into(),
        "--advertise-address=127.0.0.1".into(),
        "--endpoint-reconciler-type=none".into(),
        "--service-cluster-ip-range=10.96.0.0/16".into(),
        "--authorization-mode=RBAC".into(),
        "--service-account-issuer=https://kubernetes.default.svc".into(),
        file("service-account-key-file", "accounts.pub"),
        file("service-account-signing-key-file", "accounts.key"),
        file("tls-cert-file", "server.crt"),
        file("tls-private-key-file", "server.key"),
        file("client-ca-file", "ca.crt"),
        file("token-auth-file", "tokens.csv"),
    ];
    if options.serves_node {
        flags.extend(["--bind-address=0.0.0.0", "--kubelet-preferred-address-types=InternalIP"].map(String::from));
    }
    if options.audit {
        flags.push(file("audit-policy-file", "audit-policy.json"));
        flags.push(format!("--audit-log-path={}", logs.join("audit.jsonl").display()));
        // In megabytes: a rotation would hide requests from the reader.
        flags.push("--audit-log-maxsize=100000".into());
    }
    flags.extend_from_slice(&options.api_server_flags);
    flags
}

pub(super) fn controller_manager_flags(files: &Files, kubeconfig: &Path, options: &Options) -> Vec<String> {
    let mut controllers = CONTROLLERS.to_owned();
    controllers.extend(options.collects_garbage.then_some(",garbagecollector"));
    controllers
        .extend(options.runs_workloads.then_some(",statefulset,deployment,replicaset,ephemeral-volume,resourcequota"));
    let mut flags = vec![
        format!("--kubeconfig={}", kubeconfig.display()),
        format!("--controllers={}", if options.serves_node { "*" } else { &controllers }),
        format!("--root-ca-file={}", files.path("ca.crt").display()),
        // Its default would be made, outside the cluster's folder.
        format!("--flex-volume-plugin-dir={}", files.path("flexvolume").display()),
        "--leader-elect=false".into(),
        "--secure-port=0".into(),
        "--kube-api-qps=2000".into(),
        "--kube-api-burst=2000".into(),
    ];
    flags.extend_from_slice(&options.controller_manager_flags);
    flags.extend(std::env::var("BINDER").ok().map(|it| format!("--pvclaimbinder-sync-period={it}")));
    flags
}
