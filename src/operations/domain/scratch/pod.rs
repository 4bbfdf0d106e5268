//! A pod that mounts scratch claims and runs one command, within the restricted Pod Security level.

use std::ops::ControlFlow::{Break, Continue};

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::blame::Blame;
use super::{PodOptions, Scratch, StorageFailure, User};
use crate::cluster::json::Fields;
use crate::cluster::manifest::without_nulls;
use crate::cluster::storage::Claim;
use crate::cluster::{CLAIMS, Cluster, Error, PODS};
use crate::support::poll::{Poll, Polled, TimedOut};

/// The exit code of [`read_all`] when the pod's user may not read everything.
pub const UNREADABLE: i64 = 77;
/// The exit code of [`has_data`] and [`read_all`] for a volume that must not be empty, and is.
pub const EMPTY: i64 = 78;

const HAS_DATA: &str = include_str!("has_data.sh");
const READ_ALL: &str = include_str!("read_all.sh");
const CONTAINER: &str = "main";
const NOBODY: u64 = 65534;
/// A block device belongs to root, and to the group root or disk.
const DEVICE_GROUPS: [u64; 2] = [0, 6];

#[derive(Debug, thiserror::Error)]
#[error("the command cannot be run in this image {0}; see --image")]
pub struct NoCommand(String);

/// The command that sees that none of these is empty.
pub fn has_data(paths: &[String]) -> Vec<String> {
    script(HAS_DATA, paths, &[])
}

/// The command that sees that none of `filled` is empty, and reads every byte of `all`.
pub fn read_all(filled: &[String], all: &[String]) -> Vec<String> {
    script(&format!("{HAS_DATA}{READ_ALL}"), filled, all)
}

fn script(text: &str, first: &[String], second: &[String]) -> Vec<String> {
    [&["sh", "-c", text, "sh"].map(String::from)[..], first, &["--".into()], second].concat()
}

pub struct Mount<'a> {
    pub claim: &'a Value,
    /// Of the folder, or of the device.
    pub path: String,
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub manifest: Value,
    /// Other resources to try if admission refuses it. None if the user has chosen them.
    resources: Vec<Value>,
    has_chosen_user: bool,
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
            "command": escaped(command),
            "resources": {"requests": options.requests, "limits": options.limits},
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
        let small =
            json!({"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"cpu": "500m", "memory": "512Mi"}});
        let plain = |amounts: &Value| json!({"cpu": amounts["cpu"], "memory": amounts["memory"], "ephemeral-storage": amounts["ephemeral-storage"]});
        let theirs = &workload["containers"][0]["resources"];
        let theirs = without_nulls(json!({"requests": plain(&theirs["requests"]), "limits": plain(&theirs["limits"])}));
        let is_open = options.requests.is_empty() && options.limits.is_empty();
        Pod {
            manifest: json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
            resources: if is_open { vec![small, theirs] } else { Vec::new() },
            has_chosen_user: options.user.is_some(),
        }
    }

    /// The first form of it that the namespace admits: a quota or a LimitRange may insist on resources, and OpenShift
    /// on choosing the user.
    pub async fn admitted(self, cluster: &Cluster) -> Result<Pod> {
        let namespace = self.manifest.namespace().to_owned();
        let (pods, mut refusals) = (cluster.of(PODS, &namespace).dry_run(), Vec::new());
        pods.list(crate::domain::role::ROLE).await?;
        for manifest in self.forms() {
            match pods.create(&manifest).await {
                Ok(made) if !has_user(&made) => {}
                // That of an earlier run. Admission comes before the check of the name.
                Ok(_) | Err(Error::Exists(_)) => {
                    pods.delete(&manifest).await?;
                    return Ok(Pod { manifest, ..self });
                }
                Err(error) => refusals.push(error.to_string()),
            }
        }
        let refusal = refusals.iter().find(|why| !why.contains("must specify")).or(refusals.first());
        bail!(
            "{}. To fit the namespace's rules, see --labels, --annotations, --requests, --limits and --run-as",
            refusal.map_or("the pod is refused", String::as_str)
        )
    }

    fn forms(&self) -> Vec<Value> {
        let mut forms = vec![self.manifest.clone()];
        forms.extend(self.resources.iter().map(|resources| {
            let mut form = self.manifest.clone();
            form["spec"]["containers"][0]["resources"] = resources.clone();
            form
        }));
        let without_user = forms.clone().into_iter().filter(|_| !self.has_chosen_user).map(|mut form| {
            for field in ["runAsUser", "runAsGroup", "supplementalGroups", "fsGroup"] {
                form["spec"]["securityContext"][field] = Value::Null;
            }
            form
        });
        forms.extend(without_user);
        forms
    }

    /// One that has the scheduler choose a node for the claims, and mounts none: they may get somebody's volume.
    pub(super) fn stand_in(&self) -> Pod {
        let mut pod = self.with_command(&["true".into()]);
        let container = &mut pod.manifest["spec"]["containers"][0];
        (container["volumeMounts"], container["volumeDevices"]) = (Value::Null, Value::Null);
        pod
    }

    pub fn with_command(&self, command: &[String]) -> Pod {
        let mut pod = self.clone();
        pod.manifest["spec"]["containers"][0]["command"] = escaped(command);
        pod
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
                (Some(code), reason) => bail!(NoCommand(format!("({reason} {code}) {}", end.text("/message")))),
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

    /// Of its claims, which a group has all on one.
    async fn driver(&self, cluster: &Cluster) -> Result<String> {
        let name = self.manifest.text("/spec/volumes/0/persistentVolumeClaim/claimName");
        let claim: Option<Claim> = cluster.of(CLAIMS, self.manifest.namespace()).read(name).await?;
        Ok(claim.as_ref().and_then(Claim::provisioner).unwrap_or_default().into())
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
        let events = cluster.events_of(pod.namespace(), pod.uid()).await?;
        // Between the driver's answers, the kubelet says that it has timed out.
        let news = events.iter().rfind(|event| !event.message.contains("timed out waiting for the condition"));
        match news.filter(|event| event.warning && event.reason != "FailedScheduling") {
            Some(event) => {
                let blame = Blame::for_mounting(&self.driver(cluster).await?, &event.message);
                if blame == Blame::Lost {
                    bail!(StorageFailure(event.message.clone()));
                }
                *is_storage = matches!(blame, Blame::Backend | Blame::Size);
                Ok(Continue(event.message.clone()))
            }
            None if pod["spec"]["nodeName"].is_null() => Ok(Continue(why_unscheduled(&pod))),
            None => Ok(Continue(format!("Waiting for pod {name} to start"))),
        }
    }
}

/// The kubelet would expand `$(NAME)`.
fn escaped(command: &[String]) -> Value {
    command.iter().map(|word| word.replace('$', "$$")).collect()
}

fn has_user(pod: &Value) -> bool {
    let contexts = [&pod["spec"]["securityContext"], &pod["spec"]["containers"][0]["securityContext"]];
    contexts.iter().any(|context| context["runAsUser"].is_u64())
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
