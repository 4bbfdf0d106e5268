//! One gRPC connection over a Unix socket.
//!
//! tonic's channel would reconnect unseen, perhaps to another driver, and does not tell its own errors from the driver's.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use http::uri::PathAndQuery;
use http::{HeaderMap, Uri};
use http_body_util::BodyExt;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::UnixStream;
use tokio::time::{Instant, timeout};
use tonic::Code;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic_prost::ProstCodec;
use tower::util::BoxService;

use crate::metrics::Metrics;
use snapshot_core::api::Text;

/// The authority that Go's client sends on a Unix socket.
const ORIGIN: &str = "http://localhost";

/// In bytes, as in Go's client. An error's code and text arrive as headers, and one over the limit is lost whole.
const HEADERS_LIMIT: u32 = 16 << 20;

type Channel = BoxService<http::Request<Body>, http::Response<Body>, hyper::Error>;

/// Ends when the connection does.
pub type Closed = tokio::task::JoinHandle<hyper::Result<()>>;

#[derive(Clone)]
pub struct Connection {
    sender: SendRequest<Body>,
    timeout: Duration,
    driver: Text,
    metrics: Arc<Metrics>,
}

#[derive(Debug, thiserror::Error)]
pub struct RpcError {
    pub code: Code,
    pub message: String,
    /// An error `grpc-status` arrived.
    pub is_from_driver: bool,
}

impl Connection {
    pub async fn open(socket: &Path, timeout: Duration, metrics: Arc<Metrics>) -> anyhow::Result<(Connection, Closed)> {
        let stream = UnixStream::connect(socket).await.context("cannot connect")?;
        let mut http2 = http2::Builder::new(TokioExecutor::new());
        let (sender, connection) = http2.max_header_list_size(HEADERS_LIMIT).handshake(TokioIo::new(stream)).await?;
        Ok((Connection { sender, timeout, driver: "unknown-driver".into(), metrics }, tokio::spawn(connection)))
    }

    pub fn named(self, driver: Text) -> Connection {
        Connection { driver, ..self }
    }

    pub async fn call<R: csi::Request>(&self, request: R) -> Result<R::Response, RpcError> {
        let (began, error_arrived) = (Instant::now(), Arc::new(AtomicBool::new(false)));
        let mut request = tonic::Request::new(request);
        // gRPC's header has eight digits, which are three years in seconds.
        request.set_timeout(self.timeout.min(Duration::from_secs(99_999_999)));
        let mut grpc = Grpc::with_origin(self.channel(error_arrived.clone()), Uri::from_static(ORIGIN));
        let reply = grpc.unary(request, PathAndQuery::from_static(R::METHOD), ProstCodec::default());
        let result = timeout(self.timeout, reply).await;
        let local = |code, message: &str| RpcError { code, message: message.into(), is_from_driver: false };
        let result = match result {
            Ok(Ok(reply)) => Ok(reply.into_inner()),
            // At the deadline a driver's error may be no more than its own giving up, with the work still running.
            Ok(Err(status)) if began.elapsed() < self.timeout => Err(match error_arrived.load(Ordering::Relaxed) {
                true => RpcError { code: status.code(), message: status.message().into(), is_from_driver: true },
                false => local(Code::Unavailable, &format!("no answer from the driver: {}", status.message())),
            }),
            _ => Err(local(Code::DeadlineExceeded, "context deadline exceeded")),
        };
        let code = result.as_ref().map_or_else(|error| error.code, |_| Code::Ok);
        self.metrics.time_call(&self.driver, R::METHOD, &go_name(code), began.elapsed());
        result
    }

    /// The connection for one call, which notes whether the driver sent an error status. It is always ready.
    fn channel(&self, error_arrived: Arc<AtomicBool>) -> Channel {
        let mut sender = self.sender.clone();
        let note = move |headers: &HeaderMap| {
            if headers.get("grpc-status").is_some_and(|status| status != "0") {
                error_arrived.store(true, Ordering::Relaxed);
            }
        };
        BoxService::new(tower::service_fn(move |request| {
            let (response, note) = (sender.send_request(request), note.clone());
            async move {
                let response = response.await?;
                note(response.headers());
                Ok(response.map(|body| {
                    Body::new(body.map_frame(move |frame| {
                        frame.trailers_ref().into_iter().for_each(&note);
                        frame
                    }))
                }))
            }
        }))
    }
}

/// As Go prints it: other tools match on that.
impl fmt::Display for RpcError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rpc error: code = {} desc = {}", go_name(self.code), self.message)
    }
}

fn go_name(code: Code) -> String {
    match code {
        Code::Ok => "OK".into(),
        Code::Cancelled => "Canceled".into(),
        code => format!("{code:?}"),
    }
}
