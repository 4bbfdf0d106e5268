//! A deleted snapshot: wait for what holds it, hand its content to the driver's half, and let it go.

use super::snapshot::{finalizers, is_protected, mirror, withdraw_deletion};
use super::step::{Amend, update, update_status};
use super::{Flow, Reason, View, Write, claim, content, members, run, wait};
use crate::api::{Claim, Content, Family, Kind, Policy, Snapshot, Timestamp, names};
use crate::cache::Index;

/// `content` is the one bound to the snapshot, if any.
pub fn plan(view: &View, snapshot: &Snapshot, content: Option<&Content>) -> Flow {
    if !is_protected(snapshot) {
        return Ok(());
    }
    if snapshot.meta.family() == Family::Group {
        view.catch_up_with_all(snapshot.meta.id.neighbours(Kind::Snapshot(Family::Single)))?;
    }
    // With no content there is nothing to restore from, and to wait for a restore would be to wait for ever.
    if let Some(hold) =
        members::group_hold(view, snapshot)?.or_else(|| content.and_then(|_| restore_hold(view, snapshot)))
    {
        if let Some(content) = content.filter(|content| content.handle().is_some()) {
            withdraw_deletion(view, snapshot, content)?;
            mirror(view, snapshot, content)?;
        }
        return wait(hold);
    }
    // Members go first: the provisioner cannot start on a deleted one, so no restore can begin after the check above.
    if let Some(member) = members::of(view, snapshot).find(|member| !member.meta.is_terminating()) {
        return run(Write::Delete(member.meta.clone()));
    }
    if let Some(content) = content {
        give_up(view, snapshot, content)?;
    }
    // The content may be missing only from our cache, or only so far.
    view.catch_up(view.key, &snapshot.content_id())?;
    claim::wait_for_release(view, snapshot)?;
    update(snapshot, |snapshot| {
        finalizers(snapshot.meta.family()).iter().for_each(|finalizer| snapshot.meta.remove(finalizer))
    })
}

/// Goes on only if the content is retained and no call is in doubt. Otherwise the content must go first.
fn give_up(view: &View, snapshot: &Snapshot, content: &Content) -> Flow {
    content::protect(content)?;
    members::restore_list(view, content)?;
    // A create in doubt could bring the content back, and the driver would cut its snapshot anew.
    view.wait_out_doubt(view.key)?;
    update(content, |content| content.being_deleted = true).new_work()?;
    if content.policy == Policy::Delete && !content.meta.is_terminating() {
        return run(Write::Delete(content.meta.clone()));
    }
    if content.policy == Policy::Retain && !content.has_call_in_doubt() {
        return Ok(());
    }
    // The owner cannot read the content, and a namespace that is being deleted takes no events.
    update_status(snapshot, |snapshot| snapshot.status.error.clone_from(&content.status.error))?;
    let (id, driver) = (content.meta.id.clone(), content.driver.clone());
    wait(if content.has_call_in_doubt() {
        Reason::CallInDoubt { content: id, driver }
    } else {
        Reason::Deleting { content: id, driver }
    })
}

/// The restore that keeps a deleted snapshot, or a member of a deleted group, from going.
pub fn restore_hold(view: &View, snapshot: &Snapshot) -> Option<Reason> {
    // Once the content is let go, the delete call may have left, and a claim that we hear of only now comes too late.
    let content = view.cache.readable::<Content>(&snapshot.content_id());
    let is_let_go = content.is_some_and(|content| content.being_deleted && content.meta.is_terminating());
    let in_time = Some(snapshot.meta.deleted?).filter(|_| !is_let_go);
    [snapshot].into_iter().chain(members::of(view, snapshot)).find_map(|snapshot| restore(view, snapshot, in_time))
}

fn restore(view: &View, snapshot: &Snapshot, in_time: Option<Timestamp>) -> Option<Reason> {
    let id = || snapshot.meta.id.clone();
    // The provisioner refuses a snapshot that was deleted before it began, so a later claim would never bind.
    match view.cache.indexed::<Claim>(Index::Restores(id())).find(|claim| Some(claim.meta.created) <= in_time) {
        Some(claim) => Some(Reason::Restoring { snapshot: id(), claim: claim.meta.id.clone() }),
        None => snapshot.meta.has(names::PROVISIONER_RESTORING).then(|| Reason::Provisioning(id())),
    }
}
