//! A recycle bin of 100,000 snapshots, while it waits and then while all of it expires at once.

use anyhow::{Result, ensure};
use futures::FutureExt;
use jiff::Timestamp;
use tokio::time::sleep;

use super::single::SAMPLES;
use super::{Bench, Contender, Figure};
use crate::observer::Observer;
use crate::run::Run;
use crate::seed::seed_bin;
use crate::site::Site;
use e2e::prelude::*;

/// Long enough to fill the bin, and to start over it.
const PERIOD: &str = "150s";

pub async fn measure(bench: &mut Bench) -> Result<()> {
    let (who, count) = (Contender::Direct, bench.count(100_000));
    let mut site = Site::start("bin", count.div_ceil(5), 1).await?;
    let expiry = seed_bin(&site.cluster, &site.sandbox, count, PERIOD).await?;
    site.observer = Observer::start(&site.cluster.api).await?;
    let run = Run::new(&site, who).await?.warm_up().await?;
    let waiting = Timestamp::now().duration_until(expiry).try_into().unwrap_or(Duration::ZERO);
    ensure!(waiting > Duration::from_secs(30), "the bin was not filled well before it expired");
    let wait = sleep(waiting - Duration::from_secs(10)).map(Ok);
    bench.record(who, Figure::BinRequests, run.counting(wait).await?.1.len() as f64);
    bench.record(who, Figure::BinMemory, run.usage()?.peak);

    let mark = site.cluster.audit.mark();
    until("the bin to begin to expire", || site.cluster.audit.since(mark).iter().any(|it| it.verb == "delete")).await;
    let mut times = Vec::new();
    for claim in site.claims.chunks(1).take(SAMPLES) {
        times.push(run.take(claim).await?.took);
    }
    times.sort();
    bench.record(who, Figure::BinLatency, times[times.len() / 2].as_secs_f64() * 1e3);
    Ok(())
}
