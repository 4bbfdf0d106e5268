//! A real control plane on loopback: etcd, kube-apiserver with RBAC, and kube-controller-manager.

mod accounts;
mod audit;
mod backup;
mod crds;
mod files;
mod options;

use std::path::PathBuf;
use std::process::Command;

pub use accounts::Account;
use anyhow::{Result, anyhow, bail};
pub use audit::{Audit, Request};
pub use crds::Crds;
use files::Files;
use jiff::Timestamp;
pub use options::{Options, Tuning};
use options::{api_server_flags, controller_manager_flags, etcd_flags};
use serde_json::json;
use tokio::sync::OnceCell;

use crate::api::{Api, Fields, Method, kind};
use crate::process::{Process, free_port};
use crate::wait::{patience, within};
use crate::{names, paths, tools};

/// The address of the `kubernetes` Service.
pub const SERVICE_ADDRESS: &str = "10.96.0.1";

/// Dropping it stops its processes and removes its state. Its logs stay.
pub struct Cluster {
    /// An administrator's client.
    pub api: Api,
    pub port: u16,
    pub etcd_port: u16,
    pub logs: PathBuf,
    pub audit: Audit,
    pub controller_manager: Process,
    pub api_server: Process,
    pub etcd: Process,
    roles: OnceCell<()>,
    files: Files,
}

impl Cluster {
    /// `name` names the folder of its logs.
    pub async fn start(name: &str, options: Options) -> Result<Self> {
        let files = Files::create()?;
        let logs = paths::fresh_logs(name)?;
        let (port, etcd_port) = (if options.serves_node { 443 } else { free_port() }, free_port());
        let url = format!("https://127.0.0.1:{port}");
        let admin = files.kubeconfig("admin", &url, &files.admin_token)?;
        let process = |program, flags, log| options.tuning.apply(Process::new(program, flags, logs.join(log)));
        let cluster = Self {
            api: Api::new(&url, &files.path("ca.crt"), &files.admin_token)?,
            audit: Audit::new(logs.join("audit.jsonl")),
            etcd: process(tools::etcd()?, etcd_flags(&files, etcd_port, &options), "etcd.log"),
            api_server: process(
                tools::kube_apiserver()?,
                api_server_flags(&files, &logs, port, etcd_port, &options),
                "kube-apiserver.log",
            ),
            controller_manager: process(
                tools::kube_controller_manager()?,
                controller_manager_flags(&files, &admin, &options),
                "kube-controller-manager.log",
            ),
            roles: OnceCell::new(),
            port,
            etcd_port,
            logs,
            files,
        };
        cluster.etcd.start()?;
        cluster.restart_api_server().await?;
        cluster.install_crds(options.crds, options.groups).await?;
        // Last, because its garbage collector looks for new kinds only twice a minute.
        cluster.controller_manager.start()?;
        // It makes this account once its controllers run.
        let sign = cluster.api.object(kind::SERVICE_ACCOUNT, "default", "default");
        cluster.answers(&cluster.controller_manager, &sign.path).await?;
        Ok(cluster)
    }

    /// Kills the API server if it runs, starts it on the same port, and waits until it is ready.
    pub async fn restart_api_server(&self) -> Result<()> {
        let began = Timestamp::now();
        self.api_server.start()?;
        self.answers(&self.api_server, "/readyz").await?;
        self.audit.note_start(began..Timestamp::now());
        Ok(())
    }

    async fn answers(&self, process: &Process, path: &str) -> Result<()> {
        let start = std::time::Instant::now();
        while let Err(error) = self.api.request(Method::GET, path, None).await {
            if let Some(dead) = [&self.etcd, process].into_iter().find(|process| !process.is_running()) {
                bail!("the control plane stopped while starting\n{}", dead.log_tail());
            }
            if start.elapsed() > 3 * patience() {
                bail!("the control plane did not start: {error}\n{}", process.log_tail());
            }
            tokio::time::sleep(crate::wait::pause(start)).await;
        }
        Ok(())
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// A file in the cluster's temporary folder. `ca.crt` signed `server.crt` and `server.key`, for 127.0.0.1.
    pub fn file(&self, name: &str) -> PathBuf {
        self.files.path(name)
    }

    /// The authority of `ca.crt`. The API server accepts the client certificates that it signs.
    pub fn authority(&self) -> &rcgen::Issuer<'static, rcgen::KeyPair> {
        &self.files.authority
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.file("admin.kubeconfig")
    }

    /// The real kubectl, as the administrator.
    pub fn kubectl(&self) -> Result<Command> {
        let mut kubectl = Command::new(tools::kubectl()?);
        kubectl.env("KUBECONFIG", self.admin_kubeconfig()).env("KUBECACHEDIR", self.file("kubectl-cache"));
        Ok(kubectl)
    }

    /// The real helm, as the administrator.
    pub fn helm(&self) -> Result<Command> {
        let mut helm = Command::new(tools::helm()?);
        helm.env_clear().env("HOME", self.file("helm")).env("KUBECONFIG", self.admin_kubeconfig());
        Ok(helm)
    }

    /// Removes all that tests make, finalizers or not, so that another test can have the cluster.
    pub async fn wipe(&self) -> Result<()> {
        use kind::*;
        let kinds =
            [WEBHOOK, GROUP, SNAPSHOT, GROUP_CONTENT, CONTENT, GROUP_CLASS, CLASS, PVC, PV, STORAGE_CLASS, NODE, LEASE];
        let release = json!({"metadata": {"finalizers": null}});
        for kind in [SCHEDULE, CLUSTER_SCHEDULE].into_iter().chain(kinds) {
            let sweep = async || {
                let mut objects = match self.api.try_list(kind, "").await {
                    // Schedules are optional, and older CRDs do not serve this version of the group API.
                    Err(error) if error.code == 404 => return Ok(()),
                    list => list?.0,
                };
                objects.retain(|object| {
                    kind != LEASE
                        || [names::CONTROLLER_LEASE, names::SCHEDULER_LEASE].contains(&object.name())
                        || object.name().starts_with(names::DRIVER_LEASE_PREFIX)
                });
                for object in &objects {
                    let handle = self.api.handle(object);
                    handle.try_delete().await?;
                    // Fails if it is gone already. Any other failure shows in the next sweep.
                    let _ = self.api.request(Method::PATCH, &handle.path, Some(&release)).await;
                }
                if objects.is_empty() { Ok(()) } else { Err(anyhow!("a {} will not go", kind.name)) }
            };
            within(patience(), sweep).await?;
        }
        Ok(())
    }
}
