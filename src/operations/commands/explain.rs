//! Says what a snapshot waits for, and what would unblock it.

use anyhow::{Result, bail};
use kube::core::DynamicObject;

use crate::cluster::{Cluster, Event, if_there};
use crate::commands::rollback::Unfinished;
use crate::commands::verify::Verified;
use crate::domain::diagnosis::{Forecast, NextTry, Remedy, Verdict};
use crate::domain::orphans;
use crate::domain::provenance::Provenance;
use crate::domain::survey::Survey;
use crate::support::failure::Failure;
use crate::support::name::Target;
use snapshot_core::api::{Family, Id, Kind, Object, Record, Snapshot, decode, names};
use snapshot_core::plan::{Cause, Reason};

const EVENTS_SHOWN: usize = 5;

pub struct Explanation {
    pub object: Object,
    /// The objects around it.
    pub survey: Survey,
    pub verdict: Verdict,
    /// The verdict's, with the cause behind it if that is known.
    pub message: String,
    /// If a call to the driver has failed.
    pub next_try: Option<NextTry>,
    /// If it is an import that has recorded any.
    pub provenance: Option<Provenance>,
    pub verified: Option<Verified>,
    /// Its own, or its group's.
    pub quiesce: Option<api::quiesce::Verdict>,
    /// The rollbacks to it, or of its PVC, that are half done.
    pub rollbacks: Vec<String>,
    /// Best first.
    pub remedies: Vec<Remedy>,
    /// Oldest first.
    pub events: Vec<Event>,
}

pub async fn run(cluster: &Cluster, target: &Target) -> Result<Explanation> {
    let Some((object, json)) = lookup(cluster, target).await? else { bail!(missing(cluster, target).await?) };
    let (meta, id) = (object.meta(), &object.meta().id);
    let mut survey = Survey::around(cluster, object.clone()).await?;
    survey.investigate(cluster).await?;
    let verdict = Verdict::of(id, &survey, &mut Forecast::new(&survey, cluster.now()));
    let hint = verdict.hint(id, &survey);
    let message = verdict.message_with(hint.as_ref());
    let mut remedies = hint.map(|hint| hint.remedies).unwrap_or_default();
    for remedy in verdict.remedies(id, &survey.cache) {
        if remedies.iter().all(|known| known.command != remedy.command) {
            remedies.push(remedy);
        }
    }
    let mut unfinished = Unfinished::visible(cluster, &id.namespace).await?.unwrap_or_default().0;
    let members = Vec::from_iter(Snapshot::of(&object).into_iter().flat_map(|it| survey.members(it).chain([it])));
    unfinished.retain(|found| members.iter().any(|snapshot| found.concerns(snapshot)));
    let unfinished = Unfinished::one_for_each_command(unfinished);
    remedies.extend(unfinished.iter().flat_map(Unfinished::remedies));
    let (verified, rollbacks) = (Verified::recorded_on(&json), unfinished.iter().map(Unfinished::message).collect());
    let remedies = remedies.into_iter().map(|remedy| remedy.aimed(cluster)).collect();

    let events = events(cluster, &object, &verdict, &survey).await?;
    let is_failing = Snapshot::of(&object).is_some_and(|snapshot| verdict.is_driver_failing(snapshot, &survey));
    let next_try = is_failing.then(|| NextTry::of(&events, meta.deleted.unwrap_or(meta.created).into(), cluster.now()));
    let events = latest_news(events, &verdict);
    let provenance = Some(Provenance::recorded_on(&json)).filter(|recorded| *recorded != Provenance::default());
    let quiesce = match Snapshot::of(&object).and_then(Snapshot::group_id) {
        Some(group) => if_there(cluster.find(&group).await)?.flatten().map(|group| group.metadata),
        None => Some(json.metadata),
    };
    let quiesce = quiesce.as_ref().and_then(api::quiesce::Verdict::on);
    Ok(Explanation {
        quiesce,
        object,
        survey,
        verdict,
        message,
        next_try,
        provenance,
        verified,
        rollbacks,
        remedies,
        events,
    })
}

