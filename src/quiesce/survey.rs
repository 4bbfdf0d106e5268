//! All that is read and checked before anything is frozen.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use api::quiesce::{Outcome, Verdict};
use connection::{ApiError, optional};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, ResourceQuota};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use snapshot_core::drivers::CutSignal;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::classes::Classes;
use crate::hooks::Hooks;
use crate::plan::Recovery;
use crate::pods::Writer;
use crate::record::{self, Record, recover};
use crate::rights;

/// How long a kubelet may take to report that a container has restarted.
const STATUS_DELAY: Duration = Duration::from_secs(2);

/// One namespace, for one family of snapshots.
pub struct Survey {
    pub(crate) client: Client,
    pub(crate) namespace: String,
    pub(crate) resource: ApiResource,
    classes: Classes,
    writers: Vec<Writer>,
    /// The latest list of the pods, and when it was asked for. The sets share it.
    latest: Mutex<Option<(Instant, Rc<[Writer]>)>>,
}

/// A snapshot or a group to take.
#[derive(Clone)]
pub struct Request {
    pub manifest: DynamicObject,
    pub claims: Vec<PersistentVolumeClaim>,
}

/// Why nothing was frozen or made.
#[derive(Debug)]
pub enum Refusal {
    /// The rights that the caller lacks.
    Forbidden(Vec<String>),
    /// Snapshots could be taken, but not quiesced.
    CannotQuiesce(String),
    /// Someone else's record is in the way, for now.
    Busy(String),
    /// The API server would not make a snapshot. With the index of its request.
    Rejected(usize, ApiError),
}

/// A set of snapshots that nothing is known to refuse.
pub struct Prepared<'a> {
    pub(crate) survey: &'a Survey,
    pub(crate) members: Vec<Member>,
    pub(crate) writers: Vec<Writer>,
    pub(crate) targets: Vec<Target>,
    /// On the thaws that others owed, and that were run on the way.
    pub notes: Vec<String>,
}

pub(crate) struct Member {
    pub request: Request,
    pub signal: CutSignal,
    /// If all goes well.
    pub verdict: Verdict,
}

/// A pod to freeze.
pub(crate) struct Target {
    pub pod: String,
    pub hooks: Hooks,
    /// The version of a settled record whose thaw keeps failing.
    pub replaces: Option<String>,
}

#[derive(Default, Deserialize)]
struct Spec {
    #[serde(rename = "volumeSnapshotClassName", alias = "volumeGroupSnapshotClassName")]
    class: Option<String>,
}

fn cannot(what: &str) -> impl Fn(ApiError) -> Refusal {
    move |error| Refusal::CannotQuiesce(format!("cannot {what}: {error}"))
}

impl Request {
    pub(crate) fn claim_names(&self) -> impl Iterator<Item = &str> {
        self.claims.iter().filter_map(|claim| claim.metadata.name.as_deref())
    }
}

impl Survey {
    /// `resource` is that of snapshots, or of groups.
    pub async fn read(client: Client, namespace: &str, resource: ApiResource) -> Result<Survey, Refusal> {
        let lacking = rights::lacking(&client, namespace, &resource).await.map_err(cannot("check the rights"))?;
        if !lacking.is_empty() {
            return Err(Refusal::Forbidden(lacking));
        }
        let classes = Classes::read(&client, &resource).await.map_err(cannot("list the classes"))?;
        let writers =
            Writer::list(&Api::namespaced(client.clone(), namespace)).await.map_err(cannot("list the pods"))?;
        Ok(Survey { client, namespace: namespace.into(), resource, classes, writers, latest: Mutex::default() })
    }

