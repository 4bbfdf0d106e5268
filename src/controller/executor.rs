//! Carries out one step and reports how it ended. It makes no choices.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use k8s_openapi::api::core::v1::{ObjectReference, Secret};
use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use kube::{Api, Client, Resource};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::collection;
use crate::csi::{self, Secrets};
use crate::reflector::{self, Freshness, Source};
use connection::{ApiError, Config, EventRecord, LeaseGuard, Options, is_ready};
use snapshot_core::api::text::{fit, is_dns_label, is_dns_subdomain};
use snapshot_core::api::{GroupApiVersion, Id, Kind, Object, Scope, Timestamp, decode, encode};
use snapshot_core::drivers::{self, Copies};
use snapshot_core::plan::{Answer, Call, Event, Failure, Outcome, Severity, Step, Write};
use snapshot_core::state::Role;

/// In bytes, of an event or of a failed request.
const MESSAGE_LIMIT: usize = 1024;
/// A write is not sent again after this long. What it rests on has gone stale, so it must be planned anew.
const WRITE_PATIENCE: Duration = Duration::from_secs(5);
const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);

/// What the steps of one role run with.
#[derive(Clone)]
pub struct Executor {
    pub client: Client,
    pub guard: LeaseGuard,
    /// None for the controller's role.
    pub driver: Option<csi::Driver>,
    /// Once the API server has told us.
    may_patch_claims: Arc<Mutex<Option<bool>>>,
}

impl Executor {
    pub fn new(config: &Config, options: Options, driver: Option<csi::Driver>) -> Executor {
        let guard = options.guard.clone();
        let client = connection::client(config, Options { write_patience: WRITE_PATIENCE, ..options });
        Executor { client, guard, driver, may_patch_claims: Arc::default() }
    }

    pub fn role(&self) -> Role {
        role(self.driver.as_ref())
    }

    /// `secrets` is what a call sends, and where a read of a secret leaves its data.
    pub async fn run(&self, step: &Step, groups: GroupApiVersion, secrets: &mut Secrets) -> Outcome {
        let result = match step {
            Step::Read(id) => self.read(id, groups).await,
            Step::List(scope) => self.list(scope, groups).await,
            Step::ListCopies(driver) => self.list_copies(driver).await.map(Outcome::Copies),
            Step::ReadHistory(snapshot) => {
                reflector::read_history(&self.client, snapshot, groups).await.map(Outcome::History)
            }
            Step::Write(write) => self.write(write, groups).await,
            Step::ReadSecret(call) => self.read_secret(call, secrets).await,
            Step::Call(call) => match self.driver.as_ref().filter(|_| self.guard.holds()) {
                Some(driver) => {
                    Ok(Outcome::Answer(driver.call(call.family(), &call.rpc, &std::mem::take(secrets)).await))
                }
                None => Err(ApiError::NotLeader),
            },
        };
        if let Err(ApiError::NotLeader) = result {
            // Nothing was sent, so nothing has failed. The plan is out of date by the time that the lease is renewed.
            self.guard.until_held().await;
            return Outcome::NotSent;
        }
        result.unwrap_or_else(|error| match error {
            ApiError::Missing(_) if !matches!(step, Step::Write(Write::Create(_))) => Outcome::Gone,
            ApiError::Conflict(why) | ApiError::Exists(why) => Outcome::Conflict(fit(&why, MESSAGE_LIMIT)),
            ApiError::InDoubt(why) => Outcome::InDoubt(fit(&why.to_string(), MESSAGE_LIMIT)),
            _ => Outcome::Refused(fit(&error.to_string(), MESSAGE_LIMIT)),
        })
    }