pub(crate) async fn find(cluster: &Cluster, target: &Target) -> Result<(Object, DynamicObject)> {
    match lookup(cluster, target).await? {
        Some(found) => Ok(found),
        None => bail!(cluster.not_found(&id_of(cluster, target)).await),
    }
}

fn id_of(cluster: &Cluster, target: &Target) -> Id {
    cluster.id(Kind::Snapshot(target.family.unwrap_or(Family::Single)), &target.name)
}

async fn lookup(cluster: &Cluster, target: &Target) -> Result<Option<(Object, DynamicObject)>> {
    let mut id = id_of(cluster, target);
    let mut found = cluster.find(&id).await?;
    if found.is_none() && target.family.is_none() {
        let group = cluster.id(Kind::Snapshot(Family::Group), &target.name);
        if let Some(Some(json)) = if_there(cluster.find(&group).await)? {
            (id, found) = (group, Some(json));
        }
    }
    found.map(|json| Ok((decode::object(id.kind, &serde_json::to_string(&json)?)?, json))).transpose()
}

/// A snapshot that is gone may have left a content that waits for a decision.
async fn missing(cluster: &Cluster, target: &Target) -> Result<Failure> {
    let id = id_of(cluster, target);
    let mut survey = Survey::default();
    if id.kind.family() == Family::Group {
        survey.groups = cluster.groups().await?;
    }
    survey.list(cluster, Kind::Content(id.kind.family()).everywhere()).await?;
    // What holds a content is in its snapshot's namespace.
    for kind in [Kind::Snapshot(Family::Single), Kind::Claim] {
        survey.list(cluster, id.neighbours(kind)).await?;
    }
    let forecast = Forecast::new(&survey, cluster.now());
    let (mut message, mut remedies) = (cluster.not_found(&id).await, Vec::new());
    for content in orphans::among(&survey).filter(|content| content.snapshot.id == id) {
        let Some(waiting) = forecast.wait_of(content).map(Verdict::Waiting) else { continue };
        message = format!("{}. {} outlives it: {}", message.trim_end_matches('.'), content.meta.id, waiting.message());
        remedies.extend(waiting.remedies(&content.meta.id, &survey.cache));
    }
    Ok(Failure::new(cluster, message, remedies))
}

/// The events of the snapshot, of its content, and of the PVC that it waits for.
async fn events(cluster: &Cluster, object: &Object, verdict: &Verdict, survey: &Survey) -> Result<Vec<Event>> {
    let snapshot = Snapshot::of(object);
    let claim = match verdict {
        Verdict::Ready | Verdict::Lost(_) => return Ok(Vec::new()),
        Verdict::Waiting(
            Reason::HoldingSource(claim) | Reason::ReleasingSource(claim) | Reason::Restoring { claim, .. },
        ) => Some(claim.clone()),
        Verdict::Waiting(Reason::Failed(fault)) => match &fault.cause {
            Cause::ClaimsUnbound(claims) => claims.first().cloned(),
            _ => None,
        },
        _ => None,
    };
    let mut events = cluster.events(object.meta()).await?;
    // Once it is being deleted, earlier events explain nothing.
    events.retain(|event| Some(event.at.into()) >= object.meta().deleted);
    for other in claim.into_iter().chain(snapshot.map(Snapshot::content_id)).filter_map(|id| survey.cache.object(&id)) {
        events.extend(cluster.events(other.meta()).await?);
    }
    events.sort_by_key(|event| event.at);
    Ok(events)
}

fn latest_news(mut events: Vec<Event>, verdict: &Verdict) -> Vec<Event> {
    events.retain(|event| event.reason != names::RETRY_SCHEDULED);
    // Many an event repeats the verdict, or another event.
    let mut said = vec![verdict.message()];
    let mut is_news = |event: &Event| {
        let is_said = said.iter().any(|said| event.message.ends_with(said) || said.ends_with(&event.message));
        said.push(event.message.clone());
        !is_said
    };
    let event = events.into_iter().rev().filter(|event| !event.message.is_empty() && is_news(event));
    let mut latest: Vec<_> = event.take(EVENTS_SHOWN).collect();
    latest.reverse();
    latest
}
