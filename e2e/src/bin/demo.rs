//! `make demo` and `make up`: two replicas in direct mode on a local control plane, with the test driver.

use std::env;
use std::process::Stdio;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use e2e::cluster::Options;
use e2e::prelude::*;
use e2e::{manual, paths, tools};
use tokio::signal::unix::{SignalKind, signal};

/// Takes, restores, rolls back to and deletes snapshots on a local control plane, and narrates each step.
#[derive(Parser)]
struct Arguments {
    /// Only set up, then keep the cluster running until Ctrl-C.
    #[arg(long)]
    up: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let show = async {
        let stage = Stage::set().await?;
        if arguments.up { stage.stay_up().await } else { stage.play().await }
    };
    // Dropping the stage stops its processes and removes its files.
    tokio::select! {
        outcome = show => return outcome,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    ensure!(arguments.up, "the demo was interrupted");
    println!("\nStopped.");
    Ok(())
}

struct Stage {
    system: Deployment,
    _provisioner: Provisioner,
    sandbox: Sandbox,
    volume: Volume,
    cluster: Cluster,
}

impl Stage {
    async fn set() -> Result<Self> {
        step("Building the controller and the kubectl plugins");
        paths::product()?;

        step("Starting etcd, kube-apiserver and kube-controller-manager on 127.0.0.1, with the CRDs");
        let cluster = Cluster::start("demo", Options { audit: false, ..Options::default() }).await?;

        step("Starting a CSI driver whose volumes are files, and making the PVC \"data\"");
        let driver = Driver::start(&cluster, Driver::NAME, Profile::Full)?;
        let provisioner = Provisioner::start(&cluster.api, &[&driver]).await?;
        let (sandbox, volume) = manual::set_up_examples(&cluster.api, &driver).await;

        step("Starting two replicas of snapshot-controller, which call the driver themselves");
        let deployment = Deployment::builder(&cluster, Mode::Direct, &[&driver]);
        let system = deployment.replicas(2).lease_seconds(5).groups(true).start().await?;
        println!("Logs are in {}", cluster.logs.display());
        Ok(Self { system, _provisioner: provisioner, sandbox, volume, cluster })
    }

    async fn stay_up(&self) -> Result<()> {
        let kubectl = tools::kubectl()?;
        let kubectl_folder = kubectl.parent().unwrap_or(&kubectl).display();
        step("The cluster is up until you press Ctrl-C. In another shell:");
        println!(
            "export KUBECONFIG='{}'\n\
             export PATH='{}':'{kubectl_folder}':\"$PATH\"\n\n\
             echo hello > '{}'  # the volume behind the PVC\n\
             kubectl create volumesnapshot first --pvc data --wait\n\
             kubectl volumesnapshot restore first --to copy --wait\n\
             kubectl volumesnapshot rollback data --to first --no-verify\n\
             kubectl volumesnapshot list",
            self.cluster.admin_kubeconfig().display(),
            paths::product()?.display(),
            self.sandbox.driver.volume_file(&self.volume.handle).display(),
        );
        std::future::pending().await
    }

    async fn play(&self) -> Result<()> {
        step("Writing to the volume, and taking a snapshot");
        self.volume.write("Monday's figures");
        show(&self.volume);
        self.kubectl("create volumesnapshot monday --pvc data --wait").await?;
        self.kubectl("volumesnapshot explain monday").await?;

        step("Changing the volume, and restoring the snapshot beside it");
        self.volume.write("Tuesday's mistake");
        self.kubectl("volumesnapshot restore monday --to restored --wait").await?;
        let restored = self.sandbox.bound(&self.sandbox.object(kind::PVC, "restored")).await;
        show(&self.volume);
        show(&restored);
        ensure!(restored.read() == "Monday's figures", "the restored volume does not hold the old bytes");

        step("Rolling the PVC itself back, and keeping what it held. No kubelet runs here to try the new volume");
        self.kubectl("volumesnapshot rollback data --to monday --no-verify --yes").await?;
        let rolled_back = self.sandbox.bound(&self.volume).await;
        show(&rolled_back);
        ensure!(rolled_back.read() == "Monday's figures", "the PVC does not hold the old bytes");
        self.kubectl("get pvc").await?;

        step("Deleting the snapshot");
        ensure!(self.show_backend() == 1, "the backend should hold the snapshot");
        self.kubectl("delete volumesnapshot monday").await?;
        self.kubectl("get volumesnapshots,volumesnapshotcontents").await?;
        ensure!(self.show_backend() == 0, "the backend should be empty");

        step("Killing the leader. The standby takes over when the lease has run out, in 5 seconds");
        self.kubectl(&format!("get lease {CONTROLLER_LEASE} -n {CONTROLLER_LEASE_NAMESPACE}")).await?;
        let leader = self.leader().await?;
        println!("$ kill -9 {}", leader.pid());
        leader.kill();
        self.kubectl("create volumesnapshot tuesday --pvc data --wait").await?;
        self.kubectl(&format!("get lease {CONTROLLER_LEASE} -n {CONTROLLER_LEASE_NAMESPACE}")).await?;
        self.kubectl("volumesnapshot list").await?;
        ensure!(self.show_backend() == 1, "the backend should hold the new snapshot");

        step("Done. `make up` starts the same cluster and leaves it to you");
        Ok(())
    }

    async fn leader(&self) -> Result<&Server> {
        for replica in &self.system.controllers {
            if replica.metrics().await.sum("leader_election_master_status", &[("name", CONTROLLER_LEASE)]) == Some(1.0)
            {
                return Ok(replica);
            }
        }
        bail!("no replica leads\n{}", self.system.log_tail())
    }

    /// Shows the command and runs it, with the plugins on its `PATH`.
    async fn kubectl(&self, arguments: &str) -> Result<()> {
        println!("$ kubectl {arguments}");
        let mut kubectl = tokio::process::Command::from(self.cluster.kubectl()?);
        let path = env::var_os("PATH").unwrap_or_default();
        kubectl.env("PATH", env::join_paths([paths::product()?].into_iter().chain(env::split_paths(&path)))?);
        let run = kubectl.args(arguments.split(' ')).stdin(Stdio::null()).kill_on_drop(true).status();
        let succeeded =
            matches!(tokio::time::timeout(e2e::wait::patience(), run).await, Ok(Ok(exit)) if exit.success());
        ensure!(succeeded, "kubectl {arguments} failed\n{}", self.system.log_tail());
        Ok(())
    }

    fn show_backend(&self) -> usize {
        let held = self.sandbox.driver.snapshots(ANY);
        let handles: Vec<_> = held.iter().map(|snapshot| snapshot.id.as_str()).collect();
        println!("The backend holds {}", if held.is_empty() { "no snapshot".into() } else { handles.join(" and ") });
        held.len()
    }
}

fn step(what: &str) {
    println!("\n==> {what}");
}

fn show(volume: &Volume) {
    println!("PVC {:?} holds {:?}", volume.name, volume.read());
}
