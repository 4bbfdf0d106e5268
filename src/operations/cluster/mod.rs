//! The API server, with the user's own credentials.

mod access;
mod events;
pub(crate) mod json;
pub mod manifest;
mod namespaces;
pub mod object;
mod resources;
mod selector;
pub mod storage;

use std::cell::{Cell, OnceCell};
use std::time::Duration;

use connection::{Client, Request, Verb};
use http::{Method, StatusCode, header};
use jiff::SignedDuration;
use jiff::fmt::rfc2822::DateTimeParser;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

pub use access::Access;
pub use events::Event;
pub use namespaces::NamespaceState;
pub use resources::{CLAIMS, CLASSES, CONTENTS, PODS, Resource, SNAPSHOTS, VOLUMES};
pub use selector::Selector;

use crate::cluster::object::Page;
use crate::support::name;
use snapshot_core::api::{Family, GroupApiVersion, Id, Kind, Meta, Scope, Text, Timestamp, encode};

pub const NAMESPACES: &str = "/api/v1/namespaces";
pub const STORAGE_CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";

/// Flux takes over the fields of every manager whose name starts with `kubectl`, and then removes them.
pub const FIELD_MANAGER: &str = "volumesnapshot-plugin";

pub struct Cluster {
    pub namespace: Text,
    server: String,
    flags: String,
    client: Client,
    timeout: Duration,
    page: Option<u32>,
    groups: OnceCell<Option<GroupApiVersion>>,
    /// How far the server's clock is ahead of ours.
    clock_offset: Cell<SignedDuration>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Forbidden(String),
    /// The object, or the namespace for a new one.
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Exists(String),
    /// The object has changed since it was read.
    #[error("{0}")]
    Conflict(String),
    #[error("the cluster does not serve {0}; install the CRDs, which the command doctor checks")]
    Unserved(String),
    #[error("{0}")]
    Other(String),
}

type Result<T> = std::result::Result<T, Error>;

/// None if the user's rights forbid it.
pub fn if_allowed<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Forbidden(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// None if it is forbidden or does not exist.
pub fn if_there<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Missing(_) | Error::Unserved(_)) => Ok(None),
        outcome => if_allowed(outcome),
    }
}

impl Cluster {
    /// By the server's clock, which wrote the times that this is compared with. It is up to a second behind.
    pub fn now(&self) -> Timestamp {
        let now = Timestamp::now();
        now.checked_add(self.clock_offset.get()).unwrap_or(now)
    }

    /// `command` with the flags that keep it on this cluster when it is pasted. Every command that we print passes here.
    pub fn aim(&self, command: &str) -> String {
        format!("{command}{}", self.flags)
    }

    pub fn id(&self, kind: Kind, name: &str) -> Id {
        if matches!(kind, Kind::Snapshot(_) | Kind::Claim) {
            kind.within(&self.namespace, name)
        } else {
            kind.named(name)
        }
    }

    /// The version in which the group API is served, if it is one that we speak.
    pub async fn groups(&self) -> Result<Option<GroupApiVersion>> {
        if let Some(known) = self.groups.get() {
            return Ok(*known);
        }
        let mut served = None;
        for version in [GroupApiVersion::V1, GroupApiVersion::V1Beta2] {
            let path = format!("/apis/{}", Kind::Snapshot(Family::Group).api_version(version));
            if served.is_none() && if_there(self.get(&path).await)?.is_some() {
                served = Some(version);
            }
        }
        Ok(*self.groups.get_or_init(|| served))
    }

    async fn version_for(&self, kind: Kind) -> Result<GroupApiVersion> {
        match kind.family() {
            Family::Single => Ok(GroupApiVersion::default()),
            Family::Group => {
                self.groups().await?.ok_or_else(|| Error::Unserved("group snapshots in v1 or v1beta2".into()))
            }
        }
    }

    pub async fn path(&self, scope: &Scope) -> Result<String> {
        Ok(scope.path(self.version_for(scope.kind).await?))
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.read(path).await
    }

