//! Lists and watches, as records.
//!
//! kube's watcher does not tell the version of a list, which the cache needs to weigh it against newer replies. It also
//! resumes after an outage, when the server may have gone back in time and will never send what it waits for.

use std::convert::Infallible;
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use anyhow::anyhow;
use kube::Client;
use kube::api::{ListParams, VersionMatch, WatchParams};
use kube::core::Request;
use tokio::time::Instant;

use connection::{ApiError, Event, EventType, Watch};
use snapshot_core::api::{GroupApiVersion, Kind, Meta, Object, Reference, Scope, Version, decode};
use snapshot_core::cache::WatchEvent;

use crate::collection;
use crate::page::{Decode, Page};

/// Each page costs the API server a walk over all that is left, so a longer list gets longer pages, not more of them.
const PAGES: usize = 5;
const PAGE_SIZES: RangeInclusive<usize> = 500..=25_000;
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// A watch that the server ends by itself has lasted about this long.
const FULL_WATCH: Range<Duration> = Duration::from_secs(25)..Duration::from_secs(50);
const WATCH_PAUSE: Duration = Duration::from_secs(1);
/// History is sent at once, but its end is not marked.
const REPLAY: Duration = Duration::from_secs(5);

/// What to list or watch.
#[derive(Clone)]
pub struct Source {
    pub scope: Scope,
    pub groups: GroupApiVersion,
    pub label_selector: Option<String>,
}

/// How old a list may be.
#[derive(Clone, Copy)]
pub enum Freshness {
    Live,
    /// As old as the API server's cache, which a watch is too. That spares the server decoding every object.
    Cached,
}

impl Source {
    fn decode(&self) -> impl Decode<Object> {
        let kind = self.scope.kind;
        move |json: &str| decode::object(kind, json)
    }

    pub fn new(scope: Scope, groups: GroupApiVersion) -> Source {
        Source { scope, groups, label_selector: None }
    }

    fn collection(&self) -> Request {
        collection::of(&self.scope, self.groups)
    }

    fn list_params(&self) -> ListParams {
        ListParams { label_selector: self.label_selector.clone(), ..ListParams::default() }
    }
}

/// The kind's present version, at the least cost.
pub async fn probe(client: &Client, source: &Source) -> Result<Version, ApiError> {
    let Page { position, .. } =
        Page::get(client, &source.collection(), &source.list_params().limit(1), PROBE_TIMEOUT, source.decode()).await?;
    position.resource_version.parse().map_err(ApiError::no_answer)
}

/// Hands over each page as it comes, and returns the version of the list.
pub async fn list<Done: Future>(
    client: &Client,
    source: &Source,
    freshness: Freshness,
    take: impl FnMut(Vec<Object>) -> Done,
) -> Result<Version, ApiError> {
    pages(client, &source.collection(), source.list_params(), source.decode(), freshness, take).await
}

/// The same for any resource.
pub async fn pages<T, Done: Future>(
    client: &Client,
    collection: &Request,
    all: ListParams,
    decode: impl Decode<T>,
    freshness: Freshness,
    mut take: impl FnMut(Vec<T>) -> Done,
) -> Result<Version, ApiError> {
    let page_of = |count: usize| {
        let size = (count / PAGES).clamp(*PAGE_SIZES.start(), *PAGE_SIZES.end());
        all.clone().limit(size as u32)
    };
    let mut params = match freshness {
        Freshness::Live => page_of(0),
        // With the usual version 0, the server would ignore the limit and send everything at once.
        Freshness::Cached => page_of(0).at("1").matching(VersionMatch::NotOlderThan),
    };
    let mut taken = 0;
    loop {
        let Page { position, objects } = Page::get(client, collection, &params, LIST_TIMEOUT, decode).await?;
        taken += objects.len();
        take(objects).await;
        if position.r#continue.is_empty() {
            return position.resource_version.parse().map_err(ApiError::no_answer);
        }
        let count = taken.saturating_add(position.remaining_item_count);
        params = page_of(count).continue_token(&position.r#continue);
    }
}

