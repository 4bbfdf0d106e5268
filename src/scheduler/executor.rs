//! The requests that jobs send. The cache may be behind, so a deletion first reads live whatever it rests on.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use connection::{Client, LeaseGuard, Request, Verb};
use http::StatusCode;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::plan::{Deletion, NewSnapshot};
use crate::records::{Claim, Schedule, ScheduleId, Snapshot, State};
use crate::resource::{self, Resource};
use operations::hold;
use operations::object::Object;
use operations::origin::Origin;
use operations::role::ROLE;
use operations::schedule::api::{Expression, Operator, Spec, Status};
use snapshot_core::api::{Family, GroupApiVersion, Kind, Scope, Text};

/// An admission webhook may take 30 s.
const WRITE_TIMEOUT: Duration = Duration::from_secs(40);

/// A kind of snapshot as it is served, and a namespace.
type Place = (Resource, Text);

pub enum Outcome {
    Done,
    /// The snapshot for this slot exists.
    Taken(Timestamp),
    /// The API server does not show what the cache did, or something holds the snapshot.
    Postponed,
}

pub struct Executor {
    client: Client,
    guard: LeaseGuard,
    restores: RefCell<HashMap<Text, Rc<Mutex<Restores>>>>,
}

/// The snapshots that the PVCs of one namespace were being restored from, when they were last listed.
struct Restores {
    names: Vec<Text>,
    good_until: Instant,
}

impl Executor {
    pub fn new(client: Client, guard: LeaseGuard) -> Executor {
        Executor { client, guard, restores: RefCell::default() }
    }

    pub async fn take(&self, spec: Spec, (resource, namespace): Place, new: NewSnapshot) -> Result<Outcome> {
        let NewSnapshot { source, slot, skips_claims } = new;
        let mut manifest =
            json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": source.metadata(slot)});
        if let Some(claim) = source.only_claim() {
            let live: Option<Value> = self.get(&path(Kind::Claim, &namespace), &claim.name).await?;
            let Some(live) = live.filter(|live| live["metadata"]["uid"] == *claim.uid) else {
                return Ok(Outcome::Postponed);
            };
            let class = spec.volume_snapshot_class_name;
            manifest["spec"] =
                json!({"source": {"persistentVolumeClaimName": claim.name}, "volumeSnapshotClassName": class});
            Origin::of_claim(&live).record_on(&mut manifest);
        } else {
            let mut selector = spec.claims.selector.unwrap_or_default();
            let no_role = Expression { key: ROLE.into(), operator: Operator::DoesNotExist, values: Vec::new() };
            selector.match_expressions.extend(skips_claims.then_some(no_role));
            let class = spec.volume_group_snapshot_class_name;
            manifest["spec"] = json!({"source": {"selector": selector}, "volumeGroupSnapshotClassName": class});
        }
        let (collection, name) = (resource.path(Some(&namespace)), source.name(slot));
        match self.write(Verb::Create, &collection, &manifest).await {
            Ok(()) => tracing::info!(%namespace, name, "created {}", resource.kind),
            // A webhook may answer 409 too, so only the object itself shows that it exists.
            Err(error) if error.has_code(StatusCode::CONFLICT) => match self.get(&collection, &name).await? {
                Some(found) if Snapshot::read(source.family, &found).is_some() => {}
                _ => bail!("cannot create {name}: {error}"),
            },
            Err(error) => bail!("cannot create {name}: {error}"),
        }
        Ok(Outcome::Taken(slot))
    }

    pub async fn delete(&self, id: Rc<ScheduleId>, place: Place, deletion: Deletion) -> Result<Outcome> {
        let ((resource, namespace), name) = (&place, &deletion.name);
        let collection = resource.path(Some(namespace));
        let Some(live) = self.get::<Object>(&collection, name).await?.filter(|live| !live.is_terminating()) else {
            return Ok(Outcome::Done);
        };
        if Snapshot::read(deletion.snapshot.source.family, &live).as_ref() != Some(&deletion.snapshot)
            || !self.is_still_expired(&id, &place, &deletion).await?
            || self.is_in_use(namespace, &deletion).await?
        {
            return Ok(Outcome::Postponed);
        }
        // With the version, a hold that was set since the read refuses the deletion.
        let options =
            json!({"preconditions": {"uid": live.metadata.uid, "resourceVersion": live.metadata.resource_version}});
        match self.write(Verb::Delete, &format!("{collection}/{name}"), &options).await {
            Ok(()) => tracing::info!(%namespace, %name, "deleted {}", resource.kind),
            Err(error) if error.is_object_missing() => {}
            Err(error) if error.has_code(StatusCode::CONFLICT) => return Ok(Outcome::Postponed),
            Err(error) => bail!("cannot delete {name}: {error}"),
        }
        Ok(Outcome::Done)
    }

