//! The finalizer that keeps a source claim from being deleted while a snapshot of it is taken.

use std::time::Duration;

use super::template::template;
use crate::api::names::CLAIM_AS_SOURCE;
use crate::api::{Claim, Content, Family, Id, Kind, Snapshot, SnapshotSource, Volume};
use crate::cache::{Cache, Index};
use crate::plan::flow::{Amend, DONE, Flow, update, wait, wait_until};
use crate::plan::{Groups, Reason, Reconciler, View};

pub fn plan(view: &View, claim: &Claim) -> Flow {
    let id = &claim.meta.id;
    if is_wanted(view, claim) {
        update(claim, |claim| claim.meta.add(CLAIM_AS_SOURCE)).new_work()?;
        if view.has_pending_write() {
            // A removal of the finalizer may still be on its way. Any change makes it fail, which beats waiting it out.
            update(claim, |claim| claim.nudged = !claim.nudged).new_work()?;
        }
        view.read_after_writes(view.key, id)?;
        return wait(Reason::SourceInUse);
    }
    if !claim.meta.has(CLAIM_AS_SOURCE) {
        return DONE;
    }
    if may_be_a_groups(view, claim) {
        return wait(Reason::GroupsUnknown);
    }
    for family in Family::ALL {
        view.list_after_takeover(id.neighbours(Kind::Snapshot(family)))?;
    }
    let mut holds_up_deletion = false;
    for taker in likely_takers(view, claim) {
        // A snapshot that seems to hold nothing may have a content that we do not see yet.
        if let Some(snapshot) = view.get::<Snapshot>(taker)?.filter(|snapshot| snapshot.is_protected()) {
            view.read_after_writes(&Reconciler::Snapshot.of(taker.clone()), &snapshot.content_id())?;
            holds_up_deletion |= snapshot.meta.is_terminating();
        }
    }
    let release = update(claim, |claim| {
        claim.meta.remove(CLAIM_AS_SOURCE);
        claim.nudged = false;
    });
    if holds_up_deletion { release } else { release.in_background() }
}

/// Whether a group that we cannot see yet may rely on the finalizer.
fn may_be_a_groups(view: &View, claim: &Claim) -> bool {
    view.groups == Groups::Unknown && !view.key_state_of(&Reconciler::Claim.of(claim.meta.id.clone())).protects_claim
}

/// Waits until the claim has our finalizer and no removal of it can still land. Only then may a content be made.
pub fn wait_until_held(view: &View, claim: &Claim) -> Flow {
    let key = Reconciler::Claim.of(claim.meta.id.clone());
    if claim.meta.has(CLAIM_AS_SOURCE) && view.has_read_after_writes(&key, &key.id) {
        return DONE;
    }
    wait(failure_of(view, claim).unwrap_or(Reason::HoldingSource(key.id)))
}

/// Why the claim could not be written. The snapshot's owner looks at the snapshot, so it is told there too.
fn failure_of(view: &View, claim: &Claim) -> Option<Reason> {
    Some(view.key_state_of(&Reconciler::Claim.of(claim.meta.id.clone())).backoff.as_ref()?.reason.clone())
}

/// Keeps a deleted snapshot until its claims are released. Upstream, should it take over, releases a claim only on
/// behalf of a snapshot that still exists.
pub fn wait_for_release(view: &View, snapshot: &Snapshot) -> Flow {
    // In a busy namespace some other snapshot's claim is nearly always due, and a group must not wait for those.
    let is_due = |claim: &&Claim| {
        claim.meta.has(CLAIM_AS_SOURCE)
            && may_select(snapshot, claim)
            && !is_wanted(view, claim)
            && !may_be_a_groups(view, claim)
    };
    match concerned(view.cache, snapshot).into_iter().find(is_due) {
        // Another snapshot coming to want the claim ends this wait too, and changes nothing that we watch.
        Some(claim) => wait_until(
            view.now.tick + Duration::from_secs(1),
            failure_of(view, claim).unwrap_or_else(|| Reason::ReleasingSource(claim.meta.id.clone())),
        ),
        None => DONE,
    }
}

