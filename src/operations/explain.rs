//! Says what a snapshot waits for, and what would unblock it.

use anyhow::{Result, bail};

use crate::cluster::{Cluster, Event, if_there};
use crate::diagnosis::{Forecast, Remedy, Verdict};
use crate::name::Target;
use crate::survey::Survey;
use snapshot_core::api::{Family, Kind, Object, Record, Snapshot, decode};
use snapshot_core::plan::{Cause, Reason};

const EVENTS_SHOWN: usize = 5;

pub struct Explanation {
    pub object: Object,
    /// The objects around it.
    pub survey: Survey,
    pub verdict: Verdict,
    /// Best first.
    pub remedies: Vec<Remedy>,
    /// Oldest first.
    pub events: Vec<Event>,
}

pub async fn run(cluster: &Cluster, target: &Target) -> Result<Explanation> {
    let object = find(cluster, target).await?;
    let id = &object.meta().id;
    let survey = Survey::around(cluster, object.clone()).await?;
    let verdict = Verdict::of(id, &survey, &mut Forecast::new(&survey, cluster.now()));
    let remedies = verdict.remedies(id, &survey.cache).into_iter().map(|remedy| remedy.aimed(cluster)).collect();
    let events = events(cluster, &object, &verdict, &survey).await?;
    Ok(Explanation { object, survey, verdict, remedies, events })
}

async fn find(cluster: &Cluster, target: &Target) -> Result<Object> {
    let mut id = cluster.id(Kind::Snapshot(target.family.unwrap_or(Family::Single)), &target.name);
    let mut found = cluster.object(&id).await?;
    if found.is_none() && target.family.is_none() {
        let group = cluster.id(Kind::Snapshot(Family::Group), &target.name);
        if let Some(Some(json)) = if_there(cluster.object(&group).await)? {
            (id, found) = (group, Some(json));
        }
    }
    match found {
        Some(json) => decode::object(id.kind, &json.to_string()),
        None => bail!(cluster.not_found(&id).await),
    }
}

/// The latest events of the snapshot, of its content, and of the PVC that it waits for.
async fn events(cluster: &Cluster, object: &Object, verdict: &Verdict, survey: &Survey) -> Result<Vec<Event>> {
    let snapshot = Snapshot::of(object);
    let claim = match verdict {
        Verdict::Ready => return Ok(Vec::new()),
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
    // How it was taken does not bear on its deletion.
    events.retain(|event| Some(event.at) >= object.meta().deleted);
    for other in claim.into_iter().chain(snapshot.map(Snapshot::content_id)).filter_map(|id| survey.cache.object(&id)) {
        events.extend(cluster.events(other.meta()).await?);
    }
    events.sort_by_key(|event| event.at);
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
    Ok(latest)
}
