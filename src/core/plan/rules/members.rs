//! All that groups add to the rules of single snapshots: their members.

use std::ops::ControlFlow::Continue;

use super::origin;
use crate::api::text::sha256_hex;
use crate::api::*;
use crate::cache::{Cache, Index};
use crate::plan::flow::{Amend, DONE, Flow, run, update, update_status, wait};
use crate::plan::{Groups, Reason, Since, View, Write};

/// The snapshots that name a group of this name as theirs. None for a single snapshot.
pub fn of<'a>(cache: &'a Cache, group: &Id) -> impl Iterator<Item = &'a Snapshot> + use<'a> {
    cache.indexed(Index::MemberOf(group.clone()))
}

/// The member contents of a group's content.
pub fn contents<'a>(cache: &'a Cache, group: &Content) -> impl Iterator<Item = &'a Content> + use<'a> {
    let handle = group.handle().filter(|_| group.meta.family() == Family::Group);
    let link = handle.map(|handle| Index::PartOf { driver: group.driver.clone(), group_handle: handle.clone() });
    link.into_iter().flat_map(|link| cache.indexed(link))
}

/// The group contents that a member content is part of.
pub fn group_contents<'a>(cache: &'a Cache, member: &Content) -> impl Iterator<Item = &'a Content> + use<'a> {
    let link =
        |handle: &Text| Index::Handle { family: Family::Group, driver: member.driver.clone(), handle: handle.clone() };
    member.group_handle().map(link).into_iter().flat_map(|link| cache.indexed(link))
}

/// Writes a group's lost member list anew from its member contents. Deleting the group takes every member's handle.
pub fn restore_list(view: &View, content: &Content) -> Flow {
    if !content.lacks_member_list() {
        return DONE;
    }
    let entry = |member: &Content| {
        let (volume, handle) = (member.volumes().first()?.clone(), member.status.handle.clone()?);
        Some(Member {
            volume,
            handle,
            cut_at: member.status.cut_at,
            size: member.status.size,
            ready: member.is_ready(),
        })
    };
    let mut list: Vec<Member> = contents(view.cache, content).filter_map(entry).collect();
    list.sort();
    if content.is_covered_by(&list) {
        update_status(content, |content| content.status.members = list[..].into())
    } else {
        DONE
    }
}

/// The snapshot for one of a group's volumes.
fn member_id(view: &View, group: &Snapshot, content: &Content, volume: &str) -> Id {
    let snapshot = |hash: &str| {
        Kind::Snapshot(Family::Single).within(&group.meta.id.namespace, format!("{}{hash}", names::MEMBER_PREFIX))
    };
    // Upstream v8.2 derived the names from the content's UID.
    let older = sha256_hex(&[&content.meta.uid.to_string(), volume]);
    let its_content = Kind::Content(Family::Single).named(format!("{}{older}", Family::Single.names().content_prefix));
    match view.cache.object(&snapshot(&older)).or(view.cache.object(&its_content)) {
        Some(_) => snapshot(&older),
        None => snapshot(&sha256_hex(&[&group.meta.uid.to_string(), volume])),
    }
}

/// Call it before making anything for a snapshot. Our cache may still show one that an earlier leader has let go, and
/// nobody would ever delete what we made for it.
pub fn make_sure_it_lives(view: &View, snapshot: &Snapshot) -> Flow {
    view.read(&snapshot.meta.id, Since::Ever)
}

/// Gives an unready group one snapshot per volume, as soon as the driver has listed them. Each makes its own content.
pub fn make(view: &View, group: &Snapshot, content: &Content) -> Flow {
    let listed = &content.status.members;
    if !content.is_dynamic_group() || group.is_ready() || !content.is_covered_by(listed) {
        return DONE;
    }
    // They are made in order, so their count says where to go on, and spares each pass a hash of every name. If an
    // earlier group of this name has left some behind, the count is too high, and the laggard shows the gap.
    let made = view.cache.indexed_ids(Index::MemberOf(group.meta.id.clone())).count();
    let laggard = laggard(view, group, content).filter(|id| view.cache.object(id).is_none());
    if made >= listed.len() && laggard.is_none() {
        return DONE;
    }
    let (earlier, later) = listed.split_at(made.min(listed.len()));
    for member in later.iter().chain(earlier) {
        let id = member_id(view, group, content, &member.volume);
        if view.get::<Snapshot>(&id)?.is_none() {
            make_sure_it_lives(view, group)?;
            return run(Write::Create(new_snapshot(view, group, content, member, id).into()));
        }
    }
    DONE
}

