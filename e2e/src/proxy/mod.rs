//! A loopback proxy in front of the API server, which spoils requests, replies and watches as a script says.

mod chaos;
mod relay;
mod request;
mod script;
mod tunnel;

use std::sync::{Arc, Mutex};

use anyhow::Result;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
pub use request::{Request, Verb};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use script::Script;
pub use script::{Fault, Rule};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
pub use tunnel::Tunnel;

use crate::api::{Api, Kind, crypto};
use crate::cluster::Cluster;

/// Dropping it closes its port and its connections.
pub struct Proxy {
    pub url: String,
    core: Arc<Core>,
    _server: JoinSet<()>,
}

#[derive(Default)]
pub struct Options {
    pub protocols: Protocols,
    /// HTTP/2's limit on the requests that one connection carries at once.
    pub max_streams: Option<u32>,
    /// A certificate and a key, as PEM, in place of the API server's own. They need not match.
    pub certificate: Option<String>,
}

#[derive(Clone, Copy, Default)]
pub enum Protocols {
    /// For a client that speaks it.
    #[default]
    Http2,
    Http1,
    /// Every fourth connection is HTTP/1.1.
    Mixed,
}

/// What a request can do to the connection that it came on.
#[derive(Default)]
struct Connection {
    go_away: Notify,
    silence: Notify,
}

struct Core {
    options: Options,
    /// As values of the Authorization header.
    revoked: Mutex<Vec<String>>,
    /// It has no token: each request keeps its caller's.
    upstream: Api,
    script: Script,
    requests: Mutex<Vec<Request>>,
    expiry: Notify,
    silence: Notify,
}

impl Proxy {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        Self::start_with(cluster, Options::default()).await
    }

    pub async fn start_with(cluster: &Cluster, options: Options) -> Result<Self> {
        let read = |name| std::fs::read_to_string(cluster.file(name));
        let pem = options.certificate.clone().unwrap_or(read("server.crt")? + &read("server.key")?);
        let key = crypto().key_provider.load_private_key(PrivateKeyDer::from_pem_slice(pem.as_bytes())?)?;
        let certified = CertifiedKey::new(vec![CertificateDer::from_pem_slice(pem.as_bytes())?], key);
        let tls = rustls::ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
        let tls = tls.with_no_client_auth().with_cert_resolver(Arc::new(SingleCertAndKey::from(certified)));

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("https://{}", listener.local_addr()?);
        let core = Arc::new(Core {
            upstream: Api::new(&cluster.url(), &cluster.file("ca.crt"), "")?,
            options,
            revoked: Mutex::default(),
            script: Script::default(),
            requests: Mutex::default(),
            expiry: Notify::new(),
            silence: Notify::new(),
        });
        let mut server = JoinSet::new();
        server.spawn(core.clone().accept(listener, tls));
        Ok(Self { url, core, _server: server })
    }

    /// Asks `choose` about each request and watch event, until [`Rule::end`]. The first rule to give a fault counts.
    pub fn rule(&self, choose: impl FnMut(&Request) -> Option<Fault> + Send + 'static) -> Rule {
        self.core.script.add(Box::new(choose))
    }

    /// Spoils the next such request about `kind`, or about its status.
    pub fn once(&self, verb: Verb, kind: Kind, fault: Fault) -> Rule {
        let mut fault = Some(fault);
        self.rule(move |request| fault.take_if(|_| request.is(verb, kind)))
    }

    /// Keeps every cache of `kind` stale: its watch events wait for the rule's end.
    pub fn hold_watches(&self, kind: Kind) -> Rule {
        self.rule(move |request| request.is(Verb::Event, kind).then_some(Fault::Hold))
    }

    /// Spoils a share of everything, at random.
    pub fn chaos(&self, seed: u64) -> Rule {
        let mut dice = fastrand::Rng::with_seed(seed);
        self.rule(move |request| chaos::fault(&mut dice, request))
    }

    /// Ends each running watch with 410 Gone. Events that were held are never sent.
    pub fn expire_watches(&self) {
        self.core.expiry.notify_waiters();
    }

    /// The present connections stay open and never carry another byte. New ones work.
    pub fn silence_connections(&self) {
        self.core.silence.notify_waiters();
    }

    /// Answers 401 to this token from now on. The API server itself would remember it as good for ten seconds.
    pub fn revoke(&self, token: &str) {
        self.core.revoked.lock().unwrap().push(format!("Bearer {token}"));
    }

    /// The requests so far, oldest first, spoilt or not.
    pub fn requests(&self) -> Vec<Request> {
        self.core.requests.lock().unwrap().clone()
    }
}

impl Core {
    async fn accept(self: Arc<Self>, listener: TcpListener, tls: rustls::ServerConfig) {
        let mut connections = JoinSet::new();
        for number in 1_u64.. {
            let Ok((stream, _)) = listener.accept().await else { return };
            let (core, mut tls, connection) = (self.clone(), tls.clone(), Arc::new(Connection::default()));
            tls.alpn_protocols = match (self.options.protocols, number % 4) {
                (Protocols::Http1, _) | (Protocols::Mixed, 0) => vec![b"http/1.1".into()],
                _ => vec![b"h2".into(), b"http/1.1".into()],
            };
            connections.spawn(async move {
                let mut serving = std::pin::pin!(core.clone().serve(stream, Arc::new(tls).into(), connection.clone()));
                tokio::select! {
                    _ = &mut serving => return,
                    () = core.silence.notified() => {}
                    () = connection.silence.notified() => {}
                }
                // A connection that is kept but not polled answers nothing, not even a ping.
                std::future::pending().await
            });
            while connections.try_join_next().is_some() {}
        }
    }

    async fn serve(self: Arc<Self>, stream: TcpStream, tls: TlsAcceptor, connection: Arc<Connection>) -> Result<()> {
        stream.set_nodelay(true)?;
        let stream = tls.accept(stream).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        let relay = hyper::service::service_fn(|request| self.clone().relay(connection.clone(), request));
        if !is_http2 {
            return Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), relay).await?);
        }
        let mut http2 = http2::Builder::new(TokioExecutor::new());
        http2.max_concurrent_streams(self.options.max_streams.unwrap_or(200));
        let mut serving = std::pin::pin!(http2.serve_connection(TokioIo::new(stream), relay));
        tokio::select! {
            result = &mut serving => return Ok(result?),
            () = connection.go_away.notified() => serving.as_mut().graceful_shutdown(),
        }
        Ok(serving.await?)
    }
}
