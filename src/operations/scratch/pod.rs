//! A pod that mounts scratch claims and runs one command, within the restricted Pod Security level.

use std::ops::ControlFlow::{Break, Continue};

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::{Scratch, StorageFailure};
use crate::cluster::{Cluster, Error, PODS};
use crate::json::Fields;
use crate::poll::{Poll, Polled, TimedOut};

pub const DEFAULT_IMAGE: &str = "docker.io/library/busybox:1.37";
/// A script for `sh -c`, and its exit code when the pod's user may not read everything.
pub const READ_ALL: &str = include_str!("read_all.sh");
pub const UNREADABLE: i64 = 77;

const CONTAINER: &str = "main";
const NOBODY: u64 = 65534;
/// A block device belongs to root, and to the group root or disk.
const DEVICE_GROUPS: [u64; 2] = [0, 6];

#[derive(Clone, Debug)]
pub struct PodOptions {
    pub image: String,
    /// If not the workload's.
    pub user: Option<User>,
}

#[derive(Clone, Copy, Debug)]
pub struct User {
    pub uid: u64,
    pub gid: Option<u64>,
}

pub struct Mount<'a> {
    pub claim: &'a Value,
    /// Of the folder, or of the device.
    pub path: String,
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub manifest: Value,
}

impl Pod {
    /// It runs where the pod of the spec `workload` may run, and as the same user.
    pub fn new(run: &Scratch, options: &PodOptions, workload: &Value, mounts: &[Mount], command: &[String]) -> Pod {
        let (mut volumes, mut folders, mut devices) = (Vec::new(), Vec::new(), Vec::new());
        for (index, Mount { claim, path }) in mounts.iter().enumerate() {
            let name = format!("volume-{index}");
            match claim["spec"]["volumeMode"] == "Block" {
                true => devices.push(json!({"name": name, "devicePath": path})),
                false => folders.push(json!({"name": name, "mountPath": path})),
            }
            volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": claim.name()}}));
        }
        let security = security_context(options.user, workload, !devices.is_empty());
        let capabilities = Vec::from_iter((security["runAsUser"] == 0).then_some("DAC_OVERRIDE"));
        let container = json!({
            "name": CONTAINER,
            "image": options.image,
            // The kubelet would expand `$(NAME)`.
            "command": Vec::from_iter(command.iter().map(|word| word.replace('$', "$$"))),
            "volumeMounts": folders,
            "volumeDevices": devices,
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"], "add": capabilities}},
        });
        // No `nodeName`: it would bypass the scheduler, without which WaitForFirstConsumer provisions nothing.
        let spec = json!({
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "nodeSelector": workload["nodeSelector"],
            "affinity": {"nodeAffinity": workload["affinity"]["nodeAffinity"]},
            "tolerations": workload["tolerations"],
            "imagePullSecrets": workload["imagePullSecrets"],
            "securityContext": security,
            "containers": [container],
            "volumes": volumes,
        });
        let mut metadata = run.metadata(mounts.first().map_or("", |mount| mount.claim.name()));
        // A service mesh's proxy would never let it end.
        metadata["labels"]["sidecar.istio.io/inject"] = "false".into();
        metadata["annotations"]["linkerd.io/inject"] = "disabled".into();
        Pod { manifest: json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}) }
    }

    /// Has the server check it, and gives it resources if a quota insists on them.
    pub async fn admitted(mut self, cluster: &Cluster) -> Result<Pod> {
        let namespace = self.manifest.namespace().to_owned();
        let pods = cluster.of(PODS, &namespace).dry_run();
        match pods.ensure(&self.manifest).await {
            Err(Error::Forbidden(message)) if message.contains("must specify") => {
                self.manifest["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"cpu": "500m", "memory": "512Mi"}});
                pods.ensure(&self.manifest).await?;
            }
            outcome => outcome?,
        }
        pods.list(crate::role::ROLE).await?;
        pods.delete(&self.manifest).await?;
        Ok(self)
    }

    /// One that has the scheduler choose a node for the claims, and mounts none: they may get somebody's volume.
    pub(super) fn stand_in(&self) -> Pod {
        let mut manifest = self.manifest.clone();
        let container = &mut manifest["spec"]["containers"][0];
        (container["volumeMounts"], container["volumeDevices"]) = (Value::Null, Value::Null);
        container["command"] = json!(["true"]);
        Pod { manifest }
    }

    pub(super) async fn why_unscheduled(&self, cluster: &Cluster) -> Result<String> {
        Ok(why_unscheduled(&self.read(cluster).await?))
    }

    /// Its claims must have passed [`Scratch::provision`]. Creates it, passes its output on, and returns the command's exit code. It is an error if the command never ran.
    pub async fn run(&self, cluster: &Cluster, poll: Poll<'_>) -> Result<i64> {
        let (pods, name) = (cluster.of(PODS, self.manifest.namespace()), self.manifest.name());
        poll.until("Starting", async || Ok(Break(pods.ensure(&self.manifest).await?))).await?;
        let mut is_storage = false;
        match poll.until("Starting", async || self.start(cluster, &mut is_storage).await).await {
            Err(error) if is_storage && error.is::<TimedOut>() => {
                return Err(error.context(StorageFailure("the storage keeps failing".into())));
            }
            outcome => outcome?,
        }
        let log = pods.follow_log(name, CONTAINER, |line| poll.observer.output(line));
        if let Ok(Err(error)) = tokio::time::timeout(poll.time_left(), log).await {
            poll.observer.progress("Running", &format!("The pod's output is not available: {error}"));
        }
        let end = async || -> Polled<i64> {
            let pod = self.read(cluster).await?;
            let end = &state(&pod)["terminated"];
            match (end["exitCode"].as_i64(), end.text("/reason")) {
                (None, _) => Ok(Continue(format!("Waiting for pod {name} to end"))),
                (Some(code), "Completed" | "Error") if !matches!(code, 126 | 127) => Ok(Break(code)),
                (Some(_), "OOMKilled") => bail!("pod {name} ran out of memory"),
                (Some(code), reason) => {
                    bail!(
                        "the command cannot be run in this image ({reason} {code}) {}; see --image",
                        end.text("/message")
                    )
                }
            }
        };
        poll.until("Running", end).await
    }

    async fn read(&self, cluster: &Cluster) -> Result<Value> {
        let name = self.manifest.name();
        let pod = cluster.of(PODS, self.manifest.namespace()).get(name).await?;
        let Some(pod) = pod.filter(|pod| !pod.is_terminating()) else { bail!("pod {name} was deleted") };
        match pod.text("/status/reason") {
            reason if reason.is_empty() || pod["status"]["phase"] != "Failed" => Ok(pod),
            reason => bail!("its node stopped pod {name}: {reason}: {}", pod.text("/status/message")),
        }
    }

    /// Sets `is_storage` to whether it is the storage's failure that the pod waits for.
    async fn start(&self, cluster: &Cluster, is_storage: &mut bool) -> Polled<()> {
        *is_storage = false;
        let pod = self.read(cluster).await?;
        let (name, waiting) = (pod.name(), &state(&pod)["waiting"]);
        match waiting.text("/reason") {
            "" if state(&pod).is_object() => return Ok(Break(())),
            "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => {
                let image = self.manifest.text("/spec/containers/0/image");
                bail!("the image {image} cannot be pulled ({}); see --image", waiting.text("/message"))
            }
            "CreateContainerConfigError" => bail!("pod {name} cannot start: {}", waiting.text("/message")),
            "" | "ContainerCreating" => {}
            reason => {
                return Ok(Continue(format!("pod {name} has not started: {reason}: {}", waiting.text("/message"))));
            }
        }
        if pod["spec"]["nodeName"].is_null() {
            return Ok(Continue(why_unscheduled(&pod)));
        }
        let last = cluster.events_of(pod.namespace(), pod.uid()).await?.pop();
        *is_storage = last.as_ref().is_some_and(|event| {
            matches!(&*event.reason, "FailedMount" | "FailedMapVolume" | "FailedAttachVolume")
                // How a driver says that it is still copying.
                && !event.message.contains("code = Aborted")
        });
        let warning = last.filter(|event| event.warning);
        Ok(Continue(warning.map_or_else(|| format!("Waiting for pod {name} to start"), |event| event.message)))
    }
}

