//! The controller's care for a content by itself: its finalizer, and its deletion when no snapshot is left to ask.

use super::step::{Amend, update};
use super::{Event, Flow, Reason, View, members, wait};
use crate::api::{Content, Id, Policy, Snapshot};
use crate::cache::Link;

pub fn plan(view: &View, id: &Id) -> Flow {
    let Some(content) = view.cache.get::<Content>(id)? else { return Ok(()) };
    // An unbound content gets no finalizer, so that withdrawing a mistaken import keeps the backend snapshot.
    let Some(uid) = &content.snapshot.uid else { return Ok(()) };
    protect(content)?;
    members::restore_list(view, content)?;
    if !content.meta.is_terminating() || content.being_deleted || !content.is_protected() {
        return Ok(());
    }
    let snapshot = view.cache.get::<Snapshot>(&content.snapshot.id)?.filter(|snapshot| snapshot.meta.uid == *uid);
    match snapshot.filter(|snapshot| snapshot.is_bound_to(content)) {
        Some(snapshot) if super::snapshot::is_protected(snapshot) && snapshot.meta.is_terminating() => return Ok(()),
        Some(snapshot) => return wait(Reason::ContentHeld(snapshot.meta.id.clone())),
        None => view.confirm(&content.snapshot.id)?,
    }
    // Nobody asked for the backend snapshot to go through its snapshot, so it goes only if it is surely this content's alone.
    let is_sole_owner = !content.is_import() && snapshot.is_none() && !shares_handle(view, content);
    if is_sole_owner {
        return update(content, |content| content.being_deleted = true);
    }
    update(content, |content| content.meta.remove(content.meta.family().names().content_finalizer))
        .announcing(|| left_behind(content, "its snapshot is gone, and it is an import or shares its handle"))
}

pub fn protect(content: &Content) -> Flow {
    update(content, |content| content.meta.add(content.meta.family().names().content_finalizer))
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
            Link::Handle { family: content.meta.family(), driver: content.driver.clone(), handle: handle.clone() };
        view.cache.linked_ids(link).any(|other| *other != content.meta.id)
    })
}
