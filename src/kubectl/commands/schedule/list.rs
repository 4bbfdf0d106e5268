//! `schedule list`.

use anyhow::{Result, ensure};
use api::schedule::ScheduleKind;
use jiff::Timestamp;
use serde_json::json;

use crate::terminal::{self, Format, Line, Tone};
use operations::cluster::manifest::as_list;
use operations::cluster::{Access, ObjectExt};
use operations::commands::schedule::stored::{Health, Schedule, Visible};
use operations::support::age::age;

const NONE: &str = "<none>";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # See the schedules that reach this namespace
  kubectl volumesnapshot schedule list")]
pub struct List {
    /// List those of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Print the schedules as a document
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl List {
    pub async fn run(self, access: &Access) -> Result<()> {
        let cluster = access.connect().await?;
        let namespace = Some(&*cluster.namespace).filter(|_| !self.all_namespaces);
        let Visible { mut schedules, hidden } = Visible::read(&cluster, namespace).await?;
        let place = namespace.map_or("every namespace".into(), |name| format!("namespace {name}"));
        ensure!(!hidden.contains(&ScheduleKind::Namespaced), "you may not list the snapshotschedules of {place}");
        schedules.retain(|schedule| namespace.is_none_or(|namespace| schedule.reaches(namespace) != Some(false)));
        hidden
            .iter()
            .for_each(|kind| terminal::note(format!("You may not list {}, so none are shown.", kind.plural())));
        let now = cluster.now();
        if let Some(format) = &self.output {
            let document = |schedule: &Schedule| {
                let mut json = json!(schedule.object);
                json["summary"] = json!({"state": schedule.health(now).word()});
                json
            };
            return format.print(&as_list(schedules.iter().map(document).collect()));
        }
        if schedules.is_empty() {
            terminal::note("No schedules found.");
            return Ok(());
        }
        let lead = |text: &str| self.all_namespaces.then(|| Line::from(if text.is_empty() { "<all>" } else { text }));
        let header = ["NAME", "SCHEDULE", "STATE", "PVCS", "FAILED", "OVERDUE", "LAST-SUCCESS", "NEXT"].map(Line::from);
        let header = lead("NAMESPACE").into_iter().chain(header).collect();
        let rows = schedules.iter().map(|it| lead(it.object.namespace()).into_iter().chain(cells(it, now)).collect());
        terminal::print(terminal::table([header].into_iter().chain(rows).collect()))?;
        for schedule in &schedules {
            if let Health::CannotRun(why) | Health::Failing(why) | Health::Overdue(why) = schedule.health(now) {
                terminal::warn(format!("{schedule}: {why}"));
            }
        }
        Ok(())
    }
}

fn cells(schedule: &Schedule, now: Timestamp) -> [Line; 8] {
    let (status, health) = (&schedule.status, schedule.health(now));
    let tone = match health {
        Health::Ok => Tone::Good,
        Health::Pending | Health::Suspended | Health::MatchesNothing => Tone::Warning,
        _ => Tone::Bad,
    };
    // What a scheduler counted before it stopped says nothing of now.
    let is_current = !matches!(health, Health::NoScheduler | Health::Pending | Health::CannotRun(_));
    let count = |count: Option<u32>| count.filter(|_| is_current).map_or("unknown".into(), |count| count.to_string());
    let next = status.next_schedule_time.filter(|_| is_current);
    [
        schedule.short_name().into(),
        Line::from(&schedule.cron),
        tone.of(health.word()),
        count(status.matched_claims).into(),
        count(status.failed_claims).into(),
        count(status.overdue_claims).into(),
        status.last_successful_time.map_or(NONE.into(), |time| format!("{} ago", age(time, now))).into(),
        next.map_or(NONE.into(), |time| format!("in {}", age(now, time))).into(),
    ]
}
