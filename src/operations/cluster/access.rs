//! How to reach a cluster: the kubeconfig, and what the user overrides in it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use connection::{Config, Kubeconfig, Observer, Options, Overrides, Timeouts};
use jiff::{SignedDuration, Timestamp};

use super::Cluster;
use crate::support::name;
use crate::support::shell::quoted;

/// The fields mean what kubectl's flags of those names do.
#[derive(Clone, Default)]
pub struct Access {
    pub namespace: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub overrides: Overrides,
    pub request_timeout: Duration,
    pub chunk_size: u32,
    /// Is told of each `Warning` header of the server, once.
    pub on_warning: Option<fn(&str)>,
}

/// What the headers of the server's replies tell.
pub(super) struct Replies {
    /// How far the server's clock is ahead of ours, in milliseconds.
    clock_offset: AtomicI64,
    on_warning: Option<fn(&str)>,
}

impl Replies {
    pub fn server_time(&self) -> Timestamp {
        let now = Timestamp::now();
        now.checked_add(SignedDuration::from_millis(self.clock_offset.load(Ordering::Relaxed))).unwrap_or(now)
    }
}

impl Observer for Replies {
    fn set_server_time(&self, date: Timestamp) {
        self.clock_offset.store(date.as_millisecond() - Timestamp::now().as_millisecond(), Ordering::Relaxed);
    }

    fn warn(&self, text: &str) {
        self.on_warning.inspect(|tell| tell(text));
    }
}

impl Access {
    /// Sends no request yet.
    pub async fn connect(&self) -> Result<Cluster> {
        let kubeconfig = self.kubeconfig()?;
        if let Some(context) = self.overrides.context.as_deref().filter(|name| !name.is_empty()) {
            let contexts = Vec::from_iter(kubeconfig.contexts());
            let hint = name::suggestion(context, &contexts);
            ensure!(contexts.contains(&context), "the kubeconfig has no context \"{context}\".{hint}");
        }
        let config = Config::load("kubectl-volumesnapshot", &kubeconfig, &self.overrides).await?;
        let namespace = name::namespace(self.namespace.as_deref().unwrap_or(&config.default_namespace))
            .map_err(|rule| anyhow!("the context's namespace is invalid: {rule}"))?;
        let timeout = if self.request_timeout.is_zero() { connection::LONGEST } else { self.request_timeout };
        let replies = Arc::new(Replies { clock_offset: 0.into(), on_warning: self.on_warning });
        let options = Options { timeouts: Timeouts::all(timeout), observer: replies.clone(), ..Options::default() };
        Ok(Cluster {
            namespace: namespace.into(),
            server: config.server.to_string(),
            client: connection::client(&config, options),
            page: Some(self.chunk_size).filter(|size| *size > 0),
            flags: self.flags(),
            groups: Default::default(),
            replies,
        })
    }

    pub fn kubeconfig(&self) -> Result<Kubeconfig> {
        Kubeconfig::of_user(self.kubeconfig.as_deref())
    }

    /// The flags that take another command to the same cluster as the same user, each with a space before it.
    /// `--token` is left out, as a secret.
    fn flags(&self) -> String {
        let (overrides, file) = (&self.overrides, self.kubeconfig.as_ref().map(|file| file.display().to_string()));
        let insecure = overrides.insecure_skip_tls_verify.then(|| "true".to_owned());
        let single = [
            ("kubeconfig", &file),
            ("context", &overrides.context),
            ("cluster", &overrides.cluster),
            ("user", &overrides.user),
            ("server", &overrides.server),
            ("certificate-authority", &overrides.certificate_authority),
            ("insecure-skip-tls-verify", &insecure),
            ("as", &overrides.as_user),
            ("as-uid", &overrides.as_uid),
        ];
        let given = single.into_iter().filter_map(|(flag, value)| Some((flag, value.as_ref()?)));
        let groups = overrides.as_groups.iter().map(|group| ("as-group", group));
        given.chain(groups).map(|(flag, value)| format!(" --{flag}={}", quoted(value))).collect()
    }
}
