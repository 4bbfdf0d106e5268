//! Many snapshots at once.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;

use super::{Bench, Contender, Figure};
use crate::run::Run;
use crate::site::Site;
use e2e::api::Handle;

const NEIGHBOURS_PAUSE: Duration = Duration::from_millis(250);

/// What it costs to take snapshots at once, and then to delete them at once.
struct Cost {
    until_ready: Duration,
    until_half_are_ready: Duration,
    control_plane_cpu_until_ready: f64,
    requests_each: f64,
    cpu: f64,
    cpu_ms_each: f64,
}

pub async fn measure(bench: &mut Bench) -> Result<()> {
    let site = Site::start("burst", bench.count(300), 1).await?;
    // A burst uses every core, so it feels the machine's own swings the most.
    for who in bench.turns(3 * bench.rounds) {
        let run = Run::new(&site, who).await?.warm_up().await?;
        let cost = cost(&run, &site.claims, &Cell::default()).await?;
        bench.record(who, Figure::Burst, cost.until_ready.as_secs_f64());
        bench.record(who, Figure::BurstHalf, cost.until_half_are_ready.as_secs_f64());
        bench.record(who, Figure::BurstControlPlaneCpu, cost.control_plane_cpu_until_ready);
        bench.record(who, Figure::BurstRequests, cost.requests_each);
        bench.record(who, Figure::BurstCpu, cost.cpu);
        bench.record(who, Figure::BurstCpuEach, cost.cpu_ms_each);
    }
    Ok(())
}

pub async fn measure_crowds(bench: &mut Bench) -> Result<()> {
    let site = Site::start("crowd", bench.count(1000), 1).await?;
    for who in bench.large_turns().into_iter().filter(|who| *who != Contender::Floor) {
        let run = Run::new(&site, who).await?.warm_up().await?;
        let is_ready = Cell::new(false);
        let (many, wait) = tokio::try_join!(cost(&run, &site.claims, &is_ready), neighbour(&run, &site, &is_ready))?;
        bench.record(who, Figure::NeighboursWait, wait.as_secs_f64());
        bench.record(who, Figure::OneNamespaceCpuEach, many.cpu_ms_each);

        let one = cost(&run, &vec![site.claims[0].clone(); site.claims.len()], &is_ready).await?;
        bench.record(who, Figure::OneClaimCpuEach, one.cpu_ms_each);
    }
    Ok(())
}

async fn cost(run: &Run<'_>, claims: &[Handle], is_ready: &Cell<bool>) -> Result<Cost> {
    let (before, count) = (run.usage()?.cpu, claims.len() as f64);
    let take = async { run.take(claims).await.inspect(|_| is_ready.set(true)) };
    let (batch, requests) = run.counting(take).await?;
    run.delete(&batch.snapshots).await?;
    run.finish().await?;
    let cpu = run.usage()?.cpu - before;
    Ok(Cost {
        until_ready: batch.took,
        until_half_are_ready: batch.took_for_half,
        control_plane_cpu_until_ready: batch.control_plane_cpu,
        requests_each: requests.len() as f64 / count,
        cpu,
        cpu_ms_each: cpu * 1e3 / count,
    })
}

/// The slowest of the single snapshots that another namespace takes for as long as the burst lasts.
async fn neighbour(run: &Run<'_>, site: &Site, burst_is_ready: &Cell<bool>) -> Result<Duration> {
    let (mut snapshots, mut slowest) = (Vec::new(), Duration::ZERO);
    while !burst_is_ready.get() {
        tokio::time::sleep(NEIGHBOURS_PAUSE).await;
        let batch = run.take(std::slice::from_ref(&site.neighbour)).await?;
        snapshots.extend(batch.snapshots);
        slowest = slowest.max(batch.took);
    }
    run.delete(&snapshots).await?;
    Ok(slowest)
}
