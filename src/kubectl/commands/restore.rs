//! `restore`.

use anyhow::{Result, bail, ensure};

use super::apply::{ApplyFlags, DryRun};
use super::scratch::{starting, swapping};
use crate::arguments::application::{self, ApplicationFlags, Subject};
use crate::arguments::{self, overrides::OverrideFlags, pod::ContainerFlags};
use crate::{render, terminal};
use operations::cluster::Access;
use operations::commands::restore::{self, Request};
use operations::support::name::Target;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Make the PVC copy from a snapshot, and wait until it is bound
  kubectl volumesnapshot restore nightly --to copy --wait
  # Make the PVC newest from the latest ready snapshot of the PVC data
  kubectl volumesnapshot restore pvc/data --to newest")]
#[command(group = clap::ArgGroup::new("time").args(["from", "latest", "before"]))]
pub struct Restore {
    /// The snapshot, vgs/NAME for a group, or pvc/NAME for that PVC's latest ready snapshot. Or an application:
    /// statefulset/NAME, deployment/NAME or several pvc/NAME
    #[arg(id = "snapshot_or_group", value_name = "NAME", required_unless_present = "selector")]
    #[arg(value_parser = application::snapshot_or_workload)]
    subjects: Vec<Subject>,
    /// The PVC to make, if it is not to have its source's name; for several, the start of their names
    #[arg(long, value_name = "CLAIM", value_parser = arguments::pvc)]
    to: Option<String>,
    #[command(flatten)]
    application: ApplicationFlags,
    /// For an application: vgs/NAME for a group, or the NAME of a set that create made
    #[arg(long, value_name = "NAME", value_parser = arguments::target)]
    from: Option<Target>,
    /// Take the latest ready snapshots, as without --before and --from
    #[arg(long)]
    latest: bool,
    /// With --to-namespace: give a PVC that exists there the new volume, and keep the one that it had
    #[arg(long, requires = "to_namespace", conflicts_with_all = ["size", "access_modes", "volume_mode"])]
    replace: bool,
    /// Allow a part of a group and, with --replace, what rollback allows with it
    #[arg(long)]
    force: bool,
    /// Make it in another namespace, and wait for it. This takes rights on PersistentVolumes
    #[arg(long, value_name = "NAMESPACE", group = "waiting", value_parser = arguments::namespace)]
    to_namespace: Option<String>,
    /// An annotation for the new PVC; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = arguments::pod::annotation)]
    annotations: Vec<(String, String)>,
    #[command(flatten)]
    overrides: OverrideFlags,
    #[command(flatten)]
    flags: ApplyFlags,
    #[command(flatten, next_help_heading = "The pod that --to-namespace needs under WaitForFirstConsumer")]
    pod: ContainerFlags,
}

impl Restore {
    pub async fn run(self, access: &Access) -> Result<()> {
        let Restore { subjects, to, application, from, replace, force, annotations, overrides, flags, pod, .. } = self;
        let subject = match (application.application(&subjects)?, &subjects[..]) {
            (Some(all), _) => restore::Subject::Application(all, application.when(from)),
            (None, [Subject::Other(selection)]) if from.is_none() => {
                restore::Subject::Snapshots(selection.clone().before(application.before.map(|moment| moment.time))?)
            }
            _ => bail!("--from chooses the snapshots of an application; name a single snapshot or group without it"),
        };
        let (overrides, pod) = (overrides.into(), pod.with(flags.labels.clone(), annotations));
        let request = Request { subject, to, overrides, pod, replace, force, assume_paused: application.assume_paused };
        let cluster = access.connect().await?;
        let Some(namespace) = self.to_namespace.filter(|namespace| **namespace != *cluster.namespace) else {
            ensure!(!replace, "--replace is for another namespace; in this one, use rollback");
            return flags.apply(&cluster, request.prepare(&cluster).await?).await;
        };
        let moving = request.prepare_elsewhere(&cluster, &namespace).await?;
        render::notices(&moving.notices);
        if replace {
            moving.plan().into_iter().for_each(terminal::note);
        }
        if flags.output.dry_run != DryRun::None {
            return flags.output.print_dry_run(moving.manifests());
        }
        let mut reports = swapping(&cluster, &moving, flags.timeout, false).await?;
        flags.output.print_dry_run(moving.claims(&cluster).await?)?;
        reports.retain(|report| report.kept.is_some());
        super::rollback::lines(&reports).into_iter().for_each(terminal::note);
        starting(&cluster, &moving, flags.timeout).await?.into_iter().for_each(terminal::note);
        Ok(())
    }
}
