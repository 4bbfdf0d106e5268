//! `make bench`: the same work for each contender on a real control plane. See docs/performance.md.

mod contender;
mod floor;
mod measures;
mod observer;
mod report;
mod run;
mod seed;
mod site;
mod usage;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::{Parser, ValueEnum};
use e2e::node::isolation;
use e2e::paths;

use contender::Contender;
use measures::{Bench, Measure};
use report::Results;

/// Measures our binaries on a fresh local control plane, beside the floor and, with PEER=DIR, beside upstream's.
#[derive(Parser)]
struct Arguments {
    /// [default: all but quiesce]
    #[arg(long, value_delimiter = ',')]
    measures: Vec<Measure>,
    /// [default: all, of which upstream's need PEER]
    #[arg(long, value_delimiter = ',')]
    contenders: Vec<Contender>,
    /// How many samples each median has. The burst gets three times as many.
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
    /// The folder for the samples, the table and the chart.
    #[arg(long, default_value = "target/bench")]
    out: PathBuf,
    /// Keeps the figures in that folder that this run does not measure.
    #[arg(long)]
    keep: bool,
    /// Divides every count by this, to try the benchmark itself. Nothing is written.
    #[arg(long, default_value = "1")]
    shrink: NonZeroUsize,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let Arguments { mut measures, mut contenders, rounds, out, keep, shrink } = Arguments::parse();
    let can_run = |who: &Contender| !who.needs_peer() || paths::peer().is_some();
    ensure!(
        contenders.iter().all(can_run),
        "set PEER to a folder with upstream's snapshot-controller and csi-snapshotter"
    );
    if contenders.is_empty() {
        contenders.extend(Contender::value_variants().iter().copied().filter(can_run));
        if paths::peer().is_none() {
            eprintln!("upstream is skipped, as PEER is not set");
        }
    }
    if measures.is_empty() {
        measures.extend(Measure::value_variants().iter().filter(|measure| **measure != Measure::Quiesce));
    } else if measures.contains(&Measure::Quiesce) && !isolation::is_inside() {
        return isolation::obstacle().map_or_else(isolation::rerun_inside, |obstacle| bail!(obstacle));
    }

    let kept = if keep { Results::read(&out)? } else { Results::default() };
    let mut bench = Bench { contenders, rounds: rounds.get(), shrink: shrink.get(), results: Results::default() };
    for measure in measures {
        tokio::select! {
            outcome = bench.run(measure) => outcome?,
            _ = tokio::signal::ctrl_c() => bail!("interrupted"),
        }
        if bench.shrink == 1 {
            kept.clone().updated(&bench.results).write(&out)?;
        }
    }
    println!("\n{}", kept.updated(&bench.results).table());
    match bench.shrink {
        1 => println!("Medians, with the lowest and highest round. The table and the chart are in {}.", out.display()),
        shrink => println!("Every count was divided by {shrink}, so these figures are not what their titles say."),
    }
    Ok(ExitCode::SUCCESS)
}
