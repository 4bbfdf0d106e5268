//! The `kube::Client` of every program: kube's requests and types, over our service.

mod reply;
mod target;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode, header};
use kube::client::Body;
use tokio::time::{Instant, sleep, timeout_at};
use tower::BoxError;

use self::reply::TimedBody;
use self::target::{Target, Verb};
use crate::config::Config;
use crate::error::{ApiError, Doubt};
use crate::guard::LeaseGuard;
use crate::observer::Observer;
use crate::rate_limit::RateLimiter;
use crate::transport;

/// The API server is told to give up on a write after this long, so none lands later. It is the most that the server
/// allows: each admission webhook may take 30 s.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(34);
/// How long after its `timeoutSeconds` a watch counts as dead.
const WATCH_GRACE: Duration = Duration::from_secs(4);
/// How often one request is sent while the server asks for another try.
const TRIES: u32 = 10;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Options {
    pub timeouts: Timeouts,
    /// Watches do not count.
    pub rate_limiter: Option<Arc<RateLimiter>>,
    /// A write is sent only while it holds.
    pub guard: LeaseGuard,
    /// For how long a write is sent again after a 429. What licensed it grows stale meanwhile.
    pub write_patience: Duration,
    pub observer: Arc<dyn Observer>,
}

/// Each is for a whole reply. A followed log or an exec has `get` to begin, and no end.
#[derive(Clone, Copy)]
pub struct Timeouts {
    pub get: Duration,
    pub list: Duration,
    pub write: Duration,
}

/// As an extension of a request, it stands in for the client's timeout.
#[derive(Clone, Copy)]
pub struct Timeout(pub Duration);

impl Default for Options {
    fn default() -> Options {
        Options {
            timeouts: Timeouts { get: Duration::from_secs(10), list: Duration::from_secs(60), write: WRITE_TIMEOUT },
            rate_limiter: None,
            guard: LeaseGuard::default(),
            write_patience: Duration::MAX,
            observer: Arc::new(()),
        }
    }
}

impl Timeouts {
    pub fn all(timeout: Duration) -> Timeouts {
        Timeouts { get: timeout, list: timeout, write: timeout }
    }
}

/// The clients of one `Config` share its connections. A client works for as long as the runtime that made it.
pub fn client(config: &Config, options: Options) -> kube::Client {
    let service = Arc::new(Service { config: config.clone(), options });
    kube::Client::new(tower::service_fn(move |request| service.clone().call(request)), &config.default_namespace)
}

/// Whether the server has finished starting. Until it has read its roles, it forbids everything.
pub async fn is_ready(client: &kube::Client) -> bool {
    let mut request = Request::new(Vec::new());
    *request.uri_mut() = http::Uri::from_static("/readyz");
    client.request_text(request).await.is_ok()
}

struct Service {
    config: Config,
    options: Options,
}

impl Service {
    async fn call(self: Arc<Self>, request: Request<Body>) -> Result<Response<TimedBody>, BoxError> {
        let (head, body) = request.into_parts();
        let mut request = Request::from_parts(head, body.collect_bytes().await?);
        let target = Target::of(&request);
        let timeout = self.timeout(&request, target.verb);
        if !matches!(target.verb, Verb::Watch(_) | Verb::Stream | Verb::Connect) {
            // The server gives up when we do, which bounds how late a write can land.
            let separator = if request.uri().query().is_some() { '&' } else { '?' };
            *request.uri_mut() = format!("{}{separator}timeout={}ms", request.uri(), timeout.as_millis()).parse()?;
        }
        let patience = if target.verb.is_write() { self.options.write_patience } else { Duration::MAX };
        let (began, mut tries) = (Instant::now(), 1);
        loop {
            let response = self.send(&request, &target, timeout).await?;
            if response.status().is_success() || response.status() == StatusCode::SWITCHING_PROTOCOLS {
                return Ok(response);
            }
            let pause = retry_after(&response, target.verb).filter(|_| tries < TRIES && began.elapsed() < patience);
            let refusal = kube::Error::Api(reply::status(response).await?);
            let Some(pause) = pause else { return Err(refusal.into()) };
            sleep(pause).await;
            if began.elapsed() > patience {
                return Err(refusal.into());
            }
            tries += 1;
        }
    }

    fn timeout(&self, request: &Request<Bytes>, verb: Verb) -> Duration {
        let Timeouts { get, list, write } = self.options.timeouts;
        match (request.extensions().get(), verb) {
            (Some(Timeout(timeout)), _) => *timeout,
            (_, Verb::Get | Verb::Stream | Verb::Connect) => get,
            (_, Verb::List) => list,
            (_, Verb::Watch(length)) => length + WATCH_GRACE,
            (_, Verb::Create | Verb::Update | Verb::Patch | Verb::Delete) => write,
        }
    }

    /// One try.
    async fn send(
        &self,
        request: &Request<Bytes>,
        target: &Target,
        timeout: Duration,
    ) -> Result<Response<TimedBody>, ApiError> {
        let (Options { rate_limiter, guard, observer, .. }, verb) = (&self.options, target.verb);
        if let Some(rate_limiter) = rate_limiter.as_ref().filter(|_| !matches!(verb, Verb::Watch(_))) {
            rate_limiter.acquire().await;
        }
        let deadline = Instant::now() + timeout;
        let response = timeout_at(deadline, transport::send(&self.config, request, verb.is_write().then_some(guard)));
        let response = match response.await {
            Ok(Err(error)) if error.is::<ApiError>() => return Err(ApiError::NotLeader),
            Ok(response) => response.map_err(ApiError::no_answer),
            Err(_) => Err(ApiError::InDoubt(Doubt::TimedOut)),
        };
        observer.count_request(verb.name(), &target.resource, response.as_ref().ok().map(Response::status));
        let response = response?;
        reply::report(response.headers(), &self.config.warnings, &**observer);
        let is_endless = verb == Verb::Stream && response.status().is_success();
        Ok(response.map(|body| TimedBody::new(body, (!is_endless).then_some(deadline))))
    }
}

/// The pause before another try, if the server asks for one and the request can safely have it. A write that got a 5xx
/// may have taken effect. Whoever watches has pauses of their own.
fn retry_after<B>(response: &Response<B>, verb: Verb) -> Option<Duration> {
    let seconds = response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let seconds = match (response.status(), verb) {
        (_, Verb::Watch(_)) => None,
        (StatusCode::TOO_MANY_REQUESTS, _) => seconds.or(Some(1)),
        (code, _) => seconds.filter(|_| code.is_server_error() && !verb.is_write()),
    };
    seconds.map(|seconds| Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER))
}
