//! One group snapshot of many volumes, taken and deleted.

use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

use super::{Bench, Contender, Figure};
use crate::run::Run;
use crate::site::Site;
use e2e::prelude::*;
use e2e::wait::within;

const LIMIT: Duration = Duration::from_secs(20 * 60);

pub async fn measure(bench: &mut Bench) -> Result<()> {
    use Figure::*;
    for (size, time, cpu) in [(30, Group30, Group30Cpu), (300, Group300, Group300Cpu), (1000, Group1000, Group1000Cpu)]
    {
        let site = Site::start_with(&format!("group-{size}"), bench.count(size), 1, true).await?;
        site.patch_claims(&json!({"metadata": {"labels": {"set": "all"}}})).await;
        let class = site.sandbox.group_class_with("all", json!({})).await;
        for who in bench.large_turns().into_iter().filter(|who| *who != Contender::Floor) {
            let run = Run::with(&site, who, |builder| builder.groups(true)).await?.warm_up().await?;
            let before = run.usage()?.cpu;
            bench.record(who, time, take_and_delete(&site, &run, &class).await?.as_secs_f64());
            bench.record(who, cpu, run.usage()?.cpu - before);
        }
    }
    Ok(())
}

/// Returns the time until the group and all its members were ready.
async fn take_and_delete(site: &Site, run: &Run<'_>, class: &Handle) -> Result<Duration> {
    let (start, group) = (Instant::now(), site.sandbox.group_in("all", class).await);
    let is_ready = async || group.get().await.is_ready().then(Instant::now).ok_or(anyhow!("the group is not ready"));
    let mut ready = within(LIMIT, is_ready).await?;
    let all_made = async || {
        let members = site.sandbox.members(&group).await;
        if members.len() == site.claims.len() { Ok(members) } else { Err(anyhow!("{} members", members.len())) }
    };
    let members = within(LIMIT, all_made).await?;
    ready = site.observer.ready(&members).await?.into_iter().fold(ready, Instant::max);
    run.finish().await?;

    group.remove().await;
    site.observer.gone(&members).await?;
    run.finish().await?;
    ensure!(site.sandbox.driver.groups().is_empty(), "the backend still holds the group");
    Ok(ready - start)
}
