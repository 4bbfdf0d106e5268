//! An admission webhook for one sandbox, which the real API server calls.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use base64::prelude::*;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::api::{Fields, Handle, Method, crypto, kind, merged};
use crate::cluster::Cluster;
use crate::sandbox::{Sandbox, manifest};
use crate::wait::eventually;

pub enum Verdict {
    Allow,
    AllowAfter(Duration),
    /// Allows it, with this JSON patch.
    Mutate(Value),
    Refuse(u16, &'static str),
}

/// It judges the writes of service accounts, so a test's own pass. Dropping it leaves the configuration, as when a
/// webhook's pod is gone.
pub struct Webhook {
    pub configuration: Handle,
    calls: Arc<AtomicUsize>,
    _server: JoinSet<()>,
}

type Judge = dyn Fn(&Value) -> Verdict + Send + Sync;

impl Webhook {
    /// For creates and updates of `resources`, in the sandbox's namespace or cluster-wide. `changes` are laid over
    /// its entry in the configuration, and `judge` is given each request's object.
    pub async fn start(
        cluster: &Cluster,
        sandbox: &Sandbox,
        resources: &[&str],
        changes: Value,
        judge: impl Fn(&Value) -> Verdict + Send + Sync + 'static,
    ) -> Result<Self> {
        let certificate = CertificateDer::from_pem_file(cluster.file("server.crt"))?;
        let tls = rustls::ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
        let key = PrivateKeyDer::from_pem_file(cluster.file("server.key"))?;
        let tls = Arc::new(tls.with_no_client_auth().with_single_cert(vec![certificate], key)?);
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let webhook = json!({
            "name": "test.example.com",
            "clientConfig": {
                "url": format!("https://{}", listener.local_addr()?),
                "caBundle": BASE64_STANDARD.encode(std::fs::read(cluster.file("ca.crt"))?),
            },
            "rules": [
                {"operations": ["CREATE", "UPDATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": resources},
                {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"]},
            ],
            "matchConditions": [{
                "name": "not-the-test",
                "expression": "request.dryRun || request.userInfo.username.startsWith('system:serviceaccount:')",
            }],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": sandbox.namespace}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        });
        let (calls, mut server) = (Arc::new(AtomicUsize::new(0)), JoinSet::new());
        let counter = calls.clone();
        let judge = move |request: &Value| {
            counter.fetch_add(1, SeqCst);
            if request["dryRun"] == true { Verdict::Allow } else { judge(&request["object"]) }
        };
        server.spawn(serve(listener, tls.into(), Arc::new(judge)));
        let configuration =
            sandbox.create_global(kind::WEBHOOK, "webhook", json!({"webhooks": [merged(webhook, changes)]})).await;

        // The API server learns of it through a watch.
        let probe = manifest(kind::SECRET, &sandbox.namespace, "probe");
        let path = format!("{}?dryRun=All", kind::SECRET.path(&sandbox.namespace));
        eventually("the webhook to be called", async || {
            let outcome = sandbox.api.request(Method::POST, &path, Some(&probe)).await;
            if calls.swap(0, SeqCst) == 0 { Err(outcome) } else { Ok(()) }
        })
        .await;
        Ok(Self { configuration, calls, _server: server })
    }

    pub fn calls(&self) -> usize {
        self.calls.load(SeqCst)
    }
}

async fn serve(listener: TcpListener, tls: TlsAcceptor, judge: Arc<Judge>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let (tls, judge) = (tls.clone(), judge.clone());
        connections.spawn(async move {
            let service = hyper::service::service_fn(|request| review(judge.clone(), request));
            let stream = TokioIo::new(tls.accept(stream).await?);
            anyhow::Ok(hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await?)
        });
        while connections.try_join_next().is_some() {}
    }
}

async fn review(
    judge: Arc<Judge>,
    request: http::Request<Incoming>,
) -> Result<http::Response<Full<Bytes>>, Infallible> {
    let body = request.into_body().collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let review: Value = serde_json::from_slice(&body).unwrap_or_default();
    let verdict = match judge(&review["request"]) {
        Verdict::Allow => json!({}),
        Verdict::AllowAfter(delay) => {
            tokio::time::sleep(delay).await;
            json!({})
        }
        Verdict::Mutate(patch) => json!({"patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())}),
        Verdict::Refuse(code, message) => json!({"allowed": false, "status": {"code": code, "message": message}}),
    };
    let response = merged(json!({"uid": review.text("/request/uid"), "allowed": true}), verdict);
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    let mut reply = http::Response::new(review.to_string().into());
    reply.headers_mut().insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
    Ok(reply)
}
