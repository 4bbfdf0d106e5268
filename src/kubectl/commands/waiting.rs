//! `--wait`. It reads the one object again and again, so it has no watch to lose and needs no right but `get`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde_json::Value;

use crate::cluster::{Cluster, STORAGE_CLASSES, Survey, if_there, record};
use crate::diagnosis::{Forecast, Verdict, kubectl};
use crate::terminal::{self, Progress};
use snapshot_core::api::{Claim, ClaimPhase, Kind, Meta, Snapshot, decode};

/// The reason takes several requests, so while the object stands still it is looked into only this often.
const REASON_EVERY: Duration = Duration::from_secs(2);
/// What is over sooner needs no commentary.
const QUIET: Duration = Duration::from_millis(500);

enum Sight {
    /// With the words for it.
    Done(&'static str),
    Hopeless(&'static str),
    Underway {
        stage: &'static str,
        reason: String,
    },
    NothingNew,
}

/// Waits for a snapshot or a PVC, keeps `object` current, and returns the words for how it ended.
pub async fn until_usable(
    cluster: &Cluster,
    kind: Kind,
    object: &mut Value,
    timeout: Duration,
) -> Result<&'static str> {
    let meta = decode::object(kind, &object.to_string())?.meta().clone();
    let mut progress = Progress::start();
    let (mut stage, mut reason) = ("Starting", "Waiting for the API server".to_owned());
    let mut looked_into: Option<Instant> = None;
    let quiet = if timeout.is_zero() { QUIET } else { QUIET.min(timeout / 4) };
    let wait = async {
        loop {
            let is_quiet = progress.elapsed() < quiet;
            let is_due = looked_into.is_none_or(|at| at.elapsed() >= REASON_EVERY);
            match look(cluster, &meta, object, |changed| !is_quiet && (changed || is_due)).await {
                Ok(Sight::Done(end)) => return Ok(end),
                Ok(Sight::Hopeless(why)) => bail!("{} {why}", meta.id),
                Ok(Sight::Underway { stage: now, reason: why }) => {
                    (stage, reason, looked_into) = (now, why, Some(Instant::now()))
                }
                Ok(Sight::NothingNew) => {}
                // Even a refusal may pass: an API server that is starting refuses everyone.
                Err(error) => (stage, reason, looked_into) = ("Retrying", format!("{error:#}"), None),
            }
            if !is_quiet {
                progress.show(stage, &reason);
            }
            tokio::time::sleep((progress.elapsed() / 10).clamp(Duration::from_millis(50), Duration::from_secs(1)))
                .await;
        }
    };
    if timeout.is_zero() {
        return wait.await;
    }
    let Ok(end) = tokio::time::timeout(timeout, wait).await else {
        let verb = if kind == Kind::Claim { "describe" } else { "volumesnapshot explain" };
        let (waited, more) = (terminal::span(timeout), kubectl(verb, &meta.id));
        bail!("timed out after {waited}: {reason}. {} stays; see `{more}`", meta.id);
    };
    end
}

async fn look(
    cluster: &Cluster,
    meta: &Meta,
    object: &mut Value,
    wants_reason: impl Fn(bool) -> bool,
) -> Result<Sight> {
    let found = cluster.object(&meta.id).await?.filter(|found| found["metadata"]["uid"] == *meta.uid);
    let Some(found) = found.filter(|found| found["metadata"]["deletionTimestamp"].is_null()) else {
        return Ok(Sight::Hopeless("was deleted"));
    };
    let wants_reason = wants_reason(found != *object);
    *object = found;
    match meta.id.kind {
        Kind::Claim => at_claim(cluster, object, wants_reason).await,
        kind => at_snapshot(cluster, record(kind, object)?, wants_reason).await,
    }
}

async fn at_snapshot(cluster: &Cluster, snapshot: Snapshot, wants_reason: bool) -> Result<Sight> {
    let stage = match &snapshot.status {
        _ if snapshot.is_ready() => return Ok(Sight::Done("ready")),
        _ if !wants_reason => return Ok(Sight::NothingNew),
        status if status.error.is_some() => "Failing",
        status if status.cut_at.is_some() => "Finishing",
        status if status.content.is_some() && snapshot.is_import() => "Checking",
        status if status.content.is_some() => "Cutting",
        _ => "Starting",
    };
    let survey = Survey::around(cluster, snapshot.clone().into()).await?;
    let verdict = Verdict::of(&snapshot.meta.id, &survey, &mut Forecast::new(&survey, cluster.now()));
    let mut reason = verdict.message();
    if matches!(verdict, Verdict::Due(_) | Verdict::Reported(_)) && snapshot.status.error.is_none() {
        let warning = cluster.events(&snapshot.meta).await?.pop().filter(|event| event.warning);
        reason.extend(warning.map(|event| format!(". Last event: {}", event.message)));
    }
    Ok(Sight::Underway { stage, reason })
}

async fn at_claim(cluster: &Cluster, json: &Value, wants_reason: bool) -> Result<Sight> {
    let claim: Claim = record(Kind::Claim, json)?;
    let source = match &claim.phase {
        ClaimPhase::Bound { .. } => return Ok(Sight::Done("bound")),
        ClaimPhase::Lost => return Ok(Sight::Hopeless("has lost its volume")),
        ClaimPhase::Pending { .. } if !wants_reason => return Ok(Sight::NothingNew),
        ClaimPhase::Pending { restores } => restores,
    };
    if let Some(id) = source {
        let Some(snapshot) = cluster.object(id).await? else { return Ok(Sight::Hopeless("has lost its snapshot")) };
        if let Sight::Underway { reason, .. } = at_snapshot(cluster, record(id.kind, &snapshot)?, true).await? {
            return Ok(Sight::Underway { stage: "Snapshot not ready", reason });
        }
    }
    let mut events = cluster.events(&claim.meta).await?;
    let class =
        json["spec"]["storageClassName"].as_str().filter(|name| snapshot_core::api::text::is_dns_subdomain(name));
    let class = match class {
        Some(name) => if_there(cluster.get(&format!("{STORAGE_CLASSES}/{name}")).await)?,
        None => None,
    };
    // The event tells a user who may not read the class.
    let binds_late = class.is_some_and(|class| class["volumeBindingMode"] == "WaitForFirstConsumer")
        || events.iter().any(|event| event.reason == "WaitForFirstConsumer");
    if binds_late && json["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].is_null() {
        return Ok(Sight::Done(
            "will be restored once a pod uses it (WaitForFirstConsumer); keep the snapshot until then",
        ));
    }
    events.sort_by_key(|event| event.warning);
    let reason = events.pop().map_or_else(|| "Waiting for the provisioner".into(), |event| event.message);
    Ok(Sight::Underway { stage: "Provisioning", reason })
}
