//! The recycle bin, which delays a deletion that was already ordered.
//!
//! [`admit`] records the order on the content, and the snapshot then goes. [`expire`] takes that record to the same gate
//! as any other deletion. A group's period counts for its members.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use super::consent::{self, Consent};
use super::{holds, members, origin};
use crate::api::{Binned, Class, Content, Family, Kind, Policy, Snapshot, Text, Time, time};
use crate::cache::Index;
use crate::plan::flow::{Amend, DONE, Flow, update, wait, wait_until};
use crate::plan::{Event, Reason, Since, View};

/// A watch has nearly always brought a change by then, which spares a list of all contents.
const WATCH_PATIENCE: Duration = Duration::from_secs(2);

/// The class's, or else the copy that outlasts the class.
pub fn period<'a>(view: &View<'a>, content: &'a Content) -> Option<&'a Text> {
    let class = content.class_id().and_then(|id| view.cache.readable::<Class>(&id));
    class.and_then(|class| class.undelete_for.as_ref()).or(content.undelete_for.as_ref())
}

/// Gives the period to a content that is older than it, while the class and the claim are still there.
pub fn copy_period(view: &View, snapshot: &Snapshot, content: &Content) -> Flow {
    let period = period(view, content);
    if content.policy == Policy::Retain || content.is_leaving() || period == content.undelete_for.as_ref() {
        return DONE;
    }
    update(content, |content| {
        content.undelete_for = period.cloned();
        origin::record(view, snapshot, content);
    })
    .in_background()
}

/// What puts the content of a deleted snapshot into the bin. None if it does not go there.
pub fn admit(view: &View, snapshot: &Snapshot, content: &Content) -> Flow<Option<Flow>> {
    let Some(at) = snapshot.meta.deleted.filter(|_| content.policy == Policy::Delete && !content.meta.is_terminating())
    else {
        return Continue(None);
    };
    let (period, is_member) = (period(view, content), content.group_handle().is_some());
    let (at, until) = match (content.binned(), period) {
        _ if is_member => match record_of_group(view, content)? {
            Some(group) => (group.at, group.until),
            None => return Continue(None),
        },
        (Some(record), _) if record.at == at => (at, record.until),
        (_, Some(period)) if content.is_ready() && !snapshot.skips_bin => (at, Binned::end_of(period, at).ok()),
        _ => return Continue(None),
    };
    let record = Binned { uid: content.meta.uid.clone(), at, until };
    if content.binned() == Some(&record) && !content.being_deleted {
        return Continue(Some(DONE));
    }
    let write = update(content, |content| {
        (content.bin_record, content.being_deleted) = (Some(Box::new(record)), false);
        content.undelete_for = period.cloned();
        origin::record(view, snapshot, content);
    });
    Continue(Some(if is_member { write } else { write.announcing(|| announcement(snapshot, content, until)) }))
}

fn record_of_group<'a>(view: &View<'a>, member: &Content) -> Flow<Option<&'a Binned>> {
    for group in members::group_contents(view.cache, member).filter(|group| !group.is_leaving()) {
        if group.binned().is_some() {
            return Continue(group.binned());
        }
        // The member's group is gone, and our watch may not have brought the record that came before.
        view.read(&group.meta.id, Since::LastWait)?;
    }
    Continue(None)
}

/// On the content too, as a namespace that is being deleted takes no events.
fn announcement(snapshot: &Snapshot, content: &Content, until: Option<Time>) -> [Event; 2] {
    let id = &snapshot.meta.id;
    let message = format!(
        "{id} is in the recycle bin until {}. To bring it back: kubectl volumesnapshot undelete {}{} -n {}",
        until.map_or("its period is corrected".into(), |until| until.to_string()),
        id.kind.family().pick("", "vgs/"),
        id.name,
        id.namespace,
    );
    [&snapshot.meta, &content.meta].map(|about| Event::normal(about, "MovedToRecycleBin", &message))
}

