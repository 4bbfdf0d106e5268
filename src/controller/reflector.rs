//! Lists and watches, as records.
//!
//! kube's watcher does not tell the version of a list, which the cache needs to weigh it against newer replies.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use http::StatusCode;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;

use connection::watch::{Event, EventType};
use connection::{Client, Error, Request, Verb};
use snapshot_core::api::{GroupApiVersion, Kind, Meta, Object, Reference, Scope, Version, decode};
use snapshot_core::cache::WatchEvent;

/// Each page costs the API server a walk over all that is left, so a longer list gets longer pages, not more of them.
const PAGES: usize = 20;
const PAGE_SIZES: RangeInclusive<usize> = 500..=10_000;
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
/// A watch that ends sooner has failed.
const WORKING_WATCH: Duration = Duration::from_secs(5);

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

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Position {
    resource_version: String,
    #[serde(default)]
    r#continue: String,
    /// Not given for a list with a selector.
    #[serde(default)]
    remaining_item_count: usize,
}

impl Source {
    pub fn new(scope: Scope, groups: GroupApiVersion) -> Source {
        Source { scope, groups, label_selector: None }
    }

    fn request(&self, verb: Verb) -> Request {
        let request = Request::new(verb, self.scope.kind.resource(), self.scope.path(self.groups));
        match &self.label_selector {
            Some(selector) => request.query("labelSelector", selector),
            None => request,
        }
    }
}

/// Whether the kind can be listed, at the least cost.
pub async fn probe(client: &Client, source: &Source) -> Result<(), Error> {
    client.send(source.request(Verb::List).query("limit", "1")).await.map(drop)
}

/// Hands over each page as it comes, and returns the version of the list.
pub async fn list<Done: Future>(
    client: &Client,
    source: &Source,
    freshness: Freshness,
    mut take: impl FnMut(Vec<Object>) -> Done,
) -> Result<Version, Error> {
    let page_of = |count: usize| {
        let size = (count / PAGES).clamp(*PAGE_SIZES.start(), *PAGE_SIZES.end());
        source.request(Verb::List).query("limit", &size.to_string()).timeout(LIST_TIMEOUT)
    };
    let mut request = match freshness {
        Freshness::Live => page_of(0),
        // With the usual version 0, the server would ignore the limit and send everything at once.
        Freshness::Cached => page_of(0).query("resourceVersion", "1").query("resourceVersionMatch", "NotOlderThan"),
    };
    let mut taken = 0;
    loop {
        let (position, objects) = page(source.scope.kind, client.send(request).await?)?;
        taken += objects.len();
        take(objects).await;
        if position.r#continue.is_empty() {
            return position.resource_version.parse().map_err(Error::no_answer);
        }
        let count = taken.saturating_add(position.remaining_item_count);
        request = page_of(count).query("continue", &position.r#continue);
    }
}

/// A removed object as it last was, by a replay of its changes since the reference was made. None if the
/// server no longer has those.
pub async fn read_history(
    client: &Client,
    Reference { id, uid, version }: &Reference,
    groups: GroupApiVersion,
) -> Result<Option<Meta>, Error> {
    let (Some(version), Some(_)) = (version, id.path(groups)) else { return Ok(None) };
    let request = Source::new(id.neighbours(id.kind), groups).request(Verb::Watch);
    let request = request.query("fieldSelector", &format!("metadata.name={}", id.name));
    let replay = async {
        let mut events = client.watch(request.query("resourceVersion", &version.to_string())).await?;
        while let Some(event) = events.next().await? {
            if let (_, WatchEvent::Deleted(last)) = decode_event(id.kind, &event)? {
                return Ok(Some(last).filter(|last| Some(&last.uid) == uid.as_ref()));
            }
        }
        Err(Error::NoAnswer("the watch ended early".into()))
    };
    match tokio::time::timeout(WORKING_WATCH, replay).await.map_err(Error::no_answer).flatten() {
        Err(error) if error.has_code(StatusCode::GONE) => Ok(None),
        result => result,
    }
}

/// Lists and watches for ever, through every error.
pub async fn follow<Done: Future>(client: &Client, source: &Source, mut tell: impl FnMut(WatchEvent) -> Done) -> ! {
    let pauses =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_max_delay(Duration::from_secs(3));
    let pauses = pauses.with_jitter().without_max_times();
    let (mut backoff, mut position) = (pauses.build(), None);
    // Only the first try: a later list must not take us back behind what we have seen.
    let mut freshness = Freshness::Cached;
    loop {
        let began = Instant::now();
        let result = list_and_watch(client, source, freshness, &mut position, &mut tell).await;
        freshness = Freshness::Live;
        if began.elapsed() > WORKING_WATCH {
            backoff = pauses.build();
        }
        match result {
            Ok(()) if began.elapsed() > WORKING_WATCH => continue,
            Ok(()) => {}
            Err(error) if error.has_code(StatusCode::GONE) => position = None,
            Err(error) => tracing::warn!(%error, "cannot watch {}; trying again", source.scope.kind.resource()),
        }
        tokio::time::sleep(backoff.next().unwrap_or_default()).await;
    }
}

async fn list_and_watch<Done: Future>(
    client: &Client,
    source: &Source,
    freshness: Freshness,
    position: &mut Option<Version>,
    tell: &mut impl FnMut(WatchEvent) -> Done,
) -> Result<(), Error> {
    let from = match *position {
        Some(version) => version,
        None => {
            let mut present = BTreeSet::new();
            let take = |objects: Vec<Object>| {
                present.extend(objects.iter().map(|object| object.meta().id.clone()));
                tell(WatchEvent::Page(objects))
            };
            let version = list(client, source, freshness, take).await?;
            tell(WatchEvent::Listed(version, present)).await;
            *position.insert(version)
        }
    };
    let request =
        source.request(Verb::Watch).query("resourceVersion", &from.to_string()).query("allowWatchBookmarks", "true");
    let mut events = client.watch(request).await?;
    while let Some(event) = events.next().await? {
        // After an event that we could not take in, only a new list puts the cache right.
        let (version, event) = decode_event(source.scope.kind, &event).inspect_err(|_| *position = None)?;
        *position = Some(version);
        tell(event).await;
    }
    Ok(())
}

fn page(kind: Kind, body: Bytes) -> Result<(Position, Vec<Object>), Error> {
    let Page { metadata, items } = serde_json::from_slice(&body).map_err(Error::no_answer)?;
    let objects = items.into_iter().flatten().map(|item| decode::object(kind, item.get()));
    Ok((metadata, objects.collect::<Result<_, _>>().map_err(Error::no_answer)?))
}

fn decode_event(kind: Kind, event: &Event) -> Result<(Version, WatchEvent), Error> {
    let json = event.object.get();
    if event.r#type == EventType::Error {
        let code = serde_json::from_str::<serde_json::Value>(json).ok().and_then(|status| status["code"].as_u64());
        let code = if code == Some(410) { StatusCode::GONE } else { StatusCode::INTERNAL_SERVER_ERROR };
        return Err(Error::from_status(code, json.as_bytes()));
    }
    let object = decode::object(kind, json).map_err(Error::no_answer)?;
    let version = object.meta().version;
    let event = match event.r#type {
        EventType::Deleted => WatchEvent::Deleted(object.meta().clone()),
        EventType::Bookmark => WatchEvent::Bookmark(version),
        _ => WatchEvent::Changed(object),
    };
    Ok((version, event))
}
