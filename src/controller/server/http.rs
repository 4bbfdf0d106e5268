//! Metrics and probes.

use std::sync::Arc;

use anyhow::Result;
use connection::endpoint;
use http::{StatusCode, Uri};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::engine::Handle;
use crate::metrics::Metrics;

pub struct Routes {
    pub metrics_path: String,
    pub metrics: Arc<Metrics>,
    pub engine: Handle,
    pub is_filled: watch::Receiver<bool>,
}

pub async fn serve(listener: TcpListener, routes: Routes) -> Result<()> {
    let routes = Arc::new(routes);
    let answer = move |uri: Uri| {
        let routes = routes.clone();
        async move { routes.answer(&uri).await }
    };
    loop {
        tokio::spawn(endpoint::accept(&listener, answer.clone()).await);
    }
}

impl Routes {
    async fn answer(&self, uri: &Uri) -> (StatusCode, String) {
        let path = match (uri.path(), uri.query()) {
            // Upstream has no `/readyz` and ignores a query, so one readiness probe serves both images.
            ("/healthz/leader-election", Some("ready")) => "/readyz",
            (path, _) => path,
        };
        match path {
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
        }
    }
}
