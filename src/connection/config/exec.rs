//! A kubeconfig's credential plugin: a program that prints a token or a certificate, perhaps after a login.

use std::io::IsTerminal;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use kube::config::{Cluster, ExecConfig, ExecInteractiveMode, NamedExtension};
use serde::Deserialize;
use serde_json::{Value, json};

use super::data::Data;

pub(super) struct Plugin {
    exec: ExecConfig,
    /// What the plugin is told of the cluster, if it asks.
    cluster: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

impl Status {
    pub fn token(&self) -> Option<&str> {
        self.token.as_deref().filter(|token| !token.is_empty())
    }

    pub fn certificate(&self) -> Option<&str> {
        self.client_certificate_data.as_deref().filter(|pem| !pem.is_empty())
    }

    /// None if it never expires. Plugins also say that with Go's zero time, or with a day beyond jiff's last.
    pub fn lifetime(&self) -> Result<Option<Duration>> {
        let is_never = |end: &&str| end.starts_with("0001-01-01T") || end.starts_with("9999-12-");
        let end = self.expiration_timestamp.as_deref().filter(|end| !is_never(end)).map(str::parse::<Timestamp>);
        let end = end.transpose().context("the kubeconfig's exec plugin printed a bad expirationTimestamp")?;
        Ok(end.map(|end| end.duration_since(Timestamp::now()).try_into().unwrap_or_default()))
    }
}

impl Plugin {
    pub fn new(exec: ExecConfig, cluster: &Cluster, authority: Option<&Data>) -> Plugin {
        let is_for_plugins = |extension: &&NamedExtension| extension.name == "client.authentication.k8s.io/exec";
        let cluster = json!({
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": authority.map(|authority| BASE64_STANDARD.encode(authority.read())),
            "proxy-url": cluster.proxy_url,
            "config": cluster.extensions.iter().flatten().find(is_for_plugins).map(|found| &found.extension),
        });
        Plugin { cluster: exec.provide_cluster_info.then_some(cluster), exec }
    }

    /// Blocks until the plugin has ended. No error shows its arguments or its output, which may hold secrets.
    pub fn run(&self) -> Result<Status> {
        #[derive(Deserialize)]
        struct Output {
            status: Status,
        }
        let ExecConfig { api_version, command, args, env, install_hint, interactive_mode, .. } = &self.exec;
        let program = command.as_ref().context("the kubeconfig's exec plugin has no command")?;
        let name = format!("the kubeconfig's exec plugin {program}");
        let is_interactive = *interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
        ensure!(
            is_interactive || *interactive_mode != Some(ExecInteractiveMode::Always),
            "{name} needs a terminal on standard input"
        );
        let mut info =
            json!({ "apiVersion": api_version, "kind": "ExecCredential", "spec": { "interactive": is_interactive } });
        if let Some(cluster) = &self.cluster {
            info["spec"]["cluster"] = cluster.clone();
        }
        let output = Command::new(program)
            .args(args.iter().flatten())
            .envs(
                env.iter()
                    .flatten()
                    .filter_map(|pair| Some((pair.get("name")?, pair.get("value").map_or("", String::as_str)))),
            )
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
            .stderr(Stdio::inherit())
            .output()
            .map_err(|error| {
                anyhow!("cannot run {name}: {error}. {}", install_hint.as_deref().unwrap_or("Install it"))
            })?;
        ensure!(output.status.success(), "{name} failed with {}; log in again", output.status);
        // client-go takes YAML too.
        let output = serde_saphyr::from_slice::<Output>(&output.stdout).ok().map(|output| output.status);
        let has_any = |status: &Status| status.token().or(status.certificate()).is_some();
        output
            .filter(has_any)
            .with_context(|| format!("{name} printed no ExecCredential with a token or a certificate"))
    }
}
