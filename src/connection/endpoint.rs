//! A program's own HTTP endpoint, for metrics and probes.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use http::{Response, StatusCode, Uri, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

/// With no host, on every address.
pub async fn listen(host: Option<&str>, port: u16) -> Result<TcpListener> {
    let listener = match host {
        Some(host) => TcpListener::bind((host, port)).await,
        // The first takes both IP versions, and fails on a node with no IPv6.
        None => match TcpListener::bind(("::", port)).await {
            Err(_) => TcpListener::bind(("0.0.0.0", port)).await,
            listener => listener,
        },
    };
    let host = host.unwrap_or_default();
    listener
        .with_context(|| format!("cannot listen on {host}:{port}; give --http-endpoint a free address of this host"))
}

/// Waits for the next connection, and returns the task that serves it with `answer`.
pub async fn accept<A, F>(listener: &TcpListener, answer: A) -> impl Future<Output = ()> + use<A, F>
where
    A: Fn(Uri) -> F,
    F: Future<Output = (StatusCode, String)>,
{
    let stream = loop {
        match listener.accept().await {
            Ok((stream, _)) => break stream,
            // Out of file descriptors, most likely. Snapshots matter more than scrapes.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    };
    let service = service_fn(move |request: http::Request<_>| {
        let answer = answer(request.uri().clone());
        async move {
            let (status, body) = answer.await;
            let mut response = Response::new(body);
            *response.status_mut() = status;
            let text = header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
            response.headers_mut().insert(header::CONTENT_TYPE, text);
            Ok::<_, Infallible>(response)
        }
    });
    async move { drop(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service).await) }
}
