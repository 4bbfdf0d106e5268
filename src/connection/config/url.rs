//! The API server's URL, and its parts.

use anyhow::{Context, Result};
use http::Uri;

/// kubectl takes a server with no scheme for plain HTTP, as `kubectl proxy` serves it.
pub(super) fn parse(text: &str) -> Result<Uri> {
    let url = if text.contains("://") { text.parse() } else { format!("http://{text}").parse::<Uri>() };
    let url = url.ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")) && !host(url).is_empty());
    // `Uri` takes a port that is no number for none.
    let is_sound = |url: &Uri| url.port().is_some() || url.authority().map(|all| all.as_str()) == url.host();
    url.filter(is_sound).with_context(|| format!("the server {text:?} is no URL; write it as https://HOST:PORT"))
}

/// An IPv6 address comes without its brackets.
pub(super) fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// Scheme, host and port, with the scheme's usual port if the URL has none.
pub fn with_port(url: &Uri) -> Result<Uri> {
    let (scheme, host) = (url.scheme_str().unwrap_or("http"), url.host().unwrap_or_default());
    Ok(format!("{scheme}://{host}:{}", port(url)).parse()?)
}

pub(super) fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(match url.scheme_str() {
        Some("https") => 443,
        Some("socks5" | "socks5h") => 1080,
        _ => 80,
    })
}
