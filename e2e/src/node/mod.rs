//! A cluster of one real node: a control plane, a scheduler, a kubelet and containerd, and the test drivers.
//!
//! It starts only in a program that [`isolation::rerun_inside`] has moved into namespaces of its own.

pub mod hostpath;
mod image;
pub mod isolation;
mod runtime;
mod workloads;

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, anyhow, ensure};
pub use image::Image;
use serde_json::{Value, json};
pub use workloads::pod_spec;

use crate::api::{Fields, kind, merged};
use crate::cluster::{self, Cluster, Crds};
use crate::command::Run;
use crate::driver::{Driver, NodePlugin, Profile};
use crate::process::Process;
use crate::provisioner::Provisioner;
use crate::sandbox::manifest;
use crate::wait::{patience, within};
use crate::{paths, tools};

/// The name of the Node object.
pub const NAME: &str = "node";
/// An image with a shell and its usual tools.
pub const BUSYBOX: &str = "localhost/busybox:1";
/// The name of [`Image::postgres`], which a scenario imports.
pub const POSTGRES: &str = "localhost/postgres:1";
const ADDRESS: &str = "10.0.0.1";

/// It has our images, and no CRD or controller yet.
pub struct Node {
    /// The driver of `deploy/examples/sidecar.yaml`. Its storage class has its name. Where [`hostpath`] stands in
    /// for it, it has no ledger and follows no script.
    pub driver: Driver,
    pub longhorn: Driver,
    pub cluster: Cluster,
    processes: Vec<Process>,
    _plugins: [NodePlugin; 2],
    _provisioner: Provisioner,
}

impl Node {
    pub async fn start() -> Result<Self> {
        ensure!(isolation::is_inside(), "a node must not start in the machine's own namespaces");
        // With the Service's address on the node itself, pods reach the API server with no kube-proxy.
        for address in [ADDRESS, cluster::SERVICE_ADDRESS] {
            Command::new("ip").args(["address", "add", address, "dev", "lo"]).succeeds()?;
        }
        let options = cluster::Options { crds: Crds::None, serves_node: true, ..Default::default() };
        let cluster = Cluster::start("node", options).await?;

        let [containerd, kubelet] = [runtime::containerd(&cluster)?, runtime::kubelet(&cluster)?];
        containerd.start()?;
        containerd.logged("containerd successfully booted").await;
        let scheduler = scheduler(&cluster)?;
        scheduler.start()?;
        kubelet.start()?;
        Image::busybox()?.import()?;
        Image::ours()?.into_iter().try_for_each(Image::import)?;

        let driver = Driver::start(&cluster, "csi.example.com", Profile::Full)?;
        let longhorn = Driver::start(&cluster, Driver::LONGHORN, Profile::Longhorn)?;
        let mut processes = hostpath::replace(&driver, &cluster).await?;
        let is_replaced = !processes.is_empty();
        processes.extend([containerd, kubelet, scheduler]);
        let imitated: &[_] = if is_replaced { &[&longhorn] } else { &[&driver, &longhorn] };
        let node = Self {
            _plugins: [plug_in(&cluster, &driver, is_replaced).await?, plug_in(&cluster, &longhorn, false).await?],
            _provisioner: Provisioner::start(&cluster.api, imitated).await?,
            processes,
            driver,
            longhorn,
            cluster,
        };
        node.becomes_usable().await?;
        Ok(node)
    }

    async fn becomes_usable(&self) -> Result<()> {
        let read = async |kind| self.cluster.api.object(kind, "", NAME).try_get().await.ok().flatten();
        let look = async || {
            let untainted = read(kind::NODE).await.is_some_and(|node| node.items("/spec/taints").is_empty());
            let has_drivers = read(kind::CSI_NODE).await.is_some_and(|node| node.items("/spec/drivers").len() == 2);
            if untainted && has_drivers { Ok(()) } else { Err(()) }
        };
        let logs = || self.processes.iter().map(Process::log_tail).collect::<String>();
        within(2 * patience(), look).await.map_err(|()| anyhow!("the node did not become ready\n{}", logs()))
    }

