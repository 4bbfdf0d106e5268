//! A backlog on the real API server. The controller's simulation has much larger ones.

use crate::runner::*;

/// At five requests a second, a read of each takes longer than any read stays fresh.
const SIZE: usize = 70;

pub fn scenarios() -> Vec<Scenario> {
    vec![exclusive(deletions_drain_under_a_rate_limit).only(&[Mode::Direct, Mode::Upstream])]
}

async fn deletions_drain_under_a_rate_limit(t: Test) -> Result<()> {
    let system = t.deploy().start().await?;
    let volume = t.volume("data").await;
    let snapshots = join_all((0..SIZE).map(async |number| t.snapshot(&format!("n{number}"), &volume).await)).await;
    for snapshot in &snapshots {
        t.settled(snapshot).await;
    }
    system.terminate().await;
    join_all(snapshots.iter().map(Handle::delete)).await;
    // Only a deletion that is older than this is read again before it counts.
    tokio::time::sleep(Duration::from_secs(10)).await;

    let mark = t.cluster.audit.mark();
    let _system = t.deploy().flags(&["--kube-api-qps=5", "--kube-api-burst=10"]).start().await?;
    for count in 1..=SIZE {
        until(&format!("{count} deletions"), || t.driver.deleted(ANY).len() >= count).await;
    }
    t.nothing_left(&[&volume]).await;
    let requests = t.cluster.audit.since(mark).iter().filter(|request| !request.is_background()).count();
    assert!(t.mode == Mode::Upstream || requests <= 8 * SIZE, "{requests} requests");
    Ok(())
}
