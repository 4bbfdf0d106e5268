//! A snapshot's status: a copy of its content's, or why it cannot have one.

use std::time::Duration;

use super::members;
use crate::api::{Content, ContentStatus, Kind, Snapshot, SnapshotStatus, Time, encode};
use crate::plan::flow::{Amend, DONE, Flow, update_status, wait, wait_until};
use crate::plan::{Cause, Event, Fault, Reason, Since, Stage, View};

/// A driver that answers within this spares us the write of "bound, not ready".
const FIRST_STATUS_DELAY: Duration = Duration::from_millis(250);

pub fn mirror(view: &View, snapshot: &Snapshot, content: &Content) -> Flow {
    let status = mirrored(view, snapshot, content);
    let is_first = snapshot.status == SnapshotStatus::default() && content.status == ContentStatus::default();
    if let Some(made) = view.key_state().seen.get(&content.meta.id).filter(|_| is_first) {
        let due = if view.is_recording(content) { view.now.tick } else { made.answered } + FIRST_STATUS_DELAY;
        if due > view.now.tick {
            return wait_until(due, progress(view, content));
        }
    }
    let (meta, family) = (&snapshot.meta, snapshot.meta.family());
    let is_cut = status.cut_at.is_some() && snapshot.status.cut_at.is_none();
    let is_ready = status.ready == Some(true) && !snapshot.is_ready();
    update_status(snapshot, |snapshot| snapshot.status = status).announcing(|| {
        let cut = is_cut.then(|| (family.pick("SnapshotCreated", "GroupSnapshotCreated"), "was cut by its driver"));
        let ready = is_ready.then(|| (family.pick("SnapshotReady", "GroupSnapshotReady"), "is ready to use"));
        cut.into_iter().chain(ready).map(|(reason, what)| Event::normal(meta, reason, format!("{} {what}", meta.id)))
    })
}

fn mirrored(view: &View, snapshot: &Snapshot, content: &Content) -> SnapshotStatus {
    let (old, from) = (&snapshot.status, &content.status);
    let ready = snapshot.is_ready() || (content.is_ready() && members::laggard(view, snapshot, content).is_none());
    let (cut_at, size) = (from.cut_at.map(Time::from), from.size.map(encode::quantity));
    // Others rely on what a ready snapshot says, so that stands. Until then the driver may correct itself.
    let (cut_at, size) = if snapshot.is_ready() {
        (old.cut_at.or(cut_at), old.size.clone())
    } else {
        (cut_at.or(old.cut_at), size.or(old.size.clone()))
    };
    SnapshotStatus {
        content: Some(content.meta.id.name.clone()),
        ready: Some(ready),
        // CDI waits for a time before it looks at readiness, so a ready snapshot has one even if its driver gave none.
        cut_at: cut_at.or(ready.then_some(content.meta.created)),
        size,
        error: from.error.clone().filter(|_| !ready && !content.is_ready()),
        group: old.group.clone().or_else(|| members::group_name(view, snapshot, content)),
    }
}

/// What the sidecar is doing about an unready content.
pub fn progress(view: &View, content: &Content) -> Reason {
    let driver = content.driver.clone();
    match &content.status {
        ContentStatus { error: Some(error), .. } => Reason::DriverFailed { driver, error: error.clone() },
        ContentStatus { handle: Some(_), .. } => Reason::Uploading { driver },
        _ if content.being_created && content.is_cut_by_call() => Reason::Cutting { driver },
        _ if view.leader.is_some_and(|leader| leader.connected.contains(&driver)) => Reason::Queued { driver },
        _ => Reason::Untouched { content: content.meta.id.clone(), driver },
    }
}

pub fn fail_to_bind(view: &View, snapshot: &Snapshot, cause: Cause) -> Flow {
    fail(view, snapshot, Box::new(Fault { family: snapshot.meta.family(), stage: Stage::Bind, cause }))
}

pub fn fail(view: &View, snapshot: &Snapshot, fault: Box<Fault>) -> Flow {
    let message = fault.message();
    if snapshot.status.error.as_ref() != Some(&message) || snapshot.is_ready() {
        confirm(view, &fault)?;
        if snapshot.is_protected() {
            // An earlier leader or a create with no answer may have made the content, and then nothing is wrong.
            view.read_after_writes(view.key, &snapshot.content_id())?;
            view.read(&snapshot.content_id(), Since::LastWait)?;
        }
        // With neither readiness nor a time, it would pass for untaken.
        let cut_at = snapshot.status.cut_at.or(snapshot.is_ready().then_some(snapshot.meta.created));
        update_status(snapshot, |Snapshot { status, .. }| {
            (status.error, status.ready, status.cut_at) = (Some(message.clone()), Some(false), cut_at)
        })
        .announcing(|| [Event::warning(&snapshot.meta, fault.event_reason(), &message)])?;
    }
    wait(Reason::Failed(fault))
}

/// Reads what the fault rests on. A user who has just made an object must not be told that it is missing.
fn confirm(view: &View, fault: &Fault) -> Flow {
    match &fault.cause {
        Cause::Unreadable { id, .. }
        | Cause::ClassMissing(id)
        | Cause::BadParameter { class: id, .. }
        | Cause::ClaimMissing(id)
        | Cause::ClaimTerminating(id)
        | Cause::ContentMissing(id)
        | Cause::ContentMismatch(id)
        | Cause::ContentMisbound { content: id, .. }
        | Cause::ContentTerminating(id) => view.read(id, Since::LastWait),
        Cause::NoDefaultClass { .. } | Cause::DefaultClasses { .. } => {
            view.list(Kind::Class(fault.family).everywhere())
        }
        Cause::ClaimsUnbound(claims) => claims.iter().try_for_each(|claim| view.read(claim, Since::LastWait)),
        Cause::VolumeMisbound { claim, volume } | Cause::NotCsi { claim, volume } => {
            view.read(claim, Since::LastWait)?;
            view.read(volume, Since::LastWait)
        }
        Cause::WrongDriver { class, claims, .. } => {
            view.read(class, Since::LastWait)?;
            claims.iter().try_for_each(|(claim, _)| view.read(claim, Since::LastWait))
        }
        Cause::MixedDrivers(_) | Cause::NothingSelected { .. } => view.list(view.key.id.neighbours(Kind::Claim)),
        Cause::BadSelector { .. } => DONE,
    }
}
