//! Many snapshots that are deleted at once, behind a slow API server.

use anyhow::Result;

use super::{Bench, Contender, Figure};
use crate::run::Run;
use crate::site::Site;
use e2e::prelude::*;
use e2e::proxy::{Fault, Proxy, Verb};

const DELAY: Duration = Duration::from_millis(100);

pub async fn measure(bench: &mut Bench) -> Result<()> {
    let site = Site::start("backlog", bench.count(2_000), 1).await?;
    for who in bench.large_turns().into_iter().filter(|who| *who != Contender::Floor) {
        let proxy = Proxy::start(&site.cluster).await?;
        let run = Run::with(&site, who, |builder| builder.url(&proxy.url)).await?.warm_up().await?;
        for (count, figure) in [(200, Figure::Backlog200), (2_000, Figure::Backlog2000)] {
            let batch = run.take(&site.claims[..bench.count(count)]).await?;
            run.finish().await?;
            let slow = proxy.rule(|request| (request.verb != Verb::Event).then_some(Fault::Delay(DELAY)));
            bench.record(who, figure, run.delete(&batch.snapshots).await?.as_secs_f64());
            slow.end();
        }
    }
    Ok(())
}