/// A removed object as it last was, by a replay of its changes since the reference was made. None if the server no
/// longer has those, or never had: the reference may be from another cluster.
pub async fn read_history(
    client: &Client,
    Reference { id, uid, version }: &Reference,
    groups: GroupApiVersion,
) -> Result<Option<Meta>, ApiError> {
    let Some(version) = version.filter(|_| id.is_valid()) else { return Ok(None) };
    let collection = collection::of(&id.neighbours(id.kind), groups);
    let params = WatchParams::default().fields(&format!("metadata.name={}", id.name)).disable_bookmarks();
    let replay = async {
        let mut events = Watch::open(client, &collection, params, &version.to_string()).await?;
        let deadline = Instant::now() + REPLAY;
        while let Ok(event) = tokio::time::timeout_at(deadline, events.next()).await {
            let event = event?.ok_or_else(|| ApiError::no_answer(anyhow!("the watch ended early")))?;
            if let (_, WatchEvent::Deleted(last)) = decode_event(id.kind, &event)? {
                return Ok(Some(last).filter(|last| Some(&last.uid) == uid.as_ref()));
            }
        }
        Ok::<_, ApiError>(None)
    };
    match replay.await {
        Err(ApiError::Expired(_)) => Ok(None),
        result => result,
    }
}

/// Tells a whole list as events, and returns the version to watch from.
pub async fn fill<Done: Future>(
    client: &Client,
    source: &Source,
    freshness: Freshness,
    tell: impl Fn(WatchEvent) -> Done,
) -> Result<Version, ApiError> {
    let mut present = Vec::new();
    let take = |objects: Vec<Object>| {
        present.extend(objects.iter().map(|object| object.meta().id.clone()));
        tell(WatchEvent::Page(objects))
    };
    let version = list(client, source, freshness, take).await?;
    tell(WatchEvent::Listed(version, present)).await;
    Ok(version)
}

/// Tells every change after `position`. It ends only when contact is lost, and then says how.
pub async fn watch<Done: Future>(
    client: &Client,
    source: &Source,
    mut position: Version,
    tell: impl Fn(WatchEvent) -> Done,
) -> Result<Infallible, ApiError> {
    loop {
        let began = Instant::now();
        let params = WatchParams { label_selector: source.label_selector.clone(), ..WatchParams::default() };
        match Watch::open(client, &source.collection(), params, &position.to_string()).await {
            Ok(mut events) => {
                while let Some(event) = events.next().await? {
                    let (version, event) = decode_event(source.scope.kind, &event)?;
                    position = version;
                    tell(event).await;
                }
            }
            Err(ApiError::Throttled(_)) => {}
            Err(error) => return Err(error),
        }
        match began.elapsed() {
            lasted if FULL_WATCH.contains(&lasted) => drop(tell(WatchEvent::Renewed).await),
            lasted if lasted > FULL_WATCH.end => return Err(ApiError::no_answer(anyhow!("this process was paused"))),
            // A server that shuts down ends its watches early, but so do proxies, and a server that is very busy.
            lasted => {
                tokio::time::sleep(WATCH_PAUSE.saturating_sub(lasted)).await;
                if probe(client, source).await? < position {
                    return Err(ApiError::no_answer(anyhow!("it has gone back in time")));
                }
            }
        }
    }
}

fn decode_event(kind: Kind, event: &Event) -> Result<(Version, WatchEvent), ApiError> {
    let object = decode::object(kind, &event.object).map_err(ApiError::no_answer)?;
    let version = object.meta().version;
    let event = match event.r#type {
        EventType::Deleted => WatchEvent::Deleted(object.meta().clone()),
        EventType::Bookmark => WatchEvent::Bookmark(version),
        _ => WatchEvent::Changed(object),
    };
    Ok((version, event))
}
