//! What a driver makes under the name of our create call besides the snapshot, and never deletes by itself.
//!
//! It goes when its content is deleted with consent. Our sidecar deletes it with a call of its own. For any other
//! sidecar, the controller has a short-lived content stand for it.

use crate::api::{Content, ContentSource, Family, Kind, Meta, Policy, Record, Reference, Text};
use crate::cache::Index;
use crate::plan::flow::{DONE, Flow, run, update_status, wait};
use crate::plan::{Reason, View, Write, parameters};

const PREFIX: &str = "leftover-";

/// Its handle, unless another content has that.
pub fn of(view: &View, content: &Content) -> Option<Text> {
    let uid = content.snapshot.uid.as_ref().filter(|_| content.is_cut_by_call())?;
    let name = match &content.request {
        Some(request) => request.name.clone(),
        None => parameters::create_name(view.settings, content.meta.family(), uid),
    };
    let handle = content.profile().leftover(content, &name)?;
    let owners = Index::Handle { family: Family::Single, driver: content.driver.clone(), handle: handle.clone() };
    view.cache.indexed_ids(owners).all(|owner| owner.name == proxy_name(content)).then_some(handle)
}

/// Has another process delete the leftover, by making an unbound import of it and deleting that.
pub fn hand_over(view: &View, content: &Content) -> Flow {
    if content.policy == Policy::Retain || view.drivers.contains_key(&content.driver) {
        return DONE;
    }
    let Some(handle) = of(view, content) else { return DONE };
    if content.has_call_in_doubt() {
        // The next answer decides what there is, and a call that came after the deletion would cut it anew.
        return wait(Reason::CallInDoubt { content: content.meta.id.clone(), driver: content.driver.clone() });
    }
    let id = Kind::Content(Family::Single).named(proxy_name(content));
    // The sidecar may be done with it before our next step has its turn.
    let last_seen = view.key_state().seen.get(&id).and_then(|seen| Content::of(seen.reply.as_ref()?.as_ref()?));
    let proxy = view.get::<Content>(&id)?;
    if proxy.into_iter().chain(last_seen).any(|proxy| proxy.meta.is_terminating()) {
        return DONE;
    }
    // The policy in our cache may be stale, and no precondition on the other content would notice.
    view.confirm(&content.meta.id)?;
    let Some(proxy) = proxy else { return run(Write::Create(new_proxy(content, handle).into())) };
    if proxy.handle() != Some(&handle) || proxy.snapshot.uid.is_some() {
        return DONE;
    }
    // Upstream's sidecar makes no call for a content that has no handle in its status.
    update_status(proxy, |proxy| (proxy.status.handle, proxy.status.ready) = (Some(handle), Some(true)))?;
    run(Write::Delete(proxy.meta.clone()))
}

fn proxy_name(content: &Content) -> String {
    format!("{PREFIX}{}", content.meta.uid)
}

fn new_proxy(content: &Content, handle: Text) -> Content {
    let name = proxy_name(content);
    let meta = Meta::new(Kind::Content(Family::Single).named(&name), &[content.finalizer()]);
    let nobody = Kind::Snapshot(Family::Single).within(&content.snapshot.id.namespace, name);
    let (snapshot, source) =
        (Reference { id: nobody, uid: None, version: None }, ContentSource::Handle { handle, members: [].into() });
    Content {
        node: content.node.clone(),
        secret: content.secret.clone(),
        ..Content::new(meta, snapshot, content.driver.clone(), Policy::Delete, source)
    }
}
