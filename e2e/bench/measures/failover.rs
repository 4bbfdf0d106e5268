//! A standby takes over, with the default lease of 15 seconds.

use std::time::Instant;

use anyhow::Result;
use futures::future::join_all;
use nix::sys::signal::Signal;

use super::{Bench, Contender, Figure};
use crate::run::Run;
use crate::site::Site;
use e2e::prelude::*;

pub async fn measure(bench: &mut Bench) -> Result<()> {
    let site = Site::start("failover", 1, 1).await?;
    let leases = site.sandbox.leases();
    for who in bench.turns(bench.rounds).into_iter().filter(|who| *who != Contender::Floor) {
        let replica = async || Run::with(&site, who, |builder| builder.leader_election()).await;
        let mut leader = replica().await?.warm_up().await?;
        for (signal, figure) in [(Signal::SIGTERM, Figure::AfterSigterm), (Signal::SIGKILL, Figure::AfterSigkill)] {
            let standby = replica().await?;
            standby.start()?;
            for server in standby.servers() {
                server.ready().await?;
            }
            // Just after a renewal, the lease has the longest to run.
            let last = leases[0].get().await;
            let mut renewals = site.cluster.api.watch(kind::LEASE, last.namespace(), last.version()).await?;
            while renewals.next().await.is_some_and(|(_, lease)| lease.name() != last.name()) {}

            let signalled = Instant::now();
            leader.servers().iter().for_each(|server| server.signal(signal));
            join_all(leader.servers().iter().map(|server| server.exited())).await;
            let batch = standby.take(&site.claims).await?;
            let took = signalled.elapsed();
            // Replicas with one identity both lead from the start, and upstream's identity is the host name.
            if leases[0].get().await["spec"]["holderIdentity"] == last["spec"]["holderIdentity"] {
                eprintln!("  {}: skipped, as its replicas share a host name; see docs/performance.md", who.title());
            } else {
                bench.record(who, figure, took.as_secs_f64());
            }
            standby.rest().await?;
            standby.delete(&batch.snapshots).await?;
            leader = standby;
        }
        drop(leader);
        join_all(leases.iter().map(Handle::delete)).await;
    }
    Ok(())
}
