//! The controller's care for a content by itself: its finalizer, and its deletion when no snapshot is left to ask.

use std::time::Duration;

use super::step::{Amend, update};
use super::{Event, Flow, Reason, Step, View, Write, members, run, snapshot, wait, wait_until};
use crate::api::{Content, Id, Meta, Policy, Snapshot, time};
use crate::cache::Index;

/// The API server compacts its history after about this long.
const HISTORY: Duration = Duration::from_secs(300);
const SIDECAR_PATIENCE: Duration = Duration::from_secs(5);

pub fn plan(view: &View, id: &Id) -> Flow {
    let Some(content) = view.cache.get::<Content>(id)? else { return Ok(()) };
    // An unbound content gets no finalizer, so that withdrawing a mistaken import keeps the backend snapshot.
    let Some(uid) = &content.snapshot.uid else { return Ok(()) };
    protect(content)?;
    members::restore_list(view, content)?;
    if !content.is_protected() {
        return Ok(());
    }
    if content.being_deleted {
        return nudge_sidecar(view, content);
    }
    let snapshot = view.cache.get::<Snapshot>(&content.snapshot.id)?.filter(|snapshot| snapshot.meta.uid == *uid);
    if !content.meta.is_terminating() {
        return if snapshot.is_some() { Ok(()) } else { finish_raced_deletion(view, content) };
    }
    match snapshot.filter(|snapshot| snapshot.is_bound_to(content)) {
        Some(snapshot) if snapshot::is_protected(snapshot) && snapshot.meta.is_terminating() => return Ok(()),
        Some(snapshot) => return wait(Reason::ContentHeld(snapshot.meta.id.clone())),
        None => view.confirm(&content.snapshot.id)?,
    }
    // Nobody asked for the backend snapshot to go through its snapshot, so it goes only if it is surely this content's alone.
    let is_sole_owner = !content.is_import() && snapshot.is_none() && !shares_handle(view, content);
    if is_sole_owner {
        return update(content, |content| content.being_deleted = true);
    }
    update(content, Content::release)
        .announcing(|| left_behind(content, "its snapshot is gone, and it is an import or shares its handle"))
}

/// The API server looks at finalizers once, early in a delete request, so it can remove a snapshot just after we
/// have protected it. That a snapshot is missing proves nothing. That it went with our finalizer on it and no
/// deletion timestamp proves that a user deleted it and that we were not asked.
fn finish_raced_deletion(view: &View, content: &Content) -> Flow {
    let age = time::age(content.meta.created, view.now.wall);
    let can_recall = !view.is_dry_run() && content.snapshot.version.is_some() && age < HISTORY;
    if !can_recall || !content.is_cut_by_call() {
        return Ok(());
    }
    let Some(last) = &view.key_state().history else {
        view.confirm(&content.snapshot.id)?;
        return run(Step::ReadHistory(content.snapshot.clone()));
    };
    let was_protected = |last: &Meta| snapshot::finalizers(last.family()).iter().any(|finalizer| last.has(finalizer));
    match (last.as_ref().is_some_and(|last| was_protected(last) && !last.is_terminating()), content.policy) {
        // From here on it is like any deleted content whose snapshot is gone.
        (true, Policy::Delete) => run(Write::Delete(content.meta.clone())),
        (true, Policy::Retain) => update(content, |content| content.being_deleted = true),
        (false, _) => wait_until(view.now.tick + (HISTORY - age), Reason::Orphaned(content.meta.id.clone())),
    }
}

/// Upstream's sidecar can sleep through a deletion that began during its create call: its own removal of the
/// being-created mark does not wake it. A change to any other annotation does.
fn nudge_sidecar(view: &View, content: &Content) -> Flow {
    let is_ours = view.is_dry_run() || view.drivers.contains_key(&content.driver);
    let is_awake = content.being_created || content.status.error.is_some();
    let Some(deleted) = content.meta.deleted.filter(|_| !is_ours && !is_awake && !content.nudged) else {
        return Ok(());
    };
    match SIDECAR_PATIENCE.saturating_sub(view.now.wall.duration_since(deleted).unsigned_abs()) {
        Duration::ZERO => update(content, |content| content.nudged = true),
        left => wait_until(view.now.tick + left, Reason::NextCall),
    }
}

pub fn protect(content: &Content) -> Flow {
    update(content, Content::protect)
}

/// The event for a content that goes while its backend snapshot stays.
pub fn left_behind(content: &Content, why: &str) -> Option<Event> {
    let message = format!(
        "Released with no call to driver {}, as {why}. The backend keeps {}",
        content.driver,
        content.handle()?
    );
    let event = if content.policy == Policy::Delete { Event::warning } else { Event::normal };
    Some(event(&content.meta, "BackendSnapshotKept", message))
}

fn shares_handle(view: &View, content: &Content) -> bool {
    content.handle().is_some_and(|handle| {
        let link =
            Index::Handle { family: content.meta.family(), driver: content.driver.clone(), handle: handle.clone() };
        view.cache.indexed_ids(link).any(|other| *other != content.meta.id)
    })
}
