//! One call to a driver: when it is due, what must come just before it, and how its answer is recorded.

use std::time::Duration;

use super::members;
use crate::api::{Content, ContentSource, ContentStatus, List, SecretName, Text, time};
use crate::plan::flow::{Amend, DONE, Flow, run, update, update_status, wait_until};
use crate::plan::key_state::LastCall;
use crate::plan::{Answer, Attempt, Call, CallSlot, Event, Failure, Reason, Rpc, Step, Verb, View, answer};

const READY_POLL_MIN: Duration = Duration::from_secs(1);
/// `Aborted` means that work is under way, and backup tools take an error in a status as fatal. So it becomes one only
/// when it has lasted this long.
const ABORTED_PATIENCE: Duration = Duration::from_secs(60);

/// Once the call is due and has its slot: its secret, then `prepare`, then a live look at the content, then the call.
pub fn call(
    view: &View,
    content: &Content,
    rpc: Rpc,
    secret: Option<SecretName>,
    prepare: impl FnOnce() -> Flow,
) -> Flow {
    let verb = rpc.verb();
    // After one handle is deleted, the next is a first try.
    let last = view.key_state().call.as_ref().filter(|last| last.verb == verb && last.answer != Answer::Deleted);
    if let Some(last) = last.filter(|last| last.leaving == content.is_leaving())
        && let due = last.at.tick + pause(view, content, last)
        && due > view.now.tick
    {
        return match (withheld_until(view, content, last), &last.answer) {
            (Some(until), Answer::Failed(_, error)) => {
                wait_until(due.min(until), Reason::DriverBusy { driver: content.driver.clone(), error: error.clone() })
            }
            _ => wait_until(due, Reason::NextCall),
        };
    }
    let attempt = match last.map(|last| &last.answer) {
        None => Attempt::First,
        Some(Answer::Failed(Failure::TimedOut, _)) => Attempt::AfterTimeout,
        Some(_) => Attempt::Repeat,
    };
    let volumes = if verb == Verb::Create { content.volumes().into() } else { List::default() };
    let slot = CallSlot { driver: content.driver.clone(), volumes, attempt };
    let call = Call { content: content.meta.clone(), driver: content.driver.clone(), secret, rpc };
    let steps = || {
        if call.secret.is_some() && view.key_state().secret != call.secret {
            return run(Step::ReadSecret(call));
        }
        prepare()?;
        if verb != Verb::Get {
            view.read_before_call(content)?;
        }
        run(Step::Call(call))
    };
    steps().amend(|action| action.slot = Some(slot))
}

fn pause(view: &View, content: &Content, last: &LastCall) -> Duration {
    if last.failures > 0 {
        return view.settings.backoff(last.failures);
    }
    let age = time::age(content.meta.created, last.at.wall);
    (age / 10).max(READY_POLL_MIN).min(view.settings.ready_poll_max)
}

/// Until when the last answer stays out of the content's status.
fn withheld_until(view: &View, content: &Content, last: &LastCall) -> Option<Duration> {
    let until = last.aborted_since? + ABORTED_PATIENCE;
    (until > view.now.tick && content.status.error.is_none()).then_some(until)
}

pub fn record_answer(view: &View, content: &Content) -> Flow {
    let Some(last) = &view.key_state().call else { return DONE };
    // A late answer does not take back the readiness that a member got from its group.
    let is_overtaken = last.verb == Verb::Get && content.is_ready();
    if !last.recorded
        && !is_overtaken
        && last.answer != Answer::Deleted
        && withheld_until(view, content, last).is_none()
    {
        if let Answer::Found(found) = &last.answer
            && found.fits(content)
            && content.handle().is_some_and(|known| *known != found.handle)
        {
            // We cannot tell whether the two name one snapshot or two, so both are kept until the content is deleted.
            let mut handles: Vec<_> = content.handles().chain([&found.handle]).cloned().collect();
            handles.sort();
            handles.dedup();
            update(content, |content| content.answered_handles = handles[..].into())?;
        }
        write_status(content, last.verb, last.answer.status(last.verb, content, view.now.wall))?;
    }
    if last.refused {
        end_creation(content)?;
    }
    DONE
}

pub fn write_status(content: &Content, verb: Verb, status: ContentStatus) -> Flow {
    let error = status.error.clone().filter(|error| content.status.error.as_ref() != Some(error));
    update_status(content, |content| content.status = status).announcing(|| {
        let on_content = error.map(|error| Event::warning(&content.meta, answer::event_reason(verb, content), error));
        // Upstream's controller does not pass on the error of a deleted snapshot's content.
        let on_snapshot = on_content
            .clone()
            .zip(content.snapshot.uid.clone())
            .filter(|_| content.being_deleted && content.meta.is_terminating());
        on_content.into_iter().chain(on_snapshot.map(|(event, uid)| Event {
            about: content.snapshot.id.clone(),
            uid,
            ..event
        }))
    })
}

/// Takes the being-created mark off.
pub fn end_creation(content: &Content) -> Flow {
    let polls_follow = content.status.handle.is_some() && !content.is_ready();
    update(content, |content| {
        content.being_created = false;
        content.request.take_if(|_| !polls_follow);
    })
}

pub fn member_handles(view: &View, content: &Content) -> List<Text> {
    match &content.source {
        ContentSource::Handle { members, .. } => members.clone(),
        _ if content.lacks_member_list() => {
            members::contents(view.cache, content).filter_map(Content::handle).cloned().collect()
        }
        ContentSource::Volumes(_) => content.status.members.iter().map(|member| member.handle.clone()).collect(),
    }
}
