//! `create`, which is also `kubectl create volumesnapshot`.

use anyhow::Result;
use serde_json::json;

use super::making::{self, DryRun, Making, Naming};
use crate::arguments;
use crate::cluster::{Access, Survey};
use crate::origin::Origin;
use snapshot_core::api::{Claim, Family, GroupApiVersion, Kind};

const KIND: Kind = Kind::Snapshot(Family::Single);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct Create {
    #[command(flatten)]
    naming: Naming,
    /// The PVC to take a snapshot of
    #[arg(long, group = "source", value_name = "CLAIM", value_parser = arguments::name)]
    pvc: Option<String>,
    /// In place of a PVC, a VolumeSnapshotContent that was made for this snapshot
    #[arg(long, group = "source", conflicts_with = "generate_name", value_parser = arguments::name)]
    content: Option<String>,
    /// The VolumeSnapshotClass, if not the driver's default
    #[arg(long, value_parser = arguments::name)]
    class: Option<String>,
    /// Create it even if its PVC or class is missing
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    making: Making,
}

impl Create {
    pub async fn run(self, access: &Access) -> Result<()> {
        let source = json!({"persistentVolumeClaimName": self.pvc, "volumeSnapshotContentName": self.content});
        let spec = json!({"source": source, "volumeSnapshotClassName": self.class});
        let manifest = making::manifest(KIND, GroupApiVersion::default(), self.naming.metadata(), spec);
        let mut manifest = self.making.complete(manifest, access.namespace.as_deref());
        if self.making.dry_run == DryRun::Client {
            return self.making.pretend(vec![manifest]);
        }

        let cluster = access.connect().await?;
        let (snapshot, survey) = making::check(&cluster, KIND, &manifest, self.force).await?;
        if let Some(claim) = Survey::source_of(&snapshot).and_then(|id| survey.cache.readable::<Claim>(&id)) {
            Origin::of_claim(&serde_json::from_str(&claim.json)?).record_on(&mut manifest);
        }
        let made = self.making.create(&cluster, KIND, manifest).await?;
        self.making.finish(&cluster, KIND, vec![made]).await
    }
}
