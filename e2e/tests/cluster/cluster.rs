//! The user's cluster. Requests go through `kubectl proxy`, so any kubeconfig works that kubectl takes.

use std::env;
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use e2e::api::{Fields, Kind, Method, kind};
use e2e::command::Run;
use e2e::{paths, process, tools, wait};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tempfile::TempDir;
use tokio::net::UnixStream;

const USAGE: &str = "make test-cluster KUBECONFIG=FILE STORAGE_CLASS=NAME SNAPSHOT_CLASSES=NAME[,NAME]";

pub struct Cluster {
    pub storage_class: Value,
    pub snapshot_classes: Vec<Value>,
    pub image: String,
    pub volume_size: String,
    kubectl: Kubectl,
    proxy: Child,
    /// Only its owner can enter it, since the proxy's socket gives the user's rights to whoever connects.
    folder: TempDir,
}

struct Kubectl {
    program: PathBuf,
    kubeconfig: OsString,
    path: OsString,
    /// Fixed at the start, so that a `kubectl config use-context` elsewhere does not move the run.
    context: String,
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn required(name: &str) -> Result<String> {
    setting(name).with_context(|| format!("{name} is not set, and has no default. Run\n  {USAGE}"))
}

impl Kubectl {
    fn new(kubeconfig: &str) -> Result<Self> {
        // Cargo runs tests in `e2e/`, but people give paths from the root.
        let kubeconfig = env::join_paths(env::split_paths(kubeconfig).map(|file| paths::repository().join(file)))?;
        let program = tools::kubectl()?;
        // With no current context, kubectl would fall back on localhost, or on the cluster that it runs in.
        let mut view = Command::new(&program);
        view.env("KUBECONFIG", &kubeconfig).args(["config", "view", "--minify", "--output=json"]);
        let config: Value = serde_json::from_str(&view.succeeds().context("KUBECONFIG names no cluster")?)?;
        let (context, server) = (config.text("/current-context"), config.text("/clusters/0/cluster/server"));
        ensure!(!server.is_empty(), "KUBECONFIG names no cluster: its context {context} has no server");
        println!("Testing the context {context}, at {server}");

        let path = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([paths::product()?].into_iter().chain(env::split_paths(&path)))?;
        Ok(Self { program, kubeconfig, path, context: context.into() })
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.env("KUBECONFIG", &self.kubeconfig).env("PATH", &self.path).stdin(Stdio::null());
        command.args(args).args(["--context", &self.context]);
        command
    }
}

impl Cluster {
    /// Changes nothing in the cluster.
    pub async fn connect() -> Result<Self> {
        let kubeconfig = required("KUBECONFIG")?;
        let (storage_class, snapshot_classes) = (required("STORAGE_CLASS")?, required("SNAPSHOT_CLASSES")?);
        let kubectl = Kubectl::new(&kubeconfig)?;

        let class = |resource: &str, name: &str, policy: &str| {
            let class = kubectl.command(&["get", resource, name, "--output=json"]).succeeds()?;
            let class: Value = serde_json::from_str(&class)?;
            ensure!(class[policy] == "Delete", "{name} must have {policy} Delete, or the run would leave data behind");
            Ok(class)
        };
        let storage_class = class("storageclass", &storage_class, "reclaimPolicy")?;
        let snapshot_classes = (snapshot_classes.split(','))
            .map(|name| class("volumesnapshotclasses.snapshot.storage.k8s.io", name, "deletionPolicy"))
            .collect::<Result<Vec<_>>>()?;
        if let Some(other) = snapshot_classes.iter().find(|class| class["driver"] != storage_class["provisioner"]) {
            bail!("{} and {} are of different drivers", other.name(), storage_class.name());
        }

        let folder = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir()?;
        let mut proxy = kubectl.command(&["proxy"]);
        proxy.arg("--unix-socket").arg(folder.path().join("api")).stdout(Stdio::null());
        let cluster = Self {
            storage_class,
            snapshot_classes,
            image: setting("POD_IMAGE").unwrap_or("docker.io/library/busybox:1.37".into()),
            volume_size: setting("VOLUME_SIZE").unwrap_or("64Mi".into()),
            kubectl,
            proxy: process::spawn(proxy)?,
            folder,
        };
        eventually("kubectl proxy to answer", async || cluster.text("/version").await).await?;
        Ok(cluster)
    }

