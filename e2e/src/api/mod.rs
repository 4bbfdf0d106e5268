//! A small Kubernetes client for JSON. It never repeats a request that the server has seen, so a test sees what the server said.

mod fields;
mod handle;
pub mod kind;
mod watch;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
pub use fields::{Fields, merged};
pub use handle::Handle;
pub use http::Method;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
pub use kind::Kind;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::Value;
pub use watch::{History, Watch};

#[derive(Clone)]
pub struct Api {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    url: Arc<str>,
    token: Arc<str>,
}

/// A refusal, or with code 0 a request that got no answer.
#[derive(Debug)]
pub struct Error {
    pub code: u16,
    pub message: String,
}

fn came_after_goaway(cause: &(dyn std::error::Error + 'static)) -> bool {
    cause.downcast_ref().is_some_and(|error: &h2::Error| error.is_go_away() && error.is_remote())
        || cause.downcast_ref().is_some_and(hyper::Error::is_canceled)
}

impl Api {
    pub fn new(url: &str, ca: &Path, token: &str) -> Result<Self> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(ca)?)?;
        let tls = rustls::ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
        let tls = tls.with_root_certificates(roots).with_no_client_auth();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let https = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http2();
        let client = Client::builder(TokioExecutor::new()).http2_only(true).build(https.wrap_connector(tcp));
        Ok(Self { client, url: url.into(), token: token.into() })
    }

    /// Any request. A PATCH is a merge patch, or a server-side apply if the path names a `fieldManager`.
    pub async fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, Error> {
        let bytes = self.send(method, path, body).await?.collect().await.map_err(Error::unanswered)?.to_bytes();
        Ok(serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into()))
    }

    /// An answer that is not JSON, such as a log.
    pub async fn text(&self, path: &str) -> Result<String, Error> {
        let body = self.send(Method::GET, path, None).await?.collect().await.map_err(Error::unanswered)?;
        Ok(String::from_utf8_lossy(&body.to_bytes()).into())
    }

    /// Reads an answer to its end, and keeps none of it.
    pub async fn drain(&self, path: &str) -> Result<(), Error> {
        let mut body = self.send(Method::GET, path, None).await?;
        while body.frame().await.transpose().map_err(Error::unanswered)?.is_some() {}
        Ok(())
    }

    async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Incoming, Error> {
        let content_type = match method {
            Method::PATCH if path.contains("fieldManager=") => "application/apply-patch+yaml",
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = http::Request::builder()
            .method(&method)
            .uri(format!("{}{path}", self.url))
            .header("authorization", format!("Bearer {}", self.token))
            .header("content-type", content_type)
            .header("user-agent", "e2e")
            .body(Full::from(body.map(Value::to_string).unwrap_or_default()))
            .map_err(Error::unanswered)?;
        let response = loop {
            match self.client.request(request.clone()).await.map_err(anyhow::Error::from) {
                Err(error) if error.chain().any(came_after_goaway) => {}
                response => break response.map_err(|error| Error { code: 0, message: format!("{error:#}") })?,
            }
        };
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        let text = response.collect().await.map_err(Error::unanswered)?.to_bytes();
        Err(Error { code: status.as_u16(), message: format!("{method} {path}: {}", String::from_utf8_lossy(&text)) })
    }

    /// Passes another client's request on as it is, credentials included.
    pub(crate) async fn forward(&self, mut request: http::Request<Full<Bytes>>) -> Result<http::Response<Incoming>> {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        *request.uri_mut() = format!("{}{path}", self.url).parse()?;
        *request.version_mut() = http::Version::HTTP_2;
        Ok(self.client.request(request).await?)
    }

    /// A handle on an object that need not exist. Cluster-wide objects have an empty namespace.
    pub fn object(&self, kind: Kind, namespace: &str, name: &str) -> Handle {
        Handle::new(self.clone(), kind.path(namespace), namespace, name)
    }

    /// A handle on the object that this JSON describes.
    pub fn handle(&self, object: &Value) -> Handle {
        Handle::new(self.clone(), collection_of(object), object.namespace(), object.name())
    }

    pub async fn try_create(&self, object: &Value) -> Result<Value, Error> {
        self.request(Method::POST, &collection_of(object), Some(object)).await
    }

    pub async fn create(&self, object: Value) -> Handle {
        self.handle(&self.try_create(&object).await.unwrap_or_else(|error| panic!("{error}")))
    }

    /// Server-side apply, taking over the fields of others.
    pub async fn apply(&self, object: &Value) -> Result<Value, Error> {
        let path = format!("{}/{}?fieldManager=e2e&force=true", collection_of(object), object.name());
        self.request(Method::PATCH, &path, Some(object)).await
    }

    /// An empty namespace lists them all.
    pub async fn list(&self, kind: Kind, namespace: &str) -> Vec<Value> {
        self.try_list(kind, namespace).await.unwrap_or_else(|error| panic!("{error}")).0
    }

    /// The objects, and the version from which to watch them.
    pub async fn try_list(&self, kind: Kind, namespace: &str) -> Result<(Vec<Value>, String), Error> {
        let mut list = self.request(Method::GET, &kind.path(namespace), None).await?;
        let mut items = list["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
        for item in &mut items {
            // Lists of built-in kinds leave these out.
            item["apiVersion"] = kind.api_version.into();
            item["kind"] = kind.name.into();
        }
        Ok((items, list.version().into()))
    }
}

/// For any TLS that tests set up.
#[allow(deprecated, reason = "loopback needs no post-quantum key exchange")]
pub fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn collection_of(object: &Value) -> String {
    kind::collection(object.text("/apiVersion"), object.text("/kind"), object.namespace())
}

/// The objects in a YAML file.
pub fn read_manifests(file: &Path) -> Result<Vec<Value>> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let documents: Vec<Value> =
        serde_saphyr::from_multiple(&text).with_context(|| format!("cannot parse {}", file.display()))?;
    Ok(documents.into_iter().filter(Value::is_object).collect())
}

impl Error {
    fn unanswered(cause: impl fmt::Debug) -> Self {
        Self { code: 0, message: format!("no answer from the API server: {cause:?}") }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
