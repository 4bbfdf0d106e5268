//! What we take from a reply before kube sees it.

use std::collections::HashSet;
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{HeaderMap, Response, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame};
use jiff::fmt::rfc2822::DateTimeParser;
use kube::core::Status;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::error::{ApiError, Doubt};
use crate::observer::Observer;
use crate::transport;

/// In characters, of a refusal that is not the API server's own.
const FOREIGN_TEXT_LIMIT: usize = 256;
/// How many warnings are remembered, so as not to repeat them.
const WARNINGS: usize = 256;

/// A body that fails at its deadline.
pub struct TimedBody {
    body: transport::Body,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl TimedBody {
    pub fn new(body: transport::Body, deadline: Option<Instant>) -> TimedBody {
        TimedBody { body, deadline: deadline.map(|deadline| Box::pin(sleep_until(deadline))) }
    }
}

impl Body for TimedBody {
    type Data = Bytes;
    type Error = ApiError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, ApiError>>> {
        if self.deadline.as_mut().is_some_and(|deadline| deadline.as_mut().poll(context).is_ready()) {
            return Poll::Ready(Some(Err(ApiError::InDoubt(Doubt::TimedOut))));
        }
        // Without its causes: if kube finds an early end among them, it ends a watch as if the server had.
        Pin::new(&mut self.body).poll_frame(context).map_err(|cut| ApiError::InDoubt(Doubt::NoAnswer(cut.to_string())))
    }
}

/// kube would take a redirect for a success, and the code from the body, where a proxy's JSON has none.
pub async fn status(response: Response<TimedBody>) -> Result<Box<Status>, ApiError> {
    let (code, body) = (response.status(), response.into_body().collect().await?.to_bytes());
    let mut status: Status = serde_json::from_slice(&body).unwrap_or_default();
    if status.message.is_empty() {
        // A proxy explains itself in text. JSON that is no status could be any object.
        let text = String::from_utf8_lossy(&body);
        let text = String::from_iter(text.trim().chars().take_while(|c| *c != '{').take(FOREIGN_TEXT_LIMIT));
        status.message = if text.is_empty() { code.to_string() } else { format!("{code}: {text}") };
    }
    Ok(status.with_code(code.as_u16()).boxed())
}

/// Tells the observer the server's time, and each of its warnings that is not among those `seen`.
pub fn report(headers: &HeaderMap, seen: &Mutex<HashSet<String>>, observer: &dyn Observer) {
    if let Some(date) = headers.get(header::DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date).ok()) {
        observer.set_server_time(date);
    }
    for text in headers.get_all(header::WARNING).iter().flat_map(|value| warnings(value.as_bytes())) {
        let mut seen = seen.lock().unwrap_or_else(PoisonError::into_inner);
        if seen.len() == WARNINGS {
            seen.clear();
        }
        if seen.insert(text.clone()) {
            observer.warn(&text);
        }
    }
}

/// The texts in `299 - "one", 299 - "two"`. Other codes are about caches, and kubectl ignores them too.
fn warnings(header: &[u8]) -> Vec<String> {
    let (header, mut texts) = (String::from_utf8_lossy(header), Vec::new());
    let mut rest = header.chars();
    while let Some((before, after)) = rest.as_str().split_once('"') {
        let mut text = String::new();
        rest = after.chars();
        while let Some(next) = rest.next().filter(|next| *next != '"') {
            text.extend(if next == '\\' { rest.next() } else { Some(next) }.filter(|c| !c.is_control()));
        }
        if before.trim_start_matches([',', ' ']).starts_with("299 ") && !text.is_empty() {
            texts.push(text);
        }
    }
    texts
}
