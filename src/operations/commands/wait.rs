//! Waits for a snapshot or a PVC. It reads the one object again and again, so it has no watch to lose and needs no right but `get`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde_json::Value;

use crate::cluster::storage::Pvc;
use crate::cluster::{Cluster, ObjectExt, manifest};
use crate::commands::restore;
use crate::domain::binding;
use crate::domain::diagnosis::{Forecast, Verdict};
use crate::domain::filling::{self, Filling};
use crate::domain::scratch::StorageFailure;
use crate::domain::survey::{Survey, record};
use crate::support::age::span;
use crate::support::shell::kubectl;
use snapshot_core::api::{Claim, ClaimPhase, Kind, Meta, Snapshot, decode};

/// The reason takes several requests, so while the object stands still it is looked into only this often.
const REASON_EVERY: Duration = Duration::from_secs(2);
/// A wait that ends sooner shows no progress.
const QUIET: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Ready,
    /// With a warning if the user may not see whether its data has been copied.
    Bound(Option<String>),
    /// The PVC's class provisions nothing until a pod uses it.
    AwaitsConsumer,
}

/// A time limit that several waits may share. It starts when it is made, and a limit of zero is none.
#[derive(Clone, Copy)]
pub struct Deadline {
    start: Instant,
    timeout: Duration,
}

impl From<Duration> for Deadline {
    fn from(timeout: Duration) -> Deadline {
        Deadline { start: Instant::now(), timeout }
    }
}

enum Status {
    Done(Outcome),
    Failed(&'static str),
    InProgress { stage: &'static str, reason: String },
    Unchanged,
}

/// Keeps `object` current, and tells `on_progress` the stage and the reason after each poll.
pub async fn until_usable(
    cluster: &Cluster,
    kind: Kind,
    object: &mut Value,
    deadline: impl Into<Deadline>,
    mut on_progress: impl FnMut(&'static str, &str),
) -> Result<Outcome> {
    let meta = decode::object(kind, &object.to_string())?.meta().clone();
    let Deadline { start, timeout } = deadline.into();
    let (mut stage, mut reason) = ("Starting", "Waiting for the API server".to_owned());
    let mut diagnosed_at: Option<Instant> = None;
    let quiet = if timeout.is_zero() { QUIET } else { QUIET.min(timeout / 4) };
    let wait = async {
        loop {
            let is_quiet = start.elapsed() < quiet;
            let is_due = diagnosed_at.is_none_or(|at| at.elapsed() >= REASON_EVERY);
            match poll(cluster, &meta, object, |changed| !is_quiet && (changed || is_due)).await {
                Ok(Status::Done(bound @ Outcome::Bound(_))) => {
                    return restore::prove(cluster, &manifest::typed::<Pvc>(object)?).await.map(|()| bound);
                }
                Ok(Status::Done(end)) => return Ok(end),
                Ok(Status::Failed(why)) => bail!("{} {why}", meta.id),
                Ok(Status::InProgress { stage: now, reason: why }) => {
                    (stage, reason, diagnosed_at) = (now, why, Some(Instant::now()))
                }
                Ok(Status::Unchanged) => {}
                Err(error) if error.is::<StorageFailure>() => return Err(error),
                // Even a refusal may pass: an API server that is starting refuses everyone.
                Err(error) => (stage, reason, diagnosed_at) = ("Retrying", format!("{error:#}"), None),
            }
            if !is_quiet {
                on_progress(stage, &reason);
            }
            tokio::time::sleep((start.elapsed() / 10).clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
        }
    };
    if timeout.is_zero() {
        return wait.await;
    }
    let Ok(end) = tokio::time::timeout(timeout.saturating_sub(start.elapsed()), wait).await else {
        let verb = if kind == Kind::Claim { "describe" } else { "volumesnapshot explain" };
        let (waited, more) = (span(timeout), cluster.aim(&kubectl(verb, &meta.id)));
        bail!("timed out after {waited}: {reason}. {} stays; see `{more}`", meta.id);
    };
    end
}

async fn poll(
    cluster: &Cluster,
    meta: &Meta,
    object: &mut Value,
    wants_reason: impl Fn(bool) -> bool,
) -> Result<Status> {
    let found = cluster.find(&meta.id).await?.filter(|it| it.uid() == meta.uid.to_string() && !it.is_terminating());
    let Some(found) = found.as_ref().map(manifest::json) else { return Ok(Status::Failed("was deleted")) };
    let wants_reason = wants_reason(found != *object);
    *object = found;
    match meta.id.kind {
        Kind::Claim => claim_status(cluster, object, wants_reason).await,
        kind => snapshot_status(cluster, record(kind, object)?, wants_reason).await,
    }
}

async fn snapshot_status(cluster: &Cluster, snapshot: Snapshot, wants_reason: bool) -> Result<Status> {
    let stage = match &snapshot.status {
        _ if snapshot.is_ready() => return Ok(Status::Done(Outcome::Ready)),
        _ if !wants_reason => return Ok(Status::Unchanged),
        status if status.error.is_some() => "Failing",
        status if status.cut_at.is_some() => "Finishing",
        status if status.content.is_some() && snapshot.is_import() => "Checking",
        status if status.content.is_some() => "Cutting",
        _ => "Starting",
    };
    let mut survey = Survey::around(cluster, snapshot.clone().into()).await?;
    survey.investigate(cluster).await?;
    let verdict = Verdict::of(&snapshot.meta.id, &survey, &mut Forecast::new(&survey, cluster.now()));
    let mut reason = verdict.message_with(verdict.hint(&snapshot.meta.id, &survey).as_ref());
    if matches!(verdict, Verdict::Due(_) | Verdict::Reported(_)) && snapshot.status.error.is_none() {
        let warning = cluster.events(&snapshot.meta).await?.pop().filter(|event| event.warning);
        reason.extend(warning.map(|event| format!(". Last event: {}", event.message)));
    }
    Ok(Status::InProgress { stage, reason })
}

async fn claim_status(cluster: &Cluster, json: &Value, wants_reason: bool) -> Result<Status> {
    let claim: Claim = record(Kind::Claim, json)?;
    let source = match &claim.phase {
        ClaimPhase::Bound { .. } => {
            return Ok(match filling::of(cluster, &manifest::typed::<Pvc>(json)?).await? {
                Filling::Complete => Status::Done(Outcome::Bound(None)),
                Filling::Unseen(warning) => Status::Done(Outcome::Bound(Some(warning))),
                Filling::Running(reason) => Status::InProgress { stage: "Copying", reason },
            });
        }
        ClaimPhase::Lost => return Ok(Status::Failed("has lost its volume")),
        ClaimPhase::Pending if !wants_reason => return Ok(Status::Unchanged),
        ClaimPhase::Pending => claim.restores(),
    };
    if let Some(id) = source {
        let Some(snapshot) = cluster.find(id).await? else { return Ok(Status::Failed("has lost its snapshot")) };
        if let Status::InProgress { reason, .. } = snapshot_status(cluster, record(id.kind, &snapshot)?, true).await? {
            return Ok(Status::InProgress { stage: "Snapshot not ready", reason });
        }
    }
    if binding::awaits_consumer(cluster, &manifest::typed(json)?).await? {
        return Ok(Status::Done(Outcome::AwaitsConsumer));
    }
    let mut events = cluster.events(&claim.meta).await?;
    events.sort_by_key(|event| event.warning);
    let reason = events.pop().map_or_else(|| "Waiting for the provisioner".into(), |event| event.message);
    Ok(Status::InProgress { stage: "Provisioning", reason })
}
