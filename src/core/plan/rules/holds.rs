//! What keeps a backend snapshot from being deleted, although someone has asked for that.
//!
//! Two gates ask, and a new hold goes into both: `consent::give_up`, before a content is marked and deleted, and [`on`],
//! before the driver is called. One that also holds a snapshot with no content goes into `removal::plan`. [`sources`]
//! covers a group's members. The hold that only the backend can tell of is in `copies.rs`.

use std::collections::BTreeSet;
use std::ops::ControlFlow::Continue;

use super::members;
use crate::api::{Content, Id, Snapshot, names, restore};
use crate::cache::{Cache, Index};
use crate::plan::flow::Flow;
use crate::plan::{Groups, Reason, View};

/// Any hold on a deleted content that the cache shows. A sidecar's cache has no snapshots or claims, and so shows none.
pub fn on(view: &View, content: &Content) -> Flow<Option<Reason>> {
    let hold = match snapshot_of(view, content)? {
        Some(alive) if !alive.meta.is_terminating() => Some(Reason::ContentHeld(alive.meta.id.clone())),
        Some(deleted) => by_group(view, deleted)?,
        None => by_live_member(view.cache, content),
    };
    Continue(hold.or_else(|| by_unknown_group(view, content)).or_else(|| by_restore_of(view.cache, content)))
}

/// The snapshot that the content is bound to.
pub fn snapshot_of<'a>(view: &View<'a>, content: &Content) -> Flow<Option<&'a Snapshot>> {
    Continue(view.get::<Snapshot>(&content.snapshot.id)?.filter(|snapshot| snapshot.is_bound_to(content)))
}

/// A deleted member stays for as long as its group does.
pub fn by_group(view: &View, member: &Snapshot) -> Flow<Option<Reason>> {
    let Some(id) = member.group_id() else { return Continue(None) };
    Continue(match (view.groups, members::group_of(view, member)?) {
        (Groups::Unknown, _) => Some(Reason::GroupsUnknown),
        (Groups::Off, _) => member.meta.has(names::SNAPSHOT_IN_GROUP).then_some(Reason::GroupsOff(id)),
        (Groups::On(_), Some(group)) if group.meta.is_terminating() => Some(Reason::GroupLeaving(id)),
        (Groups::On(_), Some(_)) => Some(Reason::InGroup(id)),
        (Groups::On(_), None) => None,
    })
}

/// A member's content, while we cannot tell whether its group is still there.
pub fn by_unknown_group(view: &View, content: &Content) -> Option<Reason> {
    (view.groups == Groups::Unknown && content.group_handle().is_some()).then_some(Reason::GroupsUnknown)
}

/// Deleting a group on the backend deletes its members there. That is meant only if the group itself was deleted.
fn by_live_member(cache: &Cache, group: &Content) -> Option<Reason> {
    members::contents(cache, group).find_map(|content| {
        let member = cache.readable::<Snapshot>(&content.snapshot.id)?;
        (member.is_bound_to(content) && !member.meta.is_terminating())
            .then(|| Reason::MemberAlive(member.meta.id.clone()))
    })
}

/// A restore from the content's snapshot or, for a group, from any member.
pub fn by_restore_of(cache: &Cache, content: &Content) -> Option<Reason> {
    // A content that never got ready has nothing to restore from, and once its delete call may have left, to go on
    // creating it would cut the snapshot anew.
    let is_past_saving =
        content.being_deleted && content.meta.is_terminating() && !content.is_ready() && !content.is_unbound();
    // Most of the time there is no restore, and a large group is spared a look at every member.
    let is_calm = cache.indexed_ids(Index::AnyRestore).next().is_none();
    if is_past_saving || is_calm {
        return None;
    }
    sources(cache, content).into_iter().find_map(|snapshot| restoring(cache, snapshot))
}

/// The same, for someone who may not read contents.
pub fn by_restore(cache: &Cache, snapshot: &Id) -> Option<Reason> {
    let members = members::of(cache, snapshot).map(|member| &member.meta.id);
    [snapshot].into_iter().chain(members).find_map(|snapshot| restoring(cache, snapshot))
}

/// The snapshots through which a claim can read the content's data. They need not exist any more.
pub fn sources<'a>(cache: &'a Cache, content: &'a Content) -> BTreeSet<&'a Id> {
    // An earlier group of the same name may have left members behind.
    let is_ours =
        |member: &&Snapshot| member.group_owner().is_none_or(|owner| Some(&owner.uid) == content.snapshot.uid.as_ref());
    let members = members::of(cache, &content.snapshot.id).filter(is_ours).map(|member| &member.meta.id);
    let by_handle = members::contents(cache, content).map(|member| &member.snapshot.id);
    let bound = same_handle(cache, content).chain([content]).filter(|content| !content.is_unbound());
    bound.map(|content| &content.snapshot.id).chain(members).chain(by_handle).collect()
}

/// The other contents that stand for the same backend snapshot.
pub fn same_handle<'a>(cache: &'a Cache, content: &'a Content) -> impl Iterator<Item = &'a Content> {
    let (family, driver) = (content.meta.family(), &content.driver);
    let index = content.handle().map(|handle| Index::Handle { family, driver: driver.clone(), handle: handle.clone() });
    index.into_iter().flat_map(|index| cache.indexed::<Content>(index)).filter(|other| other.meta.id != content.meta.id)
}

/// Every Pending claim counts, even one that was made after the snapshot was deleted. The provisioner accepts it
/// while its finalizer is on the snapshot for another restore, and removes that finalizer when the first one ends.
fn restoring(cache: &Cache, snapshot: &Id) -> Option<Reason> {
    match cache.indexed_ids(Index::Restores(snapshot.clone())).next() {
        Some(claim) => Some(Reason::Restoring { snapshot: snapshot.clone(), claim: claim.clone() }),
        None => restore::is_provisioning(&cache.object(snapshot)?.meta().finalizers)
            .then(|| Reason::Provisioning(snapshot.clone())),
    }
}
