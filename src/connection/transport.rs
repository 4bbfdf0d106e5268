//! Where the API server is, and the connection to it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use http::HeaderValue;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use tower::{BoxError, ServiceBuilder};

/// A connection that is silent for this long gets a ping, and is dropped if that takes as long again.
const SILENCE: Duration = Duration::from_secs(5);

/// From `--kubeconfig`, else from the pod's service account, else from `KUBECONFIG`.
pub async fn config(program: &str, kubeconfig: Option<&Path>) -> Result<Config> {
    let file = match kubeconfig {
        Some(path) => {
            Some(Kubeconfig::read_from(path).with_context(|| format!("cannot use --kubeconfig={}", path.display()))?)
        }
        None if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty()) => None,
        None => match Kubeconfig::from_env().context("cannot use the files in KUBECONFIG")? {
            None => bail!("no cluster to talk to: run in a pod, pass --kubeconfig, or set KUBECONFIG"),
            file => file,
        },
    };
    let mut config = match file {
        Some(file) => Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
            .await
            .context("cannot use the kubeconfig; check it with `kubectl config view`")?,
        None => Config::incluster()
            .context("cannot use the pod's service account; mount its token, or pass --kubeconfig")?,
    };
    let agent = format!("{program}/{}", env!("CARGO_PKG_VERSION"));
    config.headers.push((http::header::USER_AGENT, HeaderValue::try_from(agent)?));
    // A repeat behind our back could be a second create, or a write after the lease has run out.
    config.default_retry = false;
    Ok(config)
}

/// kube's own stack speaks only HTTP/1.1, with a TLS connection for every request in flight. This one shares a
/// single HTTP/2 connection, whose pings also find a dead link.
pub fn connect(config: &Config) -> Result<kube::Client> {
    if config.proxy_url.is_some() {
        return Ok(kube::Client::try_from(config.clone())?);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let mut tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    if let Some(name) = &config.tls_server_name {
        let name = name.clone().try_into().context("the kubeconfig's tls-server-name is no host name")?;
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .http2_keep_alive_interval(SILENCE)
        .http2_keep_alive_timeout(SILENCE)
        .http2_keep_alive_while_idle(true)
        .build::<_, Body>(tls.enable_all_versions().wrap_connector(tcp));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, config.default_namespace.clone()))
}
