//! A live snapshot: make or find its content, bind the two, and mirror the content's status.

use std::ops::ControlFlow::Continue;
use std::sync::Arc;

use super::status::{self, fail, fail_to_bind};
use super::template::{ContentTemplate, template};
use super::{backup_limit, bin, claim, consent, members, origin};
use crate::api::{Content, ContentSource, Family, Kind, Meta, Node, Policy, Reference, Snapshot, Text, Volume, names};
use crate::plan::flow::{Amend, DONE, Flow, run, update, wait};
use crate::plan::{Cause, Event, Reason, View, Write, parameters};

pub fn plan(view: &View, snapshot: &Snapshot) -> Flow {
    members::make_content(view, snapshot)?;
    match view.get::<Content>(&snapshot.content_id())? {
        Some(content) => follow(view, snapshot, content),
        None if snapshot.is_untaken() => take(view, snapshot),
        None => {
            members::wait_for_group(view, snapshot)?;
            protect(snapshot, None)?;
            fail_to_bind(view, snapshot, Cause::ContentMissing(snapshot.content_id()))
        }
    }
}

fn add_finalizers(snapshot: &mut Snapshot, policy: Option<Policy>) {
    let family = snapshot.meta.family();
    if family == Family::Single {
        snapshot.meta.add(names::SNAPSHOT_AS_SOURCE);
    }
    if policy
        .is_some_and(|policy| family == Family::Group || (policy == Policy::Delete && !snapshot.is_made_by_group()))
    {
        snapshot.meta.add(family.names().snapshot_finalizer);
    }
}

fn protect(snapshot: &Snapshot, policy: Option<Policy>) -> Flow {
    update(snapshot, |snapshot| add_finalizers(snapshot, policy))
}

fn take(view: &View, snapshot: &Snapshot) -> Flow {
    let template = match template(view, snapshot) {
        Ok(template) => template,
        Err(fault) => return fail(view, snapshot, fault),
    };
    update(snapshot, |snapshot| {
        snapshot.class = Some(template.class.meta.id.name.clone());
        add_finalizers(snapshot, Some(template.class.policy));
    })
    .new_work()?;
    template.sources.iter().try_for_each(|source| claim::wait_until_held(view, source.claim))?;
    backup_limit::wait_for_turn(view, snapshot, &template)?;
    members::make_sure_it_lives(view, snapshot)?;
    let family = snapshot.meta.family();
    if family == Family::Group {
        // The watch may not have brought a claim that was labelled just before the group was made.
        view.list(snapshot.meta.id.neighbours(Kind::Claim))?;
    }
    let content = new_content(view, snapshot, &template)?;
    let message = format!("Waiting for driver {} to take the {}", content.driver, family.noun());
    run(Write::Create(content.into())).announcing(|| {
        [Event::normal(&snapshot.meta, family.pick("CreatingSnapshot", "CreatingGroupSnapshot"), message)]
    })
}

fn new_content(
    view: &View,
    snapshot: &Snapshot,
    ContentTemplate { class, sources, secret }: &ContentTemplate,
) -> Flow<Content> {
    let (id, family) = (snapshot.content_id(), snapshot.meta.family());
    let volume = sources.first().map(|source| source.volume).filter(|_| family == Family::Single);
    // Putting the being-created mark into the create saves a write. But a mark that no call follows would hold up a
    // deletion, so not if the call must queue or needs a secret, which may be missing.
    let can_call_at_once = secret.is_none() && view.drivers.get(&class.driver).is_some_and(|driver| !driver.busy);
    let request = can_call_at_once
        .then(|| parameters::create_request(view.settings, class, &id, &snapshot.meta.id, &snapshot.meta.uid).ok())
        .flatten();
    let meta = Meta::new(id, &[family.names().content_finalizer]);
    let volumes = ContentSource::Volumes(sources.iter().map(|source| source.csi.handle.clone()).collect());
    let mut content = Content {
        undelete_for: class.undelete_for.clone(),
        class: Some(class.meta.id.name.clone()),
        volume_mode: volume.filter(|_| view.settings.record_volume_mode).and_then(|volume| volume.mode.clone()),
        node: volume.map_or(Continue(None), |volume| node_for(view, volume))?,
        secret: secret.clone().map(Box::new),
        being_created: request.is_some(),
        request: request.map(Arc::new),
        ..Content::new(meta, Reference::to(&snapshot.meta), class.driver.clone(), class.policy, volumes)
    };
    origin::record(view, snapshot, &mut content);
    Continue(content)
}

fn node_for(view: &View, volume: &Volume) -> Flow<Option<Text>> {
    if !view.settings.distributed || volume.nodes.is_empty() {
        return Continue(None);
    }
    let mut nodes = view.cache.all::<Node>(Kind::Node.everywhere());
    match nodes.find(|node| volume.nodes.iter().any(|term| term.matches(&node.labels))) {
        Some(node) => Continue(Some(node.meta.id.name.clone())),
        None => view.list(Kind::Node.everywhere()).map_continue(|()| None),
    }
}

fn follow(view: &View, snapshot: &Snapshot, content: &Content) -> Flow {
    if !snapshot.is_bound_to(content) {
        bind(view, snapshot, content)?;
    }
    protect(snapshot, Some(content.policy))?;
    update(content, Content::protect)?;
    consent::withdraw(view, snapshot, content)?;
    status::mirror(view, snapshot, content)?;
    members::make(view, snapshot, content)?;
    members::join_group(view, snapshot)?;
    if snapshot.is_ready() {
        DONE
    } else {
        wait(members::laggard(view, snapshot, content).map_or_else(|| status::progress(view, content), Reason::Member))
    }
}

/// Binds an import whose content names it and has no UID yet. Anything else is theft.
fn bind(view: &View, snapshot: &Snapshot, content: &Content) -> Flow {
    let id = content.meta.id.clone();
    if content.is_import() != snapshot.is_import() {
        return fail_to_bind(view, snapshot, Cause::ContentMismatch(id));
    }
    let is_offered = content.snapshot.id == snapshot.meta.id && content.is_unbound();
    if is_offered {
        members::wait_for_group(view, snapshot)?;
    }
    if !is_offered || !snapshot.is_import() {
        return fail_to_bind(view, snapshot, Cause::ContentMisbound { content: id, import: snapshot.is_import() });
    }
    if content.meta.is_terminating() {
        return fail_to_bind(view, snapshot, Cause::ContentTerminating(id));
    }
    protect(snapshot, Some(content.policy))?;
    members::make_sure_it_lives(view, snapshot)?;
    update(content, |content| {
        content.snapshot.uid = Some(snapshot.meta.uid.clone());
        content.class = snapshot.class.clone().or(content.class.take());
        content.protect();
        (content.being_deleted, content.bin_record) = (false, None);
        content.undelete_for = bin::period(view, content).cloned();
        origin::record(view, snapshot, content);
    })
}
