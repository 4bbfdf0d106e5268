//! The controller's gate to a deletion on the backend.
//!
//! The sidecar deletes a backend snapshot when its content is deleted and has the being-deleted mark. [`give_up`] is
//! the only code that sets the mark or deletes a content, and it takes a [`Consent`].

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use super::{bin, copies, holds, leftovers, members, origin, status};
use crate::api::{Content, Family, Kind, Meta, Owner, Policy, Reference, Snapshot, Time, Timestamp, time};
use crate::plan::flow::{Amend, DONE, Flow, run, update, wait};
use crate::plan::{Plan, Since, Step, View, Write};

/// The API server compacts its history after about this long.
const HISTORY: Duration = Duration::from_secs(300);
/// Restoring etcd takes longer than this, so what was true no longer ago has not been undone.
const RECENTLY: Duration = Duration::from_secs(10);

/// Proof that a user of this cluster wants a backend snapshot gone. That its snapshot is missing proves nothing: the
/// content may be a copy from another cluster, or come from a restored etcd.
#[derive(Clone, Copy)]
pub enum Consent<'a> {
    /// This snapshot is being deleted, and is bound to the content.
    Deleted(&'a Snapshot),
    /// The API server looks at finalizers once, early in a delete request, so it can remove a snapshot just after we
    /// have protected it. Its history shows that this happened.
    PassedFinalizer,
    /// This content's record in the recycle bin shows an earlier deletion, and its time there is over.
    Expired(&'a Content),
}

/// Whether the API server's history may still show that the missing snapshot of `content` passed our finalizer.
pub fn history_may_tell(content: &Content, now: Timestamp) -> bool {
    time::age(content.meta.created, now) < HISTORY && content.is_cut_by_call() && content.snapshot.version.is_some()
}

/// Looks in the API server's history for how the missing snapshot of `content` went.
pub fn from_history(view: &View, content: &Content) -> Flow<Option<Consent<'static>>> {
    let last = match &view.key_state().history {
        Some(last) => last,
        None if !view.is_dry_run() && history_may_tell(content, view.now.wall) => {
            return run(Step::ReadHistory(content.snapshot.clone()));
        }
        None => &None,
    };
    // One whose finalizers were forced off went without ours, or with a deletion timestamp.
    let passed =
        |last: &Meta| !last.is_terminating() && Snapshot::finalizers(last.family()).iter().any(|ours| last.has(ours));
    Continue(last.as_ref().is_some_and(passed).then_some(Consent::PassedFinalizer))
}

/// Waits until nothing holds the content, and then hands it to the sidecar.
pub fn give_up(view: &View, content: &Content, consent: Consent) -> Flow {
    if let Some(hold) = holds::by_unknown_group(view, content).or_else(|| holds::by_restore_of(view.cache, content)) {
        keep_usable(view, content, consent)?;
        return wait(hold);
    }
    // Members go first. The provisioner starts no restore from a deleted one, so none can begin after the list below.
    if !matches!(consent, Consent::Expired(_)) {
        delete_members(view, &content.snapshot, Some(content), consent)?;
    }
    update(content, Content::protect)?;
    members::restore_list(view, content)?;
    // A create that landed late would bring the content back, and the driver would cut its snapshot anew.
    view.wait_for_pending_writes(view.key)?;

    let must_delete = content.policy == Policy::Delete && !content.meta.is_terminating();
    if content.being_deleted && !must_delete {
        return DONE;
    }
    if let Consent::Deleted(snapshot) = consent {
        members::list_if_unfinished(view, snapshot, content).new_work()?;
    }
    // With two restores at once, only its Pending claim shows that the second runs, and our watch may lag.
    let sources = holds::sources(view.cache, content).into_iter();
    let doubtful = sources.filter(|id| matches!(consent, Consent::PassedFinalizer) || view.was_restored_from(id));
    let namespaces: BTreeSet<_> = doubtful.map(|id| id.neighbours(Kind::Claim)).collect();
    namespaces.into_iter().try_for_each(|claims| view.list(claims)).new_work()?;
    if let Consent::Deleted(snapshot) = consent
        && let Some(write) = bin::admit(view, snapshot, content)?
    {
        return confirmed(view, consent, write).new_work();
    }
    if let Some(hold) = copies::hold(view, content).new_work()? {
        keep_usable(view, content, consent)?;
        return copies::wait(view, hold);
    }

    let mark = || {
        let write = update(content, |content| {
            content.being_deleted = true;
            if let (Consent::Deleted(snapshot), Policy::Retain) = (consent, content.policy) {
                origin::record(view, snapshot, content);
            }
        });
        write.announcing(|| copies::unchecked(view, content))
    };
    // With no snapshot left, a marked content that is not yet deleted would pass for a retained one after a crash.
    if must_delete && matches!(consent, Consent::Deleted(_)) {
        confirmed(view, consent, mark()).new_work()?;
    }
    let left_behind = match consent {
        Consent::PassedFinalizer => None,
        Consent::Expired(_) if must_delete => None,
        _ => confirmed(view, consent, leftovers::hand_over(view, content))?,
    };
    if must_delete {
        confirmed(view, consent, run(Write::Delete(content.meta.clone())).announcing(|| left_behind))
    } else {
        confirmed(view, consent, mark().announcing(|| left_behind)).new_work()
    }
}

