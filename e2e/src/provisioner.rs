//! Makes, restores and deletes the test drivers' volumes, with the checks that external-provisioner makes.
//!
//! The scenarios about restores run with this imitation and with the real one, which keeps the two in agreement.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::api::{Api, Fields, Handle, Kind, kind};
use crate::cluster::Cluster;
use crate::driver::Driver;
use crate::names::{ALLOW_MODE_CHANGE, PROVISIONER_FINALIZER};
use crate::paths;
use crate::process::Process;

const RETRY: Duration = Duration::from_millis(250);
/// The real one's default is five minutes.
const SWEEP: Duration = Duration::from_secs(5);
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

/// Serves the PVCs whose storage class names one of its drivers, until it is dropped.
/// Why a PVC has to wait is a `ProvisioningFailed` event on it.
pub struct Provisioner {
    _tasks: JoinSet<()>,
    _process: Option<Process>,
}

struct Worker {
    api: Api,
    drivers: Vec<Driver>,
    /// The snapshots, by path, that may have our finalizer.
    protected: Mutex<HashMap<String, Handle>>,
}

impl Provisioner {
    /// Also makes a storage class for each driver, under the driver's name.
    pub async fn start(api: &Api, drivers: &[&Driver]) -> Result<Self> {
        for driver in drivers {
            let class = json!({
                "apiVersion": "storage.k8s.io/v1",
                "kind": "StorageClass",
                "metadata": {"name": driver.name()},
                "provisioner": driver.name(),
            });
            api.apply(&class).await?;
            driver.install().await?;
        }
        let drivers = drivers.iter().copied().cloned().collect();
        let worker = Arc::new(Worker { api: api.clone(), drivers, protected: Mutex::default() });
        let mut tasks = JoinSet::new();
        // The binder asks for a volume only once it has found no free one.
        let is_unserved = |pvc: &Value| {
            pvc.text("/spec/volumeName").is_empty()
                && pvc.annotation("volume.kubernetes.io/storage-provisioner").is_some()
        };
        tasks.spawn(worker.clone().each(kind::PVC, is_unserved, Worker::serve));
        let is_due =
            |pv: &Value| pv["status"]["phase"] == "Released" && pv["spec"]["persistentVolumeReclaimPolicy"] == "Delete";
        tasks.spawn(worker.clone().each(kind::PV, is_due, Worker::reclaim));
        tasks.spawn(worker.sweep());
        Ok(Self { _tasks: tasks, _process: None })
    }

    /// The real one, from `PEER`, for a driver that has its storage class.
    pub fn real(cluster: &Cluster, driver: &Driver, logs: &Path) -> Result<Self> {
        let flags = [
            format!("--kubeconfig={}", cluster.admin_kubeconfig().display()),
            format!("--csi-address={}", driver.socket().display()),
            format!("--retry-interval-start={RETRY:?}"),
            format!("--snapshot-orphan-sweep-interval={SWEEP:?}"),
            "--timeout=5m".into(),
            "--kube-api-qps=500".into(),
        ];
        let program = paths::real_provisioner().context("PEER has no csi-provisioner")?;
        let process = Process::new(program, flags, logs.join("csi-provisioner.log"));
        process.start()?;
        Ok(Self { _tasks: JoinSet::new(), _process: Some(process) })
    }
}

impl Worker {
    /// Runs `work` once for each object of `kind` that is ever `due`.
    async fn each<F>(self: Arc<Self>, kind: Kind, due: fn(&Value) -> bool, work: fn(Arc<Self>, Value) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (mut begun, mut tasks) = (HashSet::new(), JoinSet::new());
        let mut consider = |object: Value| {
            if due(&object) && begun.insert(object.uid().to_owned()) {
                tasks.spawn(work(self.clone(), object));
            }
            while tasks.try_join_next().is_some() {}
        };
        loop {
            if let Ok((objects, version)) = self.api.try_list(kind, "").await {
                objects.into_iter().for_each(&mut consider);
                if let Ok(mut watch) = self.api.watch(kind, "", &version).await {
                    while let Some((_, object)) = watch.next().await {
                        consider(object);
                    }
                }
            }
            sleep(RETRY).await;
        }
    }

