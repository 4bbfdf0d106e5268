//! The sidecar's role: keep a content and its backend snapshot in step.

use std::ops::ControlFlow::Continue;
use std::sync::Arc;

use super::call::{self, call, end_creation, member_handles, write_status};
use super::{backend_deletion, members};
use crate::api::{Class, Content, CreateRequest, Family, List, Policy, Text, Uid};
use crate::plan::flow::{Amend, DONE, Flow, update, wait};
use crate::plan::{Answer, Driver, Found, Reason, Rpc, Since, Verb, View, answer, parameters};

pub fn plan(view: &View, content: &Content) -> Flow {
    let Some(driver) = view.drivers.get(&content.driver) else { return DONE };
    if content.meta.is_terminating() && !content.is_protected() {
        return DONE;
    }
    call::record_answer(view, content)?;
    members::restore_list(view, content)?;
    if backend_deletion::is_due(view, content) {
        // A member of a group must not be deleted by itself, and only the driver knows whether an import is one.
        let was_asked =
            content.status.handle.is_some() || content.status.error.is_some() || view.key_state().call.is_some();
        let can_ask = driver.lists && content.meta.family() == Family::Single && content.policy == Policy::Delete;
        if let Some(handle) = content.handle().filter(|_| can_ask && !was_asked && !view.is_dry_run()) {
            get(view, content, driver, handle)?;
        }
        return backend_deletion::release(view, content);
    }
    // With no member contents to restore a group's list from, only the driver can tell it again.
    let needs_list = content.lacks_member_list() && !content.is_leaving();
    if content.is_ready() && !needs_list {
        return end_creation(content).in_background();
    }
    match content.handle() {
        _ if content.is_cut_by_call() => create(view, content),
        Some(handle) => get(view, content, driver, handle),
        // A member, whose status the controller is about to write.
        None => DONE,
    }
}

fn create(view: &View, content: &Content) -> Flow {
    // Once its snapshot is deleted, a content is worth a call only to learn a handle or to see an upload through.
    let is_uploading = content.status.handle.is_some() && content.status.error.is_none();
    if content.being_deleted && !content.being_created && !is_uploading {
        return DONE;
    }
    let Some(uid) = &content.snapshot.uid else { return DONE };
    let request = request(view, content, uid)?;
    let rpc = Rpc::Create { request: request.clone(), volumes: content.volumes().into() };
    call(view, content, rpc, content.secret.as_deref().cloned(), || {
        // Our own removal of the mark must not land after the call has left.
        view.wait_for_pending_writes(view.key)?;
        update(content, |content| {
            content.protect();
            // Only together with the mark. Where a webhook drops our annotation, a write of it alone would never stick.
            if !content.being_created {
                (content.being_created, content.request) = (true, Some(request));
            }
        })
    })
}

/// The request as it was first sent if one may have been, or else as the class has it now.
fn request(view: &View, content: &Content, uid: &Uid) -> Flow<Arc<CreateRequest>> {
    if let Some(request) = content.request.as_ref().filter(|_| content.being_created || content.status.handle.is_some())
    {
        return Continue(request.clone());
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
    from_class.map(Arc::new).map_or_else(|why: Text| cannot_call(content, Verb::Create, &why), Continue)
}

/// None if the content names no class, or a live read shows it gone.
fn class<'a>(view: &View<'a>, content: &Content) -> Flow<Option<&'a Class>> {
    let Some(id) = content.class_id() else { return Continue(None) };
    let class = view.get(&id)?;
    if class.is_none() {
        view.read(&id, Since::Ever)?;
    }
    Continue(class)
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
            members: List::default(),
        };
        return write_status(content, Verb::Get, Answer::Found(trusted).status(Verb::Get, content, view.now.wall));
    }
    let secret = match class(view, content)? {
        _ if content.group_handle().is_some() && content.secret.is_some() => content.secret.as_deref().cloned(),
        Some(class) => parameters::get_secret(class, &content.meta.id)
            .map_or_else(|why| cannot_call(content, Verb::Get, &why), Continue)?,
        None => None,
    };
    call(view, content, Rpc::Get { handle: handle.clone(), members: member_handles(view, content) }, secret, || DONE)
}
