//! The control planes that scenarios run on. Starting one is dear, so they are shared or used again.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use e2e::cluster::Options;
use e2e::deployment::Builder;
use e2e::prelude::*;

static SPARE: Mutex<Vec<Arc<Cluster>>> = Mutex::new(Vec::new());

/// A control plane with its two drivers and their provisioner.
pub struct Stage {
    pub provisioner: Provisioner,
    pub driver: Driver,
    pub longhorn: Driver,
    pub cluster: Arc<Cluster>,
    pub audit_mark: u64,
}

impl Stage {
    /// On a control plane that another scenario is done with, if there is one.
    pub async fn standard() -> Result<Self> {
        let spare = SPARE.lock().unwrap().pop();
        match spare {
            Some(cluster) => Self::on(cluster).await,
            None => Self::fresh(Options::default()).await,
        }
    }

    pub async fn fresh(options: Options) -> Result<Self> {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let name = format!("control-plane-{}", STARTED.fetch_add(1, SeqCst));
        Self::on(Arc::new(Cluster::start(&name, options).await?)).await
    }

    async fn on(cluster: Arc<Cluster>) -> Result<Self> {
        let driver = Driver::start(&cluster, Driver::NAME, Profile::Full)?;
        let longhorn = Driver::start(&cluster, Driver::LONGHORN, Profile::Longhorn)?;
        let provisioner = Provisioner::start(&cluster.api, &[&driver, &longhorn]).await?;
        Ok(Self { provisioner, driver, longhorn, audit_mark: cluster.audit.mark(), cluster })
    }

    /// The requests that RBAC refused, one a line.
    pub fn denials(&self) -> String {
        self.cluster.audit.denied_since(self.audit_mark).iter().map(|request| format!("denied {request}\n")).collect()
    }

    /// Keeps the control plane for another scenario, if it can be wiped.
    pub async fn recycle(self) {
        let cluster = self.cluster.clone();
        drop(self);
        if cluster.api_server.is_running() && cluster.wipe().await.is_ok() {
            SPARE.lock().unwrap().push(cluster);
        }
    }
}

pub fn stop_spares() {
    SPARE.lock().unwrap().clear();
}

/// The longest back-off stays at its default, so that no retry timer can stand in for a missing watch.
pub fn deployment<'a>(cluster: &'a Cluster, mode: Mode, drivers: &[&Driver]) -> Builder<'a> {
    Deployment::builder(cluster, mode, drivers).unthrottled().flags(&["--v=4", "--retry-interval-start=250ms"])
}