/// Lists the members of a group that was deleted while it made them. The last create may have landed late and unanswered,
/// and our watch may lag. Call it once no write can land any more.
pub fn list_if_unfinished(view: &View, group: &Snapshot, content: &Content) -> Flow {
    if !content.is_dynamic_group() || group.is_ready() || content.status.members.is_empty() {
        return DONE;
    }
    view.list(group.meta.id.neighbours(Kind::Snapshot(Family::Single)))
}

/// Gives the member of an unready group its content, and that the status which the driver gave for it.
pub fn make_content(view: &View, member: &Snapshot) -> Flow {
    // A restore of etcd can undo a content's status, just before the write arrives that calls its member or group ready.
    let is_blank = || view.cache.readable::<Content>(&member.content_id()).is_some_and(|it| it.handle().is_none());
    if !member.is_made_by_group() || (member.is_ready() && !is_blank()) {
        return DONE;
    }
    let is_being_taken = |group: &&Snapshot| (!group.is_ready() || is_blank()) && !group.meta.is_terminating();
    let Some(group) = group_of(view, member)?.filter(is_being_taken) else { return DONE };
    let Some(whole) = view.get::<Content>(&group.content_id())?.filter(|whole| group.is_bound_to(whole)) else {
        return DONE;
    };
    let Some(entry) = entry_of(view, member, group, whole) else { return DONE };
    let Some(content) = view.get::<Content>(&member.content_id())? else {
        make_sure_it_lives(view, member).new_work()?;
        return run(Write::Create(new_content(view, member, whole, entry).into()));
    };
    if content.snapshot.id != member.meta.id || content.is_ready() {
        return DONE;
    }
    // Upstream makes the content first, and may have stopped there.
    update(content, |content| content.snapshot.uid = content.snapshot.uid.take().or(Some(member.meta.uid.clone())))?;
    let ready = entry.ready || whole.is_ready();
    if content.status.handle.is_some() && !ready {
        // Until then, whoever polls the member has the say.
        return DONE;
    }
    update_status(content, |Content { status, .. }| {
        (status.handle, status.group_handle) = (Some(entry.handle.clone()), whole.status.handle.clone());
        status.cut_at = entry.cut_at.or(status.cut_at).or(whole.status.cut_at);
        status.size = entry.size.or(status.size);
        status.ready = Some(ready);
        status.error.take_if(|_| ready);
    })
}

/// What the driver said of a member. Only the hash in its name proves which that is, but its claim gives a good guess.
fn entry_of<'a>(view: &View, member: &Snapshot, group: &Snapshot, content: &'a Content) -> Option<&'a Member> {
    let guess = || {
        let SnapshotSource::Claim(name) = &member.source else { return None };
        let claim = view.cache.readable::<Claim>(&Kind::Claim.within(&member.meta.id.namespace, name.clone()))?;
        let handle = &view.cache.readable::<Volume>(&claim.volume_id()?)?.csi.as_ref()?.handle;
        content.status.members.iter().find(|entry| entry.volume == *handle)
    };
    let mut entries = guess().into_iter().chain(content.status.members.iter());
    entries.find(|entry| member_id(view, group, content, &entry.volume) == member.meta.id)
}

fn volume_of<'a>(view: &View<'a>, group: &Content, member: &Member) -> Option<&'a Volume> {
    let mut volumes = view.cache.indexed(Index::Volume { driver: group.driver.clone(), handle: member.volume.clone() });
    volumes.next().filter(|_| volumes.next().is_none())
}

fn owner(view: &View, group: &Snapshot) -> Owner {
    let Meta { id, uid, .. } = &group.meta;
    let api_version = id.kind.api_version(view.groups.version()).into();
    Owner {
        api_version,
        kind: id.kind.name().into(),
        name: id.name.clone(),
        uid: uid.clone(),
        controller: None,
        block_owner_deletion: None,
    }
}

