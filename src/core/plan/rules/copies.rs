//! The hold by a copy that the backend makes after the restored claim is bound.
//!
//! It goes by the handle, since the claim that named the snapshot may be gone by then. Nothing watches the backend's
//! volumes: they are listed before each deletion, and again and again while one is held.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use super::{holds, leftovers};
use crate::api::{Content, Policy, time};
use crate::drivers::Copies;
use crate::plan::flow::{Amend, DONE, Flow, update, wait_until};
use crate::plan::{Event, Reason, View};

const POLL: Duration = Duration::from_secs(2);
/// For a deletion that has waited this long...
const LONG: Duration = Duration::from_secs(300);
/// ...which may go on for days.
const SLOW_POLL: Duration = Duration::from_secs(30);

/// Lists the driver's volumes, and finds a copy that reads anything which would be deleted along with the content.
///
/// Call it once no claim holds the content. A restore makes its volume before its claim is bound, so then no restore
/// can slip between the two. It holds under `Retain` too: the policy can change after the content is marked.
pub fn hold(view: &View, content: &Content) -> Flow<Option<Reason>> {
    find(view, content, || view.list_copies(&content.driver))
}

/// The same for a content whose snapshot is gone. No new copy begins from that, so one list with none is enough.
pub fn hold_on_orphan(view: &View, content: &Content) -> Flow<Option<Reason>> {
    match &view.key_state().last_copies {
        Some(last) if find(view, content, || Continue(Some(last)))?.is_none() => Continue(None),
        _ => hold(view, content),
    }
}

fn find<'a>(view: &View, content: &Content, list: impl FnOnce() -> Flow<Option<&'a Copies>>) -> Flow<Option<Reason>> {
    let profile = content.profile();
    if profile.volume_api().is_none() || content.group_handle().is_some() {
        return Continue(None);
    }
    let leftover = leftovers::of(view, content);
    let members = super::call::member_handles(view, content);
    let doomed = Vec::from_iter(content.handles().chain(&leftover).chain(&*members).map(|it| profile.canonical(it)));
    if doomed.is_empty() {
        return Continue(None);
    }
    let mut copies = list()?.into_iter().flat_map(Copies::unfinished);
    let copy = copies.find(|copy| copy.snapshot.as_ref().is_some_and(|source| doomed.contains(source)));
    let snapshot = view.cache.object(&content.snapshot.id).map(|snapshot| snapshot.meta());
    let since = snapshot.and_then(|snapshot| snapshot.deleted).or(content.meta.deleted);
    let is_long = time::age(since.unwrap_or(content.meta.created), view.now.wall) > LONG;
    Continue(copy.map(|copy| Reason::Copying { driver: content.driver.clone(), copy: Box::new(copy.clone()), is_long }))
}

/// Waits for the next look at the copies. All held keys look at the same ticks, and so share one list.
pub fn wait(view: &View, hold: Reason) -> Flow {
    let poll = if matches!(hold, Reason::Copying { is_long: true, .. }) { SLOW_POLL } else { POLL }.as_secs();
    wait_until(Duration::from_secs((view.now.tick.as_secs() / poll + 1) * poll), hold)
}

/// The event for a deletion that goes on although the copies could not be seen.
pub fn unchecked(view: &View, content: &Content) -> Option<Event> {
    let (Some(Copies::Hidden { is_forbidden }), Some(api)) = (view.copies, content.profile().volume_api()) else {
        return None;
    };
    let why = match is_forbidden {
        true => {
            format!("{api} may not be listed. Add this rule to the ClusterRole of this event's source: {}", api.rule())
        }
        false => format!("{api} is not served at {}", api.version),
    };
    let message = format!("Deleted without looking whether a restore still copies from it, as {why}");
    let event = Event::warning(&content.meta, "RestoresNotChecked", message);
    Some(match content.snapshot.uid.clone() {
        Some(uid) => Event { about: content.snapshot.id.clone(), uid, ..event },
        None => event,
    })
}

/// Keeps upstream's sidecar from an expiring backup while a copy reads it.
///
/// A backup tool expires a backup by making an unbound import with the content finalizer, and deleting it seconds
/// later. That passes no gate of the controller's. But the sidecar leaves a bound content alone, so we bind the content
/// to itself at once, and let go when it is deleted and nothing reads it.
pub fn guard_expiry(view: &View, content: &Content) -> Flow {
    let is_deleted = content.meta.is_terminating();
    if is_deleted && !content.is_bound_to_itself() {
        return DONE;
    }
    let is_expiring = content.is_import() && content.is_protected() && content.policy == Policy::Delete;
    let is_guarded =
        is_expiring && content.profile().volume_api().is_some() && !view.drivers.contains_key(&content.driver);
    let hold = match holds::by_restore_of(view.cache, content) {
        _ if !(is_guarded && is_deleted) => None,
        Some(restore) => return wait(view, restore),
        None => hold(view, content)?,
    };
    let is_bound = is_guarded && (!is_deleted || hold.is_some());
    update(content, |content| {
        content.snapshot.uid = is_bound.then(|| content.meta.uid.clone());
        // The tool may have copied the mark from the backup's first content.
        content.being_deleted &= !is_bound;
    })
    .announcing(|| unchecked(view, content))?;
    hold.map_or(DONE, |hold| wait(view, hold))
}
