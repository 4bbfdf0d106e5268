//! A live snapshot: make or find its content, bind the two, and mirror the content's status.

use std::sync::Arc;
use std::time::Duration;

use super::step::{Amend, update, update_status};
use super::template::{ContentTemplate, is_untaken, template};
use super::{
    Cause, Event, Fault, Flow, Reason, Stage, View, Write, claim, content, members, parameters, removal, run, wait,
    wait_until,
};
use crate::api::{
    Content, ContentSource, ContentStatus, Family, Id, Kind, Meta, Node, Policy, Reference, Snapshot, SnapshotStatus,
    Text, Volume, encode, names, time,
};

/// A driver that answers within this spares us the write of "bound, not ready".
const FIRST_STATUS_DELAY: Duration = Duration::from_millis(250);

pub fn plan(view: &View, id: &Id) -> Flow {
    let Some(snapshot) = view.cache.get::<Snapshot>(id)? else { return Ok(()) };
    let content = view.cache.get::<Content>(&snapshot.content_id())?;
    match content {
        _ if snapshot.meta.is_terminating() => {
            removal::plan(view, snapshot, content.filter(|content| snapshot.is_bound_to(content)))
        }
        Some(content) => follow(view, snapshot, content),
        None if is_untaken(snapshot) => take(view, snapshot),
        None => {
            members::wait_for_group(view, snapshot)?;
            protect(snapshot, None)?;
            fail_to_bind(view, snapshot, Cause::ContentMissing(snapshot.content_id()))
        }
    }
}

pub fn finalizers(family: Family) -> [&'static str; 3] {
    [family.names().snapshot_finalizer, names::SNAPSHOT_AS_SOURCE, names::SNAPSHOT_IN_GROUP]
}

pub fn is_protected(snapshot: &Snapshot) -> bool {
    finalizers(snapshot.meta.family()).iter().any(|finalizer| snapshot.meta.has(finalizer))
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
    if let Some(source) = template.sources.iter().find(|source| !claim::is_held(view, source.claim)) {
        return wait(Reason::HoldingSource(source.claim.meta.id.clone()));
    }
    make_sure_it_lives(view, snapshot)?;
    let family = snapshot.meta.family();
    if family == Family::Group {
        // The watch may not have brought a claim that was labelled just before the group was made.
        view.confirm_all(snapshot.meta.id.neighbours(Kind::Claim))?;
    }
    let content = new_content(view, snapshot, &template)?;
    let message = format!("Waiting for driver {} to take the {}", content.driver, family.noun());
    run(Write::Create(content.into())).announcing(|| {
        [Event::normal(&snapshot.meta, family.pick("CreatingSnapshot", "CreatingGroupSnapshot"), message)]
    })
}

/// A cached snapshot may be one that an earlier leader has let go, and nobody would delete what we made for it.
/// Once a reply has shown it with our finalizer, only a delete request that was already under way can take it.
pub fn make_sure_it_lives(view: &View, snapshot: &Snapshot) -> Flow {
    view.confirm_once(&snapshot.meta.id)
}

fn new_content(
    view: &View,
    snapshot: &Snapshot,
    ContentTemplate { class, sources, secret }: &ContentTemplate,
) -> Flow<Content> {
    let (id, family) = (snapshot.content_id(), snapshot.meta.family());
    let volume = sources.first().map(|source| source.volume).filter(|_| family == Family::Single);
    // A secret that turns out to be missing must not leave a call in doubt.
    let can_call_at_once = secret.is_none() && view.drivers.get(&class.driver).is_some_and(|driver| !driver.busy);
    let request = can_call_at_once
        .then(|| parameters::create_request(view.settings, class, &id, &snapshot.meta.id, &snapshot.meta.uid).ok())
        .flatten();
    Ok(Content {
        meta: Meta::new(id, &[family.names().content_finalizer]),
        snapshot: Reference::to(&snapshot.meta),
        driver: class.driver.clone(),
        policy: class.policy,
        class: Some(class.meta.id.name.clone()),
        source: ContentSource::Volumes(sources.iter().map(|source| source.csi.handle.clone()).collect()),
        volume_mode: volume.filter(|_| view.settings.record_volume_mode).and_then(|volume| volume.mode.clone()),
        node: volume.map_or(Ok(None), |volume| node_for(view, volume))?,
        secret: secret.clone().map(Box::new),
        member_of: None,
        being_created: request.is_some(),
        being_deleted: false,
        nudged: false,
        request: request.map(Arc::new),
        status: ContentStatus::default(),
    })
}

fn node_for(view: &View, volume: &Volume) -> Flow<Option<Text>> {
    if !view.settings.distributed || volume.nodes.is_empty() {
        return Ok(None);
    }
    let mut nodes = view.cache.all::<Node>(Kind::Node.everywhere());
    match nodes.find(|node| volume.nodes.iter().any(|term| term.matches(&node.labels))) {
        Some(node) => Ok(Some(node.meta.id.name.clone())),
        None => view.confirm_all(Kind::Node.everywhere()).map(|()| None),
    }
}

fn follow(view: &View, snapshot: &Snapshot, content: &Content) -> Flow {
    if !snapshot.is_bound_to(content) {
        bind(view, snapshot, content)?;
    }
    protect(snapshot, Some(content.policy))?;
    content::protect(content)?;
    withdraw_deletion(view, snapshot, content)?;
    mirror(view, snapshot, content)?;
    members::make(view, snapshot, content)?;
    members::join_group(view, snapshot)?;
    if snapshot.is_ready() {
        Ok(())
    } else {
        wait(members::laggard(view, snapshot, content).map_or_else(|| progress(content), Reason::Member))
    }
}

