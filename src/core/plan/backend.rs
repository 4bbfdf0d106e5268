//! The driver's half: keep a content and its backend snapshot in step.

use std::sync::Arc;
use std::time::Duration;

use super::key_state::LastCall;
use super::step::{Amend, update, update_status};
use super::*;
use crate::api::{
    Class, Content, ContentSource, ContentStatus, CreateRequest, Family, Policy, SecretName, Snapshot, Text, time,
};

const READY_POLL_MIN: Duration = Duration::from_secs(1);

pub fn plan(view: &View, id: &Id) -> Flow {
    let Some(content) = view.cache.get::<Content>(id)? else { return Ok(()) };
    let Some(driver) = view.drivers.get(&content.driver) else { return Ok(()) };
    if content.meta.is_terminating() && !content.is_protected() {
        return Ok(());
    }
    record_answer(view, content)?;
    members::restore_list(view, content)?;
    if is_let_go(content) && !content.has_call_in_doubt() {
        return release(view, content);
    }
    // With no member contents to restore a group's list from, only the driver can tell it again.
    let needs_list = members::lacks_list(content) && !is_leaving(content);
    if content.is_ready() && !needs_list {
        return end_creation(content).in_background();
    }
    match content.handle() {
        _ if content.is_cut_by_call() => create(view, content),
        Some(handle) => get(view, content, driver, handle),
        // A member, whose status the controller is about to write.
        None => Ok(()),
    }
}

pub fn is_leaving(content: &Content) -> bool {
    content.being_deleted || content.meta.is_terminating()
}

/// Deleted, and either the controller says that nothing needs it or no snapshot ever did.
fn is_let_go(content: &Content) -> bool {
    content.meta.is_terminating() && (content.being_deleted || (content.is_import() && content.snapshot.uid.is_none()))
}

fn record_answer(view: &View, content: &Content) -> Flow {
    let Some(last) = &view.key_state().call else { return Ok(()) };
    // A late answer does not take back the readiness that a member got from its group.
    let is_overtaken = last.verb == Verb::Get && content.is_ready();
    if !last.recorded && !is_overtaken && last.answer != Answer::Deleted {
        write_status(content, last.verb, last.answer.status(last.verb, content, view.now.wall))?;
    }
    if last.refused {
        end_creation(content)?;
    }
    Ok(())
}

fn write_status(content: &Content, verb: Verb, status: ContentStatus) -> Flow {
    let error = status.error.clone().filter(|error| content.status.error.as_ref() != Some(error));
    update_status(content, |content| content.status = status).announcing(|| {
        let on_content = error.map(|error| Event::warning(&content.meta, answer::event_reason(verb, content), error));
        // Upstream's controller does not pass on the error of a deleted snapshot's content.
        let on_snapshot = on_content.clone().zip(content.snapshot.uid.clone()).filter(|_| is_let_go(content));
        on_content.into_iter().chain(on_snapshot.map(|(event, uid)| Event {
            about: content.snapshot.id.clone(),
            uid,
            ..event
        }))
    })
}

fn end_creation(content: &Content) -> Flow {
    let polls_follow = content.status.handle.is_some() && !content.is_ready();
    update(content, |content| {
        content.being_created = false;
        content.request.take_if(|_| !polls_follow);
    })
}

fn create(view: &View, content: &Content) -> Flow {
    // Once its snapshot is deleted, a content is worth a call only to learn a handle or to see an upload through.
    let is_uploading = content.status.handle.is_some() && content.status.error.is_none();
    if content.being_deleted && !content.being_created && !is_uploading {
        return Ok(());
    }
    let Some(uid) = &content.snapshot.uid else { return Ok(()) };
    let request = request(view, content, uid)?;
    let rpc = Rpc::Create { request: request.clone(), volumes: content.volumes().into() };
    call(view, content, rpc, content.secret.as_deref().cloned(), || {
        // Our own removal of the mark must not land after the call has left.
        view.wait_out_doubt(view.key)?;
        update(content, |content| {
            content.protect();
            (content.being_created, content.request) = (true, Some(request));
        })
    })
}

/// The request as it was first sent if one may have been, or else as the class has it now.
fn request(view: &View, content: &Content, uid: &str) -> Flow<Arc<CreateRequest>> {
    if let Some(request) = content.request.as_ref().filter(|_| content.being_created || content.status.handle.is_some())
    {
        return Ok(request.clone());
    }
    let from_class = match class(view, content)? {
        Some(class) if class.driver != content.driver => {
            Err(format!("{} is for driver {}, not {}", class.meta.id, class.driver, content.driver).into())
        }
        Some(class) => parameters::create_request(view.settings, class, &content.meta.id, &content.snapshot.id, uid),
        None => Err(match content.class_id() {
            Some(class) => format!("{class} not found; create it again").into(),
            None => "the content names no class; set one in its spec".into(),
        }),
    };
    from_class.map(Arc::new).or_else(|why| cannot_call(content, Verb::Create, &why))
}

/// None if the content names no class, or a live read shows it gone.
fn class<'a>(view: &View<'a>, content: &Content) -> Flow<Option<&'a Class>> {
    let Some(id) = content.class_id() else { return Ok(None) };
    let class = view.cache.get(&id)?;
    if class.is_none() {
        view.confirm_once(&id)?;
    }
    Ok(class)
}

