//! Taking, renewing and releasing a Lease by client-go's rules, so that our replicas and upstream's can share one.
//!
//! Writes are updates with a resourceVersion, as upstream's roles have no `patch`. Expiry is timed on our own clock
//! from when we saw the record change, so no two clocks are compared.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{GetParams, PostParams, WatchParams};
use kube::core::Request;
use kube::{Client, Resource};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::record;
use crate::client::{Options, Timeouts, WRITE_TIMEOUT, client};
use crate::config::Config;
use crate::error::{ApiError, optional};
use crate::events::EventRecord;
use crate::guard::LeaseGuard;
use crate::observer::Observer;
use crate::watch::{EventType, Watch};

/// How long a process that is stopping spends on giving up its lease.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);
const WORKING_WATCH: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub struct Election {
    pub namespace: String,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
    pub labels: BTreeMap<String, String>,
}

/// This process, as it stands for any lease.
#[derive(Clone)]
pub struct Candidate {
    pub config: Config,
    pub identity: String,
    pub rules: Election,
    pub observer: Arc<dyn Observer>,
}

#[derive(Clone)]
pub struct Elector {
    candidate: Candidate,
    client: Client,
    namespace: String,
    name: String,
    component: String,
    /// The whole object as we last saw it, so that an update keeps what others put there. Null if there is none.
    record: Value,
    /// When the holder that we last saw loses its claim. It outlasts the deletion of the lease, as that holder does.
    expires: Instant,
    guard: LeaseGuard,
    /// When the last write that made the lease ours was sent.
    renewed: Instant,
}

impl Elector {
    pub fn new(candidate: Candidate, namespace: String, name: String, component: String) -> Elector {
        candidate.observer.set_leading(&name, false);
        let now = Instant::now();
        let (timeouts, observer) = (Timeouts::all(candidate.rules.renew_deadline), candidate.observer.clone());
        let own_connections = Config { pool: Arc::default(), ..candidate.config.clone() };
        Elector {
            client: client(&own_connections, Options { timeouts, observer, ..Options::default() }),
            candidate,
            namespace,
            name,
            component,
            record: Value::Null,
            expires: now,
            guard: LeaseGuard::default(),
            renewed: now,
        }
    }

    /// Waits for the lease. Also returns for how long the last holder's writes can still land.
    pub async fn acquire(&mut self) -> (LeaseGuard, Duration) {
        tracing::info!(
            lease = self.name,
            namespace = self.namespace,
            identity = self.candidate.identity,
            "standing for election"
        );
        let mut doubt = Duration::ZERO;
        loop {
            let Err(error) = self.try_acquire(&mut doubt).await else { break };
            if !matches!(error, ApiError::Conflict(_) | ApiError::Exists(_)) {
                tracing::warn!(lease = self.name, namespace = self.namespace, %error, "cannot stand for election; trying again");
                sleep(self.candidate.rules.retry_period.min(Duration::from_secs(1))).await;
            }
        }
        tokio::spawn(self.announce("became leader", true));
        (self.guard.clone(), doubt)
    }

