//! What a snapshot waits for.

use super::forecast::Forecast;
use crate::domain::longhorn;
use crate::domain::survey::Survey;
use snapshot_core::api::text::some_of;
use snapshot_core::api::{Family, Id, Kind, Object, Snapshot, Text};
use snapshot_core::plan::{Cause, Fault, Plan, Reason, Reconciler, Stage, Step, Write};

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Ready,
    /// Ready, but its data went with this Longhorn volume.
    Lost(String),
    Waiting(Reason),
    /// Nothing is in the way of this step, yet it has not been taken. Only the controller's events can say why.
    Due(String),
    /// Deleted, and held by these finalizers of others.
    Held(Vec<Text>),
    /// The plan rests on objects that the user may not read. This is what the snapshot itself says.
    Reported(String),
}

impl Verdict {
    /// `forecast` is of `survey`, and may serve for many verdicts.
    pub fn of(id: &Id, survey: &Survey, forecast: &mut Forecast) -> Verdict {
        let planned = planned(id, forecast);
        match survey.cache.readable::<Snapshot>(id) {
            Some(snapshot) if !is_sure(&planned, snapshot, survey) => reported(snapshot, forecast),
            Some(snapshot) if planned == Verdict::Ready => {
                survey.lost_volume_of(snapshot).map_or(planned, |volume| Verdict::Lost(volume.into()))
            }
            _ => planned,
        }
    }

    /// One of a fixed set of words. Those of a wait are the controller's, as in its metrics.
    pub fn label(&self) -> &'static str {
        match self {
            Verdict::Ready => "ready",
            Verdict::Lost(_) => "lost",
            Verdict::Waiting(reason) => reason.label(),
            Verdict::Due(_) => "controller",
            Verdict::Held(_) => "foreign_finalizer",
            Verdict::Reported(_) => "unknown",
        }
    }

    /// Whether the wait is for a call to the driver, and the last one failed.
    pub fn is_driver_failing(&self, snapshot: &Snapshot, survey: &Survey) -> bool {
        let content_error = || survey.content_of(snapshot).is_some_and(|content| content.status.error.is_some());
        match self {
            Verdict::Waiting(Reason::DriverFailed { .. }) => true,
            Verdict::Waiting(Reason::Deleting { .. } | Reason::CallInDoubt { .. }) => content_error(),
            // A snapshot that could not start has no content.
            Verdict::Reported(_) => snapshot.status.error.is_some() && snapshot.status.content.is_some(),
            _ => false,
        }
    }

    pub fn message(&self) -> String {
        match self {
            Verdict::Ready => "Ready to use".into(),
            Verdict::Lost(volume) => format!("It cannot be restored: {}", longhorn::loss(volume)),
            Verdict::Waiting(Reason::Failed(fault)) => cause_of(fault),
            // Their commands are remedies here, which name the user's context.
            Verdict::Waiting(Reason::Orphaned(orphan)) => orphan.kept(),
            Verdict::Waiting(Reason::NoConsent(orphan)) => orphan.lacks_consent(),
            Verdict::Waiting(reason) => reason.to_string(),
            Verdict::Due(step) => format!("Waiting for the snapshot controller to {step}"),
            Verdict::Held(finalizers) => {
                format!("Waiting for another controller to remove the finalizer {}", some_of(finalizers))
            }
            Verdict::Reported(status) => status.clone(),
        }
    }
}

/// Without the lead-in that `status.error` has for the sake of backup tools.
fn cause_of(fault: &Fault) -> String {
    Fault { stage: Stage::Bind, ..fault.clone() }.message().to_string()
}

/// Follows the snapshot's plan past the writes that change nothing for its owner, which upstream's controller may
/// never make, up to the first wait or the first write that does.
fn planned(id: &Id, forecast: &mut Forecast) -> Verdict {
    let key = Reconciler::Snapshot.of(id.clone());
    let mut is_unnoticed = false;
    for _ in 0..Forecast::MOST_STEPS {
        let write = match forecast.plan(&key) {
            Plan::Settled => return settled(id, forecast),
            Plan::Wait(wait) if is_unnoticed && !matches!(wait.reason, Reason::Failed(_)) => break,
            Plan::Wait(wait) => return Verdict::Waiting(wait.reason),
            Plan::Do(action) => match action.step {
                Step::Write(write) => write,
                _ => break,
            },
        };
        if let Some(step) = milestone(&write) {
            return Verdict::Due(step);
        }
        is_unnoticed |= matches!(&write, Write::Update { from: Object::Snapshot(from), .. }
            if !from.is_protected() && from.status.content.is_none());
        forecast.apply(write);
    }
    Verdict::Due("take it up".into())
}

