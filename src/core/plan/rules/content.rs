//! The controller's care for a content by itself: its finalizer, and what becomes of it when its snapshot is gone.

use std::time::Duration;

use super::backend_deletion::left_behind;
use super::{bin, consent, copies, holds, leftovers, members};
use crate::api::{Content, Family, Kind, Policy};
use crate::plan::flow::{Amend, DONE, Flow, update, wait, wait_until};
use crate::plan::{Orphan, Reason, Since, View};

const SIDECAR_PATIENCE: Duration = Duration::from_secs(5);

pub fn plan(view: &View, content: &Content) -> Flow {
    // An unbound content gets no finalizer, so that withdrawing a mistaken import keeps the backend snapshot.
    if content.is_unbound() {
        match leftovers::principal(content) {
            Some(principal) => leftovers::follow(view, content, &principal)?,
            None => copies::guard_expiry(view, content)?,
        }
        return if content.is_protected() { nudge_sidecar(view, content) } else { DONE };
    }
    update(content, Content::protect)?;
    members::restore_list(view, content)?;
    if !content.is_protected() {
        return DONE;
    }
    let record = content.binned().filter(|_| content.policy == Policy::Delete);
    if content.being_deleted && (record.is_none() || content.meta.is_terminating()) {
        nudge_sidecar(view, content)?;
        return bin::warn_of_secret(content);
    }
    let snapshot = holds::snapshot_of(view, content)?;
    // Another's finalizer may keep a snapshot that we have let go.
    let is_let_go = snapshot.is_none_or(|snapshot| snapshot.meta.is_terminating() && !snapshot.is_protected());
    if let Some(record) = record.filter(|_| is_let_go) {
        return bin::expire(view, content, record).in_background();
    }
    match snapshot {
        None => orphan(view, content),
        // The snapshot's own plan sees to a content that is deleted along with it.
        Some(snapshot)
            if content.meta.is_terminating() && !(snapshot.is_protected() && snapshot.meta.is_terminating()) =>
        {
            wait(Reason::ContentHeld(snapshot.meta.id.clone()))
        }
        Some(deleted) if deleted.meta.is_terminating() => DONE,
        Some(alive) => bin::copy_period(view, alive, content),
    }
}

/// A content that is not marked as being deleted, and whose snapshot is missing.
fn orphan(view: &View, content: &Content) -> Flow {
    let snapshot = &content.snapshot.id;
    // Our watch may not have brought the snapshot yet.
    let look = view.read(snapshot, Since::Ever);
    // History does not last, so a look that leads to it must not wait behind tidying.
    let is_urgent = content.meta.is_terminating() || consent::history_may_tell(content, view.now.wall);
    if is_urgent { look } else { look.in_background() }?;
    if let Some(consent) = consent::from_history(view, content)? {
        if content.meta.family() == Family::Group {
            view.list_after_takeover(snapshot.neighbours(Kind::Snapshot(Family::Single)))?;
        }
        return consent::give_up(view, content, consent);
    }
    if !content.meta.is_terminating() {
        return advise(view, content, Reason::Orphaned(Orphan::of(content))).in_background();
    }
    let why_it_can_go = match content.policy {
        Policy::Retain => "its policy is Retain",
        Policy::Delete if content.is_import() => "it is an import whose snapshot is gone",
        Policy::Delete if holds::same_handle(view.cache, content).next().is_some() => {
            "its snapshot is gone, and another content has its handle"
        }
        Policy::Delete => {
            return holds::on(view, content)?
                .map_or_else(|| advise(view, content, Reason::NoConsent(Orphan::of(content))), wait);
        }
    };
    if let Some(hold) = holds::by_unknown_group(view, content) {
        return wait(hold);
    }
    if content.has_call_in_doubt() {
        return wait(Reason::CallInDoubt { content: content.meta.id.clone(), driver: content.driver.clone() });
    }
    view.read(snapshot, Since::LastWait)?;
    update(content, Content::release).announcing(|| left_behind(content, why_it_can_go))
}

/// Upstream's sidecar can sleep through a deletion that began during its create call: its own removal of the
/// being-created mark does not wake it, nor does its write of an import's status. A change to any other annotation
/// does. An error on the content may be that call's, and is no sign that the sidecar has seen the deletion.
fn nudge_sidecar(view: &View, content: &Content) -> Flow {
    let is_ours = view.is_dry_run() || view.drivers.contains_key(&content.driver);
    let Some(deleted) = content.meta.deleted.filter(|_| !is_ours && !content.being_created && !content.nudged) else {
        return DONE;
    };
    match SIDECAR_PATIENCE.saturating_sub(view.now.wall.duration_since(deleted.into()).unsigned_abs()) {
        Duration::ZERO => update(content, |content| content.nudged = true),
        left => wait_until(view.now.tick + left, Reason::NextCall),
    }
}

/// Whoever follows the advice sets the mark, and a sidecar may not see what holds the content.
fn advise(view: &View, content: &Content, advice: Reason) -> Flow {
    match content.policy {
        Policy::Retain => wait(advice),
        Policy::Delete => copies::hold_on_orphan(view, content)?.map_or(wait(advice), |hold| copies::wait(view, hold)),
    }
}
