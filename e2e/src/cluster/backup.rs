//! Saving etcd, and going back to what was saved.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;

use super::Cluster;
use crate::api::{Fields, kind};

impl Cluster {
    pub fn save_etcd(&self) -> Result<()> {
        self.etcd.pause();
        let copied = replace(&self.file("etcd-saved"), &self.file("etcd"));
        self.etcd.resume();
        copied
    }

    /// Stops the control plane. [`Cluster::restore_etcd`] starts it again.
    pub fn stop(&self) {
        [&self.controller_manager, &self.api_server, &self.etcd].into_iter().for_each(|process| process.kill());
    }

    /// Restarts the control plane on what was last saved, revision and all.
    pub async fn restore_etcd(&self) -> Result<()> {
        self.stop();
        replace(&self.file("etcd"), &self.file("etcd-saved"))?;
        self.etcd.start()?;
        self.restart_api_server().await?;
        self.controller_manager.start()
    }

    /// Writes until etcd's revision is at least `least`, and returns the revision.
    pub async fn raise_revision(&self, least: u64) -> Result<u64> {
        let scratch = self.api.object(kind::NAMESPACE, "", "default");
        loop {
            let written = scratch.patch(json!({"metadata": {"labels": {"at": fastrand::u32(..).to_string()}}})).await;
            let revision = written.text("/metadata/resourceVersion").parse()?;
            if revision >= least {
                return Ok(revision);
            }
        }
    }
}

fn replace(folder: &Path, with: &Path) -> Result<()> {
    let _ = std::fs::remove_dir_all(folder);
    ensure!(Command::new("cp").arg("-R").args([with, folder]).status()?.success(), "cannot copy {}", with.display());
    Ok(())
}