fn milestone(write: &Write) -> Option<String> {
    let id = &write.meta().id;
    match write {
        Write::Create(_) => Some(format!("create {id}")),
        Write::Delete(_) => Some(format!("delete {id}")),
        Write::Update { from, to } | Write::Status { from, to } => match (from, to) {
            (Object::Content(from), Object::Content(to)) if from.snapshot != to.snapshot => Some(format!("bind {id}")),
            (Object::Content(from), Object::Content(to)) if to.being_deleted && !from.being_deleted => {
                Some(format!("give up {id}"))
            }
            (Object::Snapshot(from), Object::Snapshot(to)) if to.meta.finalizers.len() < from.meta.finalizers.len() => {
                Some("remove its finalizers".into())
            }
            (Object::Snapshot(from), Object::Snapshot(to)) if to.is_ready() && !from.is_ready() => {
                Some("mark it ready".into())
            }
            _ => None,
        },
    }
}

fn settled(id: &Id, forecast: &Forecast) -> Verdict {
    match forecast.cache.readable::<Snapshot>(id) {
        Some(snapshot) if snapshot.meta.is_terminating() => Verdict::Held(snapshot.meta.finalizers.to_vec()),
        snapshot => match snapshot.map(|snapshot| forecast.plan(&Reconciler::Content.of(snapshot.content_id()))) {
            Some(Plan::Wait(wait)) => Verdict::Waiting(wait.reason),
            _ => Verdict::Ready,
        },
    }
}

/// Whether the verdict would be the same with nothing hidden.
fn is_sure(verdict: &Verdict, snapshot: &Snapshot, survey: &Survey) -> bool {
    let sees_all_of = |kind: fn(Family) -> Kind| Family::ALL.into_iter().all(|family| survey.sees(kind(family)));
    match verdict {
        _ if survey.hidden.is_empty() => true,
        Verdict::Held(_) => true,
        Verdict::Waiting(Reason::InGroup(group) | Reason::GroupLeaving(group) | Reason::GroupsOff(group)) => {
            survey.sees(group.kind)
        }
        Verdict::Waiting(Reason::Failed(fault)) if is_about_claims(&fault.cause) => {
            survey.sees(Kind::Claim) && snapshot.status.content.is_none()
        }
        _ => {
            survey.cache.object(&snapshot.content_id()).is_some()
                && sees_all_of(Kind::Snapshot)
                && sees_all_of(Kind::Content)
                && (survey.sees(Kind::Claim) || !snapshot.meta.is_terminating())
        }
    }
}

fn is_about_claims(cause: &Cause) -> bool {
    use Cause::*;
    matches!(
        cause,
        ClaimMissing(_) | ClaimsUnbound(_) | ClaimTerminating(_) | BadSelector { .. } | NothingSelected { .. }
    )
}

fn reported(snapshot: &Snapshot, forecast: &Forecast) -> Verdict {
    let (status, is_deleted) = (&snapshot.status, snapshot.meta.is_terminating());
    if let Some(hold) = forecast.restore_hold(snapshot).filter(|_| status.content.is_some()) {
        return Verdict::Waiting(hold);
    }
    Verdict::Reported(match &status.error {
        _ if snapshot.is_ready() && !is_deleted => return Verdict::Ready,
        Some(error) => error.to_string(),
        None if is_deleted => "Waiting for the snapshot controller and the driver to delete it".into(),
        None if status.cut_at.is_some() => "The snapshot is cut; waiting for its driver to report it ready".into(),
        None if status.content.is_some() => "Waiting for its driver".into(),
        None => "Waiting for the snapshot controller to report on it".into(),
    })
}
