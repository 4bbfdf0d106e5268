//! `make soak`. See docs/reliability.md.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use e2e::prelude::*;
use e2e::soak::{Options, Soak};

/// Drains a backlog, runs snapshot lifecycles under API faults, driver faults and kills, restores etcd, and checks the driver's ledger.
///
/// Direct mode and the pair run side by side, each on a control plane of its own and with half of the load.
#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value_t = 10_000)]
    lifecycles: usize,
    /// How often a process that holds a lease gets SIGKILL.
    #[arg(long, default_value_t = 200)]
    kills: usize,
    /// The lifecycles in flight.
    #[arg(long, default_value_t = 400)]
    at_once: usize,
    /// The snapshots that are made, and then deleted, while no controller runs.
    #[arg(long, default_value_t = 1000)]
    backlog: usize,
    /// Repeats the lifecycles and the series of faults of an earlier run [default: random]
    #[arg(long)]
    seed: Option<u64>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { lifecycles, kills, at_once, backlog, seed } = Arguments::parse();
    let seed = seed.unwrap_or_else(|| fastrand::u32(..).into());
    println!("seed {seed}");
    let [lifecycles, kills, at_once, backlog] = [lifecycles, kills, at_once, backlog].map(|total| total.div_ceil(2));
    let options = |seed| Options { seed, lifecycles, kills, at_once, backlog };
    let both = async { tokio::try_join!(soak(Mode::Direct, options(seed)), soak(Mode::Pair, options(!seed))) };
    let clean = tokio::select! {
        clean = both => clean?,
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
    };
    ensure!(clean == (true, true), "the soak failed, with seed {seed}");
    println!("the soak passed");
    Ok(())
}

/// Whether it ended clean.
async fn soak(mode: Mode, options: Options) -> Result<bool> {
    let name = mode.name();
    // The garbage collector must not get the credit for deleting members.
    let plane = e2e::cluster::Options { audit: false, collects_garbage: false, ..Default::default() };
    let cluster = Cluster::start(&format!("soak-{name}"), plane).await?;
    let driver = Driver::start(&cluster, Driver::NAME, Profile::Full)?;
    let longhorn = Driver::start(&cluster, Driver::LONGHORN, Profile::Longhorn)?;
    let _provisioner = Provisioner::start(&cluster.api, &[&driver, &longhorn]).await?;
    let sandbox = Sandbox::new(&cluster.api, "soak", &driver).await;
    let soak = Soak::start(&cluster, &sandbox, &longhorn, Deployment::builder(&cluster, mode, &[]), options).await?;
    println!("{name}: logs are in {}", cluster.logs.display());

    let (start, mut run) = (Instant::now(), std::pin::pin!(soak.run()));
    let verdict = loop {
        let outcome = tokio::time::timeout(Duration::from_secs(30), &mut run).await;
        println!("{name}: after {} s, {soak}", start.elapsed().as_secs());
        if let Ok(verdict) = outcome {
            break verdict?;
        }
    };
    println!("{name}: {verdict}");
    ensure!(soak.system.servers().all(|server| !server.log().contains(" panicked at ")), "{name}: a task panicked");
    Ok(verdict.is_clean())
}
