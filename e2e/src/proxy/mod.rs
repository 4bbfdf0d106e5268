//! A loopback proxy in front of the API server, which spoils requests, replies and watches as a script says.

mod chaos;
mod relay;
mod request;
mod script;

use std::sync::{Arc, Mutex};

use anyhow::Result;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
pub use request::{Request, Verb};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use script::Script;
pub use script::{Fault, Rule};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::api::{Api, Kind, crypto};
use crate::cluster::Cluster;

/// Dropping it closes its port and its connections.
pub struct Proxy {
    pub url: String,
    core: Arc<Core>,
    _server: JoinSet<()>,
}

struct Core {
    /// It has no token: each request keeps its caller's.
    upstream: Api,
    script: Script,
    requests: Mutex<Vec<Request>>,
    expiry: Notify,
    silence: Notify,
}

impl Proxy {
    /// Serves with the API server's own certificate.
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        let certificate = CertificateDer::from_pem_file(cluster.file("server.crt"))?;
        let key = PrivateKeyDer::from_pem_file(cluster.file("server.key"))?;
        let tls = rustls::ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
        let mut tls = tls.with_no_client_auth().with_single_cert(vec![certificate], key)?;
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("https://{}", listener.local_addr()?);
        let core = Arc::new(Core {
            upstream: Api::new(&cluster.url(), &cluster.file("ca.crt"), "")?,
            script: Script::default(),
            requests: Mutex::default(),
            expiry: Notify::new(),
            silence: Notify::new(),
        });
        let mut server = JoinSet::new();
        server.spawn(core.clone().accept(listener, Arc::new(tls).into()));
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

    /// The requests so far, oldest first, spoilt or not.
    pub fn requests(&self) -> Vec<Request> {
        self.core.requests.lock().unwrap().clone()
    }
}

impl Core {
    async fn accept(self: Arc<Self>, listener: TcpListener, tls: TlsAcceptor) {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            let (core, tls) = (self.clone(), tls.clone());
            connections.spawn(async move {
                let mut serving = std::pin::pin!(core.clone().serve(stream, tls));
                tokio::select! {
                    _ = &mut serving => {}
                    // A connection that is kept but not polled answers nothing, not even a ping.
                    () = core.silence.notified() => std::future::pending().await,
                }
            });
            while connections.try_join_next().is_some() {}
        }
    }

    async fn serve(self: Arc<Self>, stream: TcpStream, tls: TlsAcceptor) -> Result<()> {
        stream.set_nodelay(true)?;
        let stream = tls.accept(stream).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        let (stream, relay) = (TokioIo::new(stream), hyper::service::service_fn(|request| self.clone().relay(request)));
        match is_http2 {
            true => http2::Builder::new(TokioExecutor::new()).serve_connection(stream, relay).await?,
            false => http1::Builder::new().serve_connection(stream, relay).await?,
        }
        Ok(())
    }
}
