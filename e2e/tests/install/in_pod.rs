//! The plugins in a pod, as in a CronJob or a CI runner.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::*;

const ACCOUNT: &str = "/run/secrets/kubernetes.io/serviceaccount";

pub fn cases() -> Vec<Case> {
    vec![case(the_plugins_take_the_namespace_that_kubectl_takes).needs(Need::Pods)]
}

async fn the_plugins_take_the_namespace_that_kubectl_takes() -> Result<()> {
    let site = Site::start("in-pod").await?;
    site.apply("deploy/crds")?;
    site.crds_served()?;
    let (cluster, folder) = (&site.cluster, tempfile::tempdir()?);
    let admin: Value = serde_json::from_slice(&fs::read(cluster.admin_kubeconfig())?)?;
    fs::copy(cluster.file("ca.crt"), folder.path().join("ca.crt"))?;
    fs::write(folder.path().join("token"), admin.text("/users/0/user/token"))?;
    fs::write(folder.path().join("namespace"), "of-account")?;
    let with = |namespace: Option<&str>| {
        let mut config = admin.clone();
        config["contexts"][0]["context"]["namespace"] = json!(namespace);
        config
    };
    let only_a_namespace =
        json!({"current-context": "a", "contexts": [{"name": "a", "context": {"namespace": "set"}}]});

    for (kubeconfig, variable, host, namespace) in [
        (json!({}), "", "127.0.0.1", "of-account"),
        (json!({}), "of-variable", "127.0.0.1", "of-variable"),
        (with(None), "", "127.0.0.1", "of-account"),
        (with(None), "of-variable", "127.0.0.1", "of-variable"),
        (with(Some("default")), "of-variable", "127.0.0.1", "default"),
        (only_a_namespace, "of-variable", "127.0.0.1", "set"),
        (with(None), "of-variable", "", "default"),
    ] {
        fs::write(folder.path().join("kubeconfig"), kubeconfig.to_string())?;
        let said = |program: &Path, args: &[&str]| -> Result<String> {
            let mut pod = Command::new(tools::bubblewrap()?);
            pod.args(["--unshare-user", "--ro-bind", "/", "/", "--dev", "/dev", "--tmpfs", "/run", "--ro-bind"]);
            pod.arg(folder.path()).args([ACCOUNT, "--"]).arg(program).args(args).env_clear();
            pod.env("HOME", "/run").env("KUBECONFIG", format!("{ACCOUNT}/kubeconfig")).env("POD_NAMESPACE", variable);
            pod.env("KUBERNETES_SERVICE_HOST", host).env("KUBERNETES_SERVICE_PORT", cluster.port.to_string());
            Ok(String::from_utf8(pod.output()?.stderr)?)
        };
        let kubectl = said(&tools::kubectl()?, &["get", "volumesnapshots"])?;
        let plugin = said(&paths::product()?.join("kubectl-volumesnapshot"), &["list"])?;
        for said in [kubectl, plugin] {
            assert!(said.contains(&format!("found in {namespace} namespace")), "{said}, not {namespace}");
        }
    }
    Ok(())
}