    /// The reply stays JSON, which becomes a record with no whole object in between.
    async fn send(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<String, ApiError> {
        Ok(self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await?)
    }

    async fn read(&self, id: &Id, groups: GroupApiVersion) -> Result<Outcome, ApiError> {
        if !id.is_valid() {
            return Ok(Outcome::Gone);
        }
        let reply =
            self.send(collection::of(&id.neighbours(id.kind), groups).get(&id.name, &GetParams::default())).await?;
        object(id, &reply).map(Outcome::Object)
    }

    async fn list(&self, scope: &Scope, groups: GroupApiVersion) -> Result<Outcome, ApiError> {
        let mut objects = Vec::new();
        let take = |page| {
            objects.extend(page);
            std::future::ready(())
        };
        let version = reflector::list(&self.client, &Source::new(scope.clone(), groups), Freshness::Live, take).await?;
        Ok(Outcome::Listed(version, objects))
    }

    async fn list_copies(&self, driver: &str) -> Result<Copies, ApiError> {
        let profile = drivers::profile(driver);
        let Some(api) = profile.volume_api() else { return Ok(Copies::among(&[])) };
        let list = || async {
            let mut volumes = Vec::new();
            let take = |page| {
                volumes.extend(page);
                std::future::ready(())
            };
            let (collection, decode) = (collection::of_volumes(api), move |json: &str| profile.volume(json));
            reflector::pages(&self.client, &collection, ListParams::default(), decode, Freshness::Live, take).await?;
            Ok(Copies::among(&volumes))
        };
        let hidden = |error: &ApiError| {
            let is_forbidden = matches!(error, ApiError::Forbidden(_));
            (is_forbidden || matches!(error, ApiError::Unserved(_) | ApiError::Missing(_)))
                .then_some(Copies::Hidden { is_forbidden })
        };
        match list().await {
            // A server that is starting knows neither its roles nor its CRDs, so only a ready one's refusal counts.
            Err(error) if hidden(&error).is_some() && is_ready(&self.client).await => {
                list().await.or_else(|error| hidden(&error).ok_or(error))
            }
            result => result,
        }
    }

    async fn write(&self, write: &Write, groups: GroupApiVersion) -> Result<Outcome, ApiError> {
        let id = &write.meta().id;
        if !id.is_valid() {
            return Ok(Outcome::Refused(format!("{id} has no valid name").into()));
        }
        let (collection, name) = (collection::of(&id.neighbours(id.kind), groups), &*id.name);
        let (post, patch, bytes) =
            (PostParams::default(), PatchParams::default(), |json: Value| json.to_string().into());
        let request = match write {
            Write::Create(object) => collection.create(&post, bytes(encode::new(object, groups))),
            Write::Update { from: from @ Object::Claim(_), to } if !self.may_patch_claims().await => {
                // The patch brings its resourceVersion along, so the update fails if the claim has changed.
                let current = self.send(collection.get(name, &GetParams::default())).await?;
                let mut whole = serde_json::from_str(&current).map_err(ApiError::no_answer)?;
                encode::merge(&mut whole, encode::patch(from, to));
                collection.replace(name, &post, bytes(whole))
            }
            Write::Update { from, to } => collection.patch(name, &patch, &Patch::Merge(encode::patch(from, to))),
            Write::Status { from, to } => {
                let status = Patch::Merge(encode::status_patch(from, to, Timestamp::now()));
                collection.patch_subresource("status", name, &patch, &status)
            }
            Write::Delete(meta) => {
                let as_seen =
                    Preconditions { uid: Some(meta.uid.to_string()), resource_version: Some(meta.version.to_string()) };
                collection.delete(name, &DeleteParams::default().preconditions(as_seen))
            }
        };
        let reply = self.send(request).await;
        if id.kind == Kind::Claim && matches!(reply, Err(ApiError::Forbidden(_))) {
            // Our role may have changed.
            self.may_patch_claims.lock().await.take();
        }
        let reply = reply?;
        // The reply to a write that removes an object is a status, or the object as it last was.
        let is_removed = match write {
            Write::Delete(meta) => meta.finalizers.is_empty(),
            Write::Update { to, .. } => to.meta().is_terminating() && to.meta().finalizers.is_empty(),
            Write::Create(_) | Write::Status { .. } => false,
        };
        if is_removed {
            return Ok(Outcome::Gone);
        }
        Ok(match (write, object(id, &reply)?) {
            // Taking this for success would have the plan ask for the same write again, at once and for ever.
            (Write::Update { from, .. } | Write::Status { from, .. }, reply) if encode::is_same(from, &reply) => {
                let why = format!(
                    "a change to {id} was accepted but not kept; look for a mutating webhook or an outdated CRD"
                );
                Outcome::Refused(why.into())
            }
            (_, reply) => Outcome::Object(reply),
        })
    }

    /// Our own role may, and upstream's may not. Asking first keeps denials out of the audit log.
    async fn may_patch_claims(&self) -> bool {
        let mut known = self.may_patch_claims.lock().await;
        if known.is_none() {
            let (resource, verb) = (Some(Kind::Claim.resource().into()), Some("patch".into()));
            let resource_attributes = Some(ResourceAttributes { resource, verb, ..Default::default() });
            let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
            let (reviews, post) = (Api::all(self.client.clone()), PostParams::default());
            let review = Box::new(SelfSubjectAccessReview { spec, ..Default::default() });
            let Ok(reply) = tokio::time::timeout(REVIEW_TIMEOUT, reviews.create(&post, &*review)).await else {
                return false;
            };
            *known = match reply.map_err(ApiError::from) {
                Ok(review) => Some(review.status.is_some_and(|status| status.allowed)),
                Err(ApiError::InDoubt(_) | ApiError::Throttled(_) | ApiError::NotLeader) => None,
                Err(_) => Some(false),
            };
        }
        *known == Some(true)
    }

    async fn read_secret(&self, call: &Call, secrets: &mut Secrets) -> Result<Outcome, ApiError> {
        let Some(secret) = &call.secret else { return Ok(Outcome::SecretRead) };
        let data = if is_dns_label(&secret.namespace) && is_dns_subdomain(&secret.name) {
            let collection = Request::new(Secret::url_path(&(), Some(&secret.namespace)));
            let read = || self.send(collection.get(&secret.name, &GetParams::default()));
            let reply = match read().await {
                // A refusal goes into the status, which backup tools take as fatal, so only a ready server's counts.
                Err(error @ ApiError::Forbidden(_)) => {
                    if !is_ready(&self.client).await {
                        return Err(error);
                    }
                    read().await
                }
                reply => reply,
            };
            match reply {
                Ok(reply) => Secrets::decode(reply.as_bytes()),
                Err(ApiError::Missing(_)) => Err("not found; create it or, if its namespace is terminating, name another in the content's annotations".into()),
                Err(ApiError::Forbidden(error)) => Err(format!("{error}; grant get on it")),
                Err(error) => return Err(error),
            }
        } else {
            Err("that is no valid name; correct the content's deletion-secret annotations".into())
        };
        Ok(match data {
            Ok(data) => {
                *secrets = data;
                Outcome::SecretRead
            }
            Err(why) => {
                let (noun, content) = (call.family().noun(), &call.content.id.name);
                let text = format!("cannot get credentials for {noun} content \"{content}\": secret {secret}: {why}");
                Outcome::Answer(Answer::Failed(Failure::Open, text.into()))
            }
        })
    }
}

pub fn role(driver: Option<&csi::Driver>) -> Role {
    driver.map_or(Role::Controller, |driver| Role::Driver(driver.name.clone()))
}

fn object(id: &Id, reply: &str) -> Result<Object, ApiError> {
    decode::object(id.kind, reply).map_err(ApiError::no_answer)
}

/// `count` is how often it has happened, this time included.
pub fn event_record(event: Event, count: u32, component: String, groups: GroupApiVersion) -> EventRecord {
    let Event { about, uid, severity, reason, message } = event;
    // A content's reference is written by its author, and may name anything.
    let namespace = is_dns_label(&about.namespace).then(|| about.namespace.to_string());
    EventRecord {
        about: ObjectReference {
            api_version: Some(about.kind.api_version(groups).into()),
            kind: Some(about.kind.name().into()),
            namespace,
            name: Some(about.name.to_string()),
            uid: Some(uid.to_string()),
            ..ObjectReference::default()
        },
        component,
        is_warning: severity == Severity::Warning,
        reason,
        message: fit(&message, MESSAGE_LIMIT).to_string(),
        count,
    }
}
