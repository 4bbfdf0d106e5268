//! The requests that jobs send.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use connection::{Client, EventRecord, LeaseGuard, Request, Verb};
use futures::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::plan::{NewSnapshot, News};
use crate::records::{ScheduleId, Snapshot};
use crate::resource::{self, Resource};
use operations::cluster::object::{Object, ObjectMeta};
use operations::commands::schedule::api::{API_VERSION, Expression, Operator, Spec, Status};
use operations::commands::schedule::marks::ClaimRef;
use operations::domain::origin::Origin;
use operations::domain::role::ROLE;
use snapshot_core::api::{GroupApiVersion, Kind, Scope, Text};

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
    events: kube::Client,
    guard: LeaseGuard,
}

impl Executor {
    pub fn new(config: &connection::Config, client: Client, guard: LeaseGuard) -> Executor {
        let events = connection::client(config, connection::Options { guard: guard.clone(), ..Default::default() });
        Executor { client, events, guard }
    }

    pub async fn take(&self, spec: Spec, resource: &Resource, namespace: &Text, new: NewSnapshot) -> Result<Outcome> {
        let NewSnapshot { source, slot, skips_claims } = new;
        let read = async |claim: &ClaimRef| {
            let live: Option<Value> = self.get(&path(Kind::Claim, namespace), &claim.name).await?;
            anyhow::Ok(live.filter(|live| live["metadata"]["uid"] == *claim.uid))
        };
        let claims: Vec<_> = stream::iter(&source.claims).map(read).buffered(READS_AT_ONCE).try_collect().await?;
        let Some(claims) = claims.into_iter().collect::<Option<Vec<_>>>() else { return Ok(Outcome::Postponed) };

        let mut manifest =
            json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": source.metadata(slot)});
        let own = spec.snapshot_metadata.unwrap_or_default();
        for (field, entries) in [("labels", own.labels), ("annotations", own.annotations)] {
            entries.into_iter().for_each(|(key, value)| manifest["metadata"][field][key] = value.into());
        }
        if let Some((claim, live)) = source.only_claim().zip(claims.first()) {
            let class = spec.volume_snapshot_class_name;
            manifest["spec"] =
                json!({"source": {"persistentVolumeClaimName": claim.name}, "volumeSnapshotClassName": class});
            Origin::of_claim(live).record_on(&mut manifest);
        } else {
            let mut selector = spec.claims.selector.unwrap_or_default();
            let no_role = Expression { key: ROLE.into(), operator: Operator::DoesNotExist, values: Vec::new() };
            selector.match_expressions.extend(skips_claims.then_some(no_role));
            let class = spec.volume_group_snapshot_class_name;
            manifest["spec"] = json!({"source": {"selector": selector}, "volumeGroupSnapshotClassName": class});
            if !Origin::record_on_group(claims.iter(), &mut manifest) {
                tracing::warn!(%namespace, "a group's PVCs are too many to record their labels, classes and sizes");
            }
        }
        let (collection, name) = (resource.path(Some(namespace)), source.name(slot));
        match self.write(Verb::Create, &collection, &manifest).await {
            Ok(()) => tracing::info!(%namespace, name, "created {}", resource.kind),
            // A webhook may answer 409 too, so only the object itself shows that it exists.
            Err(error) if error.has_code(StatusCode::CONFLICT) => match self.get(&collection, &name).await? {
                Some(found) if Snapshot::read(source.family, &found).is_some() => {}
                _ => bail!("cannot create {name}: {error}"),
            },
            Err(error) => bail!("cannot create {name}: {error}"),
        }
        Ok(Outcome::Done)
    }

    pub async fn delete(&self, resource: &Resource, seen: &ObjectMeta) -> Result<Outcome> {
        let ObjectMeta { namespace, name, uid, resource_version, .. } = seen;
        // With the version, a hold that was set since the read refuses the deletion.
        let options = json!({"preconditions": {"uid": uid, "resourceVersion": resource_version}});
        match self.write(Verb::Delete, &format!("{}/{name}", resource.path(Some(namespace))), &options).await {
            Ok(()) => tracing::info!(%namespace, %name, "deleted {}", resource.kind),
            Err(error) if error.is_object_missing() => {}
            Err(error) if is_passing(&error) => return Ok(Outcome::Postponed),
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
        let path = format!("{}/{}/status", id.kind.path(Some(&id.namespace)), id.name);
        match self.write(Verb::Patch, &path, &patch).await {
            Err(error) if is_passing(&error) || error.is_object_missing() => Ok(Outcome::Postponed),
            outcome => outcome.map(|()| Outcome::Done).context("cannot write the schedule's status"),
        }
    }

    pub async fn tell(&self, id: &ScheduleId, News { is_warning, reason, message }: News) {
        let ScheduleId { kind, namespace, name, uid, .. } = id;
        let about =
            json!({"apiVersion": API_VERSION, "kind": kind.name(), "namespace": namespace, "name": name, "uid": uid});
        let about = serde_json::from_value(about).unwrap_or_default();
        let event =
            EventRecord { about, component: "snapshot-scheduler".into(), is_warning, reason, message, count: 1 };
        event.send(&self.events, &self.guard).await;
    }

    pub async fn get<T: DeserializeOwned>(&self, collection: &str, name: &str) -> Result<Option<T>> {
        match self.client.send(read(Verb::Get, &format!("{collection}/{name}"))).await {
            Err(error) if error.is_object_missing() => Ok(None),
            reply => Ok(serde_json::from_slice(&reply.with_context(|| format!("cannot read {name}"))?)?),
        }
    }

    pub async fn list(&self, collection: &str, visit: impl FnMut(Object)) -> Result<()> {
        let listed = resource::list(&self.client, || read(Verb::List, collection), visit).await;
        listed.map(drop).with_context(|| format!("cannot list {collection}"))
    }

    async fn write(&self, verb: Verb, path: &str, body: &Value) -> Result<(), connection::Error> {
        let request = Request::new(verb, "", path).body(body).timeout(WRITE_TIMEOUT).under(&self.guard);
        // Every write rests on a read, so one that is throttled starts again from that.
        self.client.send(request.once()).await.map(drop)
    }
}

fn read(verb: Verb, path: &str) -> Request {
    Request::new(verb, "", path).timeout(READ_TIMEOUT)
}

fn is_passing(error: &connection::Error) -> bool {
    error.has_code(StatusCode::CONFLICT) || error.has_code(StatusCode::TOO_MANY_REQUESTS)
}

pub fn path(kind: Kind, namespace: &Text) -> String {
    Scope { kind, namespace: namespace.clone() }.path(GroupApiVersion::default())
}
