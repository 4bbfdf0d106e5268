//! The hostpath driver and the real provisioner, from `PEER`, in place of the test driver and its provisioner.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::NAME;
use crate::api::{kind, merged};
use crate::cluster::Cluster;
use crate::driver::Driver;
use crate::paths;
use crate::process::Process;
use crate::sandbox::manifest;

/// The folder with both programs, if `PEER` has them.
pub fn programs() -> Option<PathBuf> {
    paths::peer().filter(|peer| ["hostpathplugin", "csi-provisioner"].iter().all(|name| peer.join(name).exists()))
}

/// Takes over the name, socket and storage class of `driver`. Starts nothing unless `PEER` has the programs.
pub(super) async fn replace(driver: &Driver, cluster: &Cluster) -> Result<Vec<Process>> {
    let Some(folder) = programs() else { return Ok(Vec::new()) };
    driver.stop();
    let class = manifest(kind::STORAGE_CLASS, "", driver.name());
    cluster.api.try_create(&merged(class, json!({"provisioner": driver.name()}))).await?;

    let socket = driver.socket().display();
    let plugin = vec![
        format!("--drivername={}", driver.name()),
        format!("--endpoint=unix://{socket}"),
        format!("--nodeid={NAME}"),
        "--statedir=/var/lib/hostpath".into(),
        "--enable-topology=false".into(),
    ];
    let provisioner =
        vec![format!("--csi-address={socket}"), format!("--kubeconfig={}", cluster.admin_kubeconfig().display())];
    let start = |(name, flags)| {
        let log = cluster.logs.join(format!("{name}.log"));
        let process = Process::new(folder.join(name), flags, log).env("PATH", &env::var("PATH")?);
        process.start().map(|()| process)
    };
    [("hostpathplugin", plugin), ("csi-provisioner", provisioner)].into_iter().map(start).collect()
}
