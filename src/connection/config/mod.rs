//! Where the API server is, whom to trust there, and who we are: from kubeconfigs and flags, or from the pod.

mod credentials;
mod data;
mod exec;
mod file;
mod pod;
mod proxy;
mod tls;
mod url;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result, bail};
use http::{HeaderMap, HeaderName, HeaderValue, Uri, header};
use hyper_util::client::proxy::matcher::Intercept;
use kube::config::{AuthInfo, Cluster, Context};
use rustls::pki_types::ServerName;

use self::credentials::Source;
pub(crate) use self::credentials::{Credential, Credentials};
use self::data::Data;
pub use self::file::Kubeconfig;
use self::tls::Trust;
pub(crate) use self::url::with_port;
use crate::transport::Pool;

#[derive(Clone)]
pub struct Config {
    /// It has a scheme and a host, and perhaps a path that goes before the API's own.
    pub server: Uri,
    pub default_namespace: String,
    pub(crate) proxy: Option<Intercept>,
    /// The name that the server's certificate must have. None for plain HTTP.
    pub(crate) tls_name: Option<ServerName<'static>>,
    pub(crate) trust: Arc<Trust>,
    pub(crate) credentials: Arc<Credentials>,
    pub(crate) headers: HeaderMap,
    pub(crate) pool: Arc<Pool>,
    /// Those of the server's that were passed on.
    pub(crate) warnings: Arc<Mutex<HashSet<String>>>,
}

/// kubectl's flags of these names, which win over the kubeconfig.
#[derive(Clone, Default)]
pub struct Overrides {
    pub context: Option<String>,
    pub cluster: Option<String>,
    pub user: Option<String>,
    pub server: Option<String>,
    pub token: Option<String>,
    pub certificate_authority: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub as_user: Option<String>,
    pub as_groups: Vec<String>,
    pub as_uid: Option<String>,
}

/// For a server: from `--kubeconfig`, else from the pod's service account, else from `KUBECONFIG`.
pub async fn config(program: &str, kubeconfig: Option<&Path>) -> Result<Config> {
    let files = match kubeconfig {
        Some(path) => vec![path.into()],
        None if pod::host().is_some() => Vec::new(),
        None => listed_files().unwrap_or_default(),
    };
    Config::load(program, &Kubeconfig::read(&files)?, &Overrides::default()).await
}

impl Kubeconfig {
    /// The files that kubectl would read: that of `--kubeconfig`, else those in `KUBECONFIG`, else `~/.kube/config`.
    pub fn of_user(flag: Option<&Path>) -> Result<Kubeconfig> {
        let at_home = || std::env::home_dir().map(|home| home.join(".kube/config")).filter(|file| file.exists());
        Kubeconfig::read(&match flag {
            Some(path) => vec![path.into()],
            None => listed_files().unwrap_or_else(|| at_home().into_iter().collect()),
        })
    }
}

impl Config {
    /// Runs the exec plugin, if there is one, and sends no request. With no kubeconfig it takes the pod's account.
    pub async fn load(program: &str, kubeconfig: &Kubeconfig, overrides: &Overrides) -> Result<Config> {
        let (context, mut cluster, mut user) = select(&kubeconfig.0, overrides)?;
        overrides.apply(&mut cluster, &mut user);
        let server = url::parse(cluster.server.as_deref().context("the kubeconfig's cluster has no server")?)?;
        let mut headers = impersonation(&user).context("a name to impersonate cannot be sent in a header")?;
        headers.insert(header::USER_AGENT, format!("{program}/{}", env!("CARGO_PKG_VERSION")).try_into()?);

        let is_tls = server.scheme_str() == Some("https");
        if !is_tls {
            // As with kubectl, no credential travels in the clear.
            (user, cluster) = (AuthInfo::default(), Cluster { proxy_url: cluster.proxy_url, ..Cluster::default() });
        }
        let name = cluster.tls_server_name.as_deref().unwrap_or(url::host(&server));
        let tls_name = is_tls.then(|| name.to_owned().try_into()).transpose();
        let authority = Data::of(
            "certificate-authority",
            cluster.certificate_authority_data.as_deref(),
            cluster.certificate_authority.as_deref(),
        )?;
        let source = Source::new(&user, &cluster, authority.as_ref())?;
        Ok(Config {
            proxy: proxy::choose(&server, cluster.proxy_url.as_deref(), variable)?,
            default_namespace: context.namespace.or_else(pod::namespace).unwrap_or("default".into()),
            tls_name: tls_name.with_context(|| format!("{name:?} is no name that TLS can verify"))?,
            trust: Arc::new(Trust::new(authority, cluster.insecure_skip_tls_verify == Some(true))?),
            credentials: Credentials::new(source).await?,
            server,
            headers,
            pool: Arc::default(),
            warnings: Arc::default(),
        })
    }
}

