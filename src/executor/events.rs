//! Core v1 events. kube's recorder writes `events.k8s.io`, which upstream's roles do not grant.

use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};

use crate::api::text::{fit, sha256_hex};
use crate::api::{GroupVersion, Timestamp, encode};
use crate::client::{Client, Error, Request, Verb};
use crate::lease::Mandate;
use crate::plan::{Event, Severity};

const MESSAGE_LIMIT: usize = 1024;
const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_secs(1);

/// An event that is ready to send.
pub struct Report {
    /// An object reference.
    pub about: Value,
    pub component: String,
    pub severity: Severity,
    pub reason: &'static str,
    pub message: String,
    /// How often it has happened, this time included.
    pub count: u32,
}

impl Report {
    pub fn new(event: Event, count: u32, component: String, groups: GroupVersion) -> Report {
        let Event { about, uid, severity, reason, message } = event;
        let (api_version, kind) = (about.kind.api_version(groups), about.kind.name());
        let about = json!({ "apiVersion": api_version, "kind": kind, "namespace": about.namespace, "name": about.name, "uid": uid });
        Report { about, component, severity, reason, message, count }
    }

    /// An event is worth a few tries and no more, so a failure is only logged.
    pub async fn send(&self, client: &Client, mandate: &Mandate) {
        for tries_left in (0..TRIES).rev() {
            match self.try_send(client, mandate).await {
                Ok(()) => return,
                Err(error) if error.is_in_doubt() && tries_left > 0 => tokio::time::sleep(PAUSE).await,
                Err(error) => {
                    return tracing::info!(%error, reason = self.reason, text = self.message, "cannot record an event");
                }
            }
        }
    }

    async fn try_send(&self, client: &Client, mandate: &Mandate) -> Result<(), Error> {
        let field = |name: &str| self.about[name].as_str().unwrap_or_default();
        let namespace =
            Some(field("namespace")).filter(|namespace| crate::api::text::is_dns_label(namespace)).unwrap_or("default");
        let (events, now) = (format!("/api/v1/namespaces/{namespace}/events"), encode::time(Timestamp::now()));
        // The name follows from what happened, so a repeat renews the first event, even after a change of leader.
        let stem: String = field("name").chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(200).collect();
        let hash = sha256_hex(&[field("uid"), self.reason, &self.message]);
        let name = format!("{}.{}", stem.trim_matches('-').to_ascii_lowercase(), &hash[..16]);
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "name": name },
            "involvedObject": self.about,
            "type": format!("{:?}", self.severity),
            "reason": self.reason,
            "message": fit(&self.message, MESSAGE_LIMIT),
            "source": { "component": self.component },
            "reportingComponent": self.component,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": self.count,
        });
        match client.send(Request::new(Verb::Create, "events", &events).body(&event).under(mandate)).await {
            Err(error) if error.has_code(StatusCode::CONFLICT) => {
                let renewal = json!({ "lastTimestamp": now, "count": self.count.max(2) });
                client
                    .send(Request::new(Verb::Patch, "events", format!("{events}/{name}")).body(&renewal).under(mandate))
                    .await
            }
            result => result,
        }
        .map(drop)
    }
}
