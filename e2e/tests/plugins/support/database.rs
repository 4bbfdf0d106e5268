//! A StatefulSet whose pods each have the PVCs `data` and `wal`, and a stand-in for the kubelet that starts them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use e2e::api::Method;
use e2e::prelude::*;
use tokio::task::JoinSet;

use super::Test;

/// A pod, and what it found on its volumes.
type Start = (String, BTreeSet<String>);

/// Makes each workload's pod ready once its PVCs are bound, until it is dropped.
pub struct Pods {
    starts: Arc<Mutex<Vec<Start>>>,
    _task: JoinSet<()>,
}

impl Pods {
    pub fn start(sandbox: &Sandbox) -> Pods {
        let (sandbox, starts, mut task) = (sandbox.clone(), Arc::<Mutex<Vec<_>>>::default(), JoinSet::new());
        let log = starts.clone();
        task.spawn(async move {
            loop {
                for pod in sandbox.list(kind::POD).await {
                    let is_new =
                        pod["status"]["phase"] == "Pending" && !pod.items("/metadata/ownerReferences").is_empty();
                    if is_new && let Some(found) = run(&sandbox, &pod).await {
                        log.lock().unwrap().push((pod.name().to_owned(), found));
                    }
                }
                tokio::time::sleep(Duration::from_millis(150)).await;
            }
        });
        Pods { starts, _task: task }
    }

    /// The pods that started on volumes of different times.
    pub fn mixed(&self) -> Vec<String> {
        self.starts.lock().unwrap().iter().filter(|(_, found)| found.len() > 1).map(|(pod, _)| pod.clone()).collect()
    }
}

async fn run(sandbox: &Sandbox, pod: &Value) -> Option<BTreeSet<String>> {
    let mut found = BTreeSet::new();
    for name in pod.items("/spec/volumes").iter().filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str()) {
        let claim = sandbox.object(kind::PVC, name);
        let claim =
            claim.try_get().await.ok()?.filter(|it| it["status"]["phase"] == "Bound" && !it.is_terminating())?;
        found.insert(
            std::fs::read_to_string(sandbox.driver.volume_file(claim.text("/spec/volumeName"))).unwrap_or_default(),
        );
    }
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    let (path, patch) = (sandbox.api.handle(pod).path, json!({"metadata": {"uid": pod.uid()}, "status": status}));
    sandbox.api.request(Method::PATCH, &format!("{path}/status"), Some(&patch)).await.ok().map(|_| found)
}

pub struct Database<'a> {
    t: &'a Test,
    pub set: Handle,
    pub claims: Vec<String>,
    replicas: usize,
}

impl<'a> Database<'a> {
    /// Scaling it down deletes its PVCs. It needs [`Pods`].
    pub async fn new(t: &'a Test, name: &str, replicas: usize) -> Database<'a> {
        let claims = (0..replicas).flat_map(|at| ["data", "wal"].map(|it| format!("{it}-{name}-{at}"))).collect();
        let database = Database { t, set: t.object(kind::STATEFUL_SET, name), claims, replicas };
        database.apply(replicas, "Delete", "").await;
        database.is_as_it_was().await;
        database
    }

    pub async fn policy(&self) -> String {
        self.set.get().await.text("/spec/persistentVolumeClaimRetentionPolicy/whenScaled").into()
    }

    /// As Helm or Flux would. With null `replicas`, the manifest has none.
    pub async fn apply(&self, replicas: impl Into<Value>, when_scaled: &str, query: &str) {
        let (labels, claim) = (json!({"app": self.set.name}), self.t.claim_manifest("", json!({}))["spec"].take());
        let mut spec = json!({"spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "db"}]}},
            "volumeClaimTemplates": (["data", "wal"].map(|name| json!({"metadata": {"name": name}, "spec": claim}))),
            "persistentVolumeClaimRetentionPolicy": {"whenScaled": when_scaled},
        }});
        if let replicas @ Value::Number(_) = replicas.into() {
            spec["spec"]["replicas"] = replicas;
        }
        let set = merged(e2e::sandbox::manifest(kind::STATEFUL_SET, &self.set.namespace, &self.set.name), spec);
        let path = format!("{}?fieldManager=chart{query}", self.set.path);
        self.t.api.request(Method::PATCH, &path, Some(&set)).await.unwrap();
    }

    /// It runs with its replicas and its policy, has nothing of ours on it, and its manager can change both.
    pub async fn is_as_it_was(&self) {
        let set = self.set.until("to be ready", |set| set["status"]["readyReplicas"] == self.replicas).await;
        assert_eq!(set["spec"]["replicas"], self.replicas);
        assert_eq!(set["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"], "Delete");
        assert!(!set["metadata"].to_string().contains("snapshot-controller/"), "{set}");
        self.apply(self.replicas + 1, "Retain", "&dryRun=All").await;
    }

    pub async fn is_stopped(&self) -> bool {
        self.set.get().await["spec"]["replicas"] == 0
    }

    /// By the name of the PVC.
    pub async fn volumes(&self) -> BTreeMap<String, Volume> {
        let mut volumes = BTreeMap::new();
        for name in &self.claims {
            volumes.insert(name.clone(), self.t.bound(&self.t.object(kind::PVC, name)).await);
        }
        volumes
    }

    pub async fn write(&self, data: &str) {
        self.volumes().await.values().for_each(|volume| volume.write(data));
    }

    /// What all of its PVCs have, which must be the same.
    pub async fn read(&self) -> String {
        let mut found = BTreeSet::from_iter(self.volumes().await.values().map(Volume::read));
        assert_eq!(found.len(), 1, "{} is of several times: {found:?}", self.set.name);
        found.pop_first().unwrap()
    }

    /// Writes `data` and takes the set of snapshots `name`. Returns a time after their cuts, and before any later one.
    pub async fn cut(&self, name: &str, data: &str) -> String {
        self.write(data).await;
        let (app, class) = (&self.set.name, &self.t.class.name);
        self.t.admin.run(&format!("volumesnapshot create {name} -l app={app} --class {class}")).await.prints(&[]);
        for claim in &self.claims {
            self.t.settled(&self.t.object(kind::SNAPSHOT, &format!("{name}-{claim}"))).await;
        }
        next_second().await.to_string()
    }

    pub async fn remove_snapshots(&self, name: &str) {
        for claim in &self.claims {
            self.t.remove_at_once(&format!("{name}-{claim}")).await;
        }
    }
}
