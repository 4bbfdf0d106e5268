//! The requests that jobs send.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use api::schedule::{Schedule, Status};
use api::{VolumeGroupSnapshot, VolumeSnapshot};
use connection::{ApiError, Config, EventRecord, LeaseGuard, Options, Timeouts, optional};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolumeClaim};
use kube::api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::core::NamespaceScope;
use kube::{Api, Client, Resource, ResourceExt};
use retention::evidence;
use retention::marks::ClaimRef;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use snapshot_core::api::Text;
use snapshot_core::api::names::SKIP_BIN;

use crate::cache::SnapshotApi;
use crate::decode::Decoded;
use crate::manifest::Manifest;
use crate::plan::{NewSnapshot, News};
use crate::records::{self, ScheduleId, Snapshot};
use crate::watches::PAGE_SIZE;

/// An admission webhook may take 30 s.
const WRITE_TIMEOUT: Duration = Duration::from_secs(40);
/// The API server's own limit. With a shorter one, a slow server would never be heard.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// Of the PVCs of one group.
const READS_AT_ONCE: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Done,
    /// The API server does not show what the cache did, or something holds the snapshot.
    Postponed,
}

pub struct Executor {
    client: Client,
    /// It sends a write again after a 429. For events and quiescing, which rest on no read that could go stale.
    pub patient: Client,
    guard: LeaseGuard,
}

/// A snapshot or a group, as the API server showed it just now.
pub struct Live {
    pub metadata: ObjectMeta,
    /// None unless a schedule made it.
    pub record: Option<Snapshot>,
}

/// A kind that is kept in namespaces.
pub trait Namespaced: Resource<Scope: NamespaceScope> + Clone + Debug + Serialize + DeserializeOwned {}

impl<K: Resource<Scope: NamespaceScope> + Clone + Debug + Serialize + DeserializeOwned> Namespaced for K {}

impl Executor {
    pub fn new(config: &Config, guard: LeaseGuard) -> Executor {
        let timeouts = Timeouts { get: READ_TIMEOUT, list: READ_TIMEOUT, write: WRITE_TIMEOUT };
        let guarded = Options { guard: guard.clone(), ..Options::default() };
        // Every write rests on a read, so one that is throttled starts again from that.
        let client =
            connection::client(config, Options { timeouts, write_patience: Duration::ZERO, ..guarded.clone() });
        Executor { client, patient: connection::client(config, guarded), guard }
    }

    pub async fn take(&self, api: SnapshotApi, namespace: &str, mut manifest: Manifest) -> Result<Outcome> {
        let name = manifest.metadata().name.clone().unwrap_or_default();
        let created = match manifest {
            Manifest::Single(snapshot) => self.create(&(), namespace, &snapshot).await,
            Manifest::Group(version, group) => self.create(&version, namespace, &group).await,
        };
        match created {
            Ok(()) => Ok(Outcome::Done),
            Err(error) => self.check_exists(api, namespace, &name, error).await,
        }
    }

    /// None if one is gone, or another has its name.
    pub async fn claims_of(&self, namespace: &Text, new: &NewSnapshot) -> Result<Option<Vec<PersistentVolumeClaim>>> {
        let read = async |claim: &ClaimRef| {
            let live = self.get::<PersistentVolumeClaim>(&(), namespace, &claim.name).await?;
            anyhow::Ok(live.and_then(|it| it.object.ok()).filter(|it| it.metadata.uid.as_deref() == Some(&claim.uid)))
        };
        let claims: Vec<_> = stream::iter(&new.marks.claims).map(read).buffered(READS_AT_ONCE).try_collect().await?;
        Ok(claims.into_iter().collect())
    }

    async fn create<K: Namespaced>(&self, of: &K::DynamicType, namespace: &str, object: &K) -> Result<(), ApiError> {
        self.api::<K>(of, namespace).create(&PostParams::default(), object).await?;
        tracing::info!(%namespace, name = object.name_any(), "created {}", K::kind(of));
        Ok(())
    }

    /// After a create that failed. A webhook may answer 409 too, so only the object itself shows that it exists.
    pub async fn check_exists(
        &self,
        api: SnapshotApi,
        namespace: &str,
        name: &str,
        error: ApiError,
    ) -> Result<Outcome> {
        let may_exist = matches!(error, ApiError::Exists(_) | ApiError::Conflict(_));
        if may_exist && self.snapshot(api, namespace, name).await?.is_some_and(|live| live.record.is_some()) {
            return Ok(Outcome::Done);
        }
        bail!("cannot create {name}: {error}")
    }

    /// The mark says that it is deleted on purpose, so that it skips the recycle bin and no import brings it back.
    pub async fn delete(&self, api: SnapshotApi, seen: ObjectMeta, needs_mark: bool) -> Result<Outcome> {
        match api {
            SnapshotApi::Single => self.delete_as::<VolumeSnapshot>(&(), seen, needs_mark).await,
            SnapshotApi::Group(version) => self.delete_as::<VolumeGroupSnapshot>(&version, seen, needs_mark).await,
        }
    }

