//! An empty cluster to install into, and a snapshot that must outlive whatever is done to the install.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use e2e::api::merged;
use e2e::prelude::*;
use e2e::{cluster, manual, tools};

use super::{Image, Pod, Run, upstream};

pub struct Site {
    pub cluster: Cluster,
    /// The driver of `deploy/examples/sidecar.yaml`.
    pub driver: Driver,
    pub longhorn: Driver,
    _provisioner: Provisioner,
}

impl Site {
    pub async fn start(name: &str) -> Result<Self> {
        let options = cluster::Options { crds: Crds::None, ..Default::default() };
        let cluster = Cluster::start(&format!("install::{name}"), options).await?;
        let driver = Driver::start(&cluster, "csi.example.com", Profile::Full)?;
        let longhorn = Driver::start(&cluster, Driver::LONGHORN, Profile::Longhorn)?;
        let _provisioner = Provisioner::start(&cluster.api, &[&driver, &longhorn]).await?;
        Ok(Self { cluster, driver, longhorn, _provisioner })
    }

    pub fn kubectl(&self, args: &[&str]) -> Command {
        let mut kubectl = self.cluster.kubectl().expect("kubectl is installed");
        kubectl.args(args);
        kubectl
    }

    /// `helm VERB snapshot-controller ARGS`, in kube-system.
    pub fn helm(&self, verb: &str, args: &[&str]) -> Command {
        let mut helm = self.cluster.helm().expect("helm is installed");
        helm.args([verb, "snapshot-controller", "--namespace=kube-system"]).args(args);
        helm
    }

    /// `kubectl apply -k`, and the wait until its CRDs are served.
    pub fn apply(&self, folder: &str) -> Result<()> {
        self.kubectl(&["apply", "-k", folder]).succeeds()?;
        self.crds_served()
    }

    /// Applies upstream's CRDs and controller, unchanged.
    pub fn apply_upstream(&self, version: &str, flags: &[&str]) -> Result<()> {
        let files = ["crds", "rbac-snapshot-controller.yaml", "setup-snapshot-controller.yaml"];
        let files = files.map(|name| format!("--filename={}", upstream(version, name)));
        self.kubectl(&["apply"]).args(flags).args(files).succeeds().map(drop)
    }

    pub fn crds_served(&self) -> Result<()> {
        self.kubectl(&["wait", "crd", "--all", "--for=condition=Established", "--timeout=90s"]).succeeds().map(drop)
    }

    /// Serves the kinds of other projects that our manifests use. Any content passes.
    pub async fn add_foreign_kinds(&self) -> Result<()> {
        for (group, version, kind, scope) in [
            ("monitoring.coreos.com", "v1", "ServiceMonitor", "Namespaced"),
            ("monitoring.coreos.com", "v1", "PrometheusRule", "Namespaced"),
            ("cdi.kubevirt.io", "v1beta1", "StorageProfile", "Cluster"),
        ] {
            let plural = kind.to_lowercase() + "s";
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let spec = json!({"spec": {
                "group": group,
                "scope": scope,
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
            }});
            let crd = e2e::sandbox::manifest(kind::CRD, "", &format!("{plural}.{group}"));
            self.cluster.api.create(merged(crd, spec)).await;
        }
        self.crds_served()
    }

    /// Runs the commands in a section of the manual, such as `docs/install.md#uninstall`.
    pub fn follow(&self, section: &str) -> Result<()> {
        manual::shell(&self.cluster, &[tools::helm()?], &manual::script(section)?)?.succeeds().map(drop)
    }

    /// The first step of every migration in the manual.
    pub fn guard_crds(&self) -> Result<()> {
        self.follow("docs/install.md#guard-the-crds")
    }

    /// Writes a file into the cluster's temporary folder.
    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let file = self.cluster.file(name);
        fs::create_dir_all(file.with_file_name(""))?;
        fs::write(&file, text)?;
        Ok(file)
    }

    pub fn deployment(&self) -> Handle {
        self.cluster.api.object(kind::DEPLOYMENT, "kube-system", "snapshot-controller")
    }

    /// A pod of the controller's Deployment as it is now.
    pub async fn controller(&self, image: &Image, driver: &Driver) -> Result<Pod> {
        Pod::start(&self.cluster, &self.deployment().get().await, image, driver).await
    }

    /// Applies the sidecar example, and runs a pod of it.
    pub async fn sidecar(&self, image: &Image) -> Result<Pod> {
        self.kubectl(&["apply", "-f", "deploy/examples/sidecar.yaml"]).succeeds()?;
        let deployment = self.cluster.api.object(kind::DEPLOYMENT, "kube-system", "example-csi").get().await;
        Pod::start(&self.cluster, &deployment, image, &self.driver).await
    }

    /// Takes, restores and deletes a snapshot, with no request refused for want of a right.
    pub async fn round_trip(&self, sandbox: &Sandbox) {
        let volume = sandbox.volume("round-trip").await;
        volume.write("old");
        let snapshot = sandbox.snapshot("round-trip", &volume).await;
        snapshot.ready().await;
        volume.write("new");
        assert_eq!(sandbox.restore("round-trip-copy", &snapshot).await.read(), "old");
        snapshot.delete().await;
        sandbox.nothing_left(&[&volume]).await;
        self.assert_nothing_denied();
    }

    pub fn assert_nothing_denied(&self) {
        let denied: Vec<_> = self.cluster.audit.denied_since(0).iter().map(ToString::to_string).collect();
        assert!(denied.is_empty(), "a role lacks rights: {denied:#?}");
    }
}

/// A ready snapshot with policy `Delete`. Its pods stay up, so a deletion by accident would reach the backend.
pub struct Stored {
    sandbox: Sandbox,
    snapshot: Handle,
    essence: [Value; 2],
    _pods: [Pod; 2],
}

impl Stored {
    pub async fn take(site: &Site) -> Result<Self> {
        site.crds_served()?;
        let pods = [
            site.controller(&Image::ours("snapshot-controller")?, &site.driver).await?,
            site.sidecar(&Image::ours("csi-snapshotter")?).await?,
        ];
        let sandbox = Sandbox::new(&site.cluster.api, "stored", &site.driver).await;
        let volume = sandbox.volume("data").await;
        volume.write("precious");
        let snapshot = sandbox.snapshot("stored", &volume).await;
        snapshot.ready().await;
        snapshot.gains_finalizer(BOUND_FINALIZER).await;
        volume.write("changed");
        Ok(Self { essence: essence(&snapshot).await, sandbox, snapshot, _pods: pods })
    }

    pub async fn assert_whole(&self) {
        for crd in self.sandbox.api.list(kind::CRD, "").await {
            assert!(!crd.is_terminating(), "{} is being deleted", crd.name());
        }
        assert_eq!(essence(&self.snapshot).await, self.essence);
        let copy = self.sandbox.restore(&format!("copy-{:x}", fastrand::u32(..)), &self.snapshot).await;
        assert_eq!(copy.read(), "precious");
    }
}

async fn essence(snapshot: &Handle) -> [Value; 2] {
    [snapshot.get().await, snapshot.content().await.get().await]
        .map(|object| json!([object.uid(), object.is_terminating(), object["spec"], object["status"]]))
}
