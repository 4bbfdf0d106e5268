//! Carries out one step and reports how it ended. It makes no choices.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::csi::{self, Secrets};
use crate::reflector::{self, Freshness, Source};
use connection::{Client, Error, EventRecord, LeaseGuard, Request, Verb};
use snapshot_core::api::text::{fit, is_dns_label, is_dns_subdomain};
use snapshot_core::api::{GroupApiVersion, Id, Kind, Object, Scope, Timestamp, decode, encode};
use snapshot_core::drivers::{self, Copies};
use snapshot_core::plan::{Answer, Call, Event, Failure, Outcome, Severity, Step, Write};
use snapshot_core::state::Role;

/// In bytes, of an event or of a failed request.
const MESSAGE_LIMIT: usize = 1024;
const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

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
    pub fn new(client: Client, driver: Option<csi::Driver>) -> Executor {
        Executor { client, guard: LeaseGuard::default(), driver, may_patch_claims: Arc::default() }
    }

    /// For a step or an event whose token of the rate limit has been spent.
    pub fn prepaid(&self) -> Executor {
        Executor { client: self.client.prepaid(), ..self.clone() }
    }

    pub fn role(&self) -> Role {
        self.driver.as_ref().map_or(Role::Controller, |driver| Role::Driver(driver.name.clone()))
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
                None => Err(Error::NotLeader),
            },
        };
        if let Err(Error::NotLeader) = result {
            // Nothing was sent, so nothing has failed. The plan is out of date by the time that the lease is renewed.
            self.guard.until_held().await;
            return Outcome::NotSent;
        }
        result.unwrap_or_else(|error| match error {
            _ if error.is_object_missing() && !matches!(step, Step::Write(Write::Create(_))) => Outcome::Gone,
            _ if error.has_code(StatusCode::CONFLICT) => Outcome::Conflict(fit(&error.to_string(), MESSAGE_LIMIT)),
            _ if error.is_in_doubt() => Outcome::InDoubt(fit(&error.to_string(), MESSAGE_LIMIT)),
            _ => Outcome::Refused(fit(&error.to_string(), MESSAGE_LIMIT)),
        })
    }

    async fn read(&self, id: &Id, groups: GroupApiVersion) -> Result<Outcome, Error> {
        let Some(path) = id.path(groups) else { return Ok(Outcome::Gone) };
        let reply = self.client.send(Request::new(Verb::Get, id.kind.resource(), path)).await?;
        object(id, &reply).map(Outcome::Object)
    }

    async fn list(&self, scope: &Scope, groups: GroupApiVersion) -> Result<Outcome, Error> {
        let mut objects = Vec::new();
        let take = |page| {
            objects.extend(page);
            std::future::ready(())
        };
        let version = reflector::list(&self.client, &Source::new(scope.clone(), groups), Freshness::Live, take).await?;
        Ok(Outcome::Listed(version, objects))
    }

    async fn list_copies(&self, driver: &str) -> Result<Copies, Error> {
        let profile = drivers::profile(driver);
        let Some(api) = profile.volume_api() else { return Ok(Copies::among(&[])) };
        let list = || async {
            let mut volumes = Vec::new();
            let take = |page| {
                volumes.extend(page);
                std::future::ready(())
            };
            let request = || Request::new(Verb::List, api.resource, api.path());
            reflector::pages(&self.client, request, move |json: &str| profile.volume(json), Freshness::Live, take)
                .await?;
            Ok(Copies::among(&volumes))
        };
        let hidden = |error: &Error| {
            let is_forbidden = error.has_code(StatusCode::FORBIDDEN);
            (is_forbidden || error.has_code(StatusCode::NOT_FOUND)).then_some(Copies::Hidden { is_forbidden })
        };
        match list().await {
            // A server that is starting knows neither its roles nor its CRDs, so only a ready one's refusal counts.
            Err(error) if hidden(&error).is_some() && self.client.is_ready().await => {
                list().await.or_else(|error| hidden(&error).ok_or(error))
            }
            result => result,
        }
    }

    async fn write(&self, write: &Write, groups: GroupApiVersion) -> Result<Outcome, Error> {
        let id = &write.meta().id;
        let Some(path) = id.path(groups) else { return Ok(Outcome::Refused(format!("{id} has no valid name").into())) };
        let (verb, path, body) = match write {
            Write::Create(object) => (Verb::Create, id.neighbours(id.kind).path(groups), encode::new(object, groups)),
            Write::Update { from: from @ Object::Claim(_), to } if !self.may_patch_claims().await => {
                // The patch brings its resourceVersion along, so the update fails if the claim has changed.
                let current = self.client.send(Request::new(Verb::Get, id.kind.resource(), &path)).await?;
                let mut whole = serde_json::from_slice(&current).map_err(Error::no_answer)?;
                encode::merge(&mut whole, encode::patch(from, to));
                (Verb::Update, path, whole)
            }
            Write::Update { from, to } => (Verb::Patch, path, encode::patch(from, to)),
            Write::Status { from, to } => {
                (Verb::Patch, path + "/status", encode::status_patch(from, to, Timestamp::now()))
            }
            Write::Delete(meta) => (Verb::Delete, path, encode::delete_options(meta)),
        };
        let reply = self.client.send(Request::new(verb, id.kind.resource(), path).body(&body).under(&self.guard)).await;
        if id.kind == Kind::Claim && reply.as_ref().is_err_and(|error| error.has_code(StatusCode::FORBIDDEN)) {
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
            let review =
                json!({ "spec": { "resourceAttributes": { "resource": Kind::Claim.resource(), "verb": "patch" } } });
            let request = Request::new(Verb::Create, "selfsubjectaccessreviews", ACCESS_REVIEWS).body(&review);
            *known = Some(match self.client.send(request.timeout(Duration::from_secs(5))).await {
                Ok(reply) => {
                    serde_json::from_slice::<Value>(&reply).is_ok_and(|review| review["status"]["allowed"] == true)
                }
                Err(error) if error.is_in_doubt() => return false,
                Err(_) => false,
            });
        }
        *known == Some(true)
    }

    async fn read_secret(&self, call: &Call, secrets: &mut Secrets) -> Result<Outcome, Error> {
        let Some(secret) = &call.secret else { return Ok(Outcome::SecretRead) };
        let data = if is_dns_label(&secret.namespace) && is_dns_subdomain(&secret.name) {
            let path = format!("/api/v1/namespaces/{}/secrets/{}", secret.namespace, secret.name);
            let read = || self.client.send(Request::new(Verb::Get, "secrets", &path));
            let reply = match read().await {
                // A refusal goes into the status, which backup tools take as fatal, so only a ready server's counts.
                Err(error) if error.has_code(StatusCode::FORBIDDEN) => {
                    if !self.client.is_ready().await {
                        return Err(error);
                    }
                    read().await
                }
                reply => reply,
            };
            match reply {
                Ok(reply) => Secrets::decode(&reply),
                Err(error) if error.is_object_missing() => Err("not found; create it or, if its namespace is terminating, name another in the content's annotations".into()),
                Err(error) if error.has_code(StatusCode::FORBIDDEN) => Err(format!("{error}; grant get on it")),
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

fn object(id: &Id, reply: &[u8]) -> Result<Object, Error> {
    decode::object(id.kind, str::from_utf8(reply).map_err(Error::no_answer)?).map_err(Error::no_answer)
}

/// `count` is how often it has happened, this time included.
pub fn event_record(event: Event, count: u32, component: String, groups: GroupApiVersion) -> EventRecord {
    let Event { about, uid, severity, reason, message } = event;
    // A content's reference is written by its author, and may name anything.
    let namespace = if is_dns_label(&about.namespace) { &about.namespace } else { "" };
    let (api_version, kind) = (about.kind.api_version(groups), about.kind.name());
    EventRecord {
        about: json!({ "apiVersion": api_version, "kind": kind, "namespace": namespace, "name": about.name, "uid": uid }),
        component,
        is_warning: severity == Severity::Warning,
        reason,
        message: fit(&message, MESSAGE_LIMIT).to_string(),
        count,
    }
}