impl Overrides {
    fn apply(&self, cluster: &mut Cluster, user: &mut AuthInfo) {
        let given = |flag: &Option<String>| flag.clone().filter(|text| !text.is_empty());
        if let server @ Some(_) = given(&self.server) {
            (cluster.server, cluster.tls_server_name) = (server, None);
        }
        let authority = given(&self.certificate_authority);
        if self.insecure_skip_tls_verify || authority.is_some() {
            cluster.insecure_skip_tls_verify = Some(self.insecure_skip_tls_verify);
            (cluster.certificate_authority, cluster.certificate_authority_data) = (authority, None);
        }
        if let Some(token) = given(&self.token) {
            (user.token, user.token_file) = (Some(token.into()), None);
        }
        if let name @ Some(_) = given(&self.as_user) {
            (user.impersonate, user.impersonate_uid) = (name, given(&self.as_uid));
            user.impersonate_groups = Some(self.as_groups.clone());
        }
    }
}

fn select(file: &kube::config::Kubeconfig, overrides: &Overrides) -> Result<(Context, Cluster, AuthInfo)> {
    fn find<T: Clone + Default>(noun: &str, all: &[(&String, &Option<T>)], name: Option<&str>) -> Result<Option<T>> {
        let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(None) };
        let known = || Vec::from_iter(all.iter().map(|(name, _)| format!("{name:?}")).take(20)).join(", ");
        let found = all.iter().find(|entry| entry.0 == name).map(|entry| Some(entry.1.clone().unwrap_or_default()));
        found.with_context(|| format!("the kubeconfig has no {noun} {name:?}; it has [{}]", known()))
    }
    let contexts = Vec::from_iter(file.contexts.iter().map(|entry| (&entry.name, &entry.context)));
    let clusters = Vec::from_iter(file.clusters.iter().map(|entry| (&entry.name, &entry.cluster)));
    let users = Vec::from_iter(file.auth_infos.iter().map(|entry| (&entry.name, &entry.auth_info)));
    // With --server, kubectl does without a context or a cluster that only the file asks for.
    let unless_given = |error| if overrides.server.is_some() { Ok(()) } else { Err(error) };
    let context = match find("context", &contexts, overrides.context.as_deref())? {
        None => find("context", &contexts, file.current_context.as_deref())
            .or_else(|error| unless_given(error).map(|()| None))?,
        context => context,
    };
    let context = context.unwrap_or_default();
    let cluster = match find("cluster", &clusters, overrides.cluster.as_deref())? {
        None => {
            find("cluster", &clusters, Some(&context.cluster)).or_else(|error| unless_given(error).map(|()| None))?
        }
        cluster => cluster,
    };
    let user = find("user", &users, overrides.user.as_deref())?;
    let user = user.or_else(|| find("user", &users, context.user.as_deref()).ok()?).unwrap_or_default();
    match cluster {
        Some(cluster) => Ok((context, cluster, user)),
        None if overrides.server.is_some() => Ok((context, Cluster::default(), user)),
        // `kubectl config set-context` makes such a file in a pod, to give it a namespace.
        None if clusters.is_empty() => pod::account().map(|(cluster, user)| (context, cluster, user)),
        None => bail!("the kubeconfig has no current context with a cluster; see `kubectl config use-context`"),
    }
}

fn impersonation(user: &AuthInfo) -> Result<HeaderMap> {
    let mut pairs = Vec::from_iter(user.impersonate.iter().map(|name| ("user".to_owned(), name)));
    pairs.extend(user.impersonate_uid.iter().map(|uid| ("uid".into(), uid)));
    pairs.extend(user.impersonate_groups.iter().flatten().map(|group| ("group".into(), group)));
    for (key, values) in user.impersonate_user_extra.iter().flatten() {
        let key = String::from_iter(form_urlencoded::byte_serialize(key.as_bytes())).replace('+', "%20");
        pairs.extend(values.iter().map(|value| (format!("extra-{key}"), value)));
    }
    let header =
        |(name, value)| Ok((HeaderName::try_from(format!("impersonate-{name}"))?, HeaderValue::try_from(value)?));
    pairs.into_iter().map(header).collect()
}

/// Those in `KUBECONFIG` that exist, if it is set.
fn listed_files() -> Option<Vec<PathBuf>> {
    let list = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty())?;
    Some(std::env::split_paths(&list).filter(|file| file.exists()).collect())
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
