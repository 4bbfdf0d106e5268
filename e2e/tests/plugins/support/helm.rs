//! A release of the real Helm, with one PVC.

use e2e::prelude::*;
use tempfile::TempDir;

const CLAIM: &str = "apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}
  labels:
    helm.sh/chart: app-{{ .Chart.Version }}
spec:
  storageClassName: {{ .Values.class }}
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
";

pub struct Release<'a> {
    cluster: &'a Cluster,
    pub claim: Handle,
    class: String,
    chart: TempDir,
}

impl<'a> Release<'a> {
    pub fn new(cluster: &'a Cluster, claim: Handle, class: &str) -> Release<'a> {
        let chart = TempDir::new().unwrap();
        std::fs::create_dir(chart.path().join("templates")).unwrap();
        std::fs::write(chart.path().join("templates/claim.yaml"), CLAIM).unwrap();
        Release { cluster, claim, class: class.into(), chart }
    }

    /// Installs that version of the chart, or upgrades to it.
    pub async fn deploy(&self, version: u32) {
        let chart = format!("apiVersion: v2\nname: app\nversion: {version}.0.0\n");
        std::fs::write(self.chart.path().join("Chart.yaml"), chart).unwrap();
        let (chart, class) = (self.chart.path().to_str().unwrap(), format!("--set=class={}", self.class));
        self.helm("upgrade", &[chart, "--install", &class]).await;
        assert_eq!(self.claim.get().await["metadata"]["labels"]["helm.sh/chart"], format!("app-{version}.0.0"));
    }

    pub async fn helm(&self, verb: &str, words: &[&str]) {
        let mut helm = tokio::process::Command::from(self.cluster.helm().unwrap());
        let output =
            helm.args([verb, &self.claim.name, "-n", &self.claim.namespace]).args(words).output().await.unwrap();
        assert!(output.status.success(), "helm {verb}: {}", String::from_utf8_lossy(&output.stderr));
    }
}