    pub async fn write_status(&self, id: Rc<ScheduleId>, version: String, status: Status) -> Result<Outcome> {
        let patch = json!({"metadata": {"resourceVersion": version}, "status": status});
        match self
            .write(Verb::Patch, &format!("{}/{}/status", id.kind.path(Some(&id.namespace)), id.name), &patch)
            .await
        {
            Err(error) if error.has_code(StatusCode::CONFLICT) || error.is_object_missing() => Ok(Outcome::Postponed),
            outcome => outcome.map(|()| Outcome::Done).context("cannot write the schedule's status"),
        }
    }

    async fn is_still_expired(
        &self,
        id: &ScheduleId,
        (resource, namespace): &Place,
        deletion: &Deletion,
    ) -> Result<bool> {
        let schedule = self.get(&id.kind.path(Some(&id.namespace)), &id.name).await?;
        if schedule.and_then(|live| Schedule::read(id.kind, &live)).is_none_or(|live| *live.id != *id) {
            return Ok(false);
        }
        for name in &deletion.replaced_by {
            let newer = self.get(&resource.path(Some(namespace)), name).await?;
            let newer = newer.and_then(|live| Snapshot::read(deletion.snapshot.source.family, &live));
            if newer.is_none_or(|newer| newer.state != State::Ready) {
                return Ok(false);
            }
        }
        for deleted in &deletion.deleted_claims {
            let namesake = self.get(&path(Kind::Claim, namespace), &deleted.name).await?;
            if namesake.is_some_and(|live| Claim::read(&live).continues(deleted)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Deleting a group deletes its members, so whatever holds one of them holds the group.
    async fn is_in_use(&self, namespace: &Text, deletion: &Deletion) -> Result<bool> {
        let (mut names, mut is_pinned) = (vec![deletion.name.clone()], false);
        if deletion.snapshot.source.family == Family::Group {
            self.list(&path(Kind::Snapshot(Family::Single), namespace), |snapshot| {
                if snapshot.status["volumeGroupSnapshotName"] == *deletion.name {
                    is_pinned |= hold::is_held(&snapshot.metadata) || hold::is_being_restored(&snapshot.metadata);
                    names.push(snapshot.metadata.name.into());
                }
            })
            .await?;
        }
        Ok(is_pinned || self.is_any_restored(namespace, &names).await?)
    }

    /// A list of PVCs serves again for four times as long as it took. That is milliseconds in most namespaces, and
    /// spares one with thousands of PVCs a list for each deletion.
    async fn is_any_restored(&self, namespace: &Text, snapshots: &[Text]) -> Result<bool> {
        let shared = {
            let (mut all, now) = (self.restores.borrow_mut(), Instant::now());
            all.retain(|_, it| Rc::strong_count(it) > 1 || it.try_lock().is_ok_and(|it| it.good_until > now));
            let none = || Mutex::new(Restores { names: Vec::new(), good_until: now }).into();
            all.entry(namespace.clone()).or_insert_with(none).clone()
        };
        let mut restores = shared.lock().await;
        if restores.good_until <= Instant::now() {
            let (began, mut names) = (Instant::now(), Vec::new());
            let note = |claim: Object| names.extend(Claim::read(&claim).restores.map(|(_, name)| name));
            self.list(&path(Kind::Claim, namespace), note).await?;
            *restores = Restores { names, good_until: Instant::now() + began.elapsed() * 4 };
        }
        Ok(restores.names.iter().any(|name| snapshots.contains(name)))
    }

    async fn get<T: DeserializeOwned>(&self, collection: &str, name: &str) -> Result<Option<T>> {
        match self.client.send(Request::new(Verb::Get, "", format!("{collection}/{name}"))).await {
            Err(error) if error.is_object_missing() => Ok(None),
            reply => Ok(serde_json::from_slice(&reply.with_context(|| format!("cannot read {name}"))?)?),
        }
    }

    async fn list(&self, collection: &str, visit: impl FnMut(Object)) -> Result<()> {
        let listed = resource::list(&self.client, || Request::new(Verb::List, "", collection), visit).await;
        listed.map(drop).with_context(|| format!("cannot list {collection}"))
    }

    async fn write(&self, verb: Verb, path: &str, body: &Value) -> Result<(), connection::Error> {
        self.client
            .send(Request::new(verb, "", path).body(body).timeout(WRITE_TIMEOUT).under(&self.guard))
            .await
            .map(drop)
    }
}

fn path(kind: Kind, namespace: &Text) -> String {
    Scope { kind, namespace: namespace.clone() }.path(GroupApiVersion::default())
}
