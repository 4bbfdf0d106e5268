//! A fresh control plane with its driver and stock, on which the contenders take turns.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::Result;
use futures::{StreamExt, stream};

use super::observer::Observer;
use super::seed::seed;
use super::usage::Usage;
use e2e::cluster::{Options, Tuning};
use e2e::prelude::*;

/// A new leader is wary of contents that are younger than a write's timeout, which a cluster's stock is not.
const SETTLED_AGE: Duration = Duration::from_secs(36);

pub struct Site {
    pub observer: Observer,
    pub sandbox: Sandbox,
    pub claims: Vec<Handle>,
    /// A PVC in another namespace.
    pub neighbour: Handle,
    names: AtomicUsize,
    pub cluster: Cluster,
}

impl Site {
    pub async fn start(name: &str, claims: usize, snapshots: usize) -> Result<Self> {
        Self::start_with(name, claims, snapshots, false).await
    }

    /// With or without the group CRDs.
    pub async fn start_with(name: &str, claims: usize, snapshots: usize, groups: bool) -> Result<Self> {
        eprintln!("{name}: starting a control plane; PVCs: {claims}, settled snapshots: {snapshots}");
        let options = Options { groups, tuning: Tuning::Production, ..Options::default() };
        let cluster = Cluster::start(&format!("bench-{name}"), options).await?;
        let driver = Driver::start(&cluster, Driver::NAME, Profile::Full)?;
        let provisioner = Provisioner::start(&cluster.api, &[&driver]).await?;
        let neighbour = Sandbox::new(&cluster.api, "neighbour", &driver).await.volume("data").await.pvc;
        let sandbox = Sandbox::new(&cluster.api, "bench", &driver).await;
        let claims = seed(&cluster, &sandbox, claims, snapshots).await?;
        drop(provisioner);
        if snapshots > 1 {
            let age = driver.all_calls().first().map_or(Duration::ZERO, |call| Instant::now() - call.started);
            tokio::time::sleep(SETTLED_AGE.saturating_sub(age)).await;
        }
        let observer = Observer::start(&cluster.api).await?;
        Ok(Self { observer, sandbox, claims, neighbour, names: AtomicUsize::new(0), cluster })
    }

    /// The seconds that the API server and etcd have used.
    pub fn control_plane_cpu(&self) -> Result<f64> {
        Ok(Usage::of([self.cluster.api_server.pid(), self.cluster.etcd.pid()].into_iter())?.cpu)
    }

    /// Waits until the control plane has digested the seed, or the last contender's lists.
    pub async fn rest(&self) {
        eventually("the control plane to be idle", async || {
            let before = self.control_plane_cpu()?;
            tokio::time::sleep(Duration::from_secs(1)).await;
            let cores = self.control_plane_cpu()? - before;
            anyhow::ensure!(cores < 0.2, "it uses {cores:.1} cores");
            Ok(())
        })
        .await
    }

    pub async fn patch_claims(&self, patch: &Value) {
        let patches = stream::iter(&self.claims);
        patches.for_each_concurrent(8, async |claim| drop(claim.patch(patch.clone()).await)).await
    }

    /// The user's one write.
    pub async fn create_snapshot(&self, claim: &Handle) -> Result<Value> {
        let name = format!("timed-{:06}", self.names.fetch_add(1, Ordering::Relaxed));
        let mut snapshot = e2e::sandbox::manifest(kind::SNAPSHOT, &claim.namespace, &name);
        snapshot["spec"] = json!({
            "source": {"persistentVolumeClaimName": claim.name},
            "volumeSnapshotClassName": self.sandbox.class.name,
        });
        Ok(self.cluster.api.try_create(&snapshot).await?)
    }
}
