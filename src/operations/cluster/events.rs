//! Events, which tell what only a running controller knows, such as that a webhook refuses its write.

use k8s_openapi::api::core::v1 as core;
use serde::Serialize;

use super::{Cluster, ObjectExt, Result, Selector, if_allowed};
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
        let mut found = if_allowed(self.api::<core::Event>(namespace).list(selector).await)?.unwrap_or_default();
        // Their times are whole seconds, so their versions order those of one second.
        found.sort_by_key(|event| event.metadata.resource_version.as_ref().and_then(|at| at.parse::<u64>().ok()));
        let mut events = Vec::from_iter(found.into_iter().map(Event::from));
        events.sort_by_key(|event| event.at);
        Ok(events)
    }
}

impl From<core::Event> for Event {
    fn from(event: core::Event) -> Event {
        let created = event.created();
        let repeated = event.series.and_then(|series| series.last_observed_time).map(|time| time.0);
        let at = repeated.or(event.last_timestamp.map(|time| time.0)).or(event.event_time.map(|time| time.0));
        Event {
            object: event.involved_object.kind.unwrap_or_default(),
            warning: event.type_.as_deref() == Some("Warning"),
            reason: event.reason.unwrap_or_default(),
            message: event.message.unwrap_or_default(),
            at: at.unwrap_or(created),
        }
    }
}
