//! A deleted snapshot: wait for what holds it, hand its content to the sidecar, and let it go.

use super::consent::{self, Consent};
use super::{claim, holds, members};
use crate::api::{Content, Family, Kind, Policy, Reference, Snapshot};
use crate::plan::flow::{DONE, Flow, update, update_status, wait};
use crate::plan::{Reason, Since, View};

pub fn plan(view: &View, snapshot: &Snapshot) -> Flow {
    let (meta, consent) = (&snapshot.meta, Consent::Deleted(snapshot));
    // Someone who forces our finalizers off wants the snapshot out of the way, and has said nothing about its data.
    if !snapshot.is_protected() {
        return DONE;
    }
    if meta.family() == Family::Group {
        view.list_after_takeover(meta.id.neighbours(Kind::Snapshot(Family::Single)))?;
    }
    let content = view.get::<Content>(&snapshot.content_id())?.filter(|content| snapshot.is_bound_to(content));
    if let Some(hold) = holds::by_group(view, snapshot)? {
        // A group is ready only once every member is, even one that was deleted before it had a content.
        members::make_content(view, snapshot)?;
        content.into_iter().try_for_each(|content| consent::keep_usable(view, content, consent))?;
        return wait(hold);
    }
    if let Some(group) = snapshot.group_id().filter(|_| view.groups.is_on()) {
        // It may be missing only from our cache.
        view.read(&group, Since::Ever)?;
    }
    match content {
        Some(content) => {
            show_error(snapshot, content)?;
            consent::give_up(view, content, consent)?;
            wait_for_driver(content)?;
        }
        // There is nothing to restore from, so to wait for a restore would be to wait for ever.
        None => consent::delete_members(view, &Reference::to(meta), None, consent)?,
    }
    // The content, too, may be missing only from our cache, or only until a create lands.
    view.read_after_writes(view.key, &snapshot.content_id())?;
    claim::wait_for_release(view, snapshot)?;
    update(snapshot, |snapshot| Snapshot::finalizers(meta.family()).iter().for_each(|ours| snapshot.meta.remove(ours)))
}

/// The snapshot stays until its content is gone or, if that is retained, until its handle is known.
fn awaits_driver(content: &Content) -> bool {
    content.being_deleted
        && (content.has_call_in_doubt() || (content.policy == Policy::Delete && content.meta.is_terminating()))
}

/// The owner cannot read the content, and a namespace that is being deleted takes no events.
fn show_error(snapshot: &Snapshot, content: &Content) -> Flow {
    if !awaits_driver(content) {
        return DONE;
    }
    update_status(snapshot, |snapshot| snapshot.status.error.clone_from(&content.status.error))
}

fn wait_for_driver(content: &Content) -> Flow {
    if !awaits_driver(content) {
        return DONE;
    }
    let (id, driver) = (content.meta.id.clone(), content.driver.clone());
    wait(if content.has_call_in_doubt() {
        Reason::CallInDoubt { content: id, driver }
    } else {
        Reason::Deleting { content: id, driver }
    })
}
