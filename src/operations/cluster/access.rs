//! How to reach a cluster: the kubeconfig, and what the user overrides in it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::{Cluster, causes};
use crate::name;
use crate::shell::quoted;

/// The fields mean what kubectl's flags of those names do.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub namespace: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub cluster: Option<String>,
    pub user: Option<String>,
    pub as_user: Option<String>,
    pub as_group: Vec<String>,
    pub as_uid: Option<String>,
    pub request_timeout: Duration,
    pub chunk_size: u32,
}

impl Access {
    /// Sends no request yet.
    pub async fn connect(&self) -> Result<Cluster> {
        let mut config = self.config().await?;
        if self.as_user.is_some() {
            config.auth_info.impersonate.clone_from(&self.as_user);
            config.auth_info.impersonate_uid.clone_from(&self.as_uid);
            config.auth_info.impersonate_groups = Some(self.as_group.clone());
        }
        // kube would repeat a create whose outcome is unknown.
        config.default_retry = false;
        let agent = concat!("kubectl-volumesnapshot/", env!("CARGO_PKG_VERSION"));
        config.headers.push((http::header::USER_AGENT, http::HeaderValue::from_static(agent)));
        let of_context = Some(config.default_namespace.as_str()).filter(|namespace| !namespace.is_empty());
        let namespace = name::namespace(self.namespace.as_deref().or(of_context).unwrap_or("default"))
            .map_err(|rule| anyhow!("the context's namespace is invalid: {rule}"))?;
        Ok(Cluster {
            namespace: namespace.into(),
            server: config.cluster_url.to_string(),
            client: config.try_into().map_err(|error| anyhow!("cannot use the kubeconfig: {}", causes(&error)))?,
            timeout: if self.request_timeout.is_zero() { Duration::MAX } else { self.request_timeout },
            page: Some(self.chunk_size).filter(|size| *size > 0),
            flags: self.flags(),
            groups: Default::default(),
            clock_offset: Default::default(),
        })
    }

    /// The flags that take another command to the same cluster as the same user, each with a space before it.
    fn flags(&self) -> String {
        let file = self.kubeconfig.as_ref().map(|file| file.display().to_string());
        let single = [
            ("kubeconfig", &file),
            ("context", &self.context),
            ("cluster", &self.cluster),
            ("user", &self.user),
            ("as", &self.as_user),
            ("as-uid", &self.as_uid),
        ];
        let given = single.into_iter().filter_map(|(flag, value)| Some((flag, value.as_ref()?)));
        let groups = self.as_group.iter().map(|group| ("as-group", group));
        given.chain(groups).map(|(flag, value)| format!(" --{flag}={}", quoted(value))).collect()
    }

    pub fn kubeconfig(&self) -> Result<Option<Kubeconfig>> {
        let mut merged = None;
        for file in self.files() {
            let add = |read| merged.take().unwrap_or_else(Kubeconfig::default).merge(read);
            let all = Kubeconfig::read_from(&file).and_then(add);
            merged = Some(all.map_err(|error| anyhow!("cannot read {}: {}", file.display(), causes(&error)))?);
        }
        Ok(merged)
    }

    /// kubectl passes over a file in KUBECONFIG that does not exist, where kube would stop.
    fn files(&self) -> Vec<PathBuf> {
        let mut files: Vec<_> = match (&self.kubeconfig, std::env::var_os("KUBECONFIG")) {
            (Some(file), _) => return vec![file.clone()],
            (None, Some(list)) if !list.is_empty() => std::env::split_paths(&list).collect(),
            (None, _) => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        };
        files.retain(|file| file.exists());
        files
    }

    async fn config(&self) -> Result<Config> {
        let Some(kubeconfig) = self.kubeconfig()? else {
            let in_pod = [&self.context, &self.cluster, &self.user].iter().all(|flag| flag.is_none());
            let config = in_pod.then(Config::incluster).and_then(Result::ok);
            return config.context("found no kubeconfig; set KUBECONFIG, or pass --kubeconfig");
        };
        let contexts: Vec<_> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
        let context = self.context.as_ref().or(kubeconfig.current_context.as_ref()).filter(|name| !name.is_empty());
        let context = context.context("the kubeconfig has no current context; pass --context")?;
        let hint = name::suggestion(context, &contexts);
        ensure!(contexts.contains(&context.as_str()), "the kubeconfig has no context \"{context}\".{hint}");
        if let Some(user) = &self.user {
            ensure!(
                kubeconfig.auth_infos.iter().any(|known| known.name == *user),
                "the kubeconfig has no user \"{user}\""
            );
        }
        let options =
            KubeConfigOptions { context: self.context.clone(), cluster: self.cluster.clone(), user: self.user.clone() };
        let config = Config::from_custom_kubeconfig(kubeconfig, &options).await;
        config.map_err(|error| anyhow!("cannot use the kubeconfig: {}", causes(&error)))
    }
}
