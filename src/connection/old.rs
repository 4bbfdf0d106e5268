//! Requests to the API server: each has a deadline, and an error that says whether it may have taken effect.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use http::{Method, Response, StatusCode, header};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::Value;
use tokio::io::AsyncBufRead;
use tokio::time::{Instant, timeout_at};
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::WRITE_TIMEOUT;
use crate::config::Config;
use crate::guard::LeaseGuard;
use crate::observer::Observer;
use crate::rate_limit::{RateLimit, RateLimiter};
use crate::transport::{self, Body};

const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// What [`Error::NoAnswer`] says at a request's deadline.
pub const TIMED_OUT: &str = "the request timed out";
/// In characters, of a message from the server.
const MESSAGE_LIMIT: usize = 1024;
/// How often one request is sent again after "429 Too Many Requests", before the caller hears of it.
const THROTTLED_TRIES: u32 = 10;
/// A leader's write is not sent again after this long. What it rests on has gone stale, so it must be planned anew.
const THROTTLED_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Client {
    config: Config,
    rate_limiter: Arc<RateLimiter>,
    /// Whether the caller has spent a token for the next request.
    is_paid: Option<Arc<AtomicBool>>,
    observer: Arc<dyn Observer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
}

pub struct Request {
    verb: Verb,
    resource: &'static str,
    uri: String,
    body: Bytes,
    timeout: Duration,
    guard: Option<LeaseGuard>,
    /// How often it is sent while the answer is "429 Too Many Requests".
    tries: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{message}")]
    Status { code: StatusCode, message: String, names_object: bool },
    #[error("no usable answer from the API server: {0}")]
    NoAnswer(String),
    #[error("not sent, as the lease was not renewed in time")]
    NotLeader,
}

impl Error {
    pub fn has_code(&self, wanted: StatusCode) -> bool {
        matches!(self, Error::Status { code, .. } if *code == wanted)
    }

    /// A 404 that names no object is about its kind, or is a proxy's, and does not show that anything was deleted.
    pub fn is_object_missing(&self) -> bool {
        matches!(self, Error::Status { code: StatusCode::NOT_FOUND, names_object: true, .. })
    }

    pub fn is_in_doubt(&self) -> bool {
        match self {
            Error::Status { code, .. } => code.is_server_error() || *code == StatusCode::REQUEST_TIMEOUT,
            Error::NoAnswer(_) => true,
            Error::NotLeader => false,
        }
    }

    pub fn no_answer(cause: impl Into<anyhow::Error>) -> Error {
        Error::NoAnswer(format!("{:#}", cause.into()))
    }

    pub fn from_status(code: StatusCode, body: &[u8]) -> Error {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Status {
            message: String,
            details: Value,
        }
        let Status { message, details } = serde_json::from_slice(body).unwrap_or_default();
        let message = if message.is_empty() { code.to_string() } else { message.chars().take(MESSAGE_LIMIT).collect() };
        Error::Status { code, message, names_object: details["name"].is_string() }
    }
}

impl Verb {
    fn parts(self) -> (&'static str, Method) {
        match self {
            Verb::Get => ("get", Method::GET),
            Verb::List => ("list", Method::GET),
            Verb::Watch => ("watch", Method::GET),
            Verb::Create => ("create", Method::POST),
            Verb::Update => ("update", Method::PUT),
            Verb::Patch => ("patch", Method::PATCH),
            Verb::Delete => ("delete", Method::DELETE),
        }
    }
}

impl Request {
    pub fn new(verb: Verb, resource: &'static str, path: impl Into<String>) -> Request {
        let timeout = if matches!(verb, Verb::Get | Verb::List | Verb::Watch) { READ_TIMEOUT } else { WRITE_TIMEOUT };
        Request { verb, resource, uri: path.into(), body: Bytes::new(), timeout, guard: None, tries: THROTTLED_TRIES }
    }

    pub fn query(mut self, name: &str, value: &str) -> Request {
        let separator = if self.uri.contains('?') { '&' } else { '?' };
        let value: String = form_urlencoded::byte_serialize(value.as_bytes()).collect();
        self.uri = format!("{}{separator}{name}={value}", self.uri);
        self
    }

    pub fn body(self, body: &Value) -> Request {
        Request { body: body.to_string().into(), ..self }
    }

    pub fn timeout(self, timeout: Duration) -> Request {
        Request { timeout, ..self }
    }

    /// Sends the request only while the guard holds.
    pub fn under(self, guard: &LeaseGuard) -> Request {
        Request { guard: Some(guard.clone()), ..self }
    }

    /// For a write that a read has just licensed: after a pause that the server asks for, that read would be old.
    pub fn once(self) -> Request {
        Request { tries: 1, ..self }
    }

    fn to_http(&self) -> Result<http::Request<Bytes>, http::Error> {
        let content_type = if self.verb == Verb::Patch { "application/merge-patch+json" } else { "application/json" };
        http::Request::builder()
            .method(self.verb.parts().1)
            .uri(&self.uri)
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, content_type)
            .body(self.body.clone())
    }
}

