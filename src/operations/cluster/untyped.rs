//! Requests by path, as JSON.

use connection::{Observer, Request, Verb};
use http::{Method, StatusCode, header};
use jiff::fmt::rfc2822::DateTimeParser;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use super::object::Page;
use super::{Cluster, Error, FIELD_MANAGER, Result, Selector};
use snapshot_core::api::{Family, GroupApiVersion, Id, Kind, Meta, Scope, encode};

pub const NAMESPACES: &str = "/api/v1/namespaces";
pub const STORAGE_CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";

impl Cluster {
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

    pub(super) async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T> {
        let verb = match method {
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE => Verb::Delete,
            _ => Verb::Get,
        };
        let request = body.into_iter().fold(Request::new(verb, "", path).timeout(self.timeout), Request::body);
        let response = self.old_client.exchange(request).await.map_err(|error| {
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
            self.replies.set_server_time(date);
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