    /// Renews the lease for as long as it can, and then says why it stopped. The guard has ended by then.
    ///
    /// The guard lapses at the renew deadline, but a renewal after that still counts: as an update of the version that
    /// we hold, it fails if another has taken the lease.
    pub async fn keep(&mut self) -> anyhow::Error {
        let Election { lease_duration, retry_period, renew_deadline, .. } = self.candidate.rules;
        // client-go tries for a renew deadline, starting a retry period after its last success.
        let patience = lease_duration.max(retry_period + renew_deadline);
        let mut attempts: JoinSet<(Result<bool, ApiError>, Elector)> = JoinSet::new();
        let (mut failure, mut has_lapsed) = (None::<String>, false);
        let (mut next, mut last_success) = (self.renewed + retry_period, Instant::now());
        let cause = loop {
            let cause =
                failure.as_deref().unwrap_or("the API server did not answer in time, or this process was paused");
            tokio::select! {
                biased;
                () = sleep_until(last_success + patience) => break cause.to_owned(),
                () = sleep_until(self.renewed + renew_deadline), if !has_lapsed => {
                    has_lapsed = true;
                    tracing::warn!(lease = self.name, cause, "the lease was not renewed in time; work waits until it is");
                }
                Some(Ok((result, attempt))) = attempts.join_next() => match result {
                    Ok(true) => {
                        if std::mem::take(&mut has_lapsed) {
                            tracing::info!(lease = self.name, "the lease is renewed; work goes on");
                        }
                        (*self, attempts, failure) = (attempt, JoinSet::new(), None);
                        (next, last_success) = (self.renewed + retry_period, Instant::now());
                    }
                    Ok(false) => break format!("it is now held by \"{}\"", attempt.holder()),
                    Err(error) => (failure, next) = (Some(format!("{error}")), next.min(Instant::now() + retry_period / 10)),
                },
                () = sleep_until(next) => {
                    // A slow request looks like a lost one, so it is left running when the next starts beside it.
                    let mut attempt = self.clone();
                    attempts.spawn(async move { (attempt.renew().await, attempt) });
                    next = Instant::now() + renew_deadline / 3;
                }
            }
        };
        self.guard.hold_until(Instant::now());
        self.candidate.observer.set_leading(&self.name, false);
        anyhow!("lost the lease {}/{}: {cause}. Exiting, to start again as a standby", self.namespace, self.name)
    }

    /// Gives the lease up if it is ours. Its duration, which client-go ignores once there is no holder, tells our
    /// successor for how long writes of ours can still land.
    pub async fn release(&mut self, doubt: Duration) {
        self.guard.hold_until(Instant::now());
        let release = async {
            // A renewal that was cut short may land in between.
            for _ in 0..3 {
                self.fetch().await?;
                if !self.is_ours() {
                    break;
                }
                let seconds = if doubt.is_zero() { 1 } else { doubt.as_secs() + 2 };
                match self
                    .write(json!({ "holderIdentity": "", "leaseDurationSeconds": seconds, "renewTime": micro_time() }))
                    .await
                {
                    Ok(()) => self.announce("stopped leading", false).await,
                    Err(ApiError::Conflict(_)) => continue,
                    Err(error) => return Err(error),
                }
                break;
            }
            Ok(())
        };
        if let Err(error) = timeout(RELEASE_TIMEOUT, release).await.map_err(ApiError::no_answer).flatten() {
            tracing::warn!(lease = self.name, %error, "cannot release the lease; the next leader must wait for it to expire");
        }
        self.candidate.observer.set_leading(&self.name, false);
    }

