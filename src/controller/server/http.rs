//! Metrics and probes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http::{Response, StatusCode, Uri, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::engine::Handle;
use crate::metrics::Metrics;
use crate::options::Http;

pub struct Routes {
    pub metrics_path: String,
    pub metrics: Arc<Metrics>,
    pub engine: Handle,
    pub is_filled: watch::Receiver<bool>,
}

pub async fn listen(Http { host, port, .. }: &Http) -> Result<TcpListener> {
    let listener = match host {
        Some(host) => TcpListener::bind((host.as_str(), *port)).await,
        // The first takes both IP versions, and fails on a node with no IPv6.
        None => match TcpListener::bind(("::", *port)).await {
            Err(_) => TcpListener::bind(("0.0.0.0", *port)).await,
            listener => listener,
        },
    };
    let host = host.as_deref().unwrap_or_default();
    listener
        .with_context(|| format!("cannot listen on {host}:{port}; give --http-endpoint a free address of this host"))
}

pub async fn serve(listener: TcpListener, routes: Routes) -> Result<()> {
    let routes = Arc::new(routes);
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely. Snapshots matter more than scrapes.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let routes = routes.clone();
        let service = service_fn(move |request: http::Request<_>| {
            let routes = routes.clone();
            async move { Ok::<_, Infallible>(routes.answer(request.uri()).await) }
        });
        tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service));
    }
}

impl Routes {
    async fn answer(&self, uri: &Uri) -> Response<String> {
        let path = match (uri.path(), uri.query()) {
            // Upstream has no `/readyz` and ignores a query, so one readiness probe serves both images.
            ("/healthz/leader-election", Some("ready")) => "/readyz",
            (path, _) => path,
        };
        let (status, body) = match path {
            _ if path == self.metrics_path => {
                self.engine.count().await;
                self.metrics.render().map_or_else(
                    |error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
                    |text| (StatusCode::OK, text),
                )
            }
            // Upstream fails this for a leader that has long not renewed, and ours has exited by then. If the engine
            // hangs, so does this answer, as they share a thread.
            "/healthz/leader-election" => (StatusCode::OK, "ok".into()),
            "/readyz" if *self.is_filled.borrow() => (StatusCode::OK, "ok".into()),
            "/readyz" => (StatusCode::SERVICE_UNAVAILABLE, "the cache is not filled yet".into()),
            _ => (StatusCode::NOT_FOUND, "not found".into()),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
        response
    }
}
