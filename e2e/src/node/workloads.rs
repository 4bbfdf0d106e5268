//! Pods that read and write the volumes of a [`Sandbox`].

use serde_json::{Value, json};

use super::{BUSYBOX, Node};
use crate::api::{Fields, Handle, kind};
use crate::command::Run;
use crate::sandbox::Sandbox;

/// The spec of a pod that runs a shell script, with its volume `data` at `/data`. The caller adds that volume.
pub fn pod_spec(script: &str) -> Value {
    json!({
        "containers": [{
            "name": "main",
            "image": BUSYBOX,
            "command": ["sh", "-ec", script],
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        }],
        "terminationGracePeriodSeconds": 1,
    })
}

impl Sandbox {
    /// Makes a pod that runs `script` once, with the PVC at `/data`, and does not wait.
    pub async fn pod(&self, name: &str, pvc: &Handle, script: &str) -> Handle {
        let mut spec = pod_spec(script);
        spec["restartPolicy"] = "Never".into();
        spec["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": pvc.name}}]);
        self.create(kind::POD, name, json!({"spec": spec})).await
    }

    /// Runs `script` in a new pod with the PVC at `/data`, removes the pod, and returns what it printed.
    pub async fn run_on(&self, pvc: &Handle, script: &str) -> String {
        let pod = self.pod(&format!("script-{:x}", fastrand::u32(..)), pvc, script).await;
        let ended = pod.until("to end", |pod| matches!(pod.text("/status/phase"), "Succeeded" | "Failed")).await;
        let log = self.api.text(&format!("{}/log", pod.path)).await.expect("the kubelet serves logs");
        assert_eq!(ended["status"]["phase"], "Succeeded", "{script}: {log}");
        pod.remove().await;
        log
    }

    /// Makes a StatefulSet whose pods sleep, each with a PVC `data-NAME-ORDINAL` at `/data`, and waits for them.
    pub async fn stateful_set(&self, name: &str, replicas: usize) -> Handle {
        let labels = json!({"app": name});
        let spec = json!({"spec": {
            "replicas": replicas,
            "serviceName": name,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod_spec("trap exit TERM; sleep inf & wait")},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": {
                "storageClassName": self.driver.name(),
                "accessModes": ["ReadWriteOnce"],
                "resources": {"requests": {"storage": "1Gi"}},
            }}],
        }});
        let set = self.create(kind::STATEFUL_SET, name, spec).await;
        set.until("to have its pods", |set| set["status"]["readyReplicas"] == replicas).await;
        set
    }
}

impl Node {
    /// Waits until the pod runs, runs `script` in it, and returns what that printed.
    pub async fn exec(&self, pod: &Handle, script: &str) -> String {
        pod.until("to run", |pod| pod["status"]["phase"] == "Running" && !pod.is_terminating()).await;
        let mut exec = self.kubectl(&["exec", "-n", &pod.namespace, &pod.name, "--", "sh", "-ec", script]);
        exec.succeeds().unwrap_or_else(|error| panic!("{error:#}"))
    }
}
