//! A start over many settled snapshots, five of each PVC and all in one namespace.

use anyhow::Result;
use serde_json::json;

use super::single::SAMPLES;
use super::{Bench, Contender, Figure};
use crate::run::Run;
use crate::site::Site;
use e2e::api::Fields;

pub async fn measure(bench: &mut Bench) -> Result<()> {
    let site = stocked("stock", bench.count(10_000)).await?;
    for who in bench.turns(bench.rounds) {
        start_over(bench, &site, who, [Figure::StockStart, Figure::StockWrites, Figure::StockMemory]).await?;
    }
    Ok(())
}

pub async fn measure_growth(bench: &mut Bench) -> Result<()> {
    let site = stocked("growth", bench.count(100_000)).await?;
    for who in bench.large_turns() {
        let run = start_over(bench, &site, who, [Figure::GrownStart, Figure::GrownWrites, Figure::GrownMemory]).await?;
        let (snapshots, median) = run.take_singly(&site.claims[..site.claims.len().min(3 * SAMPLES)]).await?;
        bench.record(who, Figure::GrownLatency, median.as_secs_f64() * 1e3);
        run.delete(&snapshots).await?;
    }
    Ok(())
}

pub async fn measure_large_claims(bench: &mut Bench) -> Result<()> {
    let site = Site::start("large-claims", bench.count(1000), 1).await?;
    site.patch_claims(&json!({"metadata": {"annotations": {"example.com/notes": "x".repeat(200 << 10)}}})).await;
    for who in bench.large_turns().into_iter().filter(|who| *who != Contender::Floor) {
        let run = Run::new(&site, who).await?.warm_up().await?;
        bench.record(who, Figure::LargeClaimsMemory, run.usage()?.peak);
    }
    Ok(())
}

async fn stocked(name: &str, snapshots: usize) -> Result<Site> {
    Site::start(name, snapshots.div_ceil(5), snapshots).await
}

async fn start_over<'a>(
    bench: &mut Bench,
    site: &'a Site,
    who: Contender,
    [start, writes, memory]: [Figure; 3],
) -> Result<Run<'a>> {
    let run = Run::new(site, who).await?;
    site.rest().await;
    let (batch, requests) = run.counting(run.start_and_take()).await?;
    // The names of its content and of its events contain one of these.
    let of_the_new = [batch.snapshots[0].name(), batch.snapshots[0].uid(), &site.claims[0].name];
    let others = requests.iter().filter(|request| !of_the_new.iter().any(|mark| request.name.contains(mark)));
    bench.record(who, start, batch.took.as_secs_f64());
    bench.record(who, writes, others.filter(|request| request.is_write()).count() as f64);
    bench.record(who, memory, run.usage()?.peak);
    run.delete(&batch.snapshots).await?;
    Ok(run)
}