/// Waits until the period is over or the content is deleted, and then has the backend snapshot deleted.
pub fn expire(view: &View, content: &Content, record: &Binned) -> Flow {
    if !content.meta.is_terminating() {
        // It was retained for a while. With the mark, its deletion would pass no gate of ours.
        update(content, |content| content.being_deleted = false)?;
    }
    if content.group_handle().is_some() {
        wait_for_group(view, content)?;
    } else {
        wait_for_period(view, content, record)?;
        yield_to_others(view, content)?;
    }
    holds::on(view, content)?.map_or(DONE, wait)?;
    consent::give_up(view, content, Consent::Expired(content))
}

fn is_due(view: &View, content: &Content) -> bool {
    let is_over = |record: &Binned| record.until.is_some_and(|until| until <= view.server_time().into());
    content.binned().is_some_and(|record| content.meta.is_terminating() || is_over(record))
}

fn wait_for_period(view: &View, content: &Content, record: &Binned) -> Flow {
    if is_due(view, content) {
        return DONE;
    }
    if let Some(until) = record.until {
        return wait_until(view.now.tick + time::age(view.server_time(), until.into()), Reason::InBin { until });
    }
    match Binned::end_of(period(view, content).map_or("", Text::as_str), record.at) {
        Ok(until) => update(content, |content| {
            content.bin_record = Some(Box::new(Binned { until: Some(until), ..record.clone() }))
        }),
        Err(why) => wait(Reason::BadPeriod { content: content.meta.id.clone(), why: why.into() }),
    }
}

/// A member's content goes with no call, and only says what the group holds. So it stays for as long as that does.
fn wait_for_group(view: &View, member: &Content) -> Flow {
    if member.meta.is_terminating() {
        return DONE;
    }
    if !view.groups.is_on() || members::group_contents(view.cache, member).any(|group| group.binned().is_some()) {
        return wait(Reason::InBinWithGroup);
    }
    view.list(Kind::Content(Family::Group).everywhere())?;
    let is_kept = members::group_contents(view.cache, member).next().is_some();
    update(member, |member| drop(member.bin_record.take_if(|_| is_kept)))
}

/// Keeps a backend snapshot that another content has come to stand for, as after an import by hand.
fn yield_to_others(view: &View, content: &Content) -> Flow {
    // We delete the content before we mark it, so that every import from before that moment can be seen.
    if content.meta.is_terminating() {
        let seen = view.key_state().seen.get(&content.meta.id).map(|seen| seen.answered + WATCH_PATIENCE);
        let has_lag = view.cache.position(content.meta.id.kind) < Some(content.meta.version);
        if let Some(until) = seen.filter(|until| has_lag && *until > view.now.tick) {
            return wait_until(until, Reason::WatchLag);
        }
        view.list_if_watch_lags(&content.meta)?;
    }
    let member_handles = super::call::member_handles(view, content);
    let of_member = |handle: &Text| {
        let index = Index::Handle { family: Family::Single, driver: content.driver.clone(), handle: handle.clone() };
        view.cache.indexed::<Content>(index)
    };
    for other in holds::same_handle(view.cache, content).chain(member_handles.iter().flat_map(of_member)) {
        let is_member = other.meta.family() != content.meta.family() && other.group_handle() == content.handle();
        if other.policy == Policy::Delete && is_due(view, other) {
            continue;
        }
        if other.policy == Policy::Delete && is_member && !other.is_unbound() {
            // It is in the bin with its group, or on its way there. If its snapshot lives, that is a hold.
            if other.binned().is_none() {
                view.read(&other.snapshot.id, Since::Ever)?;
            }
            continue;
        }
        // Whoever retains it, or deletes this content beside it, means the data to stay for good.
        if other.policy == Policy::Retain || (content.meta.is_terminating() && !other.meta.is_terminating()) {
            return update(content, |content| content.bin_record = None);
        }
        return wait(Reason::SharesHandle(other.meta.id.clone()));
    }
    DONE
}

/// Says why the driver is not asked to delete an expired content, where the likely cause is known.
pub fn warn_of_secret(content: &Content) -> Flow {
    let is_expired = content.binned().is_some() && content.meta.is_terminating() && content.policy == Policy::Delete;
    match content.secret.as_ref().filter(|secret| is_expired && secret.namespace == content.snapshot.id.namespace) {
        Some(secret) => wait(Reason::SecretInNamespace { content: content.meta.id.clone(), secret: secret.clone() }),
        None => DONE,
    }
}
