//! What a driver makes under the name of our create call besides the snapshot, and never deletes by itself.
//!
//! It goes when its content is deleted with consent. Our sidecar deletes it with a call of its own. For any other
//! sidecar, the controller has a short-lived unbound import stand for it, its proxy, and deletes that.

use std::ops::ControlFlow::Continue;

use crate::api::{Content, ContentSource, Family, Id, Kind, Meta, Policy, Reference, Text};
use crate::cache::Index;
use crate::plan::flow::{DONE, Flow, run, update, wait};
use crate::plan::{Event, Reason, Since, View, Write, parameters};

const PREFIX: &str = "leftover-";

/// Its handle, unless another content has that.
pub fn of(view: &View, content: &Content) -> Option<Text> {
    let uid = content.snapshot.uid.as_ref().filter(|_| content.is_cut_by_call())?;
    let name = match &content.request {
        Some(request) => request.name.clone(),
        None => parameters::create_name(view.settings, content.meta.family(), uid),
    };
    let handle = content.profile().leftover(content, &name)?;
    is_only_owner(view, &proxy_id(content), &content.driver, &handle).then_some(handle)
}

/// Whether no content but the proxy has the handle.
fn is_only_owner(view: &View, proxy: &Id, driver: &Text, handle: &Text) -> bool {
    let owners = Index::Handle { family: Family::Single, driver: driver.clone(), handle: handle.clone() };
    view.cache.indexed_ids(owners).all(|owner| owner == proxy)
}

/// Makes the proxy of a content that is about to go. Continues with an event if admission does not allow one.
pub fn hand_over(view: &View, content: &Content) -> Flow<Option<Event>> {
    let is_needed = content.policy == Policy::Delete && !view.drivers.contains_key(&content.driver);
    let Some(handle) = of(view, content).filter(|_| is_needed) else { return Continue(None) };
    if content.has_call_in_doubt() {
        // The next answer decides what there is.
        return wait(Reason::CallInDoubt { content: content.meta.id.clone(), driver: content.driver.clone() });
    }
    if view.get::<Content>(&proxy_id(content))?.is_some() {
        return Continue(None);
    }
    match view.key_state().backoff.as_ref().map(|backoff| &backoff.reason) {
        // The word that both a webhook's and an admission policy's refusal has.
        Some(Reason::ApiFailed { event: "CreateSnapshotContentFailed", why }) if why.contains("denied") => {
            let message = format!("The backend may keep {handle}, as no content could be made to delete it: {why}");
            Continue(Some(Event::warning(&content.meta, "BackendSnapshotKept", message)))
        }
        _ => run(Write::Create(new_proxy(content, handle).into())),
    }
}

/// The content whose leftover this one stands for, if it is a proxy.
pub fn principal(proxy: &Content) -> Option<Id> {
    let is_proxy = proxy.is_import() && proxy.snapshot.uid.is_none() && proxy.being_deleted;
    let name =
        proxy.snapshot.id.name.strip_prefix(PREFIX).filter(|_| is_proxy && proxy.meta.id.name.starts_with(PREFIX))?;
    Some(Kind::Content(Family::Single).named(name))
}

/// Deletes a proxy once the sidecar has let its principal go: until then it may repeat the create call, and cut the
/// leftover anew. One that has lost its purpose goes without the finalizer, and so with no further call.
pub fn follow(view: &View, proxy: &Content, principal: &Id) -> Flow {
    let Some(handle) = proxy.handle() else { return DONE };
    let content = view.get::<Content>(principal)?.filter(|content| proxy_id(content) == proxy.meta.id);
    let is_wanted = content.is_none_or(|content| content.policy == Policy::Delete && content.is_leaving());
    if !(is_wanted && is_only_owner(view, &proxy.meta.id, &proxy.driver, handle)) {
        update(proxy, Content::release)?;
    }
    if proxy.meta.is_terminating() {
        return DONE;
    }
    if proxy.is_protected() {
        // Another's finalizer may keep the principal for long after that.
        let is_let_go = |it: &Content| it.meta.is_terminating() && !it.is_protected() && !it.has_call_in_doubt();
        if !content.is_none_or(is_let_go) {
            return DONE;
        }
        // Upstream's sidecar makes no call for a content with no handle in its status, and sleeps through a deletion
        // that comes while it writes that.
        if !proxy.is_ready() {
            return wait(Reason::Deleting { content: proxy.meta.id.clone(), driver: proxy.driver.clone() });
        }
        view.list_if_watch_lags(&proxy.meta)?;
        view.read(principal, Since::LastWait)?;
    }
    run(Write::Delete(proxy.meta.clone()))
}

pub fn proxy_id(content: &Content) -> Id {
    Kind::Content(Family::Single).named(format!("{PREFIX}{}", content.meta.uid))
}

fn new_proxy(content: &Content, handle: Text) -> Content {
    let meta = Meta::new(proxy_id(content), &[content.finalizer()]);
    let name = format!("{PREFIX}{}", content.meta.id.name);
    let nobody = Kind::Snapshot(Family::Single).within(&content.snapshot.id.namespace, name);
    let (snapshot, source) =
        (Reference { id: nobody, uid: None, version: None }, ContentSource::Handle { handle, members: [].into() });
    Content {
        being_deleted: true,
        node: content.node.clone(),
        secret: content.secret.clone(),
        ..Content::new(meta, snapshot, content.driver.clone(), Policy::Delete, source)
    }
}