/// Waits for the class to be mended.
fn cannot_call<T>(content: &Content, verb: Verb, why: &str) -> Flow<T> {
    write_status(content, verb, answer::with_error(content.status.clone(), verb, content, why))?;
    wait(Reason::NextCall)
}

/// Asks after a backend snapshot that no create call of this content's made.
fn get(view: &View, content: &Content, driver: &Driver, handle: &Text) -> Flow {
    if content.meta.family() == Family::Single && !driver.lists {
        // A member is as ready as its group. An import must be taken on trust.
        if !content.is_import() && members::group_contents(view.cache, content).any(|group| !group.is_ready()) {
            return wait(Reason::NextCall);
        }
        let cut_at = content.status.cut_at;
        let trusted = Found {
            handle: handle.clone(),
            ready: true,
            cut_at,
            size: None,
            group_handle: None,
            members: Box::default(),
        };
        return write_status(content, Verb::Get, Answer::Found(trusted).status(Verb::Get, content, view.now.wall));
    }
    let secret = match class(view, content)? {
        _ if content.group_handle().is_some() && content.secret.is_some() => content.secret.as_deref().cloned(),
        Some(class) => {
            parameters::get_secret(class, &content.meta.id).or_else(|why| cannot_call(content, Verb::Get, &why))?
        }
        None => None,
    };
    call(view, content, Rpc::Get { handle: handle.clone(), members: member_handles(view, content) }, secret, || Ok(()))
}

fn release(view: &View, content: &Content) -> Flow {
    wait_for_snapshot(view, content)?;
    let is_deleted = view.key_state().call.as_ref().is_some_and(|last| last.answer == Answer::Deleted);
    // A member goes with its group's call.
    let doomed = content.handle().filter(|_| content.policy == Policy::Delete && content.group_handle().is_none());
    if let Some(handle) = doomed.filter(|_| !is_deleted) {
        // With the mark left on, whoever took over after the delete call would cut the snapshot anew.
        end_creation(content)?;
        let rpc = Rpc::Delete { handle: handle.clone(), members: member_handles(view, content) };
        return call(view, content, rpc, content.secret.as_deref().cloned(), || Ok(()));
    }
    if is_deleted && content.meta.finalizers.iter().any(|other| &**other != content.finalizer()) {
        // The content will outlast its backend snapshot, and must not go on offering it. A group's handle is immutable.
        let handle = content.status.handle.clone().filter(|_| content.meta.family() == Family::Group);
        let members = content.status.members.clone();
        update_status(content, |content| {
            content.status = ContentStatus { handle, members, ..ContentStatus::default() }
        })?;
    }
    let is_stray_member = content.is_import() && content.policy == Policy::Delete && content.group_handle().is_some();
    update(content, Content::release).announcing(|| {
        is_stray_member
            .then(|| content::left_behind(content, "it is part of a group, and goes only with that"))
            .flatten()
    })
}

/// Where we can see snapshots, we need not take the being-deleted mark's word for it: it may be a stale copy.
fn wait_for_snapshot(view: &View, content: &Content) -> Flow {
    let snapshot = view.cache.get::<Snapshot>(&content.snapshot.id)?.filter(|snapshot| snapshot.is_bound_to(content));
    match snapshot {
        Some(snapshot) if !snapshot.meta.is_terminating() || removal::restore_hold(view, snapshot).is_some() => {
            wait(Reason::NextCall)
        }
        _ => Ok(()),
    }
}

fn member_handles(view: &View, content: &Content) -> Box<[Text]> {
    match &content.source {
        ContentSource::Handle { members, .. } => members.clone(),
        _ if members::lacks_list(content) => {
            members::contents(view.cache, content).filter_map(Content::handle).cloned().collect()
        }
        ContentSource::Volumes(_) => content.status.members.iter().map(|member| member.handle.clone()).collect(),
    }
}

/// Once the call is due and has its turn: its secret, then `prepare`, then a live look at the content, then the call.
fn call(view: &View, content: &Content, rpc: Rpc, secret: Option<SecretName>, prepare: impl FnOnce() -> Flow) -> Flow {
    let verb = rpc.verb();
    let last = view.key_state().call.as_ref().filter(|last| last.verb == verb);
    if let Some(due) =
        last.filter(|last| last.leaving == is_leaving(content)).map(|last| last.at.tick + pause(view, content, last))
        && due > view.now.tick
    {
        return wait_until(due, Reason::NextCall);
    }
    let attempt = match last.map(|last| &last.answer) {
        None => Attempt::First,
        Some(Answer::Failed(Failure::TimedOut, _)) => Attempt::AfterTimeout,
        Some(_) => Attempt::Repeat,
    };
    let volumes = if verb == Verb::Create { content.volumes().into() } else { Box::default() };
    let slot = CallSlot { driver: content.driver.clone(), volumes, attempt };
    let call = Call { content: content.meta.clone(), driver: content.driver.clone(), secret, rpc };
    let steps = || {
        if call.secret.is_some() && view.key_state().secret != call.secret {
            return run(Step::ReadSecret(call));
        }
        prepare()?;
        if verb != Verb::Get {
            view.confirm_directly(&content.meta.id)?;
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