impl Client {
    /// Each client has connections and a rate limit of its own.
    pub fn new(config: &Config, rate_limit: Option<&RateLimit>, observer: Arc<dyn Observer>) -> anyhow::Result<Client> {
        Ok(Client {
            config: config.clone(),
            rate_limiter: Arc::new(RateLimiter::new(rate_limit)),
            is_paid: None,
            observer,
        })
    }

    /// The same client, under a rate limit that the caller can see too.
    pub fn limited_by(self, rate_limiter: Arc<RateLimiter>) -> Client {
        Client { rate_limiter, ..self }
    }

    /// The same client, for a caller that has spent the token for its first request.
    pub fn prepaid(&self) -> Client {
        Client { is_paid: Some(Arc::new(true.into())), ..self.clone() }
    }

    pub async fn send(&self, request: Request) -> Result<Bytes, Error> {
        // The server gives up when we do, which bounds how late a write can land.
        let timeout = format!("{}ms", request.timeout.as_millis());
        let (body, deadline) = self.open(&request.query("timeout", &timeout)).await?;
        whole(body, deadline).await
    }

    /// Hands the body to `parse` as it arrives, on another thread, so that a large one is never in memory at once.
    pub async fn read<T: Send + 'static>(
        &self,
        request: Request,
        parse: impl FnOnce(&mut dyn io::Read) -> serde_json::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let timeout = format!("{}ms", request.timeout.as_millis());
        let (body, deadline) = self.open(&request.query("timeout", &timeout)).await?;
        // The thread must end with this future, or it would keep the process from exiting.
        let (_alive, dropped) = tokio::sync::oneshot::channel::<()>();
        let chunks = body.into_data_stream().map_err(io::Error::other).take_until(dropped);
        let mut reader = SyncIoBridge::new(StreamReader::new(chunks));
        within(deadline, tokio::task::spawn_blocking(move || parse(&mut reader))).await?.map_err(Error::no_answer)
    }

    /// The body as it arrives, for as long as the server goes on. The time limit is for its beginning.
    pub async fn stream(&self, request: Request) -> Result<impl AsyncBufRead + Unpin + use<>, Error> {
        let (body, _) = self.open(&request).await?;
        Ok(StreamReader::new(body.into_data_stream().map_err(io::Error::other)))
    }

    /// The whole response, whatever its status. The server is not told of the time limit.
    pub async fn exchange(&self, request: Request) -> Result<Response<Bytes>, Error> {
        let (response, deadline) = self.respond(&request).await?;
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, whole(body, deadline).await?))
    }

    /// Whether the server has finished starting. Until it has read its roles, it forbids everything.
    pub async fn is_ready(&self) -> bool {
        self.send(Request::new(Verb::Get, "readyz", "/readyz")).await.is_ok()
    }

    /// The body of a successful response, and the deadline for reading it.
    pub(crate) async fn open(&self, request: &Request) -> Result<(Body, Instant), Error> {
        let (response, deadline) = self.respond(request).await?;
        let (code, body) = (response.status(), response.into_body());
        if code.is_success() {
            Ok((body, deadline))
        } else {
            Err(Error::from_status(code, &whole(body, deadline).await?))
        }
    }

    async fn respond(&self, request: &Request) -> Result<(Response<Body>, Instant), Error> {
        let (mut tries, began) = (0, Instant::now());
        loop {
            let is_paid = self.is_paid.as_ref().is_some_and(|is_paid| is_paid.swap(false, Ordering::Relaxed));
            if request.verb != Verb::Watch && !is_paid {
                self.rate_limiter.acquire().await;
            }
            let (deadline, http) = (Instant::now() + request.timeout, request.to_http().map_err(Error::no_answer)?);
            let response = match within(deadline, transport::send(&self.config, &http, request.guard.as_ref())).await {
                Err(Error::NotLeader) => return Err(Error::NotLeader),
                response => response,
            };
            let code = response.as_ref().ok().map(Response::status);
            self.observer.count_request(request.verb.parts().0, request.resource, code);
            let response = response?;
            tries += 1;
            if code != Some(StatusCode::TOO_MANY_REQUESTS) || tries == request.tries || request.verb == Verb::Watch {
                return Ok((response, deadline));
            }
            let seconds = response.headers().get(header::RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
            tokio::time::sleep(Duration::from_secs(seconds.unwrap_or(1).min(60))).await;
            if request.guard.is_some() && began.elapsed() > THROTTLED_PATIENCE {
                return Err(Error::from_status(StatusCode::TOO_MANY_REQUESTS, &[]));
            }
        }
    }
}

async fn whole(body: Body, deadline: Instant) -> Result<Bytes, Error> {
    Ok(within(deadline, body.collect()).await?.to_bytes())
}

pub(crate) async fn within<T, E: Into<anyhow::Error>>(
    deadline: Instant,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Error> {
    let result = timeout_at(deadline, work).await.map_err(|_| Error::NoAnswer(TIMED_OUT.into()))?;
    result
        .map_err(Into::into)
        .map_err(|error| if error.is::<crate::ApiError>() { Error::NotLeader } else { Error::no_answer(error) })
}
