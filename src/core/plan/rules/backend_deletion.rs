//! The sidecar's gate to a deletion on the backend. [`release`] is the only code that asks a driver for one.

use super::call::{call, end_creation, member_handles};
use super::{copies, holds, leftovers};
use crate::api::text::some_of;
use crate::api::{Content, ContentStatus, Family, Policy, Text};
use crate::plan::flow::{Amend, DONE, Flow, update, update_status, wait};
use crate::plan::{Event, Rpc, Step, View};

/// Whether the content is deleted with consent, and any handle that it will ever have is known.
pub fn is_due(view: &View, content: &Content) -> bool {
    // The controller gives consent through the mark. Backup tools give it, for a backup that has expired, by deleting
    // an import that was never bound.
    let has_consent = content.being_deleted || (content.is_import() && content.snapshot.uid.is_none());
    content.meta.is_terminating()
        && !content.has_call_in_doubt()
        && (has_consent || is_deleted_on_backend(view, content))
}

/// Deletes the backend snapshot if the policy says so, and lets the content go. The content must be [`is_due`].
pub fn release(view: &View, content: &Content) -> Flow {
    if is_deleted_on_backend(view, content) {
        return release_after_deletion(content);
    }
    // A member goes with its group's call.
    let deletes = content.policy == Policy::Delete && content.group_handle().is_none();
    // The mark may be a stale copy, or older than a restore. Where we can see holds, we need not take its word.
    if (deletes || holds::snapshot_of(view, content)?.is_some())
        && let Some(hold) = holds::on(view, content)?
    {
        return wait(hold);
    }
    if let Some(hold) = holds::by_unknown_group(view, content) {
        return wait(hold);
    }
    let is_left = |handle: &&Text| !view.key_state().deleted.contains(handle);
    update(content, |content| {
        content.answered_handles = content.answered_handles.iter().filter(is_left).cloned().collect()
    })?;
    // The content's own handle comes last, so that a crash finds all that is still to delete.
    let leftover = leftovers::of(view, content);
    if let Some(handle) = leftover.iter().chain(content.handles()).find(is_left).filter(|_| deletes) {
        // With the being-created mark left on, whoever took over after the delete call would cut the snapshot anew.
        end_creation(content)?;
        let rpc = Rpc::Delete { handle: handle.clone(), members: member_handles(view, content) };
        // With the slot in hand, so that the look is not older than the wait for a busy driver.
        let is_unused = || {
            copies::hold(view, content)?.map_or(DONE, |hold| copies::wait(view, hold))?;
            if leftover.as_ref() == Some(handle) { view.list_if_watch_lags(&content.meta) } else { DONE }
        };
        return call(view, content, rpc, content.secret.as_deref().cloned(), is_unused).amend(|action| {
            action.events.extend(copies::unchecked(view, content).filter(|_| matches!(action.step, Step::Call(_))))
        });
    }
    update(content, Content::release).announcing(|| match content.policy {
        Policy::Retain => left_behind(content, "its policy is Retain"),
        Policy::Delete if content.is_import() => left_behind(content, "it is part of a group, and goes only with that"),
        Policy::Delete => None,
    })
}

fn is_deleted_on_backend(view: &View, content: &Content) -> bool {
    content.handle().is_some_and(|handle| view.key_state().deleted.contains(handle))
}

fn release_after_deletion(content: &Content) -> Flow {
    if content.meta.finalizers.iter().any(|other| &**other != content.finalizer()) {
        // The content will outlast its backend snapshot, and must not go on offering it. A group's handle is immutable.
        let handle = content.status.handle.clone().filter(|_| content.meta.family() == Family::Group);
        let members = content.status.members.clone();
        update_status(content, |content| {
            content.status = ContentStatus { handle, members, ..ContentStatus::default() }
        })?;
    }
    update(content, Content::release)
}

/// The event for a content that goes while its backend snapshot stays.
pub fn left_behind(content: &Content, why: &str) -> Option<Event> {
    content.handle()?;
    let handles = some_of(&Vec::from_iter(content.handles()));
    let message = format!("Released with no call to driver {}, as {why}. The backend keeps {handles}", content.driver);
    let event = if content.policy == Policy::Delete { Event::warning } else { Event::normal };
    Some(event(&content.meta, "BackendSnapshotKept", message))
}
