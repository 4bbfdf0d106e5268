//! `prune`.

use anyhow::{Context, Result, anyhow, ensure};
use api::schedule::ScheduleKind;
use jiff::tz::TimeZone;
use serde_json::json;

use crate::arguments::{self, keep::KeepFlags};
use crate::render;
use crate::terminal::{self, Format, Line, Tone};
use operations::cluster::Access;
use operations::commands::prune::{Request, Verdict};
use retention::{rules, timetable};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # See what a week of daily snapshots and half a year of monthly ones would keep
  kubectl volumesnapshot prune --keep-daily 7 --keep-monthly 6 --dry-run
  # Delete all but the three newest snapshots of one PVC, without asking
  kubectl volumesnapshot prune --pvc data --keep-last 3 --yes")]
pub struct Prune {
    /// Only the snapshots of this PVC
    #[arg(long, value_name = "CLAIM", value_parser = arguments::pvc)]
    pvc: Option<String>,
    /// Only those with these labels, such as app=db
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// The snapshots of this schedule, or of csnapsched/NAME, such as one that was deleted. Otherwise those of schedules all stay
    #[arg(long, value_name = "NAME", value_parser = super::schedule::name)]
    schedule: Option<(ScheduleKind, String)>,
    /// The IANA time zone of days and longer periods
    #[arg(long, alias = "timezone", value_name = "ZONE", default_value = "UTC", value_parser = timetable::zone)]
    time_zone: TimeZone,
    /// Delete without asking
    #[arg(short, long)]
    yes: bool,
    /// Only show what would stay and what would go
    #[arg(long)]
    dry_run: bool,
    /// Print the plan as a document
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    keep: KeepFlags,
}

impl Prune {
    pub async fn run(self, access: &Access) -> Result<()> {
        let Prune { pvc, selector, schedule, time_zone: zone, yes, dry_run, output, keep } = self;
        let policy = rules::policy(&keep.into()).map_err(|cause| anyhow!(cause))?;
        let request = Request { selector, pvc, schedule, policy, zone };
        let cluster = access.connect().await?;
        let plan = request.plan(&cluster).await?;
        match &output {
            Some(format) => format.print(&json!({"items": Vec::from_iter(plan.iter().map(document))}))?,
            None if plan.is_empty() => {}
            None => {
                let header = ["NAME", "PVC", "CUT", "STATE", "ACTION", "KEPT BY"].map(Line::from).into();
                let rows = plan.iter().map(|verdict| row(verdict, &request.zone));
                terminal::print(terminal::table([header].into_iter().chain(rows).collect()))?;
            }
        }
        let count = plan.iter().filter(|verdict| verdict.goes()).count();
        if dry_run || count == 0 {
            terminal::note(format!("Nothing was deleted. Of {} snapshots, the rules let {count} go.", plan.len()));
            return Ok(());
        }
        if !yes {
            let answer = terminal::confirm(&format!("Delete {count} of {} snapshots?", plan.len()));
            ensure!(
                answer.context("nothing was deleted: there is no terminal to ask on, so give --yes")?,
                "nothing was deleted"
            );
        }
        let mut deleted = 0;
        for verdict in request.still_expired(&cluster, &plan).await? {
            if let Err(error) = verdict.delete(&cluster).await {
                terminal::error(&error);
                continue;
            }
            deleted += 1;
            if output.is_none() {
                terminal::print([format!(
                    "volumesnapshot.snapshot.storage.k8s.io/{} deleted",
                    verdict.snapshot.id.name
                )])?;
            }
        }
        ensure!(deleted == count, "{} of the {count} were not deleted; run this again to see why", count - deleted);
        Ok(())
    }
}

fn row(verdict: &Verdict, zone: &TimeZone) -> Vec<Line> {
    vec![
        Line::from(&verdict.snapshot.id.name),
        verdict.pvc.as_deref().unwrap_or("<none>").into(),
        verdict.cut.map_or("<none>".into(), |cut| cut.to_zoned(zone.clone()).strftime("%FT%T%:z").to_string()).into(),
        render::state(verdict.state),
        if verdict.goes() { Tone::Bad.of("delete") } else { Tone::Good.of("keep") },
        if verdict.goes() { "<none>".into() } else { verdict.kept_by.join(", ").into() },
    ]
}

fn document(verdict: &Verdict) -> serde_json::Value {
    let Verdict { snapshot, pvc, time, cut, state, kept_by, .. } = verdict;
    json!({
        "name": snapshot.id.name, "pvc": pvc, "time": time, "cut": cut, "state": state.word(),
        "keep": !verdict.goes(), "keptBy": kept_by,
    })
}
