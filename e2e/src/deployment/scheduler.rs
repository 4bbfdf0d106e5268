//! The scheduler as a process, under the role in `deploy/scheduler`, with a clock that tests can set.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp, Unit};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Server, mode};
use crate::api::{Fields, kind, read_manifests};
use crate::cluster::Cluster;
use crate::process::{Process, free_port};
use crate::wait::{patience, within};
use crate::{paths, tools};

pub const ACCOUNT: &str = "snapshot-scheduler";

/// Applies its CRDs and roles, and waits until the CRDs are served.
pub async fn install(cluster: &Cluster) -> Result<()> {
    for file in ["crds.yaml", "rbac.yaml", "user-roles.yaml"] {
        for object in read_manifests(&paths::repository().join("deploy/scheduler").join(file))? {
            cluster.api.apply(&object).await?;
        }
    }
    for kind in [kind::SCHEDULE, kind::CLUSTER_SCHEDULE] {
        within(patience(), async || cluster.api.try_list(kind, "").await).await?;
    }
    Ok(())
}

/// Not yet started. `url` may be a proxy's.
pub async fn server(cluster: &Cluster, url: &str, logs: &Path, flags: &[&str]) -> Result<Server> {
    let (port, kubeconfig) = (free_port(), cluster.kubeconfig_of("kube-system", ACCOUNT, url).await?);
    let wiring = [
        format!("--kubeconfig={}", kubeconfig.display()),
        format!("--http-endpoint=127.0.0.1:{port}"),
        "--leader-election-namespace=kube-system".into(),
    ];
    let flags = wiring.into_iter().chain(flags.iter().map(ToString::to_string));
    let process = Process::new(mode::binary(true, ACCOUNT)?, flags, logs.join(format!("scheduler-{port}.log")));
    Ok(Server { process, port, is_ours: true })
}

/// The name and marks that the manual gives for a snapshot of this PVC, by a SnapshotSchedule with a short name.
pub fn marks(schedule: &str, pvc: &Value, slot: Timestamp) -> Value {
    let hash = Sha256::digest(format!("SnapshotSchedule/{schedule}/{}", pvc.uid()));
    let hash: String = hash[..5].iter().map(|byte| format!("{byte:02x}")).collect();
    json!({
        "name": format!("{schedule}-{}-{}-{hash}", pvc.name(), slot.strftime("%Y%m%d%H%M")),
        "labels": {"snapshot-controller/schedule": schedule, "snapshot-controller/schedule-kind": "SnapshotSchedule"},
        "annotations": {
            "snapshot-controller/slot": slot,
            "snapshot-controller/claims": format!("{}={}", pvc.name(), pvc.uid()),
        },
    })
}

/// A wall clock that moves by whole days. Each day has one slot, half a day from the real time, so none comes by itself.
pub struct Calendar {
    file: PathBuf,
    first_slot: Timestamp,
}

impl Calendar {
    /// On day 0, which is today and whose slot has passed.
    pub fn new(file: PathBuf) -> Result<Self> {
        let calendar =
            Self { file, first_slot: (Timestamp::now() - SignedDuration::from_hours(12)).round(Unit::Hour)? };
        calendar.set(0)?;
        Ok(calendar)
    }

    pub fn cron(&self) -> String {
        self.first_slot.strftime("0 %-H * * *").to_string()
    }

    pub fn slot(&self, day: i64) -> Timestamp {
        self.first_slot + SignedDuration::from_hours(24 * day)
    }

    pub fn day(&self, slot: &str) -> i64 {
        slot.parse::<Timestamp>().expect("a slot is a time").duration_since(self.first_slot).as_hours() / 24
    }

    pub fn set(&self, day: i64) -> Result<()> {
        // The file is read at every look at the clock, so it must never be seen half written.
        let draft = self.file.with_extension("new");
        std::fs::write(&draft, format!("{day:+}d\n"))?;
        Ok(std::fs::rename(draft, &self.file)?)
    }

    /// Has the server go by this clock.
    pub fn govern(&self, server: Server) -> Result<Server> {
        let library = tools::libfaketime().context("libfaketime is not installed")?;
        let process = (server.process.env("LD_PRELOAD", &library.to_string_lossy()))
            .env("FAKETIME_TIMESTAMP_FILE", &self.file.to_string_lossy())
            .env("FAKETIME_NO_CACHE", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        Ok(Server { process, ..server })
    }
}
