//! What Longhorn itself says of its volumes, snapshots and backups. It shares no code with the product's view.

use crate::cluster::Cluster;
use crate::runner::*;

const VOLUME: Kind = Kind::new("longhorn.io/v1beta2", "Volume");
const SNAPSHOT: Kind = Kind::new("longhorn.io/v1beta2", "Snapshot");
const BACKUP: Kind = Kind::new("longhorn.io/v1beta2", "Backup");

pub struct Longhorn<'a>(&'a Cluster);

impl<'a> Longhorn<'a> {
    pub fn behind(cluster: &'a Cluster) -> Option<Self> {
        (cluster.storage_class["provisioner"] == "driver.longhorn.io").then_some(Self(cluster))
    }

    /// The first of the given classes that makes backups.
    pub fn backup_class(&self) -> Option<&str> {
        let makes_backups = |class: &&Value| matches!(class.text("/parameters/type"), "" | "bak" | "bs");
        self.0.snapshot_classes.iter().find(makes_backups).map(Value::name)
    }

    async fn volume(&self, name: &str) -> Result<Value> {
        let mut found = self.0.list(VOLUME, "", &format!("fieldSelector=metadata.name%3D{name}")).await?;
        found.pop().with_context(|| format!("Longhorn has no volume {name}"))
    }

    /// Why the volume does not have its data yet, if it does not.
    pub async fn unfinished_copy(&self, volume: &str) -> Result<Option<String>> {
        let volume = self.volume(volume).await?;
        let status = &volume["status"];
        let is_cloned = matches!(status.text("/cloneStatus/state"), "completed" | "copy-completed-awaiting-healthy");
        let is_restored = status["restoreInitiated"] == true && status["restoreRequired"] == false;
        Ok(if status["robustness"] == "faulted" {
            Some("it is faulted".into())
        } else if !volume.text("/spec/dataSource").is_empty() && !is_cloned {
            Some(format!("its clone is {}", status["cloneStatus"]))
        } else if !volume.text("/spec/fromBackup").is_empty() && !is_restored {
            Some("its restore has not ended".into())
        } else {
            None
        })
    }

    pub async fn copied(&self, volume: &str) -> Result<()> {
        let look = async || self.unfinished_copy(volume).await?.map_or(Ok(()), |why| Err(anyhow!(why)));
        let Err(error) = eventually(&format!("Longhorn to fill volume {volume}"), look).await else { return Ok(()) };
        // Only an event says why a copy failed.
        Err(anyhow!("{error:#}\n{}", self.0.warnings("", &format!(",involvedObject.name%3D{volume}"), 1).await))
    }

    pub async fn backups(&self, volume: &str) -> Result<Vec<Value>> {
        self.0.list(BACKUP, "", &format!("labelSelector=backup-volume%3D{volume}")).await
    }

    /// Waits until the volume has no backup, and no snapshot that Longhorn could remove.
    pub async fn has_nothing_of(&self, volume: &str) -> Result<()> {
        eventually(&format!("Longhorn to have nothing of volume {volume}"), async || {
            let backups = self.backups(volume).await?;
            ensure!(backups.is_empty(), "it has the backups {:?}", Vec::from_iter(backups.iter().map(Value::name)));
            // A deleted snapshot stays while the volume is detached, and while it is the parent of the volume's head.
            let is_detached = self.volume(volume).await?["status"]["state"] == "detached";
            let must_stay = |snapshot: &Value| {
                snapshot.is_terminating() && (is_detached || snapshot["status"]["children"]["volume-head"] == true)
            };
            let snapshots = self.0.list(SNAPSHOT, "", &format!("labelSelector=longhornvolume%3D{volume}")).await?;
            let left = Vec::from_iter(snapshots.iter().filter(|snapshot| !must_stay(snapshot)).map(Value::name));
            ensure!(left.is_empty(), "it has {} snapshots: {left:?}", left.len());
            Ok(())
        })
        .await
    }
}