/// The claims that an unready snapshot wants or may have held.
pub fn concerned<'a>(cache: &'a Cache, snapshot: &Snapshot) -> Vec<&'a Claim> {
    let id = &snapshot.meta.id;
    match &snapshot.source {
        _ if snapshot.is_ready() => Vec::new(),
        SnapshotSource::Claim(name) => Vec::from_iter(cache.readable(&Kind::Claim.within(&id.namespace, name.clone()))),
        SnapshotSource::Claims(selector) => {
            let content = cache.get::<Content>(&snapshot.content_id());
            let is_held = |claim: &Claim| {
                claim.meta.has(CLAIM_AS_SOURCE)
                    && content.map_or(true, |content| content.is_some_and(|content| is_cut_from(cache, content, claim)))
            };
            let claims = cache.all::<Claim>(id.neighbours(Kind::Claim));
            claims.filter(|claim| selector.matches(&claim.labels) || is_held(claim)).collect()
        }
        SnapshotSource::Content(_) => Vec::new(),
    }
}

/// The unready snapshots that name the claim, and the unready groups that might select it.
pub fn takers<'a>(cache: &'a Cache, claim: &Id) -> impl Iterator<Item = &'a Id> + use<'a> {
    cache.indexed_ids(Index::Needs(claim.clone())).chain(cache.indexed_ids(Index::SelectsIn(claim.namespace.clone())))
}

/// If we protected the claim ourselves, and it has had the same labels since, no group has taken it that does not
/// select it. That spares each claim of a backlog the writes and reads of every other group.
fn likely_takers<'a>(view: &View<'a>, claim: &'a Claim) -> impl Iterator<Item = &'a Id> + use<'a> {
    let (cache, is_ours) = (view.cache, view.key_state_of(&Reconciler::Claim.of(claim.meta.id.clone())).protects_claim);
    takers(cache, &claim.meta.id)
        .filter(move |id| !is_ours || cache.readable(id).is_none_or(|it| may_select(it, claim)))
}

fn is_wanted(view: &View, claim: &Claim) -> bool {
    likely_takers(view, claim).filter_map(|id| view.cache.readable(id)).any(|snapshot| wants(view, snapshot, claim))
}

fn wants(view: &View, snapshot: &Snapshot, claim: &Claim) -> bool {
    match view.cache.get::<Content>(&snapshot.content_id()) {
        Ok(Some(content)) => {
            // The sidecar starts no new create for a content that is marked as being deleted.
            let is_given_up = snapshot.meta.is_terminating()
                && (content.is_ready() || content.being_deleted)
                && !content.has_call_in_doubt();
            snapshot.is_bound_to(content)
                && content.is_cut_by_call()
                && !is_given_up
                && is_cut_from(view.cache, content, claim)
        }
        Ok(None) => {
            may_select(snapshot, claim)
                && !snapshot.meta.is_terminating()
                && snapshot.is_untaken()
                && can_start(view, snapshot, claim)
        }
        Err(_) => claim.meta.has(CLAIM_AS_SOURCE),
    }
}

/// Checking a group means checking all its claims, which is too much for each of them to do. So a group that has passed
/// the check, and got its finalizer, is believed until its own key finds a fault and writes the error.
fn can_start(view: &View, snapshot: &Snapshot, claim: &Claim) -> bool {
    let has_passed =
        snapshot.meta.family() == Family::Group && snapshot.is_protected() && snapshot.status.error.is_none();
    (has_passed && claim.volume_id().is_some() && !claim.meta.is_terminating()) || template(view, snapshot).is_ok()
}

/// False only for a group whose selector does not match.
pub fn may_select(snapshot: &Snapshot, claim: &Claim) -> bool {
    !matches!(&snapshot.source, SnapshotSource::Claims(selector) if !selector.matches(&claim.labels))
}

fn is_cut_from(cache: &Cache, content: &Content, claim: &Claim) -> bool {
    let volume = claim.volume_id().and_then(|id| cache.readable::<Volume>(&id)?.csi.as_ref());
    // With the volume out of sight, keep what we hold.
    volume.map_or(claim.meta.has(CLAIM_AS_SOURCE), |volume| content.volumes().contains(&volume.handle))
}
