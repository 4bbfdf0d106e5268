//! `verify --all` and `verify -l`.

use std::cell::{Cell, RefCell};
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use serde_json::json;

use super::scratch::until_interrupted;
use super::verify::{Trial, outcome};
use crate::arguments;
use crate::terminal::{self, Format, Line, Tone};
use operations::cluster::{Cluster, ObjectExt};
use operations::commands::drill::{self, Newest, Target};
use operations::domain::selection::Selection;
use operations::support::name;
use operations::support::poll::Observer;
use retention::verification::{Outcome, Record};
use snapshot_core::api::Family;

#[derive(clap::Args)]
#[command(next_help_heading = "Drills")]
pub struct DrillFlags {
    /// In place of NAME, the newest snapshot in each class of each PVC of the namespace
    #[arg(long, group = "subject", conflicts_with = "keep")]
    all: bool,
    /// The same for the PVCs with these labels, such as app=db
    #[arg(short = 'l', long, group = "subject", conflicts_with = "keep")]
    selector: Option<String>,
    /// How many to verify at a time
    #[arg(long, value_name = "COUNT", default_value = "3", conflicts_with = "snapshot_or_group")]
    parallel: NonZeroUsize,
    /// After how long the result is stale, unless a later drill replaces it; 0 for never
    #[arg(long, value_name = "DURATION", default_value = "48h", conflicts_with = "snapshot_or_group")]
    #[arg(value_parser = arguments::duration)]
    stale_after: Duration,
}

/// Shows a verification's progress and its pod's output on stderr, where they do not mix with a result.
pub struct Aside {
    prefix: String,
    last: RefCell<String>,
}

impl Aside {
    pub fn new(prefix: String) -> Aside {
        Aside { prefix, last: RefCell::default() }
    }
}

impl Observer for Aside {
    fn progress(&self, stage: &'static str, reason: &str) {
        let text = format!("{stage}: {reason}");
        if self.last.replace(text.clone()) != text {
            self.output(text.as_bytes());
        }
    }

    fn output(&self, line: &[u8]) {
        terminal::note(Line::from(&self.prefix).and(Line::of_output(line)));
    }
}

impl DrillFlags {
    pub async fn run(&self, cluster: &Cluster, trial: &Trial, output: Option<&Format>) -> Result<()> {
        let targets = drill::targets(cluster, self.selector.as_deref()).await?;
        let none = if self.all { "there is no bound PVC" } else { "the selector matches no bound PVC" };
        ensure!(!targets.is_empty(), "{none} in namespace {}, so nothing was verified", cluster.namespace);

        // Each verification that is under way hears the signal itself, and tidies up.
        let (is_interrupted, is_unrecorded) = (Cell::new(false), Cell::new(false));
        let listen = async {
            is_interrupted.set(until_interrupted(std::future::pending::<Result<()>>()).await.is_err());
            std::future::pending().await
        };
        let one = async |target: &Target| {
            let (tried, (outcome, message)) = worst(cluster, trial, target, &is_interrupted).await;
            let said = (outcome, message.as_deref());
            let record = target.result(cluster, tried, said, &trial.command, Some(self.stale_after));
            if (outcome != Outcome::Untried || !is_interrupted.get())
                && let Err(error) = target.store(cluster, &record).await
            {
                terminal::error(&error);
                is_unrecorded.set(true);
            }
            (target.claim.name().to_owned(), record)
        };
        let all = stream::iter(&targets).map(one).buffer_unordered(self.parallel.get()).collect::<Vec<_>>();
        let mut results = tokio::select! { biased; never = listen => never, results = all => results };
        results.sort_by(|(a, _), (b, _)| a.cmp(b));

        let count = |outcome| results.iter().filter(|(_, record)| record.result == outcome).count();
        let (passed, failed, untried) = (count(Outcome::Passed), count(Outcome::Failed), count(Outcome::Untried));
        match output {
            Some(format) => {
                let item = |(pvc, it): &(String, Record)| json!({"pvc": pvc, "snapshot": it.snapshot, "result": it.result, "message": it.message});
                let items = Vec::from_iter(results.iter().map(item));
                format.print(&json!({"passed": passed, "failed": failed, "untried": untried, "items": items}))?;
            }
            None => {
                let header = ["PVC", "SNAPSHOT", "RESULT", "MESSAGE"].map(Line::from).into();
                terminal::print(terminal::table([header].into_iter().chain(results.iter().map(row)).collect()))?;
                terminal::print([format!("Passed: {passed}. Failed: {failed}. Could not be tried: {untried}.")])?;
            }
        }
        ensure!(passed == results.len(), "{} of {} PVCs did not pass", failed + untried, results.len());
        ensure!(!is_unrecorded.get(), "all passed, but not every result was recorded");
        Ok(())
    }
}

type Attempt = (Outcome, Option<String>);

/// Tries the PVC's newest snapshot of each class, and returns the first with the worst outcome.
async fn worst<'a>(
    cluster: &Cluster,
    trial: &Trial,
    target: &'a Target,
    is_interrupted: &Cell<bool>,
) -> (Option<&'a Newest>, Attempt) {
    let mut attempts = Vec::new();
    for newest in &target.newest {
        attempts.push((Some(newest), attempt(cluster, trial, target, newest, is_interrupted).await));
    }
    attempts.sort_by_key(|(_, (outcome, _))| (*outcome != Outcome::Failed, *outcome == Outcome::Passed));
    attempts.into_iter().next().unwrap_or((None, (Outcome::Untried, Some("it has no ready snapshot".into()))))
}

async fn attempt(
    cluster: &Cluster,
    trial: &Trial,
    target: &Target,
    newest: &Newest,
    is_interrupted: &Cell<bool>,
) -> Attempt {
    if is_interrupted.get() {
        return (Outcome::Untried, Some("interrupted".into()));
    }
    if newest.is_lost {
        return (Outcome::Failed, Some("it says that it is ready, but its data is gone".into()));
    }
    let snapshot = Selection::Named(name::Target { family: Some(Family::Single), name: newest.name.clone() });
    let observer = Aside::new(format!("{}: ", target.claim.name()));
    outcome(&trial.run(cluster, snapshot, &observer, || is_interrupted.get()).await.and_then(|(_, verdict)| verdict))
}

fn row((pvc, record): &(String, Record)) -> Vec<Line> {
    let tone = if record.result == Outcome::Passed { Tone::Good } else { Tone::Bad };
    let [snapshot, message] =
        [&record.snapshot, &record.message].map(|it| Line::from(it.as_deref().unwrap_or("<none>")));
    vec![pvc.into(), snapshot, tone.of(record.result.word()), message]
}
