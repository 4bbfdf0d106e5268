//! A kubeconfig's credential plugin: a program that prints a token or a certificate, perhaps after a login.

use std::io::IsTerminal;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::data::Data;
use super::file::{Cluster, Exec, Text};

pub(super) struct Plugin {
    exec: Exec,
    /// What the plugin is told of the cluster, if it asks.
    cluster: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub token: Text,
    pub client_certificate_data: Text,
    pub client_key_data: Text,
    pub expiration_timestamp: Option<Timestamp>,
}

impl Plugin {
    pub fn new(exec: Exec, cluster: &Cluster, authority: Option<&Data>) -> Plugin {
        let is_for_plugins = |extension: &&Value| extension["name"] == "client.authentication.k8s.io/exec";
        let cluster = json!({
            "server": cluster.server.get(),
            "tls-server-name": cluster.tls_server_name.get(),
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": authority.map(|authority| BASE64_STANDARD.encode(authority.read())),
            "proxy-url": cluster.proxy_url.get(),
            "config": cluster.extensions.iter().flatten().find(is_for_plugins).map(|found| &found["extension"]),
        });
        Plugin { cluster: (exec.provide_cluster_info == Some(true)).then_some(cluster), exec }
    }

    /// Blocks until the plugin has ended. No error shows its arguments or its output, which may hold secrets.
    pub fn run(&self) -> Result<Status> {
        #[derive(Deserialize)]
        struct Output {
            status: Status,
        }
        let Exec { api_version, command, args, env, install_hint, interactive_mode, .. } = &self.exec;
        let program = command.get().context("the kubeconfig's exec plugin has no command")?;
        let name = format!("the kubeconfig's exec plugin {program}");
        let is_interactive = interactive_mode.get() != Some("Never") && std::io::stdin().is_terminal();
        ensure!(
            is_interactive || interactive_mode.get() != Some("Always"),
            "{name} needs a terminal on standard input"
        );
        let mut info = json!({ "apiVersion": api_version.get(), "kind": "ExecCredential", "spec": { "interactive": is_interactive } });
        if let Some(cluster) = &self.cluster {
            info["spec"]["cluster"] = cluster.clone();
        }
        let output = Command::new(program)
            .args(args.iter().flatten())
            .envs(env.iter().flatten().map(|variable| (&variable.name, variable.value.get().unwrap_or_default())))
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
            .stderr(Stdio::inherit())
            .output()
            .map_err(|error| anyhow!("cannot run {name}: {error}. {}", install_hint.get().unwrap_or("Install it")))?;
        ensure!(output.status.success(), "{name} failed with {}; log in again", output.status);
        // client-go takes YAML too.
        let output = serde_saphyr::from_slice::<Output>(&output.stdout).ok().map(|output| output.status);
        let has_any = |status: &Status| status.token.get().or(status.client_certificate_data.get()).is_some();
        output
            .filter(has_any)
            .with_context(|| format!("{name} printed no ExecCredential with a token or a certificate"))
    }
}
