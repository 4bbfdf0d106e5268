//! `import`.

use anyhow::{Result, ensure};
use api::DeletionPolicy;
use api::origin::Origin;
use clap::builder::NonEmptyStringValueParser;

use super::apply::{ApplyFlags, DryRun};
use crate::arguments::{self, VOLUME_MODES};
use operations::cluster::{Access, manifest};
use operations::commands::import::{ImportFrom, Prepared, Request};
use snapshot_core::api::SecretName;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
#[command(after_help = "Examples:
  # Make a snapshot of a backup that the driver holds
  kubectl volumesnapshot import old --driver driver.longhorn.io --handle bak://pvc-1234/backup-5678 --size 1Gi
  # Bring back a retained content whose snapshot is gone
  kubectl volumesnapshot import found --content snapcontent-1234
  # Bring back all that a deleted namespace has left
  kubectl volumesnapshot import --from-namespace shop --create-namespace --wait")]
pub struct Import {
    /// The name to give the snapshot
    #[arg(id = "new_name", value_name = "NAME", value_parser = arguments::snapshot)]
    #[arg(required_unless_present = "from_namespace")]
    name: Option<String>,
    /// The CSI driver that holds the snapshot
    #[arg(long, conflicts_with_all = ["content", "from_namespace"], value_parser = NonEmptyStringValueParser::new())]
    driver: Option<String>,
    /// The snapshot's ID on the backend
    #[arg(long, group = "source", requires = "driver", value_parser = NonEmptyStringValueParser::new())]
    handle: Option<String>,
    /// In place of a driver and a handle, a retained VolumeSnapshotContent whose snapshot is gone
    #[arg(long, group = "source", value_parser = arguments::content)]
    content: Option<String>,
    /// Bring back every retained content of this namespace under its old name: there, or where -n says
    #[arg(long, group = "source", value_name = "NAMESPACE", value_parser = arguments::namespace)]
    #[arg(conflicts_with_all = ["new_name", "size", "volume_mode"])]
    from_namespace: Option<String>,
    /// Create the namespace if it does not exist
    #[arg(long)]
    create_namespace: bool,
    /// Whether deleting the snapshot deletes it on the backend
    #[arg(long, value_name = "POLICY", conflicts_with_all = ["content", "from_namespace"])]
    #[arg(default_value = "Retain", value_parser = ["Retain", "Delete"])]
    deletion_policy: String,
    /// The mode of the volume that it was taken of, which restores are then held to
    #[arg(long, value_name = "MODE", value_parser = VOLUME_MODES)]
    volume_mode: Option<String>,
    /// The size of the volume that it was taken of, which restores then take
    #[arg(long, value_parser = arguments::size)]
    size: Option<String>,
    /// The Secret that the driver needs to delete it
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = secret_name)]
    deletion_secret: Option<SecretName>,
    /// A VolumeSnapshotClass, if the driver needs its list secret to look the snapshot up
    #[arg(long, value_parser = arguments::class)]
    class: Option<String>,
    #[command(flatten)]
    flags: ApplyFlags,
}

fn secret_name(text: &str) -> Result<SecretName, String> {
    let (namespace, name) = text.split_once('/').ok_or("use NAMESPACE/NAME")?;
    Ok(SecretName { namespace: arguments::namespace(namespace)?.into(), name: arguments::name(name)?.into() })
}

impl Import {
    pub async fn run(self, access: &Access) -> Result<()> {
        let Import { deletion_policy, volume_mode, size, deletion_secret, class, create_namespace, flags, .. } = self;
        // What a namespace has left goes back there, not into the one that the context happens to name.
        let access = Access { namespace: access.namespace.clone().or(self.from_namespace.clone()), ..access.clone() };
        let [name, driver, handle] = [self.name, self.driver, self.handle].map(Option::unwrap_or_default);
        let from = match (self.from_namespace, self.content) {
            (Some(namespace), _) => ImportFrom::Namespace(namespace),
            (None, Some(content)) => ImportFrom::Content { name, content },
            (None, None) => ImportFrom::Handle { name, driver, handle },
        };
        let (origin, labels) = (Origin { volume_mode, size, ..Origin::default() }, flags.labels.clone());
        let deletion_policy = if deletion_policy == "Delete" { DeletionPolicy::Delete } else { DeletionPolicy::Retain };
        let request = Request { from, deletion_policy, origin, deletion_secret, class, labels, create_namespace };
        if flags.output.dry_run == DryRun::Client
            && let Some((content, snapshot)) =
                access.namespace.as_ref().and_then(|namespace| request.manifests(namespace))
        {
            return flags.output.print_dry_run(vec![manifest::json(&content), manifest::json(&snapshot)]);
        }
        let cluster = access.connect().await?;
        let Prepared { changes, skipped } = request.prepare(&cluster, flags.output.dry_run.into()).await?;
        flags.apply(&cluster, changes).await?;
        ensure!(skipped == 0, "{skipped} of the contents could not be brought back; see the warnings above");
        Ok(())
    }
}
