//! A pod that mounts scratch claims and runs one command, within the restricted Pod Security level.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{Break, Continue};

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{
    Affinity, Capabilities, Container, ContainerState, PersistentVolumeClaimVolumeSource, Pod, PodSecurityContext,
    PodSpec, ResourceRequirements, SeccompProfile, SecurityContext, Volume, VolumeDevice, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::blame::Blame;
use super::{PodOptions, Scratch, StorageFailure, User};
use crate::cluster::storage::{ClaimExt, Pvc};
use crate::cluster::{Cluster, Error, ObjectExt};
use crate::domain::binding::provisioner;
use crate::support::poll::{Poll, Polled, TimedOut};

/// The exit code of [`read_all`] when the pod's user may not read everything.
pub const UNREADABLE: i32 = 77;
/// The exit code of [`has_data`] and [`read_all`] for a volume that must not be empty, and is.
pub const EMPTY: i32 = 78;

const HAS_DATA: &str = include_str!("has_data.sh");
const READ_ALL: &str = include_str!("read_all.sh");
pub const CONTAINER: &str = "main";
const NOBODY: i64 = 65534;
/// A block device belongs to root, and to the group root or disk.
const DEVICE_GROUPS: [i64; 2] = [0, 6];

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
    pub claim: &'a Pvc,
    /// Of the folder, or of the device.
    pub path: String,
}

#[derive(Clone, Debug)]
pub struct ScratchPod {
    pub manifest: Pod,
    /// Other resources to try if admission refuses it. None if the user has chosen them.
    resources: Vec<ResourceRequirements>,
    has_chosen_user: bool,
}

