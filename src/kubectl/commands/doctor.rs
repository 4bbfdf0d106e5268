//! `doctor`.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::terminal::{self, Format, Line, Tone};
use crate::{arguments, render};
use operations::cluster::Access;
use operations::commands::doctor::{Finding, Level, Request};

/// Of one check's findings at one level. One cause can stop thousands of snapshots.
const SHOWN: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Check the whole cluster
  kubectl volumesnapshot doctor
  # Look at the snapshots of one namespace, and allow them an hour
  kubectl volumesnapshot doctor -n default --stuck-after 1h")]
pub struct Doctor {
    /// How long a snapshot may be unready or terminating before it counts as stuck
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = arguments::duration)]
    stuck_after: Duration,
    /// Print every finding for a program
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Doctor {
    pub async fn run(self, access: &Access) -> Result<()> {
        let cluster = access.connect().await?;
        let findings =
            Request { stuck_after: self.stuck_after, only_namespace: access.namespace.is_some() }.run(&cluster).await?;
        let count = |level| findings.iter().filter(|finding| finding.level == level).count();
        let (faults, warnings, skipped) = (count(Level::Fault), count(Level::Warning), count(Level::Skipped));
        match self.output {
            Some(format) => format
                .print(&json!({"faults": faults, "warnings": warnings, "skipped": skipped, "findings": findings}))?,
            None => {
                let runs = findings.chunk_by(|a, b| (a.check, a.level) == (b.check, b.level));
                let total = format!("Faults: {faults}. Warnings: {warnings}. Checks skipped: {skipped}.");
                terminal::print(runs.flat_map(lines).chain([Line::default(), total.into()]))?;
            }
        }
        ensure!(faults == 0, "the cluster's snapshots need attention");
        Ok(())
    }
}

fn lines(findings: &[Finding]) -> Vec<Line> {
    const MARGIN: &str = "         ";
    let mut lines = Vec::new();
    for finding in findings.iter().take(SHOWN) {
        let (tone, word) = match finding.level {
            Level::Fault => (Tone::Bad, "FAULT"),
            Level::Warning => (Tone::Warning, "warning"),
            Level::Note => (Tone::Plain, "note"),
            Level::Skipped => (Tone::Plain, "skipped"),
            Level::Ok => (Tone::Good, "ok"),
        };
        lines.push(tone.of(format!("{word:width$}", width = MARGIN.len())).and(&finding.message));
        lines.extend(finding.remedy.iter().flat_map(|remedy| render::remedy(remedy, MARGIN)));
    }
    if findings.len() > SHOWN {
        lines
            .push(format!("{MARGIN}... and {} more of this kind; -o json has them all", findings.len() - SHOWN).into());
    }
    lines
}
