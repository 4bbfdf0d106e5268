//! Each half follows its own lease: the controller's, and one for each driver while that is connected.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::sync::watch;

use super::Tasks;
use crate::csi::{Closed, Driver};
use crate::engine::Handle;
use crate::executor::{self, Executor};
use crate::metrics::Metrics;
use crate::options::{Options, Socket};
use connection::{Candidate, Config, Lease, LeaseGuard};
use snapshot_core::api::{Text, names};
use snapshot_core::plan::WRITE_TIMEOUT;
use snapshot_core::state::Role;

const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Roles {
    pub config: Config,
    pub client_options: connection::Options,
    pub engine: Handle,
    /// None without leader election.
    pub candidate: Option<Candidate>,
    pub metrics: Arc<Metrics>,
    pub stopping: watch::Receiver<bool>,
    /// The drivers that some socket leads to.
    pub served: Arc<Mutex<HashSet<Text>>>,
}

impl Roles {
    /// Each task ends with an error if it loses its lease, and without one when told to stop.
    pub fn spawn(self, options: &Options, tasks: &mut Tasks) {
        if let Some(drivers) = &options.drivers {
            for socket in &drivers.sockets {
                tasks.spawn(self.clone().serve(socket.clone(), drivers.timeout, options.groups));
            }
        }
        if options.controller.is_some() {
            let namespace = options.election.as_ref().map(|election| election.namespace.clone());
            tasks.spawn(async move { self.act(None, namespace, WRITE_TIMEOUT, self.stopped()).await.map(drop) });
        }
    }

    async fn serve(self, socket: Socket, timeout: Duration, groups: bool) -> Result<()> {
        let address = socket.path.display().to_string();
        let mut doubt = WRITE_TIMEOUT;
        loop {
            self.metrics.set_reachable(&address, false);
            let (driver, closed) = tokio::select! {
                biased;
                () = self.stopped() => return Ok(()),
                connected = self.connect(&socket, timeout, groups) => connected,
            };
            self.metrics.set_reachable(&address, true);
            let name = driver.name.clone();
            self.engine.set_connected(name.clone(), true).await;
            let lost_or_stopped = async {
                tokio::select! {
                    _ = closed => {
                        self.metrics.set_reachable(&address, false);
                        tracing::warn!(driver = %name, address, "lost the connection to the driver; reconnecting");
                    }
                    () = self.stopped() => {}
                }
            };
            doubt = self.act(Some(driver), socket.lease_namespace.clone(), doubt, lost_or_stopped).await?;
            self.engine.set_connected(name.clone(), false).await;
            self.served.lock().unwrap_or_else(PoisonError::into_inner).remove(&name);
        }
    }

    /// Tries until the driver is there and ready.
    async fn connect(&self, socket: &Socket, timeout: Duration, groups: bool) -> (Driver, Closed) {
        let (address, mut last_error) = (socket.path.display(), String::new());
        loop {
            let attempt = async {
                let (driver, closed) = Driver::connect(&socket.path, timeout, self.metrics.clone()).await?;
                if groups && !driver.takes_groups().await {
                    tracing::info!(driver = %driver.name, "this driver does not offer group snapshots");
                }
                let is_new = self.served.lock().unwrap_or_else(PoisonError::into_inner).insert(driver.name.clone());
                ensure!(is_new, "another --csi-address already leads to driver {}", driver.name);
                Ok((driver, closed))
            };
            match attempt.await {
                Ok((driver, closed)) => {
                    tracing::info!(driver = %driver.name, %address, "connected to the driver");
                    return (driver, closed);
                }
                Err(error) if format!("{error:#}") == last_error => {}
                Err(error) => {
                    last_error = format!("{error:#}");
                    tracing::warn!(%address, error = last_error, "waiting for the CSI driver; check that it runs and serves this socket");
                }
            }
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }

    /// Acts for one half until `end`, under its lease if there is an election. Without one, `doubt` is for how long
    /// earlier writes can still land. Returns the same for the next to act.
    async fn act(
        &self,
        driver: Option<Driver>,
        namespace: Option<String>,
        doubt: Duration,
        end: impl Future<Output = ()>,
    ) -> Result<Duration> {
        let role = executor::role(driver.as_ref());
        let executor =
            |guard| Executor::new(&self.config, connection::Options { guard, ..self.client_options.clone() }, driver);
        let Some((candidate, namespace)) = self.candidate.clone().zip(namespace) else {
            self.engine.lead(executor(LeaseGuard::default()), doubt).await;
            end.await;
            return Ok(self.engine.resign(role).await);
        };
        let name = match &role {
            Role::Controller => names::CONTROLLER_LEASE.into(),
            Role::Driver(driver) => names::driver_lease(driver),
        };
        let mut lease = Lease::new(candidate, namespace, name, role.component());
        tokio::pin!(end);
        let acquired = tokio::select! {
            acquired = lease.acquire() => Some(acquired),
            () = &mut end => None,
        };
        let mut doubt = WRITE_TIMEOUT;
        if let Some((guard, inherited)) = acquired {
            let leadership = async {
                self.engine.lead(executor(guard), inherited).await;
                end.await;
                self.engine.resign(role).await
            };
            doubt = tokio::select! {
                doubt = leadership => doubt,
                lost = lease.keep() => return Err(lost),
            };
        }
        // Even a standby may hold it, if it was stopped in the middle of taking it.
        lease.release(doubt).await;
        Ok(doubt)
    }

    async fn stopped(&self) {
        self.stopping.clone().wait_for(|stop| *stop).await.ok();
    }
}
