//! The pods that mount PVCs: only what quiescing reads of them.

use api::keys::label;
use connection::ApiError;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use crate::hooks::Hooks;

const PAGE_SIZE: u32 = 100;

#[derive(Clone)]
pub struct Writer {
    pub name: String,
    uid: Option<String>,
    /// Without those that it can only read, unless it has hooks.
    pub claims: Vec<String>,
    pub is_running: bool,
    /// Of each container that was ever started: its ID, and how often it has been restarted.
    containers: Vec<(Option<String>, i32)>,
    pub hooks: Result<Option<Hooks>, String>,
    /// The KubeVirt VirtualMachineInstance that it runs.
    pub machine: Option<String>,
}

impl Writer {
    pub fn of(pod: &Pod) -> Writer {
        let (name, hooks) = (pod.name_any(), Hooks::of(pod));
        let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        let claims = volumes.filter_map(|volume| match &volume.persistent_volume_claim {
            Some(claim) if claim.read_only == Some(true) && hooks == Ok(None) => None,
            Some(claim) => Some(claim.claim_name.clone()),
            None => volume.ephemeral.as_ref().map(|_| format!("{name}-{}", volume.name)),
        });
        let lists = pod
            .status
            .iter()
            .flat_map(|it| [&it.init_container_statuses, &it.container_statuses, &it.ephemeral_container_statuses]);
        let statuses = Vec::from_iter(lists.flatten().flatten());
        let runs = |status: &&ContainerStatus| status.state.as_ref().is_some_and(|state| state.running.is_some());
        let started = statuses.iter().filter(|it| it.container_id.is_some() || it.restart_count > 0);
        let is_launcher = label(&pod.metadata, "kubevirt.io") == Some("virt-launcher");
        let machine = pod.owner_references().iter().find(|owner| is_launcher && owner.kind == "VirtualMachineInstance");
        Writer {
            uid: pod.uid(),
            claims: claims.collect(),
            is_running: statuses.iter().any(runs),
            containers: started.map(|status| (status.container_id.clone(), status.restart_count)).collect(),
            machine: machine.map(|owner| owner.name.clone()),
            name,
            hooks,
        }
    }

    pub async fn list(api: &Api<Pod>) -> Result<Vec<Writer>, ApiError> {
        let (mut writers, mut params) = (Vec::new(), ListParams::default().limit(PAGE_SIZE));
        loop {
            let page = api.list(&params).await?;
            writers.extend(page.items.iter().map(Writer::of).filter(|writer| !writer.claims.is_empty()));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(writers);
            }
        }
    }

    pub fn mounts_any(&self, claims: &[&str]) -> bool {
        self.claims.iter().any(|claim| claims.contains(&claim.as_str()))
    }

    fn is_same(&self, other: &Writer) -> bool {
        self.uid == other.uid && self.containers == other.containers && self.is_running == other.is_running
    }
}

/// The PVCs that a pod may write to.
pub fn claims_of(pod: &Pod) -> Vec<String> {
    Writer::of(pod).claims
}

/// Fails unless just the same containers have run on `claims` all along.
pub fn compare(before: &[Writer], after: &[Writer], claims: &[&str]) -> Result<(), String> {
    let stopped = before.iter().filter(|old| old.is_running).find(|old| !after.iter().any(|new| new.is_same(old)));
    let has_run = after.iter().filter(|new| !new.containers.is_empty() && new.mounts_any(claims));
    let started = has_run.into_iter().find(|new| !before.iter().any(|old| old.is_same(new)));
    stopped
        .or(started)
        .map_or(Ok(()), |pod| Err(format!("a container of pod {} started or stopped meanwhile", pod.name)))
}
