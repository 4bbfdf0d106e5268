//! Core v1 events. kube's recorder writes `events.k8s.io`, which upstream's roles do not grant.

use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use crate::client::{Client, Error, Request, Verb};
use crate::guard::LeaseGuard;

const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_secs(1);
/// How long a try waits for a lease whose renewal is late.
const LEASE_WAIT: Duration = Duration::from_secs(10);

/// An event that is ready to send.
pub struct EventRecord {
    /// An object reference. Its namespace becomes part of a URL, so it must be a valid one, or empty.
    pub about: Value,
    pub component: String,
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
    /// How often it has happened, this time included.
    pub count: u32,
}

impl EventRecord {
    /// An event is worth a few tries and no more, so a failure is only logged.
    pub async fn send(&self, client: &Client, guard: &LeaseGuard) {
        for tries_left in (0..TRIES).rev() {
            match self.try_send(client, guard).await {
                Ok(()) => return,
                Err(error) if error.is_in_doubt() && tries_left > 0 => tokio::time::sleep(PAUSE).await,
                Err(Error::NotLeader) if tries_left > 0 => drop(timeout(LEASE_WAIT, guard.until_held()).await),
                Err(error) => {
                    return tracing::info!(%error, reason = self.reason, text = self.message, "cannot record an event");
                }
            }
        }
    }

    async fn try_send(&self, client: &Client, guard: &LeaseGuard) -> Result<(), Error> {
        let field = |name: &str| self.about[name].as_str().unwrap_or_default();
        let namespace = Some(field("namespace")).filter(|namespace| !namespace.is_empty()).unwrap_or("default");
        let (events, now) = (format!("/api/v1/namespaces/{namespace}/events"), format!("{:.0}", Timestamp::now()));
        // The name follows from what happened, so a repeat renews the first event, even after a change of leader.
        let stem: String = field("name").chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(200).collect();
        let hash = format!("{:x}", Sha256::digest([field("uid"), self.reason, &self.message].concat()));
        let name = format!("{}.{}", stem.trim_matches('-').to_ascii_lowercase(), &hash[..16]);
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "name": name },
            "involvedObject": self.about,
            "type": if self.is_warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": self.message,
            "source": { "component": self.component },
            "reportingComponent": self.component,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": self.count,
        });
        match client.send(Request::new(Verb::Create, "events", &events).body(&event).under(guard)).await {
            Err(error) if error.has_code(StatusCode::CONFLICT) => {
                let renewal = json!({ "lastTimestamp": now, "count": self.count.max(2) });
                client
                    .send(Request::new(Verb::Patch, "events", format!("{events}/{name}")).body(&renewal).under(guard))
                    .await
            }
            result => result,
        }
        .map(drop)
    }
}
