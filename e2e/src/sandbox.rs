//! A namespace for one test, and the objects that tests make in it.
//!
//! A method that ends in `_with` lays `changes` over the usual object, as a JSON merge patch.

use std::ops::Deref;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::api::{Api, Fields, Handle, Kind, kind, merged};
use crate::driver::{Driver, Profile};
use crate::names::*;

#[derive(Clone)]
pub struct Sandbox {
    pub api: Api,
    pub namespace: String,
    /// The driver of its volumes and classes.
    pub driver: Driver,
    /// The class of its snapshots: policy `Delete`, and `type: snap` on Longhorn.
    pub class: Handle,
}

/// A bound PVC.
#[derive(Clone)]
pub struct Volume {
    pub pvc: Handle,
    /// The CSI volume handle, which is also the PV's name.
    pub handle: String,
    file: PathBuf,
}

impl Sandbox {
    /// Makes the namespace and its class. Volumes need a [`Provisioner`](crate::provisioner::Provisioner).
    pub async fn new(api: &Api, namespace: &str, driver: &Driver) -> Self {
        api.create(manifest(kind::NAMESPACE, "", namespace)).await;
        Self::over(api, namespace, driver).with_class().await
    }

    /// A sandbox that makes nothing yet, for a cluster without CRDs.
    pub fn over(api: &Api, namespace: &str, driver: &Driver) -> Self {
        let class = api.object(kind::CLASS, "", &format!("{namespace}-{}", driver.name()));
        Self { api: api.clone(), namespace: namespace.into(), driver: driver.clone(), class }
    }

    /// The same namespace, with the volumes and the class of another driver.
    pub async fn using(&self, driver: &Driver) -> Self {
        Self::over(&self.api, &self.namespace, driver).with_class().await
    }

    async fn with_class(self) -> Self {
        let parameters = (self.driver.profile() == Profile::Longhorn).then(|| json!({"type": "snap"}));
        self.class_with(self.driver.name(), json!({"parameters": parameters})).await;
        self
    }

    /// A name for a cluster-wide object that no other test uses.
    pub fn global(&self, name: &str) -> String {
        format!("{}-{name}", self.namespace)
    }

    /// A handle on an object in this namespace.
    pub fn object(&self, kind: Kind, name: &str) -> Handle {
        self.api.object(kind, &self.namespace, name)
    }

    pub fn controller_lease(&self) -> Handle {
        self.api.object(kind::LEASE, CONTROLLER_LEASE_NAMESPACE, CONTROLLER_LEASE)
    }

    pub fn driver_lease(&self) -> Handle {
        self.api.object(kind::LEASE, DRIVER_LEASE_NAMESPACE, &self.driver.lease())
    }

    pub fn leases(&self) -> [Handle; 2] {
        [self.controller_lease(), self.driver_lease()]
    }

    pub async fn list(&self, kind: Kind) -> Vec<Value> {
        self.api.list(kind, &self.namespace).await
    }

    /// Makes any object in this namespace.
    pub async fn create(&self, kind: Kind, name: &str, fields: Value) -> Handle {
        self.api.create(merged(manifest(kind, &self.namespace, name), fields)).await
    }

    /// Makes any cluster-wide object, named [`Sandbox::global`].
    pub async fn create_global(&self, kind: Kind, name: &str, fields: Value) -> Handle {
        self.api.create(merged(manifest(kind, "", &self.global(name)), fields)).await
    }

    pub async fn class_with(&self, name: &str, changes: Value) -> Handle {
        let class = json!({"driver": self.driver.name(), "deletionPolicy": "Delete"});
        self.create_global(kind::CLASS, name, merged(class, changes)).await
    }

    /// Makes a PVC of 1Gi and does not wait. With `storageClassName: ""` it stays Pending.
    pub async fn claim_with(&self, name: &str, changes: Value) -> Handle {
        self.api.create(self.claim_manifest(name, changes)).await
    }

    pub fn claim_manifest(&self, name: &str, changes: Value) -> Value {
        let claim = json!({"spec": {
            "storageClassName": self.driver.name(),
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
        }});
        merged(manifest(kind::PVC, &self.namespace, name), merged(claim, changes))
    }

    pub async fn volume(&self, name: &str) -> Volume {
        self.volume_with(name, json!({})).await
    }

    pub async fn volume_with(&self, name: &str, changes: Value) -> Volume {
        self.bound(&self.claim_with(name, changes).await).await
    }

    /// Waits until the PVC is bound.
    pub async fn bound(&self, pvc: &Handle) -> Volume {
        let handle = pvc.bound().await.text("/spec/volumeName").to_owned();
        Volume { pvc: pvc.clone(), file: self.driver.volume_file(&handle), handle }
    }

    /// Makes a snapshot of a PVC and does not wait.
    pub async fn snapshot(&self, name: &str, pvc: &Handle) -> Handle {
        self.snapshot_in(name, pvc, &self.class).await
    }

    pub async fn snapshot_in(&self, name: &str, pvc: &Handle, class: &Handle) -> Handle {
        self.snapshot_with(name, pvc, json!({"spec": {"volumeSnapshotClassName": class.name}})).await
    }

