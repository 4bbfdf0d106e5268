//! One schedule whose 500 or 5,000 PVCs are due in the same minute, each with a week of history and one snapshot to delete.
//!
//! No controller runs, so the new snapshots stay unready. The scheduler's requests are the same, at the default rate.

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};

use super::{Bench, Contender, Figure};
use crate::seed::seed_history;
use crate::site::Site;
use crate::usage::Usage;
use e2e::api::Method;
use e2e::deployment::scheduler;
use e2e::prelude::*;
use e2e::wait::{patience, within};

const KEPT: usize = 7;

/// What one slot took.
struct Slot {
    seconds: f64,
    busiest_second: f64,
    /// Of all the PVCs, in however many pages.
    lists: f64,
    cpu: f64,
    peak_memory: f64,
}

pub async fn measure(bench: &mut Bench) -> Result<()> {
    let (small, large) = (slot(bench.count(500)).await?, slot(bench.count(5_000)).await?);
    for (figure, value) in [
        (Figure::ScheduleStart, large.seconds),
        (Figure::ScheduleRate, large.busiest_second),
        (Figure::ScheduleMemory, large.peak_memory),
        (Figure::Schedule500Cpu, small.cpu),
        (Figure::Schedule5000Cpu, large.cpu),
        (Figure::Schedule500Lists, small.lists),
        (Figure::Schedule5000Lists, large.lists),
    ] {
        bench.record(Contender::Direct, figure, value);
    }
    Ok(())
}

async fn slot(claims: usize) -> Result<Slot> {
    let site = Site::start(&format!("schedule-{claims}"), claims, 1).await?;
    let (cluster, sandbox) = (&site.cluster, &site.sandbox);
    scheduler::install(cluster).await?;
    seed_history(cluster, sandbox, "nightly", KEPT + 1).await?;
    let server = scheduler::server(cluster, &cluster.url(), &cluster.logs, &[]).await?;
    server.restart().await?;
    let is_active =
        async || server.metrics().await.sum("snapshot_scheduler_active", &[]).filter(|it| *it == 1.0).ok_or(());
    ensure!(within(10 * patience(), is_active).await.is_ok(), "the scheduler did not list the cluster");

    let usage = || Usage::of([server.pid()].into_iter());
    let before = usage()?;
    let (mark, slot) = (cluster.audit.mark(), Timestamp::now() + SignedDuration::from_secs(65));
    let spec = json!({"schedule": slot.strftime("%-M %-H * * *").to_string(), "claims": {}, "keep": {"last": KEPT}});
    let schedule = sandbox.create(kind::SCHEDULE, "nightly", json!({"spec": spec})).await;
    let mut status = Value::Null;
    let mut deletions = 0;
    // Half an hour at most.
    for _ in 0..120 {
        tokio::time::sleep(Duration::from_secs(15)).await;
        status = cluster.api.request(Method::GET, &schedule.path, None).await?["status"].take();
        deletions = server.log().matches("deleted VolumeSnapshot").count();
        if status["lastScheduleTime"].is_string() && status["waitingClaims"] == 0 && deletions >= claims {
            break;
        }
    }
    let cpu = usage()?.cpu - before.cpu;
    // As Prometheus would, so that the memory for a scrape is counted.
    server.metrics().await;
    let mut requests = cluster.audit.since(mark);
    requests.retain(|it| it.account == scheduler::ACCOUNT);
    let lists = requests.iter().filter(|it| it.verb == "list" && it.resource == "persistentvolumeclaims");
    let lists = lists.filter(|it| !it.uri.contains("continue=")).count() as f64;
    requests.retain(|it| it.resource == "volumesnapshots" && it.is_write());
    let creations = Vec::from_iter(requests.iter().filter(|it| it.verb == "create").map(|it| it.received));
    ensure!(
        (creations.len(), deletions) == (claims, claims),
        "{} made, {deletions} deleted: {status}",
        creations.len()
    );

    let due: Timestamp = status.text("/lastScheduleTime").parse()?;
    let took = creations.iter().max().map_or(0.0, |last| last.duration_since(due).as_secs_f64());
    let mut seconds = Vec::from_iter(requests.iter().map(|it| it.received.as_second()));
    seconds.sort_unstable();
    let busiest = seconds.chunk_by(|a, b| a == b).map(<[_]>::len).max().unwrap_or(0);
    Ok(Slot { seconds: took, busiest_second: busiest as f64, lists, cpu, peak_memory: usage()?.peak })
}
