//! Events: all that a running controller tells of what only it knows.

use serde::Serialize;
use serde_json::Value;

use super::{Cluster, Result, Selector, if_allowed};
use snapshot_core::api::{Meta, Timestamp};

#[derive(Debug, Serialize)]
pub struct Event {
    pub object: String,
    pub warning: bool,
    pub reason: String,
    pub message: String,
    #[serde(skip)]
    pub at: Timestamp,
}

impl Cluster {
    /// Oldest first. Empty if the user may not read them.
    pub async fn events(&self, about: &Meta) -> Result<Vec<Event>> {
        let namespace = if about.id.namespace.is_empty() { "default" } else { &about.id.namespace };
        self.events_of(namespace, &about.uid.to_string()).await
    }

    /// As [`Self::events`], for an object of any kind.
    pub async fn events_of(&self, namespace: &str, uid: &str) -> Result<Vec<Event>> {
        let selector = Selector::fields(format!("involvedObject.uid={uid}"));
        let found = if_allowed(self.list::<Value>(&format!("/api/v1/namespaces/{namespace}/events"), selector).await)?;
        let read = |event: Value| {
            let text = |pointer| event.pointer(pointer).and_then(Value::as_str);
            let times = ["/series/lastObservedTime", "/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"];
            Event {
                object: text("/involvedObject/kind").unwrap_or_default().into(),
                warning: event["type"] == "Warning",
                reason: text("/reason").unwrap_or_default().into(),
                message: text("/message").unwrap_or_default().into(),
                at: times.into_iter().find_map(|pointer| text(pointer)?.parse().ok()).unwrap_or_default(),
            }
        };
        // Their times are whole seconds, and their versions order those of one second.
        let mut found = found.unwrap_or_default();
        found.sort_by_key(|event| event["metadata"]["resourceVersion"].as_str().and_then(|at| at.parse::<u64>().ok()));
        let mut events: Vec<_> = found.into_iter().map(read).collect();
        events.sort_by_key(|event| event.at);
        Ok(events)
    }
}
