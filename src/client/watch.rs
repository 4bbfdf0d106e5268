//! Lists and watches, as records.
//!
//! kube's watcher does not tell the version of a list, which the cache needs to weigh it against newer replies.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::{Bytes, BytesMut};
use http::StatusCode;
use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{Client, Error, Request, Verb, within};
use crate::api::{GroupVersion, Kind, Meta, Object, Reference, Scope, Version, decode};
use crate::cache::News;

/// Each page costs the API server a walk over all that is left, so a longer list gets longer pages, not more of them.
const PAGES: usize = 20;
const PAGE_SIZES: RangeInclusive<usize> = 500..=10_000;
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
/// Watches are short, so that one that has gone silent on a living connection is soon replaced.
const WATCH_SECONDS: Range<u64> = 30..40;
const WATCH_GRACE: Duration = Duration::from_secs(5);

/// What to list or watch.
#[derive(Clone)]
pub struct Source {
    pub scope: Scope,
    pub groups: GroupVersion,
    pub label_selector: Option<String>,
}

/// How old a list may be.
#[derive(Clone, Copy)]
pub enum Freshness {
    Live,
    /// As old as the API server's cache, which a watch is too. That spares the server decoding every object.
    Cached,
}

/// The events of one watch request.
pub struct Events {
    body: Body,
    deadline: Instant,
    buffer: BytesMut,
}

#[derive(Deserialize)]
pub struct Event {
    #[serde(rename = "type")]
    pub change: Change,
    pub object: Box<RawValue>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Change {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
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
    pub fn new(scope: Scope, groups: GroupVersion) -> Source {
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

impl Client {
    /// Whether the kind can be listed, at the least cost.
    pub async fn probe(&self, source: &Source) -> Result<(), Error> {
        self.send(source.request(Verb::List).query("limit", "1")).await.map(drop)
    }

    /// Hands over each page as it comes, and returns the version of the list.
    pub async fn list<Done: Future>(
        &self,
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
            let (position, objects) = page(source.scope.kind, self.send(request).await?)?;
            taken += objects.len();
            take(objects).await;
            if position.r#continue.is_empty() {
                return position.resource_version.parse().map_err(Error::no_answer);
            }
            let count = taken.saturating_add(position.remaining_item_count);
            request = page_of(count).query("continue", &position.r#continue);
        }
    }

    pub async fn watch(&self, request: Request) -> Result<Events, Error> {
        let seconds = fastrand::u64(WATCH_SECONDS);
        let request = request.query("watch", "true").query("timeoutSeconds", &seconds.to_string());
        let (body, deadline) = self.open(&request.timeout(Duration::from_secs(seconds) + WATCH_GRACE)).await?;
        Ok(Events { body, deadline, buffer: BytesMut::new() })
    }

    /// A removed object as it last was, by a replay of its changes since the reference was made. None if the
    /// server no longer has those.
    pub async fn recall(
        &self,
        Reference { id, uid, version }: &Reference,
        groups: GroupVersion,
    ) -> Result<Option<Meta>, Error> {
        let (Some(version), Some(_)) = (version, id.path(groups)) else { return Ok(None) };
        let request = Source::new(id.neighbours(id.kind), groups).request(Verb::Watch);
        let request = request.query("fieldSelector", &format!("metadata.name={}", id.name));
        let replay = async {
            let mut events = self.watch(request.query("resourceVersion", &version.to_string())).await?;
            while let Some(event) = events.next().await? {
                if let (_, News::Deleted(last)) = news(id.kind, &event)? {
                    return Ok(Some(last).filter(|last| Some(&last.uid) == uid.as_ref()));
                }
            }
            Err(Error::NoAnswer("the watch ended early".into()))
        };
        match tokio::time::timeout(WATCH_GRACE, replay).await.map_err(Error::no_answer).flatten() {
            Err(error) if error.has_code(StatusCode::GONE) => Ok(None),
            result => result,
        }
    }

    /// Lists and watches for ever, through every error.
    pub async fn follow<Done: Future>(&self, source: &Source, mut tell: impl FnMut(News) -> Done) -> ! {
        let pauses =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_max_delay(Duration::from_secs(3));
        let pauses = pauses.with_jitter().without_max_times();
        let (mut backoff, mut position) = (pauses.build(), None);
        // Only the first try: a later list must not take us back behind what we have seen.
        let mut freshness = Freshness::Cached;
        loop {
            let began = Instant::now();
            let result = self.list_and_watch(source, freshness, &mut position, &mut tell).await;
            freshness = Freshness::Live;
            if began.elapsed() > WATCH_GRACE {
                backoff = pauses.build();
            }
            match result {
                Ok(()) if began.elapsed() > WATCH_GRACE => continue,
                Ok(()) => {}
                Err(error) if error.has_code(StatusCode::GONE) => position = None,
                Err(error) => tracing::warn!(%error, "cannot watch {}; trying again", source.scope.kind.resource()),
            }
            tokio::time::sleep(backoff.next().unwrap_or_default()).await;
        }
    }

    async fn list_and_watch<Done: Future>(
        &self,
        source: &Source,
        freshness: Freshness,
        position: &mut Option<Version>,
        tell: &mut impl FnMut(News) -> Done,
    ) -> Result<(), Error> {
        let from = match *position {
            Some(version) => version,
            None => {
                let mut present = BTreeSet::new();
                let take = |objects: Vec<Object>| {
                    present.extend(objects.iter().map(|object| object.meta().id.clone()));
                    tell(News::Page(objects))
                };
                let version = self.list(source, freshness, take).await?;
                tell(News::Listed(version, present)).await;
                *position.insert(version)
            }
        };
        let request = source
            .request(Verb::Watch)
            .query("resourceVersion", &from.to_string())
            .query("allowWatchBookmarks", "true");
        let mut events = self.watch(request).await?;
        while let Some(event) = events.next().await? {
            // After an event that we could not take in, only a new list puts the cache right.
            let (version, news) = news(source.scope.kind, &event).inspect_err(|_| *position = None)?;
            *position = Some(version);
            tell(news).await;
        }
        Ok(())
    }
}

impl Events {
    /// None when the server ends the watch. Dropping this future loses nothing.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            if let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') {
                return serde_json::from_slice(&self.buffer.split_to(end + 1)).map_err(Error::no_answer);
            }
            let Some(frame) = within(self.deadline, async { self.body.frame().await.transpose() }).await? else {
                return Ok(None);
            };
            self.buffer.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    }
}

fn page(kind: Kind, body: Bytes) -> Result<(Position, Vec<Object>), Error> {
    let Page { metadata, items } = serde_json::from_slice(&body).map_err(Error::no_answer)?;
    let objects = items.into_iter().flatten().map(|item| decode::object(kind, item.get()));
    Ok((metadata, objects.collect::<Result<_, _>>().map_err(Error::no_answer)?))
}

fn news(kind: Kind, event: &Event) -> Result<(Version, News), Error> {
    let json = event.object.get();
    if event.change == Change::Error {
        let code = serde_json::from_str::<serde_json::Value>(json).ok().and_then(|status| status["code"].as_u64());
        let code = if code == Some(410) { StatusCode::GONE } else { StatusCode::INTERNAL_SERVER_ERROR };
        return Err(Error::from_status(code, json.as_bytes()));
    }
    let object = decode::object(kind, json).map_err(Error::no_answer)?;
    let version = object.meta().version;
    let news = match event.change {
        Change::Deleted => News::Deleted(object.meta().clone()),
        Change::Bookmark => News::Bookmark(version),
        _ => News::Changed(object),
    };
    Ok((version, news))
}