    pub async fn snapshot_with(&self, name: &str, pvc: &Handle, changes: Value) -> Handle {
        let spec =
            json!({"source": {"persistentVolumeClaimName": pvc.name}, "volumeSnapshotClassName": self.class.name});
        self.create(kind::SNAPSHOT, name, merged(json!({"spec": spec}), changes)).await
    }

    /// Makes the content of an import: `Retain`, with no class, for the snapshot `name` in this namespace.
    pub async fn import_content_with(&self, name: &str, handle: &str, changes: Value) -> Handle {
        let content = json!({"spec": {
            "driver": self.driver.name(),
            "deletionPolicy": "Retain",
            "source": {"snapshotHandle": handle},
            "volumeSnapshotRef": {"namespace": self.namespace, "name": name},
        }});
        self.create_global(kind::CONTENT, name, merged(content, changes)).await
    }

    /// Makes the snapshot of an import, which names the content that `import_content_with` makes for `name`.
    pub async fn import_snapshot_with(&self, name: &str, changes: Value) -> Handle {
        let snapshot = json!({"spec": {"source": {"volumeSnapshotContentName": self.global(name)}}});
        self.create(kind::SNAPSHOT, name, merged(snapshot, changes)).await
    }

    /// Applies what another cluster on the same backend has for its snapshot with this UID.
    pub async fn copied_content(&self, name: &str, uid: &str, volume: &Volume) -> Handle {
        let content = json!({
            "metadata": {"finalizers": [CONTENT_FINALIZER]},
            "spec": {
                "driver": self.driver.name(),
                "deletionPolicy": "Delete",
                "volumeSnapshotClassName": self.class.name,
                "source": {"volumeHandle": volume.handle},
                "volumeSnapshotRef": {"namespace": self.namespace, "name": name, "uid": uid, "resourceVersion": "1"},
            },
        });
        self.create_global(kind::CONTENT, name, content).await
    }

    /// Makes both objects of an import, and returns the snapshot.
    pub async fn import(&self, name: &str, handle: &str, policy: &str) -> Handle {
        self.import_content_with(name, handle, json!({"spec": {"deletionPolicy": policy}})).await;
        self.import_snapshot_with(name, json!({})).await
    }

    /// Makes a PVC from a snapshot, and waits until it is bound.
    pub async fn restore(&self, name: &str, snapshot: &Handle) -> Volume {
        self.bound(&self.restore_with(name, snapshot, json!({})).await).await
    }

    /// Makes a PVC from a snapshot and does not wait.
    pub async fn restore_with(&self, name: &str, snapshot: &Handle, changes: Value) -> Handle {
        let source = json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": snapshot.name});
        self.claim_with(name, merged(json!({"spec": {"dataSourceRef": source}}), changes)).await
    }

    pub async fn secret(&self, name: &str, data: Value) -> Handle {
        self.create(kind::SECRET, name, json!({"stringData": data})).await
    }

    /// Waits until a snapshot is ready and all tidying is done, and returns it and its content.
    pub async fn settled(&self, snapshot: &Handle) -> (Value, Value) {
        let source = snapshot.ready().await.text("/spec/source/persistentVolumeClaimName").to_owned();
        let is_tidy =
            |content: &Value| content.has_finalizer(CONTENT_FINALIZER) && content.annotation(BEING_CREATED).is_none();
        let content = snapshot.content().await.until("to be tidy", is_tidy).await;
        if !source.is_empty() {
            self.object(kind::PVC, &source).loses_finalizer(PVC_FINALIZER).await;
        }
        let last = if content["spec"]["deletionPolicy"] == "Delete" { BOUND_FINALIZER } else { SOURCE_FINALIZER };
        (snapshot.gains_finalizer(last).await, content)
    }

    /// The contents that name a snapshot in this namespace.
    pub async fn contents(&self) -> Vec<Value> {
        let mut contents = self.api.list(kind::CONTENT, "").await;
        contents.retain(|content| content["spec"]["volumeSnapshotRef"]["namespace"] == self.namespace);
        contents
    }

    /// Waits until no snapshot or content of this namespace is left, no PVC is held, and the backend has nothing
    /// of these volumes.
    pub async fn nothing_left(&self, volumes: &[&Volume]) {
        crate::wait::eventually("nothing to be left", async || {
            let mut left = [self.list(kind::SNAPSHOT).await, self.contents().await].concat();
            left.extend(self.list(kind::PVC).await.into_iter().filter(|pvc| pvc.has_finalizer(PVC_FINALIZER)));
            let left = left.into_iter().map(|object| merged(object, json!({"metadata": {"managedFields": null}})));
            let mut left: Vec<_> = left.map(|object| object.to_string()).collect();
            let held = volumes.iter().flat_map(|volume| self.driver.snapshots(&volume.handle));
            left.extend(held.map(|snapshot| format!("{snapshot:?}")));
            if left.is_empty() { Ok(()) } else { Err(left) }
        })
        .await;
    }
}

impl Volume {
    pub fn write(&self, data: &str) {
        std::fs::write(&self.file, data).expect("the volume's file can be written");
    }

    pub fn read(&self) -> String {
        std::fs::read_to_string(&self.file).unwrap_or_default()
    }
}

impl Deref for Volume {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.pvc
    }
}

/// An object with nothing but its kind and name.
pub fn manifest(kind: Kind, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"namespace": namespace, "name": name}})
}