    async fn delete_as<K: Namespaced>(
        &self,
        of: &K::DynamicType,
        mut seen: ObjectMeta,
        needs_mark: bool,
    ) -> Result<Outcome> {
        let (namespace, name) = records::key(&seen);
        if needs_mark {
            let metadata = json!({"resourceVersion": seen.resource_version, "annotations": {SKIP_BIN: seen.uid}});
            let (api, patch) = (self.api::<Decoded<K>>(of, &namespace), Patch::Merge(json!({"metadata": metadata})));
            match api.patch(&name, &PatchParams::default(), &patch).await.map_err(ApiError::from) {
                Ok(marked) => seen.resource_version.clone_from(&marked.meta().resource_version),
                Err(ApiError::Forbidden(why)) => {
                    tracing::warn!(%namespace, %name, "cannot skip the recycle bin: {why}")
                }
                Err(ApiError::Missing(_)) => return Ok(Outcome::Done),
                Err(ApiError::Conflict(_) | ApiError::Throttled(_)) => return Ok(Outcome::Postponed),
                Err(error) => bail!("cannot mark {name} as expired: {error}"),
            }
        }
        // With the version, a hold that was set since the read refuses the deletion.
        let preconditions = Preconditions { uid: seen.uid.clone(), resource_version: seen.resource_version.clone() };
        let options = DeleteParams::default().preconditions(preconditions);
        match self.api::<Decoded<K>>(of, &namespace).delete(&name, &options).await.map_err(ApiError::from) {
            Ok(_) => tracing::info!(%namespace, %name, "deleted {}", K::kind(of)),
            Err(ApiError::Missing(_)) => {}
            Err(ApiError::Conflict(_) | ApiError::Throttled(_)) => return Ok(Outcome::Postponed),
            Err(error) => bail!("cannot delete {name}: {error}"),
        }
        Ok(Outcome::Done)
    }

    pub async fn write_status(&self, id: &ScheduleId, version: &str, status: &Status) -> Result<Outcome> {
        self.patch_status(id, json!({"metadata": {"resourceVersion": version}, "status": status})).await
    }

    /// Only the fields that say whether a scheduler is at work, and so over any version.
    pub async fn write_last_status(&self, id: &ScheduleId, status: &Status) -> Result<Outcome> {
        let Status { conditions, next_check_time, overdue_claims, .. } = status;
        let status =
            json!({"conditions": conditions, "nextCheckTime": next_check_time, "overdueClaims": overdue_claims});
        self.patch_status(id, json!({"status": status})).await
    }

    async fn patch_status(&self, id: &ScheduleId, patch: Value) -> Result<Outcome> {
        let api = self.api::<Decoded<Schedule>>(&id.kind, &id.namespace);
        match api.patch_status(&id.name, &PatchParams::default(), &Patch::Merge(patch)).await.map_err(ApiError::from) {
            Err(ApiError::Conflict(_) | ApiError::Throttled(_) | ApiError::Missing(_)) => Ok(Outcome::Postponed),
            outcome => outcome.map(|_| Outcome::Done).context("cannot write the schedule's status"),
        }
    }

    pub async fn tell(&self, id: &ScheduleId, News { is_warning, reason, message }: News) {
        let about = ObjectReference {
            api_version: Some(Schedule::api_version(&id.kind).into()),
            kind: Some(id.kind.name().into()),
            namespace: Some(id.namespace.to_string()),
            name: Some(id.name.to_string()),
            uid: Some(id.uid.to_string()),
            ..ObjectReference::default()
        };
        let event =
            EventRecord { about, component: "snapshot-scheduler".into(), is_warning, reason, message, count: 1 };
        event.send(&self.patient, &self.guard).await;
    }

    pub async fn snapshot(&self, api: SnapshotApi, namespace: &str, name: &str) -> Result<Option<Live>> {
        fn live<K: Resource>(decoded: Decoded<K>) -> Live
        where
            for<'a> &'a K: Into<evidence::Snapshot>,
        {
            Live { record: Snapshot::read::<K>(&decoded), metadata: decoded.meta().clone() }
        }
        Ok(match api {
            SnapshotApi::Single => self.get(&(), namespace, name).await?.map(live::<VolumeSnapshot>),
            SnapshotApi::Group(version) => self.get(&version, namespace, name).await?.map(live::<VolumeGroupSnapshot>),
        })
    }

    pub async fn get<K: Namespaced>(
        &self,
        of: &K::DynamicType,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Decoded<K>>> {
        optional(self.api::<Decoded<K>>(of, namespace).get(name).await).with_context(|| format!("cannot read {name}"))
    }

    /// Visits the objects a page at a time.
    pub async fn list<K: Namespaced<DynamicType = ()>>(
        &self,
        namespace: &str,
        mut visit: impl FnMut(Decoded<K>),
    ) -> Result<()> {
        let (api, mut params) = (self.api::<Decoded<K>>(&(), namespace), ListParams::default().limit(PAGE_SIZE));
        loop {
            let page = api.list(&params).await.map_err(ApiError::from);
            let page = page.with_context(|| format!("cannot list the {} of {namespace}", K::plural(&())))?;
            page.items.into_iter().for_each(&mut visit);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// With no namespace, it is the whole cluster's.
    fn api<K: Resource<Scope: NamespaceScope>>(&self, of: &K::DynamicType, namespace: &str) -> Api<K> {
        Api::all_with(self.client.clone(), of).constrain(namespace)
    }
}