/// Deletes the members of a deleted group, whose content is `content` if it has one.
pub fn delete_members(view: &View, group: &Reference, content: Option<&Content>, consent: Consent) -> Flow {
    if group.id.kind.family() == Family::Single {
        return DONE;
    }
    // Whoever removed a member's owner reference wants to keep it, which is in vain only if its data goes too.
    let goes_on_backend = |member: &Snapshot| {
        let of_member = view.cache.readable::<Content>(&member.content_id()).and_then(Content::group_handle);
        of_member.is_some()
            && of_member == content.filter(|group| group.policy == Policy::Delete).and_then(Content::handle)
    };
    let goes = |member: &&Snapshot| {
        let is_owned = |owner: &Owner| Some(&owner.uid) == group.uid.as_ref();
        !member.meta.is_terminating() && member.group_owner().map_or_else(|| goes_on_backend(member), is_owned)
    };
    let Some(member) = members::of(view.cache, &group.id).find(goes) else { return DONE };
    confirmed(view, consent, run(Write::Delete(member.meta.clone())))
}

/// Takes the being-deleted mark off a content that is still needed. Backup tools copy the mark along with other
/// annotations, and upstream sets it while a restore runs. The same goes for the recycle bin's record.
pub fn withdraw(view: &View, snapshot: &Snapshot, content: &Content) -> Flow {
    let write = update(content, |content| {
        content.being_deleted = false;
        content.bin_record.take_if(|_| !snapshot.meta.is_terminating());
    });
    if write.is_break() {
        view.read(&snapshot.meta.id, Since::LastWait)?;
    }
    write
}

/// A deleted snapshot that is held must go on serving the restore that holds it.
pub fn keep_usable(view: &View, content: &Content, consent: Consent) -> Flow {
    let (Consent::Deleted(snapshot), Some(_)) = (consent, content.handle()) else { return DONE };
    withdraw(view, snapshot, content)?;
    status::mirror(view, snapshot, content)
}

/// If `next` is a write, first reads the snapshot, unless it was deleted just now. The deletion in our cache may be one
/// that a restore of etcd has undone, and no precondition on the content would notice.
fn confirmed<T>(view: &View, consent: Consent, next: Flow<T>) -> Flow<T> {
    let is_recent = |at: Time| view.now.wall.duration_since(at.into()).unsigned_abs() < RECENTLY;
    let is_write = matches!(&next, Break(Plan::Do(action)) if matches!(action.step, Step::Write(_)));
    let doubtful = match consent {
        Consent::Deleted(snapshot) => Some(&snapshot.meta.id).filter(|_| !snapshot.meta.deleted.is_some_and(is_recent)),
        // The reply also tells the API server's time anew.
        Consent::Expired(content) => Some(&content.snapshot.id),
        // History is read live, and forgotten when the cache loses our trust.
        Consent::PassedFinalizer => None,
    };
    if let Some(snapshot) = doubtful.filter(|_| is_write) {
        view.read(snapshot, Since::Within(RECENTLY))?;
    }
    next
}
