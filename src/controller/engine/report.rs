//! What the engine tells of its work. Each log line names the snapshot that it concerns, so one search finds them all.

use std::time::Duration;

use snapshot_core::api::{Content, Id, Kind, names};
use snapshot_core::cache::Cache;
use snapshot_core::plan::{Answer, Event, Key, Outcome, Reason, Reconciler, Severity, Step, Wait, Write};

/// A shorter pause is over before anyone could read of it.
const ANNOUNCED_PAUSE: Duration = Duration::from_secs(10);

macro_rules! log {
    ($level:ident, $object:expr, $snapshot:expr, $($rest:tt)*) => {
        tracing::$level!(
            snapshot_namespace = $snapshot.map(|id: &Id| &*id.namespace),
            snapshot_name = $snapshot.map(|id: &Id| &*id.name),
            object = %$object,
            $($rest)*
        )
    };
}

/// The snapshot or group that `id` is, or is the content of. None for a PVC, which many snapshots may share.
pub fn snapshot_of<'a>(cache: &'a Cache, id: &'a Id) -> Option<&'a Id> {
    match id.kind {
        Kind::Snapshot(_) => Some(id),
        _ => cache.readable::<Content>(id).map(|content| &content.snapshot.id),
    }
}

pub fn log_wait(cache: &Cache, object: &Id, reason: &Reason) {
    log!(debug, object, snapshot_of(cache, object), %reason, "waiting");
}

pub fn log_event(event: &Event, snapshot: Option<&Id>) {
    log!(info, event.about, snapshot, reason = event.reason, "{}", event.message);
}

pub fn log_step(object: &Id, snapshot: Option<&Id>, step: &Step, outcome: &Outcome) {
    let lets_go = matches!(step, Step::Write(Write::Update { to, .. })
        if to.meta().is_terminating() && to.meta().finalizers.is_empty());
    match (outcome, outcome.failure()) {
        (_, Some(error)) => log!(warn, object, snapshot, %error, "cannot {step}"),
        (Outcome::Answer(Answer::Found(found)), _) => {
            log!(debug, object, snapshot, handle = %found.handle, ready = found.ready, "{step}: done")
        }
        (Outcome::Answer(_), _) => log!(info, object, snapshot, "{step}: done"),
        (Outcome::Conflict(_), _) => log!(debug, object, snapshot, "{step}: it had changed; reading it again"),
        _ if lets_go => log!(info, object, snapshot, "{step}: done; its last finalizer is off"),
        _ => log!(debug, object, snapshot, "{step}: done"),
    }
}

/// The event that tells a snapshot's owner when a call that has failed is made again.
pub fn retry_event(cache: &Cache, key: &Key, wait: &Wait, now: Duration) -> Option<Event> {
    let pause = wait.until?.saturating_sub(now);
    let is_due = key.reconciler == Reconciler::Backend && wait.reason == Reason::NextCall && pause >= ANNOUNCED_PAUSE;
    let content = cache.readable::<Content>(&key.id).filter(|content| is_due && content.status.error.is_some())?;
    // With no time of day in it, the longest pause renews one event and does not add another each time.
    let message = format!("The call to driver {} has failed; next try in {:.0}s", content.driver, pause.as_secs_f64());
    let (about, uid) = (content.snapshot.id.clone(), content.snapshot.uid.clone()?);
    Some(Event { about, uid, severity: Severity::Normal, reason: names::RETRY_SCHEDULED, message })
}
