//! The system under test, as real processes under their own service accounts.

mod mode;
pub mod scheduler;
mod server;

use std::path::{Path, PathBuf};

use anyhow::Result;
pub use mode::Mode;
pub use server::{Metrics, Sample, Server};

use crate::cluster::{Account, Cluster};
use crate::driver::{Driver, Profile};
use crate::names::{CONTROLLER_LEASE_NAMESPACE, DRIVER_LEASE_NAMESPACE};
use crate::process::{Process, free_port};

/// Dropping it kills its processes.
pub struct Deployment {
    /// One per replica.
    pub controllers: Vec<Server>,
    /// One per driver and replica, driver by driver. Direct mode has none.
    pub sidecars: Vec<Server>,
}

/// With no further calls: one replica, no leader election, and every flag at its default.
#[derive(Clone)]
pub struct Builder<'a> {
    cluster: &'a Cluster,
    mode: Mode,
    drivers: Vec<Driver>,
    replicas: usize,
    leader_election: bool,
    groups: Option<bool>,
    unthrottled: bool,
    url: String,
    logs: PathBuf,
    flags: Vec<String>,
    controller_flags: Vec<String>,
    sidecar_flags: Vec<String>,
    env: Vec<(String, String)>,
    controller_account: Option<Account>,
    sidecar_account: Option<Account>,
}

impl Deployment {
    pub fn builder<'a>(cluster: &'a Cluster, mode: Mode, drivers: &[&Driver]) -> Builder<'a> {
        Builder {
            cluster,
            mode,
            drivers: drivers.iter().copied().cloned().collect(),
            replicas: 1,
            leader_election: false,
            groups: None,
            unthrottled: false,
            url: cluster.url(),
            logs: cluster.logs.clone(),
            flags: Vec::new(),
            controller_flags: Vec::new(),
            sidecar_flags: Vec::new(),
            env: Vec::new(),
            controller_account: None,
            sidecar_account: None,
        }
    }

    pub fn controller(&self) -> &Server {
        &self.controllers[0]
    }

    /// The first process that calls the first driver: its sidecar, or in direct mode the controller.
    pub fn sidecar(&self) -> &Server {
        self.sidecars.first().unwrap_or_else(|| self.controller())
    }

    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        self.controllers.iter().chain(&self.sidecars)
    }

    pub fn kill(&self) {
        self.servers().for_each(|server| server.kill());
    }

    pub async fn terminate(&self) {
        futures::future::join_all(self.servers().map(|server| server.terminate())).await;
    }

    /// Kills those that run, starts them all, and waits until they are ready.
    pub async fn restart(&self) -> Result<()> {
        self.servers().try_for_each(|server| server.start())?;
        for server in self.servers() {
            server.ready().await?;
        }
        Ok(())
    }

    pub fn log_tail(&self) -> String {
        self.servers().map(|server| server.log_tail()).collect()
    }
}

