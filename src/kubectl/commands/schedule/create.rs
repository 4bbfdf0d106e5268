//! `schedule create`.

use anyhow::Result;
use api::schedule::{Claims, Keep, SnapshotMetadata, Spec};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::ObjectMeta;

use crate::arguments::keep::{self, KeepFlags};
use crate::arguments::{self, labels};
use crate::commands::apply::{DryRun, OutputFlags};
use crate::commands::quiesce::QuiesceFlags;
use crate::{render, terminal};
use operations::cluster::Access;
use operations::cluster::manifest::typed;
use operations::commands::schedule::create::Draft;

pub const EXAMPLES: &str = "Examples:
  # Every night at two, of the PVCs with a label, and keep a week
  kubectl volumesnapshot schedule create nightly --cron '0 2 * * *' -l app=db --keep-daily 7
  # Only print a manifest, for every PVC of the namespace
  kubectl volumesnapshot schedule create weekly --cron @weekly --time-zone Europe/Berlin --keep-last 4 --dry-run=client -o yaml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Create {
    /// The name to give it
    #[arg(id = "new_name", value_name = "NAME", value_parser = name)]
    name: String,
    /// When to take snapshots: five fields such as '0 2 * * *', or @hourly, @daily, @weekly, @monthly or @yearly
    #[arg(long, value_name = "LINE")]
    cron: String,
    /// The IANA time zone of the cron line and of the periods to keep, if not UTC
    #[arg(long, alias = "timezone", value_name = "ZONE")]
    time_zone: Option<String>,
    /// The labels of the PVCs, such as app=db, if not all of them
    #[arg(short = 'l', long, value_parser = labels::selector)]
    selector: Option<LabelSelector>,
    /// Only PVCs of these storage classes
    #[arg(long, value_name = "CLASS,...", value_delimiter = ',', value_parser = arguments::storage_class)]
    storage_class: Vec<String>,
    /// The VolumeSnapshotClass, if not the driver's default
    #[arg(long, value_parser = arguments::class)]
    class: Option<String>,
    /// Take one group snapshot of this VolumeGroupSnapshotClass, in place of a snapshot for each PVC
    #[arg(long, value_name = "CLASS", conflicts_with_all = ["class", "storage_class"], value_parser = arguments::name)]
    group_class: Option<String>,
    /// Start the PVCs over a window of this length, such as 30min, each at its own steady offset
    #[arg(long, value_name = "DURATION", value_parser = fixed_duration)]
    spread: Option<String>,
    /// How long the next snapshot waits for one that is not ready, if not 6h
    #[arg(long, value_name = "DURATION", value_parser = fixed_duration)]
    ready_timeout: Option<String>,
    #[command(flatten)]
    quiesce: QuiesceFlags,
    /// Labels for each snapshot
    #[arg(long, value_name = "KEY=VALUE,...", value_delimiter = ',', value_parser = labels::label)]
    snapshot_labels: Vec<(String, String)>,
    /// An annotation for each snapshot; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = annotation)]
    snapshot_annotation: Vec<(String, String)>,
    /// Make it even if it could take no snapshot now
    #[arg(long)]
    force: bool,
    /// Make it suspended
    #[arg(long)]
    suspend: bool,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    keep: KeepFlags,
    /// Delete all snapshots of a PVC this long after it was deleted, such as 30d. Otherwise they stay
    #[arg(long, value_name = "DURATION", value_parser = keep::duration)]
    keep_after_claim_deleted: Option<String>,
}

/// The name goes into a label.
fn name(text: &str) -> Result<String, String> {
    if text.len() > 63 { Err("use 63 characters at most".into()) } else { arguments::name(text) }
}

fn fixed_duration(text: &str) -> Result<String, String> {
    retention::rules::fixed_duration(text).map(|_| text.into())
}

fn annotation(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE")?;
    Ok((operations::support::name::label_key(key)?.into(), value.into()))
}

impl Create {
    pub async fn run(self, access: &Access) -> Result<()> {
        let flags = self;
        let (labels, annotations) =
            (flags.snapshot_labels.into_iter().collect(), flags.snapshot_annotation.into_iter().collect());
        let spec = Spec {
            schedule: flags.cron,
            time_zone: flags.time_zone,
            claims: Claims {
                selector: flags.selector.as_ref().map(typed).transpose()?,
                storage_class_names: Some(flags.storage_class).filter(|classes| !classes.is_empty()),
            },
            volume_snapshot_class_name: flags.class,
            volume_group_snapshot_class_name: flags.group_class,
            keep: Some(Keep { after_claim_deleted: flags.keep_after_claim_deleted, ..flags.keep.into() }),
            suspend: flags.suspend.then_some(true),
            spread: flags.spread,
            quiesce: flags.quiesce.spec(),
            ready_timeout: flags.ready_timeout,
            snapshot_metadata: Some(SnapshotMetadata { labels, annotations }),
        };
        let metadata =
            ObjectMeta { name: Some(flags.name), namespace: access.namespace.clone(), ..ObjectMeta::default() };
        let draft = Draft::new(metadata, spec)?;
        let object = match flags.output.dry_run {
            DryRun::Client => draft.manifest.clone(),
            mode => {
                let cluster = access.connect().await?;
                render::notices(&draft.check(&cluster, flags.force).await?);
                draft.create(&cluster, mode == DryRun::Server).await?
            }
        };
        flags.output.announce(&object, "created")?;
        flags.output.print(vec![object])?;

        let timetable = draft.rules.timetable();
        let show = |slot: Timestamp| slot.to_zoned(timetable.zone.clone()).strftime("  %a %F %H:%M %Z").to_string();
        let heading = if flags.suspend { "Next runs, were it not suspended:" } else { "Next runs:" };
        let lines = [heading.to_owned()].into_iter().chain(timetable.all_after(Timestamp::now()).take(3).map(show));
        if flags.output.is_for_people() {
            terminal::print(lines)?
        } else {
            lines.for_each(terminal::note)
        }
        if draft.rules.policy.is_empty() {
            terminal::warn("with no --keep rule, its snapshots are never deleted");
        }
        Ok(())
    }
}