    async fn serve(self: Arc<Self>, first: Value) {
        let (handle, mut pvc, mut reported) = (self.api.handle(&first), first, String::new());
        while let Err(error) = self.provision(&pvc).await {
            let message = format!("{error:#}");
            if message != reported {
                self.report(&pvc, &message).await;
                reported = message;
            }
            sleep(RETRY).await;
            match handle.try_get().await {
                Ok(Some(now)) if now.uid() == pvc.uid() && now.text("/spec/volumeName").is_empty() => pvc = now,
                Ok(_) => break,
                Err(_) => {}
            }
        }
    }

    async fn provision(&self, pvc: &Value) -> Result<()> {
        let class_name = pvc.text("/spec/storageClassName");
        if class_name.is_empty() || pvc.is_terminating() {
            return Ok(());
        }
        let class = self.read(&self.api.object(kind::STORAGE_CLASS, "", class_name)).await?;
        let Some(driver) = self.driver(class.text("/provisioner")) else { return Ok(()) };
        if class["volumeBindingMode"] == "WaitForFirstConsumer" {
            pvc.annotation("volume.kubernetes.io/selected-node").context("no pod uses the claim yet")?;
        }
        let terms = crate::class_terms::volume_spec(&self.api, &class, pvc).await?;
        let volume = format!("pvc-{}", pvc.uid());
        let size = bytes(pvc.text("/spec/resources/requests/storage"))?;
        if pvc["spec"]["dataSource"]["kind"] == "VolumeSnapshot" {
            self.restore(pvc, driver, &volume, size).await?;
        } else {
            driver.add_volume(&volume, size);
            driver.publish().await?;
        }
        let pv = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": volume, "annotations": {PROVISIONED_BY: driver.name()}},
            "spec": {
                "csi": {"driver": driver.name(), "volumeHandle": volume},
                "claimRef": {"namespace": pvc.namespace(), "name": pvc.name(), "uid": pvc.uid()},
                "capacity": pvc["spec"]["resources"]["requests"],
                "accessModes": pvc["spec"]["accessModes"],
                "volumeMode": pvc["spec"]["volumeMode"],
                "storageClassName": class_name,
                "persistentVolumeReclaimPolicy": class["reclaimPolicy"],
            },
        });
        match self.api.try_create(&crate::api::merged(pv, json!({"spec": terms}))).await {
            Err(error) if error.code != 409 => Err(error.into()),
            _ => Ok(()),
        }
    }

    async fn restore(&self, pvc: &Value, driver: &Driver, volume: &str, size: i64) -> Result<()> {
        let source = self.api.object(kind::SNAPSHOT, pvc.namespace(), pvc.text("/spec/dataSource/name"));
        let snapshot = self.read(&source).await?;
        let held = snapshot.has_finalizer(PROVISIONER_FINALIZER);
        ensure!(held || !snapshot.is_terminating(), "snapshot {} is being deleted", source.name);
        let content_name = snapshot.text("/status/boundVolumeSnapshotContentName");
        ensure!(!content_name.is_empty() && snapshot.is_ready(), "snapshot {} is not ready", source.name);

        let content = self.read(&self.api.object(kind::CONTENT, "", content_name)).await?;
        let names_back = ["uid", "namespace", "name"]
            .iter()
            .all(|field| content["spec"]["volumeSnapshotRef"][field] == snapshot["metadata"][field]);
        ensure!(names_back, "content {content_name} is bound to another snapshot");
        ensure!(content["spec"]["driver"] == driver.name(), "content {content_name} belongs to another driver");
        let id = content.text("/status/snapshotHandle");
        ensure!(!id.is_empty(), "content {content_name} has no handle");
        if let Some(least) = snapshot["status"]["restoreSize"].as_str() {
            ensure!(size >= bytes(least)?, "the claim is smaller than the snapshot's {least}");
        }
        let mode = &content["spec"]["sourceVolumeMode"];
        ensure!(
            mode.is_null()
                || *mode == pvc["spec"]["volumeMode"]
                || content.annotation(ALLOW_MODE_CHANGE) == Some("true"),
            "the claim changes the volume mode, which content {content_name} does not allow"
        );

        // All restores of a snapshot share one finalizer. The first to succeed takes it off, and a failure leaves it.
        self.protected.lock().unwrap().insert(source.path.clone(), source.clone());
        if !held {
            source.try_set_finalizer(PROVISIONER_FINALIZER, true).await?;
        }
        // As Go's gRPC client words it.
        let restored = driver.restore(id, volume, size).await;
        restored
            .map_err(|status| anyhow::anyhow!("rpc error: code = {:?} desc = {}", status.code(), status.message()))?;
        let _ = source.try_set_finalizer(PROVISIONER_FINALIZER, false).await;
        Ok(())
    }

    /// Takes the finalizer off snapshots that no Pending claim names.
    async fn sweep(self: Arc<Self>) {
        loop {
            sleep(SWEEP).await;
            let protected = self.protected.lock().unwrap().clone();
            for (path, snapshot) in protected {
                let Ok((claims, _)) = self.api.try_list(kind::PVC, &snapshot.namespace).await else { continue };
                let restores = |claim: &Value| {
                    claim["status"]["phase"] == "Pending" && claim["spec"]["dataSource"]["name"] == snapshot.name
                };
                if claims.iter().any(restores) {
                    continue;
                }
                self.protected.lock().unwrap().remove(&path);
                if snapshot.try_set_finalizer(PROVISIONER_FINALIZER, false).await.is_err_and(|error| error.code != 404)
                {
                    self.protected.lock().unwrap().insert(path, snapshot);
                }
            }
        }
    }

    async fn reclaim(self: Arc<Self>, pv: Value) {
        let driver = pv.annotation(PROVISIONED_BY).and_then(|name| self.driver(name));
        if let Some(driver) = driver {
            driver.remove_volume(pv.text("/spec/csi/volumeHandle"));
            while driver.publish().await.is_err() || self.api.handle(&pv).try_delete().await.is_err() {
                sleep(RETRY).await;
            }
        }
    }

    async fn report(&self, pvc: &Value, message: &str) {
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"namespace": pvc.namespace(), "name": format!("{}.{:x}", pvc.name(), fastrand::u64(..))},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": kind::PVC.name,
                "namespace": pvc.namespace(),
                "name": pvc.name(),
                "uid": pvc.uid(),
            },
            "type": "Warning",
            "reason": "ProvisioningFailed",
            "message": message,
        });
        let _ = self.api.try_create(&event).await;
    }

    async fn read(&self, object: &Handle) -> Result<Value> {
        object.try_get().await?.with_context(|| format!("{} does not exist", object.path))
    }

    fn driver(&self, name: &str) -> Option<&Driver> {
        self.drivers.iter().find(|driver| driver.name() == name)
    }
}

/// A whole-numbered Kubernetes quantity, in bytes.
fn bytes(quantity: &str) -> Result<i64> {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let suffix = &quantity[number.len()..];
    let base: i64 = if suffix.ends_with('i') { 1024 } else { 1000 };
    let power =
        ["", "K", "M", "G", "T", "P"].iter().position(|unit| unit.eq_ignore_ascii_case(suffix.trim_end_matches('i')));
    let bytes = power.and_then(|power| number.parse::<i64>().ok()?.checked_mul(base.pow(power as u32)));
    bytes.with_context(|| format!("cannot read the size {quantity:?}"))
}