/// Binds an import whose content names it and has no UID yet. Anything else is theft.
fn bind(view: &View, snapshot: &Snapshot, content: &Content) -> Flow {
    let id = content.meta.id.clone();
    if content.is_import() != snapshot.is_import() {
        return fail_to_bind(view, snapshot, Cause::ContentMismatch(id));
    }
    let is_offered = content.snapshot.id == snapshot.meta.id && content.snapshot.uid.is_none();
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
    make_sure_it_lives(view, snapshot)?;
    update(content, |content| {
        content.snapshot.uid = Some(snapshot.meta.uid.clone());
        content.class = snapshot.class.clone().or(content.class.take());
        content.protect();
        content.being_deleted = false;
    })
}

/// Takes a being-deleted mark off a content that is still needed. Backup tools copy the mark along with other
/// annotations, and upstream sets it while a restore runs.
pub fn withdraw_deletion(view: &View, snapshot: &Snapshot, content: &Content) -> Flow {
    if content.being_deleted {
        view.confirm(&snapshot.meta.id)?;
    }
    update(content, |content| content.being_deleted = false)
}

pub fn mirror(view: &View, snapshot: &Snapshot, content: &Content) -> Flow {
    let status = mirrored(view, snapshot, content);
    let is_first = snapshot.status == SnapshotStatus::default() && content.status == ContentStatus::default();
    if let Some(made) = view.key_state().seen.get(&content.meta.id).filter(|_| is_first) {
        let due = if view.is_recording(content) { view.now.tick } else { made.answered } + FIRST_STATUS_DELAY;
        if due > view.now.tick {
            return wait_until(due, progress(content));
        }
    }
    let (meta, family) = (&snapshot.meta, snapshot.meta.family());
    let is_cut = status.cut_at.is_some() && snapshot.status.cut_at.is_none();
    let is_ready = status.ready == Some(true) && !snapshot.is_ready();
    update_status(snapshot, |snapshot| snapshot.status = status).announcing(|| {
        let cut = is_cut.then(|| (family.pick("SnapshotCreated", "GroupSnapshotCreated"), "was cut by its driver"));
        let ready = is_ready.then(|| (family.pick("SnapshotReady", "GroupSnapshotReady"), "is ready to use"));
        cut.into_iter().chain(ready).map(|(reason, what)| Event::normal(meta, reason, format!("{} {what}", meta.id)))
    })
}

fn mirrored(view: &View, snapshot: &Snapshot, content: &Content) -> SnapshotStatus {
    let (old, from) = (&snapshot.status, &content.status);
    let ready = snapshot.is_ready() || (content.is_ready() && members::laggard(view, snapshot, content).is_none());
    let (cut_at, size) = (from.cut_at.map(time::whole_seconds), from.size.map(encode::quantity));
    // Others rely on what a ready snapshot says, so that stands. Until then the driver may correct itself.
    let (cut_at, size) = if snapshot.is_ready() {
        (old.cut_at.or(cut_at), old.size.clone())
    } else {
        (cut_at.or(old.cut_at), size.or(old.size.clone()))
    };
    SnapshotStatus {
        content: Some(content.meta.id.name.clone()),
        ready: Some(ready),
        // CDI waits for a time before it looks at readiness, so a ready snapshot has one even if its driver gave none.
        cut_at: cut_at.or(ready.then_some(content.meta.created)),
        size,
        error: from.error.clone().filter(|_| !ready && !content.is_ready()),
        group: old.group.clone().or_else(|| members::group_name(view, snapshot, content)),
    }
}

/// What the driver's half is doing about an unready content.
fn progress(content: &Content) -> Reason {
    let driver = content.driver.clone();
    match &content.status {
        ContentStatus { error: Some(error), .. } => Reason::DriverFailed { driver, error: error.clone() },
        ContentStatus { handle: Some(_), .. } => Reason::Uploading { driver },
        _ if content.being_created && content.is_cut_by_call() => Reason::Cutting { driver },
        _ => Reason::Untouched { content: content.meta.id.clone(), driver },
    }
}

fn fail_to_bind(view: &View, snapshot: &Snapshot, cause: Cause) -> Flow {
    fail(view, snapshot, Box::new(Fault { family: snapshot.meta.family(), stage: Stage::Bind, cause }))
}

fn fail(view: &View, snapshot: &Snapshot, fault: Box<Fault>) -> Flow {
    let message = fault.message();
    if snapshot.status.error.as_ref() != Some(&message) || snapshot.is_ready() {
        fault.confirm(view)?;
        if is_protected(snapshot) {
            // An earlier leader may have made the content, and then nothing is wrong.
            view.confirm(&snapshot.content_id())?;
        }
        // With neither readiness nor a time, it would pass for untaken.
        let cut_at = snapshot.status.cut_at.or(snapshot.is_ready().then_some(snapshot.meta.created));
        update_status(snapshot, |Snapshot { status, .. }| {
            (status.error, status.ready, status.cut_at) = (Some(message.clone()), Some(false), cut_at)
        })
        .announcing(|| [Event::warning(&snapshot.meta, fault.event_reason(), &message)])?;
    }
    wait(Reason::Failed(fault))
}