fn new_snapshot(view: &View, group: &Snapshot, content: &Content, member: &Member, id: Id) -> Snapshot {
    let claim = volume_of(view, content, member).and_then(|volume| volume.claim.as_ref());
    let meta = Meta::new(id, &[names::SNAPSHOT_IN_GROUP, names::SNAPSHOT_AS_SOURCE]);
    let source = SnapshotSource::Claim(claim.map(|claim| claim.id.name.clone()).unwrap_or_default());
    Snapshot { owners: [owner(view, group)].into(), ..Snapshot::new(meta, source) }
}

fn new_content(view: &View, snapshot: &Snapshot, group: &Content, member: &Member) -> Content {
    let meta = Meta::new(snapshot.content_id(), &[Family::Single.names().content_finalizer]);
    let source = ContentSource::Volumes([member.volume.clone()].into());
    let mut content = Content {
        volume_mode: volume_of(view, group, member).and_then(|volume| volume.mode.clone()),
        secret: group.secret.clone(),
        member_of: group.status.handle.clone(),
        ..Content::new(meta, Reference::to(&snapshot.meta), group.driver.clone(), group.policy, source)
    };
    origin::record(view, snapshot, &mut content);
    content
}

/// A member that keeps a group from being ready although its content is. Whoever sees a ready group lists its members next.
pub fn laggard(view: &View, group: &Snapshot, content: &Content) -> Option<Id> {
    if !content.is_dynamic_group() || !content.is_ready() {
        return None;
    }
    let is_done = |id: &Id| {
        view.cache.readable::<Snapshot>(id).is_some_and(|member| member.is_ready() && member.belongs_to(group))
    };
    // The last to be made is nearly always the last to be ready, so looking there first ends the search at once.
    let last = content.status.members.last().map(|member| &member.volume);
    last.into_iter()
        .chain(content.volumes())
        .map(|volume| member_id(view, group, content, volume))
        .find(|id| !is_done(id))
}

/// The group that a snapshot names as its own, if that exists.
pub fn group_of<'a>(view: &View<'a>, member: &Snapshot) -> Flow<Option<&'a Snapshot>> {
    let Some(id) = member.group_id() else { return Continue(None) };
    Continue(view.get::<Snapshot>(&id)?.filter(|group| member.belongs_to(group)))
}

/// A member's content is made from its group's, so its absence is no error until the group is ready.
pub fn wait_for_group(view: &View, member: &Snapshot) -> Flow {
    let Some(id) = member.group_id().filter(|_| member.is_made_by_group()) else { return DONE };
    match group_of(view, member)? {
        _ if view.groups == Groups::Unknown => wait(Reason::GroupsUnknown),
        Some(group) if !group.is_ready() => wait(Reason::Group(id)),
        // An earlier leader made the member, and our watch may not have brought its group yet.
        None if view.groups.is_on() => view.read(&id, Since::Ever),
        _ => DONE,
    }
}

/// The name for `status.volumeGroupSnapshotName`.
pub fn group_name(view: &View, snapshot: &Snapshot, content: &Content) -> Option<Text> {
    content.group_handle()?;
    if let Some(owner) = snapshot.group_owner() {
        return Some(owner.name.clone());
    }
    // A retained group content may share the handle, and names a group that is gone.
    let is_alive = |group: &&Content| {
        view.cache.readable::<Snapshot>(&group.snapshot.id).is_some_and(|alive| alive.is_bound_to(group))
    };
    let mut groups = group_contents(view.cache, content).filter(is_alive).map(|group| &group.snapshot.id);
    groups.find(|group| group.namespace == snapshot.meta.id.namespace).map(|group| group.name.clone())
}

/// Gives a ready, imported member the owner reference that made ones are born with.
pub fn join_group(view: &View, member: &Snapshot) -> Flow {
    if !view.groups.is_on() || !member.is_import() || !member.is_ready() || member.group_owner().is_some() {
        return DONE;
    }
    let Some(group) = group_of(view, member)?.filter(|group| !group.meta.is_terminating()) else { return DONE };
    // The garbage collector deletes a snapshot whose only owner is gone.
    view.read(&group.meta.id, Since::LastWait)?;
    update(member, |member| member.owners = member.owners.iter().cloned().chain([owner(view, group)]).collect())
}