    /// kubectl, with our plugins. Further arguments may follow.
    pub fn kubectl(&self, args: &[&str]) -> tokio::process::Command {
        let mut command = tokio::process::Command::from(self.kubectl.command(args));
        command.kill_on_drop(true);
        command
    }

    /// The answer's body, or `None` for a 404.
    async fn send(&self, method: Method, path: &str, body: String) -> Result<Option<String>> {
        let socket = UnixStream::connect(self.folder.path().join("api")).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let request = http::Request::builder().method(&method).uri(path).header("host", "localhost");
        let request = request.header("content-type", "application/json").body(Full::<Bytes>::from(body))?;
        let response = sender.send_request(request).await?;
        let status = response.status();
        let text = String::from_utf8_lossy(&response.collect().await?.to_bytes()).into_owned();
        ensure!(status.is_success() || status == 404, "{method} {path}: {status}: {text}");
        Ok(status.is_success().then_some(text))
    }

    pub async fn text(&self, path: &str) -> Result<String> {
        self.send(Method::GET, path, String::new()).await?.with_context(|| format!("{path} does not exist"))
    }

    /// Cluster-wide objects have an empty namespace.
    pub async fn find(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Value>> {
        let text = self.send(Method::GET, &format!("{}/{name}", kind.path(namespace)), String::new()).await?;
        Ok(text.map(|text| serde_json::from_str(&text)).transpose()?)
    }

    pub async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Value> {
        self.find(kind, namespace, name).await?.with_context(|| format!("{} {name} does not exist", kind.name))
    }

    /// An empty namespace lists them all. `query` may hold a selector.
    pub async fn list(&self, kind: Kind, namespace: &str, query: &str) -> Result<Vec<Value>> {
        let list: Value = serde_json::from_str(&self.text(&format!("{}?{query}", kind.path(namespace))).await?)?;
        Ok(list.items("/items").to_vec())
    }

    pub async fn create(&self, kind: Kind, object: Value) -> Result<Value> {
        let path = kind.path(object.namespace());
        let text = self.send(Method::POST, &path, object.to_string()).await?;
        Ok(serde_json::from_str(&text.with_context(|| format!("{path} does not exist"))?)?)
    }

    /// Does not wait. An object that is already gone is no error.
    pub async fn delete(&self, kind: Kind, namespace: &str, name: &str) -> Result<()> {
        self.send(Method::DELETE, &format!("{}/{name}", kind.path(namespace)), String::new()).await.map(drop)
    }

    /// The latest warnings, for a failure's report. `fields` adds to the selector.
    pub async fn warnings(&self, namespace: &str, fields: &str, count: usize) -> String {
        let query = format!("fieldSelector=type%3DWarning{fields}");
        let mut events = self.list(kind::EVENT, namespace, &query).await.unwrap_or_default();
        events.sort_by(|a, b| a.text("/lastTimestamp").cmp(b.text("/lastTimestamp")));
        let line = |event: &Value| format!("  {}: {}", event.text("/involvedObject/name"), event.text("/message"));
        Vec::from_iter(events[events.len().saturating_sub(count)..].iter().map(line)).join("\n")
    }

    pub async fn has_crd(&self, name: &str) -> Result<bool> {
        Ok(self.find(kind::CRD, "", name).await?.is_some())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.proxy.kill();
        let _ = self.proxy.wait();
    }
}

/// Looks until `look` gives `Ok`. When patience runs out, its last error is the cause.
pub async fn eventually<T>(what: &str, look: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    wait::within(wait::patience(), look).await.with_context(|| format!("timed out waiting for {what}"))
}