    /// The real kubectl, as the administrator, with our plugins on its `PATH`.
    pub fn kubectl(&self, args: &[&str]) -> Command {
        let mut kubectl = self.cluster.kubectl().expect("kubectl is installed");
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = paths::product().into_iter().chain(env::split_paths(&path));
        kubectl.env("PATH", env::join_paths(folders).expect("no folder has a colon")).args(args);
        kubectl
    }

    /// `kubectl apply -k`, and the wait until its CRDs are served.
    pub fn apply(&self, folder: &str) -> Result<()> {
        self.kubectl(&["apply", "-k", folder]).succeeds()?;
        self.kubectl(&["wait", "crd", "--all", "--for=condition=Established", "--timeout=90s"]).succeeds().map(drop)
    }

    /// The default install, with our sidecar in the driver's pod.
    pub async fn install(&self) -> Result<()> {
        self.apply("deploy")?;
        self.apply_sidecar().await?;
        self.rolled_out("kube-system", "snapshot-controller").await;
        Ok(())
    }

    /// Applies the sidecar example. The driver runs in this program, so its pod gets the socket from the node.
    pub async fn apply_sidecar(&self) -> Result<()> {
        for mut object in crate::api::read_manifests(&paths::repository().join("deploy/examples/sidecar.yaml"))? {
            if let Some(spec) = object.pointer_mut("/spec/template/spec") {
                spec["containers"][1] = json!({"name": "driver", "image": BUSYBOX});
                spec["volumes"][0] = json!({"name": "socket", "hostPath": {"path": socket_folder(&self.driver)}});
                spec["terminationGracePeriodSeconds"] = 2.into();
            }
            self.cluster.api.apply(&object).await?;
        }
        Ok(())
    }

    /// Waits until every pod of a Deployment is ready and of its present template. It need not be available yet.
    pub async fn rolled_out(&self, namespace: &str, name: &str) -> Value {
        let is_done = |deployment: &Value| {
            let (status, wanted) = (&deployment["status"], &deployment["spec"]["replicas"]);
            status["observedGeneration"] == deployment["metadata"]["generation"]
                && ["replicas", "updatedReplicas", "readyReplicas"].iter().all(|count| status[count] == *wanted)
        };
        self.cluster.api.object(kind::DEPLOYMENT, namespace, name).until("to be rolled out", is_done).await
    }

    /// Every pod, its last events and the end of its log, for a failure's report.
    pub fn describe(&self) -> String {
        let events = ["get", "events", "-A", "--field-selector=type=Warning"];
        let logs = ["logs", "-n", "kube-system", "--prefix", "--tail=15", "-l", "app.kubernetes.io/name"];
        let outputs = [&["get", "pods", "-A"][..], &events, &logs].map(|args| self.kubectl(args).succeeds());
        outputs.into_iter().flatten().collect()
    }
}

fn scheduler(cluster: &Cluster) -> Result<Process> {
    let kubeconfig = format!("--kubeconfig={}", cluster.admin_kubeconfig().display());
    let flags = [&kubeconfig, "--leader-elect=false", "--secure-port=0"];
    Ok(Process::new(tools::kube_scheduler()?, flags, cluster.logs.join("kube-scheduler.log")))
}

/// Where drivers keep their sockets on a node.
fn socket_folder(driver: &Driver) -> String {
    format!("/var/lib/kubelet/plugins/{}", driver.name())
}

async fn plug_in(cluster: &Cluster, driver: &Driver, is_replaced: bool) -> Result<NodePlugin> {
    let mut mount = Command::new("mount");
    mount.args(["--bind", "--mkdir"]).arg(driver.socket().with_file_name("")).arg(socket_folder(driver)).succeeds()?;
    let spec = json!({"spec": {"attachRequired": false, "fsGroupPolicy": "File"}});
    cluster.api.try_create(&merged(manifest(kind::CSI_DRIVER, "", driver.name()), spec)).await?;

    let registry = Path::new("/var/lib/kubelet/plugins_registry");
    fs::create_dir_all(registry)?;
    // The kubelet sends the escaped path as `:authority`, where our HTTP library allows escapes only before an `@`.
    let socket = registry.join(format!("{}@node.sock", driver.name()));
    NodePlugin::start(driver, NAME, &socket, if is_replaced { driver.socket() } else { &socket })
}
