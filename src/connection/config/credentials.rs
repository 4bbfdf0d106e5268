//! Who we are to the API server. Tokens and certificates are rotated while we run.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderValue;
use kube::config::{AuthInfo, AuthProviderConfig, Cluster};
use rustls::sign::CertifiedKey;
use secrecy::ExposeSecret;

use super::data::Data;
use super::exec::Plugin;
use super::tls;

/// How often files are read again while the server accepts what they held.
const REREAD: Duration = Duration::from_secs(60);

pub struct Credentials {
    /// Locked for a whole renewal, so that requests which need one at the same time share it.
    source: Mutex<Source>,
    current: Mutex<Arc<Credential>>,
}

#[derive(Default)]
pub struct Credential {
    pub authorization: Option<HeaderValue>,
    pub certificate: Option<Arc<CertifiedKey>>,
    expires: Option<Instant>,
}

pub(super) enum Source {
    Stored { token: Option<Data>, basic: Option<String>, certificate_and_key: Option<(Data, Data)> },
    Plugin(Box<Plugin>),
}

impl Source {
    pub fn new(user: &AuthInfo, cluster: &Cluster, authority: Option<&Data>) -> Result<Source> {
        let token = match (&user.token, &user.auth_provider) {
            (None, Some(provider)) => Some(id_token(provider)?),
            (token, _) => token.as_ref().map(ExposeSecret::expose_secret),
        };
        let token = Data::file("tokenFile", user.token_file.as_deref(), token)?;
        let password = user.password.as_ref().map_or("", ExposeSecret::expose_secret);
        let basic = user.username.as_ref().map(|name| format!("{name}:{password}"));
        let certificate = Data::of(
            "client-certificate",
            user.client_certificate_data.as_deref(),
            user.client_certificate.as_deref(),
        )?;
        let key = || {
            Data::of(
                "client-key",
                user.client_key_data.as_ref().map(ExposeSecret::expose_secret),
                user.client_key.as_deref(),
            )?
            .context("the user has a client certificate but no key; add client-key or client-key-data")
        };
        let certificate_and_key = certificate.map(|certificate| anyhow::Ok((certificate, key()?))).transpose()?;
        Ok(match (&user.exec, token, basic, certificate_and_key) {
            (Some(exec), None, None, None) => Source::Plugin(Plugin::new(exec.clone(), cluster, authority).into()),
            (_, token, basic, certificate_and_key) => Source::Stored { token, basic, certificate_and_key },
        })
    }

    fn fetch(&self) -> Result<Credential> {
        let (authorization, certificate, lifetime) = match self {
            Source::Stored { token, basic, certificate_and_key } => {
                let token = token.as_ref().map(|token| bearer(&String::from_utf8_lossy(&token.read())));
                let basic = basic.as_ref().map(|pair| format!("Basic {}", BASE64_STANDARD.encode(pair)));
                let pems = certificate_and_key.as_ref().map(|(certificate, key)| (certificate.read(), key.read()));
                (token.or(basic), pems, Some(REREAD))
            }
            Source::Plugin(plugin) => {
                let status = plugin.run()?;
                let key = status.client_key_data.as_deref().unwrap_or_default();
                let pems = status.certificate().map(|certificate| (certificate.into(), key.into()));
                (status.token().map(bearer), pems, status.lifetime()?)
            }
        };
        let authorization = authorization.map(HeaderValue::try_from).transpose();
        let mut authorization = authorization.context("the token has a line break in it; put it on one line")?;
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));
        Ok(Credential {
            authorization,
            certificate: certificate.map(|(certificate, key)| tls::certified_key(&certificate, &key)).transpose()?,
            expires: lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime)),
        })
    }
}

impl Credentials {
    /// Fetches the first credential, so that a login is not part of any request's time limit.
    pub(super) async fn new(source: Source) -> Result<Arc<Credentials>> {
        let credentials = Arc::new(Credentials { source: Mutex::new(source), current: Mutex::default() });
        let none = lock(&credentials.current).clone();
        credentials.replace(none).await?;
        Ok(credentials)
    }

    pub async fn get(self: &Arc<Self>) -> Result<Arc<Credential>> {
        let current = lock(&self.current).clone();
        if current.expires.is_some_and(|end| end <= Instant::now()) { self.replace(current).await } else { Ok(current) }
    }

    /// The successor of a credential that has expired or was refused.
    pub async fn replace(self: &Arc<Self>, old: Arc<Credential>) -> Result<Arc<Credential>> {
        let this = self.clone();
        let renew = move || {
            let source = lock(&this.source);
            if Arc::ptr_eq(&old, &lock(&this.current)) {
                let new = Arc::new(source.fetch()?);
                *lock(&this.current) = new;
            }
            Ok(lock(&this.current).clone())
        };
        tokio::task::spawn_blocking(renew).await?
    }
}

impl Credential {
    pub fn has_same_certificate(&self, other: &Credential) -> bool {
        self.certificate.as_ref().map(|key| &key.cert) == other.certificate.as_ref().map(|key| &key.cert)
    }

    pub fn is_same(&self, other: &Credential) -> bool {
        self.authorization == other.authorization && self.has_same_certificate(other)
    }
}

/// kubectl renews this token and stores it in the kubeconfig. We only read it.
fn id_token(provider: &AuthProviderConfig) -> Result<&str> {
    match provider.config.get("id-token") {
        Some(token) => Ok(token),
        None => bail!(
            "the auth-provider {} has no id-token; run any kubectl command to get one, or change to an exec plugin",
            provider.name
        ),
    }
}

fn bearer(token: &str) -> String {
    format!("Bearer {}", token.trim())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
