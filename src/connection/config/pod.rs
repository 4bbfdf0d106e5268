//! What a process knows if it runs in a pod.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use kube::config::{AuthInfo, Cluster};

use super::variable;

pub fn host() -> Option<String> {
    variable("KUBERNETES_SERVICE_HOST")
}

/// As a kubeconfig would give it.
pub fn account() -> Result<(Cluster, AuthInfo)> {
    let host = host()
        .context("found no kubeconfig that names a cluster; set KUBECONFIG, pass --kubeconfig, or run in a pod")?;
    ensure!(has_token(), "cannot use the pod's service account; mount its token, or pass --kubeconfig");
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let server = format!("https://{host}:{}", variable("KUBERNETES_SERVICE_PORT").unwrap_or("443".into()));
    Ok((
        Cluster { server: Some(server), certificate_authority: Some(file("ca.crt")), ..Cluster::default() },
        AuthInfo { token_file: Some(file("token")), ..AuthInfo::default() },
    ))
}

/// kubectl takes it for any context that names none, whichever cluster that is of.
pub fn namespace() -> Option<String> {
    host().filter(|_| has_token())?;
    let own = || Some(std::fs::read_to_string(file("namespace")).ok()?.trim().to_owned());
    variable("POD_NAMESPACE").or_else(own).filter(|name| !name.is_empty())
}

fn has_token() -> bool {
    Path::new(&file("token")).is_file()
}

fn file(name: &str) -> String {
    format!("/var/run/secrets/kubernetes.io/serviceaccount/{name}")
}