    /// Sorts snapshots into the sets that must be cut together, because running pods link their PVCs.
    pub fn sets<T>(&self, snapshots: Vec<T>, claims: impl Fn(&T) -> Vec<String>) -> Vec<Vec<T>> {
        let mut by_claim = HashMap::new();
        for (index, snapshot) in snapshots.iter().enumerate() {
            by_claim.extend(claims(snapshot).into_iter().map(|claim| (claim, index)));
        }
        let mut set_of = Vec::from_iter(0..snapshots.len());
        for writer in self.writers.iter().filter(|writer| writer.is_running) {
            let linked =
                BTreeSet::from_iter(writer.claims.iter().filter_map(|claim| Some(set_of[*by_claim.get(claim)?])));
            if let Some(first) = linked.first().filter(|_| linked.len() > 1) {
                set_of.iter_mut().filter(|set| linked.contains(set)).for_each(|set| *set = *first);
            }
        }
        let mut sets = Vec::from_iter(set_of.iter().map(|_| Vec::new()));
        snapshots.into_iter().zip(set_of).for_each(|(snapshot, set)| sets[set].push(snapshot));
        sets.retain(|set| !set.is_empty());
        sets
    }

    /// `now` is by the API server's clock.
    pub async fn prepare(&self, requests: Vec<Request>, now: Timestamp) -> Result<Prepared<'_>, Refusal> {
        self.check_admission(&requests).await?;
        let claims = Vec::from_iter(requests.iter().flat_map(Request::claim_names));
        let mut writers = Vec::new();
        // The survey may be minutes old.
        for old in self.writers.iter().filter(|writer| writer.mounts_any(&claims)) {
            let pod = optional(self.api::<Pod>().get(&old.name).await).map_err(cannot("read a pod"))?;
            writers.extend(pod.as_ref().map(Writer::of).filter(|writer| writer.mounts_any(&claims)));
        }
        let (mut targets, mut unheld, mut notes) = (Vec::new(), Vec::new(), Vec::new());
        for writer in writers.iter().filter(|writer| writer.is_running) {
            let pod = &writer.name;
            let hooks =
                writer.hooks.clone().map_err(|cause| Refusal::CannotQuiesce(format!("on pod {pod}, {cause}")))?;
            let Some(hooks) = hooks else {
                unheld.push((writer, format!("pod {pod} has no hook")));
                continue;
            };
            if !self.has_agent(writer).await? {
                unheld.push((writer, format!("the virtual machine in pod {pod} has no guest agent")));
                continue;
            }
            if !hooks.holds() {
                unheld.push((writer, format!("pod {pod} has a pre hook and no post hook, so nothing holds it")));
            }
            targets.push(Target { pod: pod.clone(), hooks, replaces: self.clear_record(pod, now, &mut notes).await? });
        }
        let member = |request: &Request| {
            let claims = Vec::from_iter(request.claim_names());
            let verdict = match unheld.iter().find(|(writer, _)| writer.mounts_any(&claims)) {
                Some((_, reason)) => Verdict::new(Outcome::NotQuiesced, reason),
                None if writers.iter().any(|it| it.is_running && it.mounts_any(&claims)) => {
                    Verdict::new(Outcome::Quiesced, "")
                }
                None => Verdict::new(Outcome::AtRest, "no running pod writes to it"),
            };
            let class = Spec::deserialize(&request.manifest.data["spec"]).unwrap_or_default().class;
            let signal = self.classes.signal(class.as_deref(), &request.claims).map_err(Refusal::CannotQuiesce)?;
            let unbound =
                request.claims.iter().find(|it| it.status.as_ref().and_then(|it| it.phase.as_deref()) != Some("Bound"));
            match unbound {
                Some(claim) => Err(Refusal::CannotQuiesce(format!("PVC {} is not bound", claim.name_any()))),
                None => Ok(Member { request: request.clone(), signal, verdict }),
            }
        };
        let members = requests.iter().map(member).collect::<Result<_, _>>()?;
        Ok(Prepared { survey: self, members, writers, targets, notes })
    }

    /// A dry run tests each snapshot against a quota alone, and not their sum.
    async fn check_admission(&self, requests: &[Request]) -> Result<(), Refusal> {
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        for (index, Request { manifest, .. }) in requests.iter().enumerate() {
            let created = self.snapshots().create(&dry_run, manifest).await;
            created.map_err(|error| Refusal::Rejected(index, error.into()))?;
        }
        if requests.len() < 2 {
            return Ok(());
        }
        let quotas = match self.api::<ResourceQuota>().list(&ListParams::default()).await.map_err(ApiError::from) {
            Err(ApiError::Forbidden(_)) => return Ok(()),
            quotas => quotas.map_err(cannot("list the quotas"))?,
        };
        let key = format!("count/{}.{}", self.resource.plural, self.resource.group);
        for quota in quotas {
            let counts =
                quota.status.as_ref().map(|it| [&it.hard, &it.used].map(|all| count(&all.as_ref()?.get(&key)?.0)));
            if let Some([Some(hard), Some(used)]) = counts
                && hard.saturating_sub(used) < requests.len()
            {
                let message =
                    format!("ResourceQuota {} has no room for {} snapshots", quota.name_any(), requests.len());
                return Err(Refusal::Rejected(0, ApiError::Forbidden(message)));
            }
        }
        Ok(())
    }

    /// Without a guest agent, KubeVirt's hook succeeds and freezes nothing. True for a pod that runs no machine.
    async fn has_agent(&self, writer: &Writer) -> Result<bool, Refusal> {
        let Some(name) = &writer.machine else { return Ok(true) };
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("kubevirt.io", "v1", "VirtualMachineInstance"));
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), &self.namespace, &kind);
        let machine = api.get(name).await.map_err(ApiError::from).map_err(cannot("read the virtual machine"))?;
        let mut conditions = machine.data["status"]["conditions"].as_array().into_iter().flatten();
        Ok(conditions.any(|it| it["type"] == "AgentConnected" && it["status"] == "True"))
    }

    /// Runs a thaw that someone else owes. Returns the version of a record that is left, and that ours may replace.
    async fn clear_record(
        &self,
        pod: &str,
        now: Timestamp,
        notes: &mut Vec<String>,
    ) -> Result<Option<String>, Refusal> {
        let (leases, name) = (self.api::<Lease>(), record::name(pod));
        let read = async || optional(leases.get(&name).await).map_err(cannot("read a Lease"));
        let Some(lease) = read().await? else { return Ok(None) };
        let record =
            Record::of(&lease).ok_or_else(|| Refusal::CannotQuiesce(format!("Lease {name} is not ours; delete it")))?;
        let recovery = record.recovery(now, false);
        let busy = || Refusal::Busy(format!("pod {pod} is being quiesced by {}; try again", record.holder));
        if recovery == Recovery::Wait {
            return Err(busy());
        }
        let left = format!("{} left pod {pod} without its thaw at {:.0}", record.holder, record.began);
        let note = match recover(&self.client, &record, recovery).await {
            Ok(false) => return Err(busy()),
            Ok(true) => format!("{left}; it has been thawed now"),
            Err(error) => format!("{left}, and {error:#}"),
        };
        if recovery == Recovery::Thaw {
            let seconds = record.settles_in(now).as_secs() + 1;
            return Err(Refusal::Busy(format!("{note}. Its freeze may still land, so try again in {seconds}s")));
        }
        notes.push(note);
        match read().await?.as_ref().map(Record::of) {
            None => Ok(None),
            Some(Some(left)) if left.holder == record.holder => Ok(left.version),
            Some(_) => Err(busy()),
        }
    }

    /// The pods, by a list that shows every restart up to now.
    pub(crate) async fn writers_now(&self) -> Result<Rc<[Writer]>, ApiError> {
        let due = Instant::now() + STATUS_DELAY;
        let mut latest = self.latest.lock().await;
        if let Some((_, writers)) = latest.as_ref().filter(|(asked, _)| *asked >= due) {
            return Ok(writers.clone());
        }
        sleep_until(latest.as_ref().map_or(due, |(asked, _)| due.max(*asked + STATUS_DELAY))).await;
        let asked = Instant::now();
        Ok(latest.insert((asked, Writer::list(&self.api()).await?.into())).1.clone())
    }

    pub(crate) fn api<K: kube::Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub(crate) fn snapshots(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.namespace, &self.resource)
    }
}

/// The API server writes a thousand as 1k.
fn count(quantity: &str) -> Option<usize> {
    quantity.replace('k', "000").parse().ok()
}