    pub async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(Method::GET, path, None).await
    }

    /// None if it does not exist.
    pub async fn object(&self, id: &Id) -> Result<Option<Value>> {
        let Some(path) = id.path(self.version_for(id.kind).await?) else { return Ok(None) };
        match self.get(&path).await {
            Err(Error::Missing(_)) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Says that the object does not exist, and what does.
    pub async fn not_found(&self, id: &Id) -> String {
        let names = self.names(&id.neighbours(id.kind)).await;
        let hint = names.map(|names| name::suggestion(&id.name, &Vec::from_iter(names.iter().map(String::as_str))));
        let place = if id.namespace.is_empty() { String::new() } else { format!(" in namespace {}", id.namespace) };
        format!("{} \"{}\" not found{place}.{}", id.kind.name(), id.name, hint.unwrap_or_default())
    }

    pub async fn names(&self, scope: &Scope) -> Result<Vec<String>> {
        self.names_at(&self.path(scope).await?).await
    }

    pub async fn names_at(&self, path: &str) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Named {
            metadata: Name,
        }
        #[derive(Deserialize)]
        struct Name {
            name: String,
        }
        let items = self.list::<Named>(path, Selector::ALL).await?;
        Ok(items.into_iter().map(|item| item.metadata.name).collect())
    }

    /// Unparsed, which takes a fraction of the memory.
    pub async fn objects(&self, scope: &Scope, selector: Selector) -> Result<Vec<Box<RawValue>>> {
        self.list(&self.path(scope).await?, selector).await
    }

    pub async fn list<T: DeserializeOwned>(&self, path: &str, selector: Selector) -> Result<Vec<T>> {
        let limit = self.page.map(|size| size.to_string());
        let (mut items, mut token) = (Vec::new(), None);
        loop {
            let Selector { labels, fields } = &selector;
            let query = [("fieldSelector", fields), ("labelSelector", labels), ("limit", &limit), ("continue", &token)];
            let query = query.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
            let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
            let page: Page<T> = self.send(Method::GET, &format!("{path}?{query}"), None).await?;
            items.extend(page.items.into_iter().flatten());
            if page.metadata.r#continue.is_empty() {
                return Ok(items);
            }
            token = Some(page.metadata.r#continue);
        }
    }

    pub async fn create(&self, kind: Kind, manifest: &Value, dry_run: bool) -> Result<Value> {
        let path = self.path(&self.id(kind, "").neighbours(kind)).await?;
        self.create_at(&path, manifest, dry_run).await
    }

    pub async fn create_at(&self, path: &str, manifest: &Value, dry_run: bool) -> Result<Value> {
        let query = if dry_run { "&dryRun=All" } else { "" };
        self.send(Method::POST, &format!("{path}?fieldManager={FIELD_MANAGER}{query}"), Some(manifest)).await
    }

    /// A JSON merge patch.
    pub async fn patch(&self, path: &str, patch: &Value) -> Result<Value> {
        self.send(Method::PATCH, &format!("{path}?fieldManager={FIELD_MANAGER}"), Some(patch)).await
    }

    /// Only if the object is still exactly as `seen`.
    pub async fn delete(&self, seen: &Meta, dry_run: bool) -> Result<()> {
        let path = format!("{}/{}", self.path(&seen.id.neighbours(seen.id.kind)).await?, seen.id.name);
        let mut options = encode::delete_options(seen);
        options["dryRun"] = Vec::from_iter(dry_run.then_some("All")).into();
        self.send::<Value>(Method::DELETE, &path, Some(&options)).await.map(drop)
    }

    async fn send<T: DeserializeOwned>(&self, method: Method, path: &str, body: Option<&Value>) -> Result<T> {
        let verb = match method {
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE => Verb::Delete,
            _ => Verb::Get,
        };
        let request = body.into_iter().fold(Request::new(verb, "", path).timeout(self.timeout), Request::body);
        let response = self.client.exchange(request).await.map_err(|error| {
            let why = match error {
                connection::Error::NoAnswer(why) if why == connection::TIMED_OUT => {
                    "timed out; see --request-timeout".into()
                }
                connection::Error::NoAnswer(why) => why,
                error => error.to_string(),
            };
            let doubt = if verb == Verb::Get { "" } else { ". The request may have taken effect" };
            Error::Other(format!("no answer from the API server at {}: {why}{doubt}", self.server))
        })?;
        let date = response.headers().get(header::DATE);
        if let Some(date) = date.and_then(|date| DateTimeParser::new().parse_timestamp(date).ok()) {
            self.clock_offset.set(date.duration_since(Timestamp::now()));
        }
        if !response.status().is_success() {
            return Err(refusal(response.status(), path, response.body()));
        }
        let garbled = |error| Error::Other(format!("{} did not answer as an API server: {error}", self.server));
        serde_json::from_slice(response.body()).map_err(garbled)
    }
}

fn refusal(code: StatusCode, path: &str, body: &[u8]) -> Error {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Status {
        message: String,
        reason: String,
        details: Value,
    }
    let status = serde_json::from_slice::<Status>(body).ok().filter(|status| !status.message.is_empty());
    let Status { message, reason, details } = status.unwrap_or_else(|| {
        let text = snapshot_core::api::text::fit(String::from_utf8_lossy(body).trim(), 256);
        Status { message: format!("{code}: {text}"), ..Status::default() }
    });
    match code {
        StatusCode::UNAUTHORIZED => {
            Error::Other(format!("the server does not accept your credentials ({message}); log in again"))
        }
        StatusCode::FORBIDDEN => Error::Forbidden(message),
        StatusCode::NOT_FOUND if details["name"].as_str().is_some_and(|name| !name.is_empty()) => {
            Error::Missing(message)
        }
        StatusCode::NOT_FOUND => Error::Unserved(path.split('?').next().unwrap_or(path).into()),
        StatusCode::CONFLICT if reason == "AlreadyExists" => Error::Exists(message),
        StatusCode::CONFLICT => Error::Conflict(message),
        _ => Error::Other(message),
    }
}
