//! Where the API server is, whom to trust there, and who we are: from kubeconfigs and flags, or from the pod.

mod credentials;
mod data;
mod exec;
mod file;
mod proxy;
mod tls;
mod url;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result, bail, ensure};
use http::{HeaderMap, HeaderName, HeaderValue, Uri, header};
use hyper_util::client::proxy::matcher::Intercept;
use rustls::pki_types::ServerName;

use self::credentials::Source;
pub(crate) use self::credentials::{Credential, Credentials};
use self::data::Data;
pub use self::file::Kubeconfig;
use self::file::{Cluster, Context, Text, User};
use self::tls::Trust;
pub(crate) use self::url::with_port;
use crate::transport::Pool;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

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
        None if variable("KUBERNETES_SERVICE_HOST").is_some() => Vec::new(),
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
        let (context, mut cluster, mut user) = select(kubeconfig, overrides)?;
        overrides.apply(&mut cluster, &mut user);
        let server = url::parse(cluster.server.get().context("the kubeconfig's cluster has no server")?)?;
        let mut headers = impersonation(&user).context("a name to impersonate cannot be sent in a header")?;
        headers.insert(header::USER_AGENT, format!("{program}/{}", env!("CARGO_PKG_VERSION")).try_into()?);

        let is_tls = server.scheme_str() == Some("https");
        if !is_tls {
            // As with kubectl, no credential travels in the clear.
            (user, cluster) = (User::default(), Cluster { proxy_url: cluster.proxy_url, ..Cluster::default() });
        }
        let name = cluster.tls_server_name.get().unwrap_or(url::host(&server));
        let tls_name = is_tls.then(|| name.to_owned().try_into()).transpose();
        let authority =
            Data::of("certificate-authority", &cluster.certificate_authority_data, &cluster.certificate_authority)?;
        let source = Source::new(&user, &cluster, authority.as_ref())?;
        Ok(Config {
            proxy: proxy::choose(&server, cluster.proxy_url.get(), variable)?,
            default_namespace: context.namespace.0.unwrap_or("default".into()),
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
    fn apply(&self, cluster: &mut Cluster, user: &mut User) {
        let given = |flag: &Option<String>| Some(Text::from(flag.clone())).filter(|text| text.get().is_some());
        if let Some(server) = given(&self.server) {
            (cluster.server, cluster.tls_server_name) = (server, Text::default());
        }
        let authority = given(&self.certificate_authority);
        if self.insecure_skip_tls_verify || authority.is_some() {
            cluster.insecure_skip_tls_verify = Some(self.insecure_skip_tls_verify);
            cluster.certificate_authority = authority.unwrap_or_default();
            cluster.certificate_authority_data = Text::default();
        }
        if let Some(token) = given(&self.token) {
            (user.token, user.token_file) = (token, Text::default());
        }
        if let Some(name) = given(&self.as_user) {
            (user.r#as, user.as_uid, user.as_groups) = (name, self.as_uid.clone().into(), Some(self.as_groups.clone()));
        }
    }
}

fn select(kubeconfig: &Kubeconfig, overrides: &Overrides) -> Result<(Context, Cluster, User)> {
    fn find<T: Clone>(noun: &str, all: &BTreeMap<String, T>, name: Option<&str>) -> Result<Option<T>> {
        let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(None) };
        let known = || Vec::from_iter(all.keys().map(|name| format!("{name:?}")).take(20)).join(", ");
        let found = all.get(name).cloned().map(Some);
        found.with_context(|| format!("the kubeconfig has no {noun} {name:?}; it has [{}]", known()))
    }
    let Kubeconfig { current_context, contexts, clusters, users } = kubeconfig;
    let context = find("context", contexts, overrides.context.as_deref())?;
    let context =
        context.map_or_else(|| find("context", contexts, current_context.as_deref()), |found| Ok(Some(found)));
    // With --server, kubectl does without a context or a cluster that only the file asks for.
    let unless_given = |error| if overrides.server.is_some() { Ok(()) } else { Err(error) };
    let context = context.or_else(|error| unless_given(error).map(|()| None))?.unwrap_or_default();
    let cluster = match find("cluster", clusters, overrides.cluster.as_deref())? {
        None => find("cluster", clusters, context.cluster.get()).or_else(|error| unless_given(error).map(|()| None))?,
        cluster => cluster,
    };
    let user = find("user", users, overrides.user.as_deref())?.or_else(|| users.get(context.user.get()?).cloned());
    match cluster {
        None if overrides.server.is_some() => Ok((context, Cluster::default(), user.unwrap_or_default())),
        None if contexts.is_empty() && clusters.is_empty() => of_pod(),
        None => bail!("the kubeconfig has no current context with a cluster; see `kubectl config use-context`"),
        Some(cluster) => Ok((context, cluster, user.unwrap_or_default())),
    }
}

fn of_pod() -> Result<(Context, Cluster, User)> {
    let host = variable("KUBERNETES_SERVICE_HOST")
        .context("found no kubeconfig that names a cluster; set KUBECONFIG, pass --kubeconfig, or run in a pod")?;
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let server = format!("https://{host}:{}", variable("KUBERNETES_SERVICE_PORT").unwrap_or("443".into()));
    let file = |name| format!("{SERVICE_ACCOUNT}/{name}");
    ensure!(
        Path::new(&file("token")).exists(),
        "cannot use the pod's service account; mount its token, or pass --kubeconfig"
    );
    let namespace = std::fs::read_to_string(file("namespace")).ok().map(|text| text.trim().to_owned());
    Ok((
        Context { namespace: namespace.into(), ..Context::default() },
        Cluster {
            server: Some(server).into(),
            certificate_authority: Some(file("ca.crt")).into(),
            ..Cluster::default()
        },
        User { token_file: Some(file("token")).into(), ..User::default() },
    ))
}

fn impersonation(user: &User) -> Result<HeaderMap> {
    let mut pairs = Vec::from_iter(user.r#as.get().map(|name| ("user".to_owned(), name)));
    pairs.extend(user.as_uid.get().map(|uid| ("uid".into(), uid)));
    pairs.extend(user.as_groups.iter().flatten().map(|group| ("group".into(), group.as_str())));
    for (key, values) in user.as_user_extra.iter().flatten() {
        let key = String::from_iter(form_urlencoded::byte_serialize(key.as_bytes())).replace('+', "%20");
        pairs.extend(values.iter().map(|value| (format!("extra-{key}"), value.as_str())));
    }
    let header =
        |(name, value)| Ok((HeaderName::try_from(format!("impersonate-{name}"))?, HeaderValue::from_str(value)?));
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
