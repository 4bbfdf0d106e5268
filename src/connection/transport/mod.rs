//! One exchange with the API server. A request is sent again only where it certainly had no effect.

mod dial;
mod pool;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, Version, header};
use http_body_util::Full;
use tokio::time::Instant;

use self::pool::Slot;
pub use self::pool::{Body, Pool};
use crate::config::{Config, Credential};
use crate::error::ApiError;
use crate::guard::LeaseGuard;

/// How often a request is sent again that the connection turned away, and by how much the pause grows each time.
const REPEATS: u32 = 10;
const PAUSE: Duration = Duration::from_millis(20);

/// The request's URI is a path and a query. With a guard that does not hold, the error is [`ApiError::NotLeader`].
pub async fn send(config: &Config, request: &Request<Bytes>, guard: Option<&LeaseGuard>) -> Result<Response<Body>> {
    let (began, credentials) = (Instant::now(), &config.credentials);
    let credential = credentials.get().await?;
    let mut response = send_as(config, &credential, request, guard).await?;
    if response.status() == StatusCode::UNAUTHORIZED {
        let newer = credentials.replace(credential.clone()).await?;
        if !newer.is_same(&credential) {
            response = send_as(config, &newer, request, guard).await?;
        }
    }
    // This is how Go's servers answer plain HTTP on a TLS port.
    ensure!(
        (response.version(), response.status(), &config.tls_name) != (Version::HTTP_10, StatusCode::BAD_REQUEST, &None),
        "it expects TLS; start the kubeconfig's server with https://"
    );
    let (status, milliseconds) = (response.status().as_u16(), began.elapsed().as_millis());
    tracing::trace!(method = %request.method(), url = %request.uri(), status, milliseconds, "request");
    Ok(response)
}

async fn send_as(
    config: &Config,
    credential: &Arc<Credential>,
    request: &Request<Bytes>,
    guard: Option<&LeaseGuard>,
) -> Result<Response<Body>> {
    let server = config.server.to_string();
    let mut request = request.clone().map(Full::new);
    *request.uri_mut() = format!("{}{}", server.trim_end_matches('/'), request.uri()).parse()?;
    request.headers_mut().extend(config.headers.clone());
    request.headers_mut().extend(credential.authorization.clone().map(|value| (header::AUTHORIZATION, value)));
    let mut repeats = 0;
    loop {
        let slot = match request.headers().contains_key(header::UPGRADE) {
            true => Slot::for_upgrade(config, credential).await?,
            false => config.pool.slot(config, credential).await?,
        };
        // Last of all, as a login or a new connection can take long.
        ensure!(guard.is_none_or(LeaseGuard::holds), ApiError::NotLeader);
        // A connection may have died while it was idle, and a read does no harm twice.
        let is_harmless = slot.is_reused && request.method() == Method::GET;
        match slot.send(request.clone()).await {
            Err(error) if repeats < REPEATS && (was_turned_away(&error) || is_harmless && is_lost(&error)) => {
                tracing::debug!(method = %request.method(), url = %request.uri(), %error, "sending a request again");
                if repeats > 0 {
                    tokio::time::sleep(PAUSE * repeats).await;
                }
                repeats += 1;
            }
            response => return Ok(response?),
        }
    }
}

/// Whether the server is known not to have processed the request: it never left, it came after the last one that a
/// GOAWAY vouches for, or its stream was refused (RFC 9113, section 8.7).
fn was_turned_away(error: &hyper::Error) -> bool {
    let is_refusal = |error: &h2::Error| error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM);
    error.is_canceled() || http2_cause(error).is_some_and(|error| error.is_remote() && is_refusal(error))
}

/// Whether the whole connection failed, and not this one request.
fn is_lost(error: &hyper::Error) -> bool {
    !http2_cause(error).is_some_and(h2::Error::is_reset) && !error.is_parse()
}

fn http2_cause(error: &hyper::Error) -> Option<&h2::Error> {
    std::error::Error::source(error)?.downcast_ref()
}
