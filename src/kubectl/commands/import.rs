//! `import`.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;

use super::apply::{ApplyFlags, DryRun};
use crate::arguments::{self, VOLUME_MODES};
use operations::cluster::Access;
use operations::import::Request;
use snapshot_core::api::SecretName;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct Import {
    /// The name to give the snapshot
    #[arg(id = "new_name", value_name = "NAME", value_parser = arguments::name)]
    name: String,
    /// The CSI driver that holds the snapshot
    #[arg(long, conflicts_with = "content", value_parser = NonEmptyStringValueParser::new())]
    driver: Option<String>,
    /// The snapshot's ID on the backend
    #[arg(long, group = "source", requires = "driver", value_parser = NonEmptyStringValueParser::new())]
    handle: Option<String>,
    /// In place of a driver and a handle, a retained VolumeSnapshotContent whose snapshot is gone
    #[arg(long, group = "source", value_parser = arguments::name)]
    content: Option<String>,
    /// Whether deleting the snapshot deletes it on the backend
    #[arg(long, value_name = "POLICY", conflicts_with = "content")]
    #[arg(default_value = "Retain", value_parser = ["Retain", "Delete"])]
    deletion_policy: String,
    /// The mode of the volume that it was taken of, which restores are then held to
    #[arg(long, value_name = "MODE", value_parser = VOLUME_MODES)]
    volume_mode: Option<String>,
    /// The Secret that the driver needs to delete it
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = secret_name)]
    deletion_secret: Option<SecretName>,
    /// A VolumeSnapshotClass, if the driver needs its list secret to look the snapshot up
    #[arg(long, value_parser = arguments::name)]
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
        let Import { name, driver, handle, content, deletion_policy, volume_mode, deletion_secret, class, flags } =
            self;
        let labels = flags.labels.clone();
        let request =
            Request { name, driver, handle, content, deletion_policy, volume_mode, deletion_secret, class, labels };
        if flags.dry_run == DryRun::Client
            && let Some(manifests) = access.namespace.as_ref().and_then(|namespace| request.manifests(namespace))
        {
            return flags.print_dry_run(manifests.into());
        }
        let cluster = access.connect().await?;
        flags.apply(&cluster, request.prepare(&cluster, flags.dry_run.into()).await?).await
    }
}
