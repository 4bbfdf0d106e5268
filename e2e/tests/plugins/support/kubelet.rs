//! Stands in for the scheduler and a kubelet, for the plugins' own pods. Their commands run in the test's shell.
//!
//! A test driver's volume is one file. A pod sees it as its device, or as the file `check` in its folder.

use std::collections::BTreeSet;
use std::path::PathBuf;

use e2e::api::Method;
use e2e::prelude::*;
use tokio::task::JoinSet;

pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const NODE: &str = "node-1";

/// It stops when dropped.
pub struct Kubelet {
    _task: JoinSet<()>,
}

impl Kubelet {
    pub fn start(sandbox: &Sandbox) -> Kubelet {
        let (sandbox, mut task) = (sandbox.clone(), JoinSet::new());
        task.spawn(async move {
            let mut ended = BTreeSet::new();
            loop {
                for pod in sandbox.list(kind::POD).await {
                    let is_ours = pod["metadata"]["labels"]["snapshot-controller/role"] == "scratch";
                    if is_ours && !ended.contains(pod.uid()) && serve(&sandbox, &pod).await.is_some() {
                        ended.insert(pod.uid().to_owned());
                    }
                }
                tokio::time::sleep(Duration::from_millis(150)).await;
            }
        });
        Kubelet { _task: task }
    }
}

/// None while it has to wait.
async fn serve(sandbox: &Sandbox, pod: &Value) -> Option<()> {
    let mut files = Vec::new();
    for volume in pod.items("/spec/volumes") {
        let claim = sandbox.object(kind::PVC, volume.text("/persistentVolumeClaim/claimName"));
        let claim = claim.try_get().await.ok()??;
        if claim["status"]["phase"] != "Bound" {
            schedule(sandbox, &claim).await;
            return None;
        }
        files.push((&volume["name"], sandbox.driver.volume_file(claim.text("/spec/volumeName"))));
    }
    let (container, root) = (&pod["spec"]["containers"][0], tempfile::tempdir().unwrap());
    let place = |mount: &Value, path: &str| -> (PathBuf, PathBuf) {
        let (_, file) = files.iter().find(|(name, _)| **name == mount["name"]).unwrap();
        (file.clone(), root.path().join(&path[1..]))
    };
    let folders =
        container.items("/volumeMounts").iter().map(|it| place(it, &format!("{}/check", it.text("/mountPath"))));
    let devices = container.items("/volumeDevices").iter().map(|it| place(it, it.text("/devicePath")));
    let mounts = Vec::from_iter(folders.chain(devices));
    for (file, mounted) in &mounts {
        std::fs::create_dir_all(mounted.parent().unwrap()).unwrap();
        std::fs::write(mounted, std::fs::read(file).unwrap_or_default()).unwrap();
    }
    let data = format!("{}/data", root.path().display());
    let word = |word: &Value| word.text("").replace("$$", "$").replacen("/data", &data, 1);
    let words = Vec::from_iter(container.items("/command").iter().map(word));
    let output = tokio::process::Command::new(&words[0]).args(&words[1..]).output().await;
    for (file, mounted) in &mounts {
        if std::fs::read(mounted).unwrap() != std::fs::read(file).unwrap_or_default() {
            std::fs::copy(mounted, file).unwrap();
        }
    }
    let code = output.map_or(127, |output| output.status.code().unwrap());
    let (phase, reason) = if code == 0 { ("Succeeded", "Completed") } else { ("Failed", "Error") };
    let state = json!({"terminated": {"exitCode": code, "reason": reason}});
    let statuses = json!([{"name": container["name"], "image": container["image"], "state": state}]);
    let status = json!({"metadata": {"uid": pod.uid()}, "status": {"phase": phase, "containerStatuses": statuses}});
    let path = format!("{}/status", sandbox.api.handle(pod).path);
    sandbox.api.request(Method::PATCH, &path, Some(&status)).await.ok().map(drop)
}

/// Under `WaitForFirstConsumer` the scheduler takes a free volume of the class, or else chooses a node.
async fn schedule(sandbox: &Sandbox, claim: &Value) {
    let (api, class) = (&sandbox.api, claim.text("/spec/storageClassName"));
    let binds_late = api.object(kind::STORAGE_CLASS, "", class).get().await["volumeBindingMode"] != "Immediate";
    if !binds_late || claim.annotation(SELECTED_NODE).is_some() {
        return;
    }
    let volumes = api.list(kind::PV, "").await;
    if volumes.iter().any(|pv| pv["spec"]["claimRef"]["uid"] == claim.uid()) {
        return;
    }
    let free = volumes.iter().find(|pv| pv["spec"]["storageClassName"] == class && pv["spec"]["claimRef"].is_null());
    let (object, patch) = match free {
        Some(pv) => {
            let metadata = json!({"annotations": {"pv.kubernetes.io/bound-by-controller": "yes"}});
            let claim = json!({"namespace": claim.namespace(), "name": claim.name(), "uid": claim.uid()});
            (pv, json!({"metadata": metadata, "spec": {"claimRef": claim}}))
        }
        None => (claim, json!({"metadata": {"annotations": {SELECTED_NODE: NODE}}})),
    };
    // The claim may have gone meanwhile.
    let _ = api.request(Method::PATCH, &api.handle(object).path, Some(&patch)).await;
}
