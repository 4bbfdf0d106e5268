//! Stands in for a kubelet: runs a Deployment's first container under bubblewrap, with a read-only root, the
//! Deployment's user, arguments and mounts, and its service account where in-cluster configuration looks for it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bytes::Bytes;
use e2e::api::Method;
use e2e::prelude::*;
use e2e::process::{Process, free_port};
use e2e::{paths, tools};
use http_body_util::{BodyExt, Full};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};

/// The files of a container, and how it starts.
pub struct Image {
    /// Each is a path here, and its path in the container.
    pub files: Vec<(PathBuf, PathBuf)>,
    pub entrypoint: String,
    pub user: String,
}

impl Image {
    pub fn ours(program: &str) -> Result<Self> {
        Ok(Self::of(&paths::product()?, program))
    }

    pub fn of(folder: &Path, program: &str) -> Self {
        let entrypoint = format!("/{program}");
        Self { files: vec![(folder.join(program), entrypoint.clone().into())], entrypoint, user: "0".into() }
            .with_libraries()
    }

    /// For a binary that is not static.
    pub fn with_libraries(mut self) -> Self {
        let folders = ["/lib", "/lib64", "/usr/lib"].into_iter().map(PathBuf::from).filter(|folder| folder.exists());
        self.files.extend(folders.map(|folder| (folder.clone(), folder)));
        self
    }
}

pub struct Pod {
    pub process: Process,
    pub port: u16,
}

impl Pod {
    /// Every volume of the container is the folder of the driver's socket. Returns once the pod's probes pass.
    pub async fn start(cluster: &Cluster, deployment: &Value, image: &Image, driver: &Driver) -> Result<Self> {
        let spec = &deployment["spec"]["template"]["spec"];
        let container = &spec["containers"][0];
        let port = free_port();
        let name = format!("{}-{port}", deployment.name());

        let account = cluster.file(&name);
        fs::create_dir(&account)?;
        fs::copy(cluster.file("ca.crt"), account.join("ca.crt"))?;
        fs::write(account.join("namespace"), deployment.namespace())?;
        fs::write(
            account.join("token"),
            cluster.token(deployment.namespace(), spec.text("/serviceAccountName")).await?,
        )?;

        let mut mounts = image.files.clone();
        mounts.push((account, "/var/run/secrets/kubernetes.io/serviceaccount".into()));
        mounts.push(("/proc".into(), "/proc".into()));
        let volumes = container.items("/volumeMounts").iter();
        mounts.extend(volumes.map(|mount| (driver.socket().with_file_name(""), mount.text("/mountPath").into())));

        let user = spec["securityContext"]["runAsUser"].as_u64().map_or(image.user.clone(), |uid| uid.to_string());
        let mut args = vec!["--die-with-parent", "--unshare-user", "--uid", &user, "--cap-drop", "ALL"];
        args.extend(["--unshare-uts", "--hostname", &name, "--dev", "/dev"]);
        for (here, there) in &mounts {
            args.extend(["--ro-bind", here.to_str().unwrap(), there.to_str().unwrap()]);
        }
        args.extend(["--remount-ro", "/", "--", &image.entrypoint]);
        args.extend(container.items("/args").iter().filter_map(Value::as_str));

        let probes = ["/livenessProbe/httpGet", "/readinessProbe/httpGet"].map(|probe| container.pointer(probe));
        for probe in probes.into_iter().flatten() {
            let declared = container.items("/ports").iter().find(|port| port["name"] == probe["port"]);
            let flag = format!("--http-endpoint=:{}", declared.map_or(&Value::Null, |port| &port["containerPort"]));
            ensure!(args.contains(&flag.as_str()), "a probe's port is not the one served: {container:#}");
        }
        // These pods share one network, so each gets a port of its own. The last of a repeated flag stands.
        let endpoint = format!("--http-endpoint=127.0.0.1:{port}");
        args.push(&endpoint);

        let process = Process::new(tools::bubblewrap()?, args, cluster.logs.join(format!("{name}.log")))
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", &cluster.port.to_string());
        process.start()?;
        let pod = Self { process, port };
        for path in probes.into_iter().flatten().map(|probe| probe.text("/path")).chain(["/metrics"]) {
            pod.answers(path).await;
        }
        Ok(pod)
    }

    pub async fn answers(&self, path: &str) {
        eventually(&format!("a pod to answer {path}"), async || {
            assert!(self.process.is_running(), "the pod exited\n{}", self.process.log_tail());
            http(self.port, Method::GET, path, "").await
        })
        .await;
    }
}

/// A request to a loopback server that must answer 200.
pub async fn http(port: u16, method: Method, path: &str, body: &str) -> Result<String> {
    let request = http::Request::builder().method(method).uri(format!("http://127.0.0.1:{port}{path}"));
    let request = request.body(Full::new(Bytes::from(body.to_owned())))?;
    let response = Client::builder(TokioExecutor::new()).build_http().request(request);
    let response = tokio::time::timeout(e2e::wait::patience(), response).await??;
    let status = response.status();
    let text = String::from_utf8(response.collect().await?.to_bytes().into())?;
    ensure!(status == 200, "{path}: {status} {text}");
    Ok(text)
}