impl ScratchPod {
    /// It runs where a pod of `workload` may run, and as the same user.
    pub fn new(run: &Scratch, options: &PodOptions, workload: &PodSpec, mounts: &[Mount], command: &[String]) -> Self {
        let (mut volumes, mut folders, mut devices) = (Vec::new(), Vec::new(), Vec::new());
        for (index, Mount { claim, path }) in mounts.iter().enumerate() {
            let name = format!("volume-{index}");
            match claim.volume_mode() {
                "Block" => devices.push(VolumeDevice { name: name.clone(), device_path: path.clone() }),
                _ => folders.push(VolumeMount { name: name.clone(), mount_path: path.clone(), ..Default::default() }),
            }
            let source = PersistentVolumeClaimVolumeSource { claim_name: claim.name().into(), read_only: None };
            volumes.push(Volume { name, persistent_volume_claim: Some(source), ..Default::default() });
        }
        let security = security_context(options.user, workload, !devices.is_empty());
        let add = (security.run_as_user == Some(0)).then(|| vec!["DAC_OVERRIDE".into()]);
        let container = Container {
            name: CONTAINER.into(),
            image: Some(options.image.clone()),
            command: Some(escaped(command)),
            resources: Some(requirements(&options.requests, &options.limits)),
            volume_mounts: Some(folders),
            volume_devices: Some(devices),
            security_context: Some(SecurityContext {
                allow_privilege_escalation: Some(false),
                capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add }),
                ..Default::default()
            }),
            ..Default::default()
        };
        let node_affinity = workload.affinity.as_ref().and_then(|affinity| affinity.node_affinity.clone());
        // No `nodeName`: it would bypass the scheduler, without which WaitForFirstConsumer provisions nothing.
        let spec = PodSpec {
            restart_policy: Some("Never".into()),
            termination_grace_period_seconds: Some(1),
            automount_service_account_token: Some(false),
            enable_service_links: Some(false),
            node_selector: workload.node_selector.clone(),
            affinity: Some(Affinity { node_affinity, ..Default::default() }),
            tolerations: workload.tolerations.clone(),
            image_pull_secrets: workload.image_pull_secrets.clone(),
            security_context: Some(security),
            containers: vec![container],
            volumes: Some(volumes),
            ..Default::default()
        };
        let metadata = run.metadata(mounts.first().map_or("", |mount| mount.claim.name()));
        let mut manifest = Pod { metadata, spec: Some(spec), status: None };
        // A service mesh's proxy would never let it end.
        manifest.metadata.labels.get_or_insert_default().insert("sidecar.istio.io/inject".into(), "false".into());
        manifest.annotate("linkerd.io/inject", "disabled");
        let is_open = options.requests.is_empty() && options.limits.is_empty();
        let resources = if is_open { other_resources(workload) } else { Vec::new() };
        ScratchPod { manifest, resources, has_chosen_user: options.user.is_some() }
    }

    /// The first form of it that the namespace admits: a quota or a LimitRange may insist on resources, and OpenShift
    /// on choosing the user.
    pub async fn admitted(self, cluster: &Cluster) -> Result<ScratchPod> {
        let (pods, mut refusals) = (cluster.api::<Pod>(self.manifest.namespace()), Vec::new());
        pods.probe().await?;
        let pods = pods.dry_run();
        for form in self.forms() {
            match pods.create(&form.manifest).await {
                Ok(made) if user_of(&made).is_none() => {}
                // One that exists is an earlier run's, and admission comes before the check of the name.
                Ok(_) | Err(Error::Exists(_)) => {
                    pods.try_delete(form.manifest.name()).await?;
                    return Ok(form);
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

    fn forms(&self) -> Vec<ScratchPod> {
        let sized = self.resources.iter().map(|it| self.with(|container| container.resources = Some(it.clone())));
        let mut forms = Vec::from_iter([self.clone()].into_iter().chain(sized));
        let without_user = forms.clone().into_iter().filter(|_| !self.has_chosen_user).map(|mut form| {
            let context = form.security();
            (context.run_as_user, context.run_as_group, context.supplemental_groups, context.fs_group) =
                Default::default();
            form
        });
        forms.extend(without_user);
        forms
    }

    pub fn security(&mut self) -> &mut PodSecurityContext {
        self.manifest.spec.get_or_insert_default().security_context.get_or_insert_default()
    }

    /// None if admission chooses it.
    pub fn user(&self) -> Option<i64> {
        user_of(&self.manifest)
    }

    /// A copy with a change to its container.
    pub fn with(&self, change: impl Fn(&mut Container)) -> ScratchPod {
        let mut pod = self.clone();
        pod.manifest.spec.iter_mut().flat_map(|spec| &mut spec.containers).for_each(change);
        pod
    }

    pub fn with_command(&self, command: &[String]) -> ScratchPod {
        self.with(|container| container.command = Some(escaped(command)))
    }

    /// One that has the scheduler choose a node for the claims, and mounts none: they may get somebody's volume.
    pub(super) fn stand_in(&self) -> ScratchPod {
        self.with_command(&["true".into()]).with(|it| (it.volume_mounts, it.volume_devices) = (None, None))
    }

    pub(super) async fn why_unscheduled(&self, cluster: &Cluster) -> Result<String> {
        Ok(why_unscheduled(&self.read(cluster).await?))
    }

    /// Creates it, and waits until its container has started. Its claims must have passed [`Scratch::provision`].
    pub async fn start(&self, cluster: &Cluster, poll: Poll<'_>) -> Result<()> {
        let pods = cluster.api::<Pod>(self.manifest.namespace());
        poll.until("Starting", async || Ok(Break(pods.ensure(&self.manifest).await?))).await?;
        let mut is_storage = false;
        match poll.until("Starting", async || self.has_started(cluster, &mut is_storage).await).await {
            Err(error) if is_storage && error.is::<TimedOut>() => {
                Err(error.context(StorageFailure("the storage keeps failing".into())))
            }
            outcome => outcome,
        }
    }

    /// Starts it, passes its output on, and returns the command's exit code. It is an error if the command never ran.
    pub async fn run(&self, cluster: &Cluster, poll: Poll<'_>) -> Result<i32> {
        self.start(cluster, poll).await?;
        let (pods, name) = (cluster.api::<Pod>(self.manifest.namespace()), self.manifest.name());
        let log = pods.follow_log(name, CONTAINER, |line| poll.observer.output(line));
        if let Ok(Err(error)) = tokio::time::timeout(poll.time_left(), log).await {
            poll.observer.progress("Running", &format!("The pod's output is not available: {error}"));
        }
        let end = async || -> Polled<i32> {
            let Some(end) = state(&self.read(cluster).await?).and_then(|state| state.terminated.clone()) else {
                return Ok(Continue(format!("Waiting for pod {name} to end")));
            };
            match (end.exit_code, &*end.reason.unwrap_or_default()) {
                (code, "Completed" | "Error") if !matches!(code, 126 | 127) => Ok(Break(code)),
                (_, "OOMKilled") => bail!("pod {name} ran out of memory"),
                (code, reason) => bail!(NoCommand(format!("({reason} {code}) {}", end.message.unwrap_or_default()))),
            }
        };
        poll.until("Running", end).await
    }

    /// For a pod that has started, and whose command is not meant to end.
    pub async fn ensure_running(&self, cluster: &Cluster) -> Result<()> {
        match state(&self.read(cluster).await?).and_then(|state| state.terminated.as_ref()) {
            Some(end) => {
                bail!("pod {} has ended: {}", self.manifest.name(), end.message.as_deref().unwrap_or_default())
            }
            None => Ok(()),
        }
    }

    async fn read(&self, cluster: &Cluster) -> Result<Pod> {
        let name = self.manifest.name();
        let pod = cluster.api::<Pod>(self.manifest.namespace()).get(name).await?;
        let Some(pod) = pod.filter(|pod| !pod.is_terminating()) else { bail!("pod {name} was deleted") };
        if let Some(status) = pod.status.as_ref().filter(|status| status.phase.as_deref() == Some("Failed"))
            && let Some(reason) = &status.reason
        {
            bail!("its node stopped pod {name}: {reason}: {}", status.message.as_deref().unwrap_or_default());
        }
        Ok(pod)
    }

    /// That of its first claim, which it is named after. The members of a group share their driver.
    async fn driver(&self, cluster: &Cluster) -> Result<String> {
        let claim = cluster.api::<Pvc>(self.manifest.namespace()).get(self.manifest.name()).await?;
        Ok(claim.as_ref().and_then(provisioner).unwrap_or_default().into())
    }

    /// Sets `is_storage` to whether it is the storage's failure that the pod waits for.
    async fn has_started(&self, cluster: &Cluster, is_storage: &mut bool) -> Polled<()> {
        *is_storage = false;
        let pod = self.read(cluster).await?;
        let ContainerState { waiting, running, terminated } = state(&pod).cloned().unwrap_or_default();
        if running.is_some() || terminated.is_some() {
            return Ok(Break(()));
        }
        let (name, waiting) = (pod.name(), waiting.unwrap_or_default());
        let message = waiting.message.unwrap_or_default();
        match &*waiting.reason.unwrap_or_default() {
            "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => {
                let image = container(&self.manifest).and_then(|it| it.image.as_deref()).unwrap_or_default();
                bail!("the image {image} cannot be pulled ({message}); see --image")
            }
            "CreateContainerConfigError" => bail!("pod {name} cannot start: {message}"),
            "" | "ContainerCreating" => {}
            reason => return Ok(Continue(format!("pod {name} has not started: {reason}: {message}"))),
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
            None if pod.spec.as_ref().is_none_or(|it| it.node_name.is_none()) => Ok(Continue(why_unscheduled(&pod))),
            None => Ok(Continue(format!("Waiting for pod {name} to start"))),
        }
    }
}

/// The kubelet would expand `$(NAME)`.
fn escaped(command: &[String]) -> Vec<String> {
    command.iter().map(|word| word.replace('$', "$$")).collect()
}

fn requirements(requests: &BTreeMap<String, String>, limits: &BTreeMap<String, String>) -> ResourceRequirements {
    let [requests, limits] =
        [requests, limits].map(|all| Some(all.iter().map(|(name, it)| (name.clone(), Quantity(it.clone()))).collect()));
    ResourceRequirements { requests, limits, claims: None }
}

/// Small ones, and then the workload's without its devices.
fn other_resources(workload: &PodSpec) -> Vec<ResourceRequirements> {
    let amounts = |cpu: &str, memory: &str| [("cpu".into(), cpu.into()), ("memory".into(), memory.into())].into();
    let mut theirs = workload.containers.first().and_then(|it| it.resources.clone()).unwrap_or_default();
    for amounts in theirs.requests.iter_mut().chain(&mut theirs.limits) {
        amounts.retain(|name, _| ["cpu", "memory", "ephemeral-storage"].contains(&&**name));
    }
    theirs.claims = None;
    vec![requirements(&amounts("100m", "128Mi"), &amounts("500m", "512Mi")), theirs]
}

fn container(pod: &Pod) -> Option<&Container> {
    pod.spec.as_ref()?.containers.iter().find(|container| container.name == CONTAINER)
}

fn user_of(pod: &Pod) -> Option<i64> {
    let own = container(pod).and_then(|container| container.security_context.as_ref()?.run_as_user);
    own.or_else(|| pod.spec.as_ref()?.security_context.as_ref()?.run_as_user)
}

fn why_unscheduled(pod: &Pod) -> String {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    match conditions.find(|it| it.reason.as_deref() == Some("Unschedulable")) {
        Some(it) => format!("pod {} cannot be scheduled: {}", pod.name(), it.message.as_deref().unwrap_or_default()),
        None => format!("pod {} has not been scheduled", pod.name()),
    }
}

fn state(pod: &Pod) -> Option<&ContainerState> {
    pod.status.as_ref()?.container_statuses.iter().flatten().find(|status| status.name == CONTAINER)?.state.as_ref()
}

/// With no `fsGroup`, which would rewrite the owner and the mode of every file. Root only if the user asks for it.
fn security_context(user: Option<User>, workload: &PodSpec, has_device: bool) -> PodSecurityContext {
    let own = workload.containers.first().and_then(|it| it.security_context.clone()).unwrap_or_default();
    let shared = workload.security_context.clone().unwrap_or_default();
    let inherited = own.run_as_user.or(shared.run_as_user).filter(|uid| *uid != 0);
    let uid = user.map(|user| user.uid.into()).or(inherited).unwrap_or(NOBODY);
    let gid = user.and_then(|user| user.gid).map(i64::from).or(own.run_as_group).or(shared.run_as_group);
    let groups = shared.supplemental_groups.into_iter().flatten().chain(shared.fs_group);
    PodSecurityContext {
        run_as_non_root: Some(uid != 0),
        run_as_user: Some(uid),
        run_as_group: Some(gid.unwrap_or(uid)),
        supplemental_groups: Some(groups.chain(DEVICE_GROUPS.into_iter().filter(|_| has_device)).collect()),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
        ..Default::default()
    }
}
