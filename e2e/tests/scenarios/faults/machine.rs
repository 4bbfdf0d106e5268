//! One actor, on a machine whose clock jumps or whose process is paused.

use std::path::Path;

use anyhow::Context;
use jiff::Timestamp;

use super::{NO_RETRIES, proxied, taken};
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        exclusive(a_paused_leader_wakes_and_starts_nothing).ours(),
        exclusive(a_clock_jump_is_survived).ours().needs(Need::Faketime),
    ]
}

async fn holders(t: &Test) -> Vec<Value> {
    join_all(t.leases().map(async |lease| lease.get().await["spec"]["holderIdentity"].take())).await
}

async fn a_paused_leader_wakes_and_starts_nothing(t: Test) -> Result<()> {
    let deploy = t.deploy().flags(&["--retry-interval-start=4s", "--retry-interval-max=4s"]);
    let (proxy, sleeper) = proxied(&t, deploy.clone().lease_seconds(8)).await?;
    let ((volume, older, _), busy) = tokio::join!(taken(&t, "data"), t.volume("busy"));
    t.driver.on(Rpc::Create, &busy.handle, Act::fail(Code::Unavailable, "not now"));
    let retried = t.snapshot("retried", &busy).await;
    // A request that has passed the lease's check when the pause comes still leaves, so let the sleeper fall idle.
    retried.failed("not now").await;
    retried.content().await.event("SnapshotCreationFailed").await;
    tokio::join!(retried.event("CreatingSnapshot"), older.event("SnapshotCreated"), older.event("SnapshotReady"));

    sleeper.servers().for_each(|server| server.pause());
    let successor = deploy.lease_seconds(3600).start().await?;
    taken(&t, "by-the-successor").await;
    // Work of every sort awaits the sleeper: a retry that is due, a new snapshot and a deleted one.
    successor.kill();
    t.snapshot("newer", &volume).await;
    older.delete().await;
    let (held, requests, calls) = (holders(&t).await, proxy.requests().len(), t.driver.all_calls().len());

    sleeper.servers().for_each(|server| server.resume());
    for server in sleeper.servers() {
        assert_eq!(server.exited().await.code(), Some(1));
    }
    let mut writes = proxy.requests().split_off(requests);
    writes.retain(|request| request.is_write() && !request.is_about(kind::LEASE));
    assert!(writes.is_empty(), "{writes:#?}");
    let by_sleeper = |call: &&e2e::driver::Call| call.caller == sleeper.sidecar().pid();
    assert_eq!(t.driver.all_calls()[calls..].iter().filter(by_sleeper).count(), 0);
    assert_eq!(holders(&t).await, held);
    Ok(())
}

/// Sets the wall clock of the processes that read `file` so many days from the true time, and waits until it shows.
async fn jump(t: &Test, file: &Path, days: i64) -> Result<()> {
    set_offset(file, days)?;
    let has_jumped = |lease: &Value| {
        let renewed = lease.text("/spec/renewTime").parse::<Timestamp>();
        renewed.is_ok_and(|at| (at.duration_since(Timestamp::now()).as_hours() - 24 * days).abs() < 2)
    };
    for lease in t.leases() {
        lease.until("to show the new time", has_jumped).await;
    }
    Ok(())
}

fn set_offset(file: &Path, days: i64) -> Result<()> {
    // The file is read at every look at the clock, so it must never be seen half written.
    let draft = file.with_extension("new");
    std::fs::write(&draft, format!("{days:+}d\n"))?;
    Ok(std::fs::rename(draft, file)?)
}

async fn a_clock_jump_is_survived(t: Test) -> Result<()> {
    let file = t.cluster.file(&t.global("clock"));
    set_offset(&file, 0)?;
    let library = e2e::tools::libfaketime().context("libfaketime is gone")?;
    let deploy = t.deploy().lease_seconds(120).flags(&NO_RETRIES).sidecar_flags(&["--ready-poll-max=1s"]);
    let leader = (deploy.clone().env("LD_PRELOAD", &library.to_string_lossy()))
        .env("FAKETIME_TIMESTAMP_FILE", &file.to_string_lossy())
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    let leader = leader.start().await?;
    let volume = t.volume("data").await;
    jump(&t, &file, 0).await?;
    let (held, _standby) = (holders(&t).await, deploy.start().await?);

    // Forwards, the upload seems a year old, and only the upper bound on polling can explain that its end is noticed.
    for days in [365, -365] {
        let upload = t.driver.keep_unready(ANY);
        let snapshot = t.snapshot("upload", &volume).await;
        upload.hit(1).await;
        jump(&t, &file, days).await?;
        upload.hit(upload.hits() + 2).await;
        upload.end();
        snapshot.ready().await;
        snapshot.delete().await;
        t.nothing_left(&[&volume]).await;
    }
    assert_eq!(holders(&t).await, held);
    assert!(leader.servers().all(|server| server.is_running()));
    Ok(())
}
