//! Opening one connection: TCP, through the proxy if there is one, and TLS.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use rustls::CertificateError;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tower::ServiceExt;

use crate::config::{Config, Credential, with_port};

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub enum Protocol {
    Http1,
    Http2,
}

/// `newest` is the latest protocol to offer.
pub async fn dial(config: &Config, credential: &Credential, newest: Protocol) -> Result<(Box<dyn Stream>, Protocol)> {
    let stream = reach(config).await?;
    let Some(name) = &config.tls_name else { return Ok((stream, Protocol::Http1)) };
    let mut tls = config.trust.client_config(credential.certificate.clone())?;
    tls.alpn_protocols = match newest {
        Protocol::Http1 => vec![b"http/1.1".into()],
        Protocol::Http2 => vec![b"h2".into(), b"http/1.1".into()],
    };
    let stream = TlsConnector::from(Arc::new(tls)).connect(name.clone(), stream).await.map_err(with_remedy)?;
    let protocol = if stream.get_ref().1.alpn_protocol() == Some(b"h2") { Protocol::Http2 } else { Protocol::Http1 };
    Ok((Box::new(stream), protocol))
}

/// A stream of bytes to the server.
async fn reach(config: &Config) -> Result<Box<dyn Stream>> {
    let (server, mut tcp) = (with_port(&config.server)?, HttpConnector::new());
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let Some(proxy) = &config.proxy else { return Ok(Box::new(tcp.oneshot(server).await?.into_inner())) };
    let url = with_port(proxy.uri())?;
    let failed = || format!("cannot pass the proxy {url}");
    if matches!(url.scheme_str(), Some("socks5" | "socks5h")) {
        let mut socks = SocksV5::new(url.clone(), tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        return Ok(Box::new(socks.oneshot(server).await.with_context(failed)?.into_inner()));
    }
    // Go checks an https:// proxy against the cluster's authority too.
    let mut tunnel = Tunnel::new(url.clone(), HttpsConnector::from((tcp, config.trust.client_config(None)?)));
    if let Some(authorization) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(authorization.clone());
    }
    Ok(Box::new(TokioIo::new(tunnel.oneshot(server).await.with_context(failed)?)))
}

fn with_remedy(error: std::io::Error) -> anyhow::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(
            CertificateError::UnsupportedSignatureAlgorithmContext { .. }
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        )) => anyhow!(
            "its certificate is signed in a way that our cryptography library lacks, such as ECDSA with SHA-512 or on \
             P-521; issue it anew, on P-256 or P-384 with SHA-256 or SHA-384, or with RSA"
        ),
        Some(rustls::Error::InvalidCertificate(why)) => anyhow!(
            "its certificate is refused ({why}); check the kubeconfig's server, certificate-authority and \
             tls-server-name, and this machine's clock"
        ),
        _ => anyhow!("the TLS handshake failed: {error}"),
    }
}