fn why_unscheduled(pod: &Value) -> String {
    match pod.items("/status/conditions").iter().find(|condition| condition["reason"] == "Unschedulable") {
        Some(refusal) => format!("pod {} cannot be scheduled: {}", pod.name(), refusal.text("/message")),
        None => format!("pod {} has not been scheduled", pod.name()),
    }
}

fn state(pod: &Value) -> &Value {
    let status = pod.items("/status/containerStatuses").iter().find(|status| status["name"] == CONTAINER);
    status.map_or(&Value::Null, |status| &status["state"])
}

/// With no `fsGroup`, which would rewrite the owner and the mode of every file. Root only if the user asks for it.
fn security_context(user: Option<User>, workload: &Value, has_device: bool) -> Value {
    let contexts = [&workload["containers"][0]["securityContext"], &workload["securityContext"]];
    let inherited = |field: &str| contexts.iter().find_map(|context| context[field].as_u64());
    let uid = user.map(|user| user.uid).or(inherited("runAsUser").filter(|uid| *uid != 0)).unwrap_or(NOBODY);
    let groups = workload.items("/securityContext/supplementalGroups").iter().filter_map(Value::as_u64);
    let groups = groups.chain(inherited("fsGroup")).chain(DEVICE_GROUPS.into_iter().filter(|_| has_device));
    json!({
        "runAsNonRoot": uid != 0,
        "runAsUser": uid,
        "runAsGroup": user.and_then(|user| user.gid).or(inherited("runAsGroup")).unwrap_or(uid),
        "supplementalGroups": Vec::from_iter(groups),
        "seccompProfile": {"type": "RuntimeDefault"},
    })
}
