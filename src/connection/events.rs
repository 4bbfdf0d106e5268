//! Core v1 events. kube's recorder writes `events.k8s.io`, which upstream's roles do not grant.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use crate::error::ApiError;
use crate::guard::LeaseGuard;

const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_secs(1);
/// How long a try waits for a lease whose renewal is late.
const LEASE_WAIT: Duration = Duration::from_secs(10);

/// An event that is ready to send.
pub struct EventRecord {
    /// The event goes into its namespace, or else into `default`.
    pub about: ObjectReference,
    pub component: String,
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
    /// How often it has happened, this time included.
    pub count: u32,
}

impl EventRecord {
    /// An event is worth a few tries and no more, so a failure is only logged. `guard` is the client's.
    pub async fn send(&self, client: &Client, guard: &LeaseGuard) {
        for tries_left in (0..TRIES).rev() {
            match Box::pin(self.try_send(client)).await {
                Ok(()) => return,
                Err(ApiError::InDoubt(_)) if tries_left > 0 => tokio::time::sleep(PAUSE).await,
                Err(ApiError::NotLeader) if tries_left > 0 => drop(timeout(LEASE_WAIT, guard.until_held()).await),
                Err(error) => {
                    return tracing::info!(%error, reason = self.reason, text = self.message, "cannot record an event");
                }
            }
        }
    }

    async fn try_send(&self, client: &Client) -> Result<(), ApiError> {
        let [namespace, name, uid] = [&self.about.namespace, &self.about.name, &self.about.uid]
            .map(|field| field.as_deref().unwrap_or_default());
        let events = Api::<Event>::namespaced(client.clone(), if namespace.is_empty() { "default" } else { namespace });
        // The name follows from what happened, so a repeat renews the first event, even after a change of leader.
        let stem: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(200).collect();
        let hash = format!("{:x}", Sha256::digest([uid, self.reason, &self.message].concat()));
        let name = format!("{}.{}", stem.trim_matches('-').to_ascii_lowercase(), &hash[..16]);
        let (now, count) = (Time(Timestamp::now()), i32::try_from(self.count).unwrap_or(i32::MAX));
        let event = Event {
            metadata: ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() },
            involved_object: self.about.clone(),
            type_: Some(if self.is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(self.reason.into()),
            message: Some(self.message.clone()),
            source: Some(EventSource { component: Some(self.component.clone()), host: None }),
            reporting_component: Some(self.component.clone()),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now.clone()),
            count: Some(count),
            ..Event::default()
        };
        match events.create(&PostParams::default(), &event).await.map_err(ApiError::from) {
            Err(ApiError::Exists(_)) => {
                let renewal = Patch::Merge(json!({ "lastTimestamp": now, "count": count.max(2) }));
                Ok(events.patch(&name, &PatchParams::default(), &renewal).await.map(drop)?)
            }
            result => result.map(drop),
        }
    }
}
