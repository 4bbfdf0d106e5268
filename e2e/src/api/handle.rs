//! One object: reading it, changing it, and waiting for it.

use std::time::Instant;

use serde_json::{Value, json};

use super::{Api, Error, Fields, Method, kind};
use crate::wait::{patience, pause};

#[derive(Clone)]
pub struct Handle {
    api: Api,
    pub path: String,
    pub namespace: String,
    pub name: String,
}

impl Handle {
    pub(super) fn new(api: Api, collection: String, namespace: &str, name: &str) -> Self {
        Self { api, path: format!("{collection}/{name}"), namespace: namespace.into(), name: name.into() }
    }

    pub async fn try_get(&self) -> Result<Option<Value>, Error> {
        unless_missing(self.api.request(Method::GET, &self.path, None).await)
    }

    pub async fn exists(&self) -> bool {
        must(self.try_get().await).is_some()
    }

    pub async fn get(&self) -> Value {
        must(self.api.request(Method::GET, &self.path, None).await)
    }

    /// A JSON merge patch.
    pub async fn patch(&self, patch: Value) -> Value {
        must(self.api.request(Method::PATCH, &self.path, Some(&patch)).await)
    }

    /// A JSON merge patch of the fields under `status`.
    pub async fn patch_status(&self, status: Value) -> Value {
        let path = format!("{}/status", self.path);
        must(self.api.request(Method::PATCH, &path, Some(&json!({"status": status}))).await)
    }

    /// Reads, edits and replaces the whole object, again after each conflict.
    pub async fn try_update(&self, edit: impl Fn(&mut Value)) -> Result<Value, Error> {
        loop {
            let mut object = self.api.request(Method::GET, &self.path, None).await?;
            edit(&mut object);
            match self.api.request(Method::PUT, &self.path, Some(&object)).await {
                Err(Error { code: 409, .. }) => {}
                outcome => return outcome,
            }
        }
    }

    pub async fn try_set_finalizer(&self, finalizer: &str, present: bool) -> Result<Value, Error> {
        self.try_update(|object| {
            let others = object.finalizers().into_iter().filter(|other| *other != finalizer);
            let finalizers: Value = others.chain(present.then_some(finalizer)).collect();
            object["metadata"]["finalizers"] = finalizers;
        })
        .await
    }

    pub async fn add_finalizer(&self, finalizer: &str) {
        must(self.try_set_finalizer(finalizer, true).await);
    }

    pub async fn remove_finalizer(&self, finalizer: &str) {
        must(self.try_set_finalizer(finalizer, false).await);
    }

    /// Asks for deletion and does not wait. An object that is already gone is no error.
    pub async fn try_delete(&self) -> Result<(), Error> {
        unless_missing(self.api.request(Method::DELETE, &self.path, None).await).map(drop)
    }

    pub async fn delete(&self) {
        must(self.try_delete().await);
    }

    /// Deletes it and waits until it is gone.
    pub async fn remove(&self) {
        self.delete().await;
        self.gone().await;
    }

    /// Waits until the object exists and `holds`, and returns that version.
    pub async fn until(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        self.wait(what, &self.path, |object| object.filter(|object| holds(object)).cloned()).await
    }

    pub async fn gone(&self) {
        self.wait("to be gone", &self.path, |object| object.is_none().then_some(())).await;
    }

    pub async fn ready(&self) -> Value {
        self.until("to be ready", Value::is_ready).await
    }

    /// Waits for a `status.error` whose message contains `text`.
    pub async fn failed(&self, text: &str) -> Value {
        let shows = |object: &Value| !object.error().is_empty() && object.error().contains(text);
        self.until(&format!("to show the error {text:?}"), shows).await
    }

    /// Waits until a PVC is bound.
    pub async fn bound(&self) -> Value {
        self.until("to be bound", |pvc| pvc["status"]["phase"] == "Bound").await
    }

    pub async fn gains_finalizer(&self, finalizer: &str) -> Value {
        self.until(&format!("to gain {finalizer}"), |object| object.has_finalizer(finalizer)).await
    }

    pub async fn loses_finalizer(&self, finalizer: &str) -> Value {
        self.until(&format!("to lose {finalizer}"), |object| !object.has_finalizer(finalizer)).await
    }

    /// Waits until this snapshot or group names its content, and returns that.
    pub async fn content(&self) -> Handle {
        let (kind, pointer) = match self.path.starts_with("/apis/groupsnapshot.") {
            true => (kind::GROUP_CONTENT, "/status/boundVolumeGroupSnapshotContentName"),
            false => (kind::CONTENT, "/status/boundVolumeSnapshotContentName"),
        };
        let bound = self.until("to name its content", |object| !object.text(pointer).is_empty()).await;
        self.api.object(kind, "", bound.text(pointer))
    }

    /// The events so far about objects of this name and namespace.
    pub async fn events(&self) -> Vec<Value> {
        must(self.api.request(Method::GET, &self.events_path(), None).await).items("/items").to_vec()
    }

    /// Waits for an event with this reason.
    pub async fn event(&self, reason: &str) -> Value {
        self.event_where(reason, |event| event["reason"] == reason).await
    }

    /// Waits for an event whose message contains `text`.
    pub async fn event_saying(&self, text: &str) -> Value {
        self.event_where(text, |event| event.text("/message").contains(text)).await
    }

    async fn event_where(&self, what: &str, fits: impl Fn(&Value) -> bool) -> Value {
        let find = |list: Option<&Value>| list?.items("/items").iter().find(|event| fits(event)).cloned();
        self.wait(&format!("to have the event {what:?}"), &self.events_path(), find).await
    }

    fn events_path(&self) -> String {
        let namespace = if self.namespace.is_empty() { "default" } else { &self.namespace };
        format!("{}?fieldSelector=involvedObject.name%3D{}", kind::EVENT.path(namespace), self.name)
    }

    /// Outlasts an API server that is down.
    async fn wait<T>(&self, what: &str, path: &str, pick: impl Fn(Option<&Value>) -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            let seen = unless_missing(self.api.request(Method::GET, path, None).await);
            if let Some(found) = seen.as_ref().ok().and_then(|object| pick(object.as_ref())) {
                return found;
            }
            if start.elapsed() > patience() {
                panic!("timed out waiting for {} {what}\n{}", self.path, self.describe().await);
            }
            tokio::time::sleep(pause(start)).await;
        }
    }

    /// The object and its events, for a failure's report.
    pub async fn describe(&self) -> String {
        let mut report = match self.try_get().await {
            Ok(Some(object)) => format!("{:#}", super::merged(object, json!({"metadata": {"managedFields": null}}))),
            Ok(None) => "it does not exist".into(),
            Err(error) => return error.message,
        };
        for event in self.events().await {
            report += &format!("\nevent {}: {}", event.text("/reason"), event.text("/message"));
        }
        report
    }
}

fn unless_missing(outcome: Result<Value, Error>) -> Result<Option<Value>, Error> {
    match outcome {
        Err(Error { code: 404, .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn must<T>(outcome: Result<T, Error>) -> T {
    outcome.unwrap_or_else(|error| panic!("{error}"))
}
