//! A scenario's namespace, and the volumes, pods and snapshots in it.

use std::sync::Arc;

use e2e::api::merged;
use e2e::node::pod_spec;
use e2e::sandbox::manifest;

use crate::cluster::Cluster;
use crate::longhorn::Longhorn;
use crate::runner::*;

/// Replaces the file with new random bytes, and prints their checksum once they are on the volume.
const WRITE: &str = "dd if=/dev/urandom of=/data/file bs=1M count=8 conv=fsync 2>/dev/null; sync; sha256sum /data/file";
pub const READ: &str = "sha256sum /data/file";

#[derive(Clone)]
pub struct Test {
    pub cluster: Arc<Cluster>,
    pub namespace: String,
    /// The class of its snapshots.
    pub class: String,
}

impl Test {
    pub async fn new(cluster: Arc<Cluster>, class: String) -> Result<Self> {
        let fresh = json!({"metadata": {"name": null, "generateName": "snapshot-test-"}});
        let namespace = cluster.create(kind::NAMESPACE, merged(manifest(kind::NAMESPACE, "", ""), fresh)).await?;
        Ok(Self { cluster, namespace: namespace.name().into(), class })
    }

    /// The backend, if we know how to read it.
    pub fn longhorn(&self) -> Option<Longhorn<'_>> {
        Longhorn::behind(&self.cluster)
    }

    pub async fn create(&self, kind: Kind, name: &str, fields: Value) -> Result<Value> {
        self.cluster.create(kind, merged(manifest(kind, &self.namespace, name), fields)).await
    }

    pub async fn list(&self, kind: Kind) -> Result<Vec<Value>> {
        self.cluster.list(kind, &self.namespace, "").await
    }

    pub async fn delete(&self, kind: Kind, name: &str) -> Result<()> {
        self.cluster.delete(kind, &self.namespace, name).await
    }

    pub async fn until(&self, kind: Kind, name: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(&format!("{} {name} {what}", kind.name), async || {
            let object = self.cluster.get(kind, &self.namespace, name).await?;
            ensure!(holds(&object), "its status is {}", object["status"]);
            Ok(object)
        })
        .await
    }

    pub async fn gone(&self, kind: Kind, name: &str) -> Result<()> {
        eventually(&format!("{} {name} to be gone", kind.name), async || {
            let object = self.cluster.find(kind, &self.namespace, name).await?;
            object.map_or(Ok(()), |object| Err(anyhow!("it has the finalizers {:?}", object.finalizers())))
        })
        .await
    }

    /// `kubectl volumesnapshot ARGS -- COMMAND`, and what it printed.
    pub async fn plugin(&self, args: &[&str], command: &[&str]) -> Result<String> {
        let mut kubectl = self.cluster.kubectl(&[&["volumesnapshot"], args].concat());
        kubectl.args(["--namespace", &self.namespace]);
        if !command.is_empty() {
            kubectl.arg("--").args(command);
        }
        let output = kubectl.output().await?;
        let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        ensure!(output.status.success(), "kubectl volumesnapshot {} failed:\n{stdout}{stderr}", args.join(" "));
        Ok(stdout.into())
    }

    pub fn claim_spec(&self) -> Value {
        json!({
            "storageClassName": self.cluster.storage_class.name(),
            "accessModes": ["ReadWriteOnce"],
            "volumeMode": "Filesystem",
            "resources": {"requests": {"storage": self.cluster.volume_size}},
        })
    }

    pub async fn claim(&self, name: &str) -> Result<()> {
        self.create(kind::PVC, name, json!({"spec": self.claim_spec()})).await.map(drop)
    }

    /// Makes a PVC from a ready snapshot, and returns its volume's handle as soon as it is bound.
    pub async fn restore(&self, name: &str, snapshot: &Value) -> Result<String> {
        let size = snapshot["status"]["restoreSize"].as_str().filter(|size| *size != "0");
        let source = json!({
            "dataSource": {"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": snapshot.name()},
            "resources": {"requests": {"storage": size.unwrap_or(&self.cluster.volume_size)}},
        });
        self.create(kind::PVC, name, json!({"spec": merged(self.claim_spec(), source)})).await?;
        if self.cluster.storage_class["volumeBindingMode"] == "WaitForFirstConsumer" {
            self.pod(name, "true").await?;
        }
        self.volume(name).await
    }

    /// Waits until the PVC is bound, and returns its volume's handle.
    pub async fn volume(&self, claim: &str) -> Result<String> {
        let claim = self.until(kind::PVC, claim, "to be bound", |claim| claim["status"]["phase"] == "Bound").await?;
        let volume = self.cluster.get(kind::PV, "", claim.text("/spec/volumeName")).await?;
        Ok(volume.text("/spec/csi/volumeHandle").into())
    }

    /// Takes a snapshot, and waits until it is ready.
    pub async fn snapshot(&self, name: &str, claim: &str) -> Result<Value> {
        let spec = json!({"source": {"persistentVolumeClaimName": claim}, "volumeSnapshotClassName": self.class});
        self.create(kind::SNAPSHOT, name, json!({"spec": spec})).await?;
        self.until(kind::SNAPSHOT, name, "to be ready", Value::is_ready).await
    }

    /// Of a pod with the PVC at `/data`. It meets the restricted Pod Security level.
    pub fn pod_manifest(&self, claim: &str, script: &str) -> Value {
        let mut spec = pod_spec(script);
        spec["restartPolicy"] = "Never".into();
        spec["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]);
        spec["securityContext"] = json!({
            "runAsNonRoot": true, "runAsUser": 65534, "fsGroup": 65534, "seccompProfile": {"type": "RuntimeDefault"},
        });
        spec["containers"][0]["image"] = self.cluster.image.as_str().into();
        spec["containers"][0]["securityContext"] =
            json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
        json!({"spec": spec})
    }

    pub async fn start(&self, name: &str, pod: Value) -> Result<()> {
        // No pod is admitted before it exists.
        self.until(kind::SERVICE_ACCOUNT, "default", "to exist", |_| true).await?;
        self.create(kind::POD, name, pod).await.map(drop)
    }

    /// Starts a pod with the PVC at `/data`, and returns its name.
    async fn pod(&self, claim: &str, script: &str) -> Result<String> {
        let name = format!("{claim}-{:x}", fastrand::u32(..));
        self.start(&name, self.pod_manifest(claim, script)).await?;
        Ok(name)
    }

    pub async fn log(&self, pod: &str) -> Result<String> {
        self.cluster.text(&format!("{}/{pod}/log", kind::POD.path(&self.namespace))).await
    }

    /// Runs `script` in a new pod, removes the pod, and returns what it printed.
    async fn run_on(&self, claim: &str, script: &str) -> Result<String> {
        let pod = self.pod(claim, script).await?;
        let has_ended = |pod: &Value| matches!(pod.text("/status/phase"), "Succeeded" | "Failed");
        let ended = self.until(kind::POD, &pod, "to end", has_ended).await?;
        let log = eventually("the pod's log", async || self.log(&pod).await).await?;
        ensure!(ended["status"]["phase"] == "Succeeded", "`{script}` failed on PVC {claim}: {log}");
        self.delete(kind::POD, &pod).await?;
        self.gone(kind::POD, &pod).await?;
        Ok(log)
    }

    /// Writes new bytes to the PVC, and returns their checksum.
    pub async fn write(&self, claim: &str) -> Result<String> {
        checksum(self.run_on(claim, WRITE).await?)
    }

    /// The same, from a pod that goes on running, as a workload does.
    pub async fn write_and_stay(&self, claim: &str) -> Result<String> {
        let pod = self.pod(claim, &format!("{WRITE}; trap exit TERM; sleep 86400 & wait")).await?;
        self.until(kind::POD, &pod, "to start", |pod| pod["status"]["phase"] != "Pending").await?;
        eventually("the pod to write", async || checksum(self.log(&pod).await?)).await
    }

    /// What `script` prints on the PVC, once that has its data.
    pub async fn read(&self, claim: &str, script: &str) -> Result<String> {
        // Of a copy that failed, a pod would only show that it cannot attach.
        if let Some(longhorn) = self.longhorn() {
            longhorn.copied(&self.volume(claim).await?).await.with_context(|| format!("PVC {claim}"))?;
        }
        self.run_on(claim, script).await
    }

    /// Fails unless a pod reads the bytes with this checksum from the PVC.
    pub async fn holds(&self, claim: &str, written: &str) -> Result<()> {
        let read = self.read(claim, READ).await?;
        ensure!(read == written, "PVC {claim} holds other bytes: wrote {written:?}, read {read:?}");
        Ok(())
    }

    /// The names of the cluster-wide objects that point to this namespace.
    async fn ours(&self, kind: Kind, reference: &str) -> Result<Vec<String>> {
        let all = self.cluster.list(kind, "", "").await?;
        let ours = all.iter().filter(|object| object["spec"][reference]["namespace"] == self.namespace);
        Ok(ours.map(|object| object.name().into()).collect())
    }

    /// Waits until no snapshot or content is left, the backend has none of this volume, and there are just so many
    /// PVCs and PVs.
    pub async fn nothing_left(&self, volume: &str, claims: usize) -> Result<()> {
        eventually("nothing to be left", async || {
            let names =
                async |kind| anyhow::Ok(Vec::from_iter(self.list(kind).await?.iter().map(|o| o.name().to_owned())));
            let left = [names(kind::SNAPSHOT).await?, self.ours(kind::CONTENT, "volumeSnapshotRef").await?].concat();
            ensure!(left.is_empty(), "there are the snapshots or contents {left:?}");
            for left in [names(kind::PVC).await?, self.ours(kind::PV, "claimRef").await?] {
                ensure!(left.len() == claims, "there should be {claims} volumes, but there are {left:?}");
            }
            Ok(())
        })
        .await?;
        match self.longhorn() {
            Some(longhorn) => longhorn.has_nothing_of(volume).await,
            None => Ok(()),
        }
    }

    /// Deletes the namespace, and waits until its volumes and contents have gone with it.
    pub async fn remove(&self) -> Result<()> {
        let (cluster, name) = (&self.cluster, &self.namespace);
        eventually(&format!("namespace {name} to take its deletion"), async || {
            cluster.delete(kind::NAMESPACE, "", name).await
        })
        .await?;
        eventually(&format!("namespace {name} to be gone"), async || {
            if let Some(namespace) = cluster.find(kind::NAMESPACE, "", name).await? {
                return Err(anyhow!("its status is {}", namespace["status"]));
            }
            let left = [self.ours(kind::PV, "claimRef").await?, self.ours(kind::CONTENT, "volumeSnapshotRef").await?];
            ensure!(left.iter().all(Vec::is_empty), "it left the PVs and contents {left:?}");
            Ok(())
        })
        .await
    }
}

fn checksum(log: String) -> Result<String> {
    ensure!(log.ends_with("  /data/file\n"), "the pod printed no checksum, but {log:?}");
    Ok(log)
}
