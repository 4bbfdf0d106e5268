//! `create-group`.

use anyhow::Result;
use serde_json::{Value, json};

use super::making::{self, DryRun, Making, Naming};
use crate::arguments::{self, labels};
use crate::cluster::Access;
use crate::terminal;
use snapshot_core::api::text::some_of;
use snapshot_core::api::{Family, GroupApiVersion, Kind};

const KIND: Kind = Kind::Snapshot(Family::Group);

#[derive(clap::Args)]
pub struct CreateGroup {
    #[command(flatten)]
    naming: Naming,
    /// The labels of the PVCs, such as app=db or 'tier in (data,log)'
    #[arg(short = 'l', long, value_parser = labels::selector)]
    selector: Value,
    /// The VolumeGroupSnapshotClass, if not the driver's default
    #[arg(id = "group_class", long = "class", value_name = "CLASS", value_parser = arguments::name)]
    class: Option<String>,
    /// Create it even if no PVC matches or its class is missing
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    making: Making,
}

impl CreateGroup {
    pub async fn run(self, access: &Access) -> Result<()> {
        let manifest = |version| {
            let spec = json!({"source": {"selector": self.selector}, "volumeGroupSnapshotClassName": self.class});
            self.making
                .complete(making::manifest(KIND, version, self.naming.metadata(), spec), access.namespace.as_deref())
        };
        if self.selector.get("matchExpressions").is_some() {
            terminal::warn(
                "upstream's controller heeds only the KEY=VALUE parts of a selector, and would take more PVCs",
            );
        }
        if self.making.dry_run == DryRun::Client {
            return self.making.pretend(vec![manifest(GroupApiVersion::default())]);
        }

        let cluster = access.connect().await?;
        let manifest = manifest(cluster.groups().await?.unwrap_or_default());
        let (group, survey) = making::check(&cluster, KIND, &manifest, self.force).await?;
        let claims: Vec<_> = survey.selected(&group).map(|claim| &claim.meta.id.name).collect();
        if !claims.is_empty() {
            terminal::note(format!("Selected PVCs: {}", some_of(&claims)));
        }
        let made = self.making.create(&cluster, KIND, manifest).await?;
        self.making.finish(&cluster, KIND, vec![made]).await
    }
}
