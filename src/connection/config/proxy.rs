//! Which proxy, if any, leads to the API server, by Go's rules.

use std::net::IpAddr;

use anyhow::{Context, Result};
use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use super::url;

/// The kubeconfig's `proxy-url` always counts. The environment's proxy is not for loopback, nor for `NO_PROXY`'s hosts.
pub(super) fn choose(
    server: &Uri,
    proxy_url: Option<&str>,
    env: impl Fn(&str) -> Option<String>,
) -> Result<Option<Intercept>> {
    if let Some(url) = proxy_url {
        return parse("proxy-url", url, server).map(Some);
    }
    let variable = |name: &str| [name, &name.to_lowercase()].into_iter().filter_map(&env).find(|text| !text.is_empty());
    let name = if server.scheme_str() == Some("https") { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let url = variable(name).filter(|_| !is_exempt(server, &variable("NO_PROXY").unwrap_or_default()));
    url.map(|url| parse(name, &url, server)).transpose()
}

/// The error does not show the URL, which may have a password in it.
fn parse(source: &str, url: &str, server: &Uri) -> Result<Intercept> {
    let proxy = Matcher::builder().all(url).build().intercept(server);
    let proxy = proxy.filter(|proxy| matches!(proxy.uri().scheme_str(), Some("http" | "https" | "socks5" | "socks5h")));
    proxy.with_context(|| format!("{source} is no URL that starts with http://, https:// or socks5://"))
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = url::host(server);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    // The matcher knows neither ports nor stars.
    let port = format!(":{}", url::port(server));
    let entries = no_proxy.split(',').map(str::trim);
    let hosts = entries.clone().map(|entry| entry.strip_suffix(&port).unwrap_or(entry).trim_matches(['*', '[', ']']));
    let matcher = Matcher::builder().all("proxy").no(Vec::from_iter(hosts).join(",")).build();
    is_loopback || entries.clone().any(|entry| entry == "*") || matcher.intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environments_proxy_is_not_for_loopback_or_listed_hosts() {
        for (server, no_proxy, is_proxied) in [
            ("https://api.example:6443", "", true),
            ("http://api.example:8001", "", false),
            ("https://localhost:6443", "", false),
            ("https://127.0.0.2", "", false),
            ("https://[::1]:6443", "", false),
            ("https://10.96.0.1", "*", false),
            ("https://10.96.0.1", "other, 10.96.0.0/12", false),
            ("https://10.96.0.1", "10.97.0.0/16", true),
            ("https://10.96.0.1", "10.96.0.1:443", false),
            ("https://[fd00::1]:6443", "[fd00::1]:6443", false),
            ("https://api.example:6443", "api.example:443", true),
            ("https://api.example:6443", "*.example", false),
            ("https://api.example:6443", "ample", true),
        ] {
            let env = |name: &str| match name {
                "HTTPS_PROXY" => Some(String::new()),
                "https_proxy" | "ALL_PROXY" => Some("gateway:3128".into()),
                "no_proxy" => Some(no_proxy.into()),
                _ => None,
            };
            let server = server.parse().unwrap();
            assert_eq!(choose(&server, None, env).unwrap().is_some(), is_proxied, "{server} with {no_proxy}");
            assert_eq!(choose(&server, Some("socks5://bastion:1"), env).unwrap().unwrap().uri(), "socks5://bastion:1/");
        }
    }
}