impl Builder<'_> {
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    pub fn drivers(self, drivers: &[&Driver]) -> Self {
        Self { drivers: drivers.iter().copied().cloned().collect(), ..self }
    }

    /// So many of each process, with leader election.
    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas, ..self }.leader_election()
    }

    pub fn leader_election(self) -> Self {
        Self { leader_election: true, ..self }
    }

    /// Leader election with a lease of so many seconds, of which a leader may fail to renew for four fifths.
    pub fn lease_seconds(self, seconds: u64) -> Self {
        self.leader_election().flags(&[
            &format!("--leader-election-lease-duration={seconds}s"),
            &format!("--leader-election-renew-deadline={}ms", seconds * 800),
            &format!("--leader-election-retry-period={}ms", (seconds * 100).min(1000)),
        ])
    }

    /// Sets the group gate, except in a sidecar for a Longhorn without groups, which is not given it.
    pub fn groups(self, groups: bool) -> Self {
        Self { groups: Some(groups), ..self }
    }

    /// Lifts the rate limit of upstream's processes, which is 5 requests a second. Ours have none.
    pub fn unthrottled(self) -> Self {
        Self { unthrottled: true, ..self }
    }

    /// Reaches the API server through another URL, such as a proxy's.
    pub fn url(self, url: &str) -> Self {
        Self { url: url.into(), ..self }
    }

    pub fn logs(self, folder: &Path) -> Self {
        Self { logs: folder.into(), ..self }
    }

    /// Flags for every process. The last of a repeated flag counts.
    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(ToString::to_string));
        self
    }

    pub fn controller_flags(mut self, flags: &[&str]) -> Self {
        self.controller_flags.extend(flags.iter().map(ToString::to_string));
        self
    }

    /// Flags for the sidecars, or in direct mode for the controller.
    pub fn sidecar_flags(mut self, flags: &[&str]) -> Self {
        self.sidecar_flags.extend(flags.iter().map(ToString::to_string));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn controller_account(self, account: Account) -> Self {
        Self { controller_account: Some(account), ..self }
    }

    pub fn sidecar_account(self, account: Account) -> Self {
        Self { sidecar_account: Some(account), ..self }
    }

    /// Starts every process, and waits until they are ready.
    pub async fn start(self) -> Result<Deployment> {
        let deployment = self.build().await?;
        deployment.restart().await?;
        Ok(deployment)
    }

    /// Every process, not yet started.
    pub async fn build(self) -> Result<Deployment> {
        let mut deployment = Deployment { controllers: Vec::new(), sidecars: Vec::new() };
        for _ in 0..self.replicas {
            deployment.controllers.push(self.controller().await?);
        }
        for driver in self.drivers.iter().filter(|_| self.mode != Mode::Direct) {
            for _ in 0..self.replicas {
                deployment.sidecars.push(self.sidecar(driver).await?);
            }
        }
        Ok(deployment)
    }

    /// One controller, not yet started.
    pub async fn controller(&self) -> Result<Server> {
        let mut flags = self.common_flags(CONTROLLER_LEASE_NAMESPACE, self.groups);
        let mut account = Account::Controller;
        if self.mode == Mode::Direct {
            account = Account::Direct;
            flags.extend(self.drivers.iter().map(address));
            flags.extend(self.leader_election.then(|| format!("--csi-lease-namespace={DRIVER_LEASE_NAMESPACE}")));
            flags.extend_from_slice(&self.sidecar_flags);
        }
        flags.extend_from_slice(&self.controller_flags);
        let account = self.controller_account.unwrap_or(account);
        self.server(self.mode.has_our_controller(), "snapshot-controller", account, flags).await
    }

    /// One sidecar, not yet started.
    pub async fn sidecar(&self, driver: &Driver) -> Result<Server> {
        let longhorn = driver.profile() == Profile::Longhorn && !driver.serves_groups();
        let mut flags = self.common_flags(DRIVER_LEASE_NAMESPACE, self.groups.filter(|_| !longhorn));
        flags.push(address(driver));
        flags.extend_from_slice(&self.sidecar_flags);
        let account = self.sidecar_account.unwrap_or(if longhorn { Account::Longhorn } else { Account::Sidecar });
        self.server(self.mode.has_our_sidecar(), "csi-snapshotter", account, flags).await
    }

    fn common_flags(&self, lease_namespace: &str, groups: Option<bool>) -> Vec<String> {
        let mut flags = Vec::from_iter(groups.map(|on| format!("--feature-gates=CSIVolumeGroupSnapshot={on}")));
        if self.leader_election {
            flags.extend(["--leader-election".into(), format!("--leader-election-namespace={lease_namespace}")]);
        }
        flags.extend_from_slice(&self.flags);
        flags
    }

    async fn server(&self, is_ours: bool, name: &str, account: Account, flags: Vec<String>) -> Result<Server> {
        let port = free_port();
        let kubeconfig = self.cluster.kubeconfig(account, &self.url).await?;
        let mut wiring =
            vec![format!("--kubeconfig={}", kubeconfig.display()), format!("--http-endpoint=127.0.0.1:{port}")];
        if self.unthrottled && !is_ours {
            wiring.extend(["--kube-api-qps=5000".into(), "--kube-api-burst=5000".into()]);
        }
        let log = self.logs.join(format!("{}-{name}-{port}.log", if is_ours { "our" } else { "upstream" }));
        let process = Process::new(mode::binary(is_ours, name)?, wiring.into_iter().chain(flags), log);
        let process = self.env.iter().fold(process, |process, (name, value)| process.env(name, value));
        Ok(Server { process, port, is_ours })
    }
}

fn address(driver: &Driver) -> String {
    format!("--csi-address={}", driver.socket().display())
}