    async fn try_acquire(&mut self, doubt: &mut Duration) -> Result<(), ApiError> {
        self.fetch().await?;
        while !self.is_ours() && Instant::now() < self.expires {
            *doubt = WRITE_TIMEOUT;
            self.stand_by().await;
            self.fetch().await?;
        }
        let spec = &self.record["spec"];
        if !self.record.is_null() && !self.is_ours() {
            let told = Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or(0).saturating_sub(1));
            *doubt = if self.holder().is_empty() { told.min(WRITE_TIMEOUT) } else { WRITE_TIMEOUT };
        }
        let transitions = spec["leaseTransitions"].as_i64().map_or(0, |count| count + i64::from(!self.is_ours()));
        self.hold(json!({ "acquireTime": micro_time(), "leaseTransitions": transitions.min(i32::MAX.into()) })).await
    }

    /// Watches the lease until it may be free.
    async fn stand_by(&mut self) {
        let (began, leases) = (Instant::now(), self.leases());
        let params = WatchParams::default().fields(&format!("metadata.name={}", self.name)).disable_bookmarks();
        // With no version, the server must first show its cache to be current, which an old etcd does not let it do.
        let version = self.record["metadata"]["resourceVersion"].as_str().unwrap_or("0");
        if let Ok(Ok(mut events)) = timeout_at(self.expires, Watch::open(&self.client, &leases, params, version)).await
        {
            while let Ok(Ok(Some(event))) = timeout_at(self.expires, events.next()).await {
                if !matches!(event.r#type, EventType::Added | EventType::Modified)
                    || self.observe(&event.object).is_err()
                {
                    break;
                }
                if Instant::now() >= self.expires {
                    return;
                }
            }
        }
        // A watch that failed at once is replaced by a poll. One that had its time is renewed with no gap.
        if began.elapsed() < WORKING_WATCH {
            sleep_until((began + self.candidate.rules.retry_period).min(self.expires)).await;
        }
    }

    /// False if the lease has passed to another.
    async fn renew(&mut self) -> Result<bool, ApiError> {
        match self.hold(json!({})).await {
            Err(ApiError::Conflict(_) | ApiError::Exists(_) | ApiError::Missing(_)) => self.fetch().await?,
            result => return result.map(|()| true),
        }
        if !self.is_ours() && !self.record.is_null() {
            return Ok(false);
        }
        self.hold(json!({})).await.map(|()| true)
    }

    async fn hold(&mut self, mut spec: Value) -> Result<(), ApiError> {
        let (began, rules) = (Instant::now(), &self.candidate.rules);
        spec["holderIdentity"] = self.candidate.identity.as_str().into();
        spec["leaseDurationSeconds"] = (rules.lease_duration.as_secs_f64().ceil() as u64).into();
        spec["renewTime"] = micro_time().into();
        self.write(spec).await?;
        self.renewed = began;
        self.guard.hold_until(began + self.candidate.rules.renew_deadline);
        Ok(())
    }

    async fn write(&mut self, spec: Value) -> Result<(), ApiError> {
        let mut record = match &self.record {
            Value::Null => {
                json!({ "apiVersion": Lease::api_version(&()), "kind": "Lease", "metadata": { "name": self.name } })
            }
            record => record.clone(),
        };
        for (field, value) in spec.as_object().into_iter().flatten() {
            record["spec"][field] = value.clone();
        }
        for (label, value) in &self.candidate.rules.labels {
            record["metadata"]["labels"][label] = value.as_str().into();
        }
        let (leases, params, body) = (self.leases(), PostParams::default(), record.to_string().into_bytes());
        self.send(match self.record {
            Value::Null => leases.create(&params, body),
            _ => leases.replace(&self.name, &params, body),
        })
        .await
    }

    async fn fetch(&mut self) -> Result<(), ApiError> {
        if optional(self.send(self.leases().get(&self.name, &GetParams::default())).await)?.is_none() {
            self.record = Value::Null;
        }
        Ok(())
    }

    async fn send(
        &mut self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<(), ApiError> {
        let reply = self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await?;
        self.observe(&reply)
    }

    fn observe(&mut self, json: &str) -> Result<(), ApiError> {
        let old = std::mem::replace(&mut self.record, record::parse(json)?);
        if old["spec"] != self.record["spec"] {
            let seconds = self.record["spec"]["leaseDurationSeconds"].as_u64().filter(|_| !self.holder().is_empty());
            self.expires = Instant::now() + Duration::from_secs(seconds.unwrap_or(0));
        }
        Ok(())
    }

    fn announce(&self, what: &str, is_leading: bool) -> impl Future<Output = ()> + use<> {
        let (client, Candidate { identity, observer, .. }) = (self.client.clone(), &self.candidate);
        tracing::info!(lease = self.name, namespace = self.namespace, identity, "{what}");
        observer.set_leading(&self.name, is_leading);
        let report = EventRecord {
            about: ObjectReference {
                namespace: Some(self.namespace.clone()),
                name: Some(self.name.clone()),
                uid: self.record["metadata"]["uid"].as_str().map(Into::into),
                ..Lease::default().object_ref(&())
            },
            component: self.component.clone(),
            is_warning: false,
            reason: "LeaderElection",
            message: format!("{identity} {what}"),
            count: 1,
        };
        async move { report.send(&client, &LeaseGuard::default()).await }
    }

    fn holder(&self) -> &str {
        self.record["spec"]["holderIdentity"].as_str().unwrap_or_default()
    }

    fn is_ours(&self) -> bool {
        self.holder() == self.candidate.identity
    }

    fn leases(&self) -> Request {
        Request::new(Lease::url_path(&(), Some(&self.namespace)))
    }
}

fn micro_time() -> String {
    format!("{:.6}", Timestamp::now())
}
