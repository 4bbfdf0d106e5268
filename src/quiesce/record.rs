//! The record of a thaw that is owed: a Lease beside the pod. This is a stored format.
//!
//! It names the pod and holds no command, so whoever may write Leases cannot have one run. There is one for each pod's
//! name, so two holders never freeze a pod at once.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use api::keys::annotation;
use api::schedule::Quiesce;
use connection::{ApiError, optional};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, Preconditions};
use kube::{Api, Client};
use serde_json::json;
use snapshot_core::api::text::{is_dns_subdomain, sha256_hex};

use crate::exec;
use crate::hooks::Hooks;
use crate::plan::{Recovery, SETTLING_TIME};

/// A label on each record.
pub const LABEL: &str = "snapshot-controller/thaw";
/// An annotation: the pod's name.
const POD: &str = "snapshot-controller/pod";
/// An annotation that gets a new value before each thaw that is out of turn.
const THAW_ID: &str = "snapshot-controller/thaw-id";

#[derive(Clone, Debug)]
pub struct Record {
    pub namespace: String,
    pub name: String,
    pub pod: String,
    pub holder: String,
    pub began: Timestamp,
    timeout: Duration,
    pub(crate) version: Option<String>,
}

pub fn name(pod: &str) -> String {
    Some(format!("thaw.{pod}"))
        .filter(|it| is_dns_subdomain(it))
        .unwrap_or_else(|| format!("thaw-{}", sha256_hex(&[pod])))
}

/// `replaces` is the version of a settled record whose thaw this one takes over.
pub fn manifest(pod: &str, holder: &str, now: Timestamp, timeout: Duration, replaces: Option<String>) -> Lease {
    let metadata = ObjectMeta {
        name: Some(name(pod)),
        resource_version: replaces,
        labels: Some([(LABEL.into(), "true".into())].into()),
        annotations: Some([(POD.into(), pod.into())].into()),
        ..ObjectMeta::default()
    };
    let spec = LeaseSpec {
        holder_identity: Some(holder.into()),
        acquire_time: Some(MicroTime(now)),
        lease_duration_seconds: Some(timeout.as_secs_f64().ceil() as i32),
        ..LeaseSpec::default()
    };
    Lease { metadata, spec: Some(spec) }
}

impl Record {
    /// None if the Lease is no record.
    pub fn of(Lease { metadata, spec }: &Lease) -> Option<Record> {
        let (pod, spec) = (annotation(metadata, POD).filter(|pod| is_dns_subdomain(pod))?, spec.as_ref()?);
        Some(Record {
            namespace: metadata.namespace.clone()?,
            name: metadata.name.clone().filter(|it| *it == name(pod))?,
            pod: pod.into(),
            holder: spec.holder_identity.clone()?,
            began: spec.acquire_time.as_ref()?.0,
            timeout: Duration::from_secs(spec.lease_duration_seconds?.try_into().ok()?).min(Quiesce::LONGEST_TIMEOUT),
            version: metadata.resource_version.clone(),
        })
    }

    /// `now` is by the API server's clock.
    pub fn recovery(&self, now: Timestamp, is_holder_gone: bool) -> Recovery {
        // A time far ahead was written by a wrong clock, and must not put off the thaw until then.
        let age = now.duration_since(self.began).unsigned_abs();
        Recovery::at(age.saturating_sub(self.timeout), is_holder_gone)
    }

    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.recovery(now, false) != Recovery::Wait
    }

    /// How long it is until the record may go.
    pub fn settles_in(&self, now: Timestamp) -> Duration {
        (self.timeout + SETTLING_TIME).saturating_sub(now.duration_since(self.began).unsigned_abs())
    }

    /// The container and the command that thaw this pod.
    pub fn thaw_command(pod: &Pod) -> Option<(String, Vec<String>)> {
        Hooks::of(pod).ok()??.thaw().map(|command| (command.container.clone(), command.words.clone()))
    }
}

/// Changes the record, if it has this version or none is given.
pub async fn touch(leases: &Api<Lease>, name: &str, version: Option<&str>) -> Result<Lease, ApiError> {
    let mut patch = json!({"metadata": {"annotations": {THAW_ID: format!("{:016x}", fastrand::u64(..))}}});
    if let Some(version) = version {
        patch["metadata"]["resourceVersion"] = version.into();
    }
    Ok(leases.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?)
}

pub async fn release(leases: &Api<Lease>, name: &str, resource_version: Option<String>) -> Result<(), ApiError> {
    let options = DeleteParams::default().preconditions(Preconditions { uid: None, resource_version });
    Ok(leases.delete(name, &options).await.map(drop)?)
}

/// Runs the thaw that someone else owes. Returns false, with nothing done, if the record has changed since it was read.
pub async fn recover(client: &Client, record: &Record, recovery: Recovery) -> Result<bool> {
    let leases = Api::namespaced(client.clone(), &record.namespace);
    let pods = Api::<Pod>::namespaced(client.clone(), &record.namespace);
    let touched = match touch(&leases, &record.name, record.version.as_deref()).await {
        Err(ApiError::Missing(_) | ApiError::Conflict(_)) => return Ok(false),
        touched => touched.with_context(|| format!("cannot change Lease {}", record.name))?,
    };
    // By its name alone: a file system stays frozen for the pod that takes its place.
    let pod = optional(pods.get(&record.pod).await).with_context(|| format!("cannot read pod {}", record.pod))?;
    let has_ended =
        |pod: &Pod| matches!(pod.status.as_ref().and_then(|it| it.phase.as_deref()), Some("Succeeded" | "Failed"));
    if let Some(pod) = pod.filter(|pod| !has_ended(pod)) {
        let hooks = Hooks::of(&pod).map_err(|cause| anyhow!("on pod {}, {cause}", record.pod))?;
        let hooks = hooks.with_context(|| format!("pod {} has no hooks any more", record.pod))?;
        if let Some(command) = hooks.thaw() {
            exec::thaw(&pods, &record.pod, command).await.map_err(anyhow::Error::msg)?;
        }
    }
    if recovery == Recovery::ThawAndRelease {
        let released = optional(release(&leases, &record.name, touched.metadata.resource_version).await);
        released.with_context(|| format!("cannot delete Lease {}", record.name))?;
    }
    Ok(true)
}
