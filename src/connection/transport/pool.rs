//! The open connections to the server, and which one a request gets.
//!
//! hyper's pool keeps a single HTTP/2 connection. Under a server that allows few streams on each, watches would take
//! them all and every other request would wait. Like client-go, this one opens another.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Request, Response, Uri, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::time::{Instant, sleep, timeout};

use super::dial::{Protocol, Stream, dial};
use crate::config::{Config, Credential};

/// An HTTP/2 connection that is silent for this long gets a ping, and is dropped if that takes as long again.
/// HTTP/1.1 has no ping, so there a connection that was idle for this long is not used again.
const SILENCE: Duration = Duration::from_secs(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a request waits to share a connection that another is opening, before it opens its own.
const SHARED_DIAL: Duration = Duration::from_secs(1);
/// How much of a reply the server may send ahead of our reading. At hyper's 2 MiB, each long list holds that much memory.
const STREAM_WINDOW: u32 = 256 << 10;

pub type Body = UnsyncBoxBody<Bytes, hyper::Error>;
type Http2Task = http2::Connection<TokioIo<Box<dyn Stream>>, Full<Bytes>, TokioExecutor>;

#[derive(Default)]
pub struct Pool {
    /// Each other reference to one of them is a request that uses it.
    connections: Mutex<Vec<Arc<Connection>>>,
    dialing: tokio::sync::Mutex<()>,
}

struct Connection {
    sender: Sender,
    /// The server knows the connection by the certificate that it was opened with.
    credential: Arc<Credential>,
    last_used: Mutex<Instant>,
}

enum Sender {
    Http1(Mutex<http1::SendRequest<Full<Bytes>>>),
    /// Only the task knows the server's limit on streams. It is None once it has ended.
    Http2(http2::SendRequest<Full<Bytes>>, Arc<Mutex<Option<Http2Task>>>),
}

/// The room for one request on a connection.
pub struct Slot {
    connection: Arc<Connection>,
    pub is_reused: bool,
}

impl Pool {
    pub async fn slot(&self, config: &Config, credential: &Arc<Credential>) -> Result<Slot> {
        if let Some(slot) = self.free_slot(credential) {
            return Ok(slot);
        }
        let _turn = timeout(SHARED_DIAL, self.dialing.lock()).await;
        if let Some(slot) = self.free_slot(credential) {
            return Ok(slot);
        }
        let connection = Connection::open(config, credential, Protocol::Http2).await?;
        lock(&self.connections).push(connection.clone());
        Ok(Slot { connection, is_reused: false })
    }

    fn free_slot(&self, credential: &Credential) -> Option<Slot> {
        let requests = |connection: &Arc<Connection>| Arc::strong_count(connection) - 1;
        let mut connections = lock(&self.connections);
        connections.retain(|connection| {
            let is_alive = match &connection.sender {
                Sender::Http1(_) if requests(connection) > 0 => true,
                Sender::Http1(sender) => !lock(sender).is_closed() && lock(&connection.last_used).elapsed() < SILENCE,
                Sender::Http2(sender, _) => !sender.is_closed(),
            };
            is_alive && connection.credential.has_same_certificate(credential)
        });
        let free = connections.iter().find(|connection| requests(connection) < connection.sender.capacity())?;
        Some(Slot { connection: free.clone(), is_reused: true })
    }
}

impl Connection {
    async fn open(config: &Config, credential: &Arc<Credential>, newest: Protocol) -> Result<Arc<Connection>> {
        let sender =
            timeout(CONNECT_TIMEOUT, Sender::open(config, credential, newest)).await.context("cannot connect")??;
        Ok(Arc::new(Connection { sender, credential: credential.clone(), last_used: Instant::now().into() }))
    }
}

impl Sender {
    async fn open(config: &Config, credential: &Credential, newest: Protocol) -> Result<Sender> {
        let (stream, protocol) = dial(config, credential, newest).await?;
        if let Protocol::Http1 = protocol {
            let (sender, task) = http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(task.with_upgrades());
            return Ok(Sender::Http1(Mutex::new(sender)));
        }
        let mut http2 = http2::Builder::new(TokioExecutor::new());
        http2.timer(TokioTimer::new()).initial_max_send_streams(0).initial_stream_window_size(STREAM_WINDOW);
        http2.keep_alive_interval(SILENCE).keep_alive_timeout(SILENCE).keep_alive_while_idle(true);
        let (requests, task) = http2.handshake(TokioIo::new(stream)).await?;
        let task = Arc::new(Mutex::new(Some(task)));
        let sender = Sender::Http2(requests, task.clone());
        let running = tokio::spawn(std::future::poll_fn(move |context| {
            let mut task = lock(&task);
            task.take_if(|task| Pin::new(task).poll(context).is_ready());
            if task.is_some() { Poll::Pending } else { Poll::Ready(()) }
        }));
        // The server's first frame has its limit, and hyper has no way to wait for that.
        while sender.capacity() == 0 {
            ensure!(
                !running.is_finished(),
                "it closed the connection at once, as it does on a client certificate that it refuses"
            );
            sleep(Duration::from_millis(1)).await;
        }
        Ok(sender)
    }

    /// How many requests it can carry at once.
    fn capacity(&self) -> usize {
        match self {
            Sender::Http1(sender) => lock(sender).is_ready().into(),
            Sender::Http2(_, task) => lock(task).as_ref().map_or(0, Http2Task::current_max_send_streams),
        }
    }
}

impl Slot {
    /// On a connection of its own, as only HTTP/1.1 can be upgraded, and is then used up.
    pub async fn for_upgrade(config: &Config, credential: &Arc<Credential>) -> Result<Slot> {
        Ok(Slot { connection: Connection::open(config, credential, Protocol::Http1).await?, is_reused: false })
    }

    /// The slot stays taken until the response's body is dropped.
    pub async fn send(self, mut request: Request<Full<Bytes>>) -> hyper::Result<Response<Body>> {
        let response = match &self.connection.sender {
            Sender::Http1(sender) => {
                let url = std::mem::take(request.uri_mut()).into_parts();
                let host = url.authority.and_then(|authority| authority.as_str().parse().ok());
                request.headers_mut().extend(host.map(|host| (header::HOST, host)));
                *request.uri_mut() = url.path_and_query.map(Uri::from).unwrap_or_default();
                let response = lock(sender).send_request(request);
                response.await?
            }
            Sender::Http2(sender, _) => sender.clone().send_request(request).await?,
        };
        let note_use = move |frame| {
            *lock(&self.connection.last_used) = Instant::now();
            frame
        };
        Ok(response.map(|body| body.map_frame(note_use).boxed_unsync()))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
