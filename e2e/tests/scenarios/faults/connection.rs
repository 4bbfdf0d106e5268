//! The way to the API server on a bad day: slow, stalled, silent, rationed, or with a token that is revoked.

use std::process::Stdio;
use std::time::Instant;

use e2e::proxy::{self, Fault, Protocols, Proxy, Request, Verb};

use super::{NO_RETRIES, assert_never_failed, proxied, taken};
use crate::runner::*;

/// Both binaries share their client, so one of our modes stands for the other.
const ALSO_UPSTREAM: &[Mode] = &[Mode::Direct, Mode::Upstream];
const OURS: &[Mode] = &[Mode::Direct];

pub fn scenarios() -> Vec<Scenario> {
    vec![
        exclusive(a_silent_http1_connection_is_replaced).only(OURS),
        exclusive(a_leader_outlasts_slow_writes).only(ALSO_UPSTREAM),
        exclusive(a_leader_outlasts_a_stall).only(ALSO_UPSTREAM),
        exclusive(work_waits_for_a_late_renewal_and_does_not_fail).only(OURS),
        exclusive(a_blocked_stderr_costs_only_log_lines).only(OURS),
        exclusive(goaway_fails_nothing).api_server_flags(&["--goaway-chance=0.02"]).only(ALSO_UPSTREAM),
        exclusive(few_and_refused_streams_fail_nothing).only(ALSO_UPSTREAM),
        exclusive(a_rotated_token_is_read_at_once).only(ALSO_UPSTREAM),
    ]
}

/// Ours must get by with no second try. Upstream needs them on any day, for its conflicts.
fn without_retries(t: &Test) -> Builder<'_> {
    t.deploy().flags(if t.mode.needs_peer() { &[] } else { &NO_RETRIES })
}

async fn lifecycles(t: &Test, set: &str, count: usize) {
    let volumes = t.volumes(set, count).await;
    let live = async |volume: &Volume| {
        let snapshot = t.snapshot(&volume.name, volume).await;
        snapshot.ready().await;
        snapshot.remove().await;
    };
    join_all(volumes.iter().map(live)).await;
    // Upstream now and then leaves its finalizer on a PVC, whatever the connection does.
    if !t.mode.needs_peer() {
        t.nothing_left(&Vec::from_iter(&volumes)).await;
    }
}

fn assert_no_warning(system: &Deployment) {
    for server in system.servers().filter(|server| server.is_ours) {
        let log = server.log();
        let warnings = Vec::from_iter(log.lines().filter(|line| line.contains("WARN") && line.contains("cannot")));
        assert!(warnings.is_empty(), "{warnings:#?}");
    }
}

/// Waits until each lease has been written so many more times, with every process still running.
async fn assert_renewed(t: &Test, system: &Deployment, times: usize) {
    let renewals = async |lease: Handle| {
        let mut seen = std::collections::HashSet::new();
        eventually("the lease to be renewed", async || {
            assert!(system.servers().all(|server| server.is_running()), "a leader has exited");
            seen.extend(lease.try_get().await.unwrap().map(|lease| lease.text("/spec/renewTime").to_owned()));
            if seen.len() > times { Ok(()) } else { Err(seen.len()) }
        })
        .await;
    };
    join_all(t.leases().map(renewals)).await;
}

async fn a_silent_http1_connection_is_replaced(t: Test) -> Result<()> {
    let options = proxy::Options { protocols: Protocols::Http1, ..Default::default() };
    let proxy = Proxy::start_with(&t.cluster, options).await?;
    let system = t.deploy().url(&proxy.url).leader_election().start().await?;
    // These leave many idle connections, each as dead as the watches' own.
    lifecycles(&t, "before", 12).await;

    proxy.silence_connections();
    let silenced = Instant::now();
    lifecycles(&t, "after", 1).await;

    let is_new_watch = |request: &Request| request.is(Verb::Watch, kind::SNAPSHOT) && request.received > silenced;
    let took = proxy.requests().into_iter().find(is_new_watch).expect("a new watch").received - silenced;
    assert!(took <= Duration::from_secs(45), "{took:?}");
    assert_renewed(&t, &system, 0).await;
    Ok(())
}

async fn a_leader_outlasts_slow_writes(t: Test) -> Result<()> {
    let (proxy, system) = proxied(&t, t.deploy().leader_election()).await?;
    let (volume, ()) = tokio::join!(t.volume("data"), assert_renewed(&t, &system, 0));

    let slow = proxy.rule(|request| request.is_write().then_some(Fault::Delay(Duration::from_secs(4))));
    let snapshot = t.snapshot("first", &volume).await;
    tokio::join!(assert_renewed(&t, &system, 3), snapshot.content());

    slow.end();
    assert_eq!(snapshot.ready().await.error(), "");
    Ok(())
}

async fn a_leader_outlasts_a_stall(t: Test) -> Result<()> {
    let (proxy, system) = proxied(&t, t.deploy().leader_election()).await?;
    assert_renewed(&t, &system, 0).await;

    // It begins at the worst time, when a renewal is due.
    let mut has_begun = false;
    let stall = proxy.rule(move |request| {
        has_begun |= request.is(Verb::Change, kind::LEASE);
        has_begun.then_some(Fault::Hold)
    });
    stall.hit(1).await;
    tokio::time::sleep(Duration::from_secs(7)).await;
    stall.end();

    tokio::join!(assert_renewed(&t, &system, 1), lifecycles(&t, "data", 1));
    assert_renewed(&t, &system, 0).await;
    Ok(())
}

async fn work_waits_for_a_late_renewal_and_does_not_fail(t: Test) -> Result<()> {
    let flags = ["--leader-election-renew-deadline=3s", "--leader-election-retry-period=500ms"];
    let (proxy, system) = proxied(&t, without_retries(&t).lease_seconds(3600).flags(&flags)).await?;
    let history = t.api.record(kind::SNAPSHOT, &t.namespace).await;
    let (volume, older, _) = taken(&t, "data").await;

    // Only the driver's lease at first, so that its half has calls to make while it may not.
    let lapses = || system.controller().log().matches("work waits").count();
    let (lease, earlier) = (t.driver_lease().name, lapses());
    let driver_outage = proxy.rule(move |request| (request.name == lease).then_some(Fault::Refuse(503)));
    until("the driver's guard to lapse", || lapses() > earlier).await;
    let calls = t.driver.all_calls().len();
    let newer = t.snapshot("newer", &volume).await;
    older.delete().await;
    newer.event("CreatingSnapshot").await;

    let earlier = lapses();
    let outage = proxy.rule(|request| request.is_about(kind::LEASE).then_some(Fault::Refuse(503)));
    until("the controller's guard to lapse", || lapses() > earlier).await;
    let newest = t.snapshot("newest", &volume).await;
    stays("nothing is done without the lease", async || {
        newest.get().await.finalizers().is_empty() && t.driver.all_calls().len() == calls
    })
    .await;

    outage.end();
    driver_outage.end();
    older.gone().await;
    for snapshot in [newer, newest] {
        assert_never_failed(&history, &snapshot.ready().await).await;
        snapshot.event("SnapshotReady").await;
    }
    let events = t.list(kind::EVENT).await;
    assert!(events.iter().all(|event| event["type"] != "Warning"), "{events:#?}");
    assert_no_warning(&system);
    Ok(())
}

async fn a_blocked_stderr_costs_only_log_lines(t: Test) -> Result<()> {
    let system = t.deploy().lease_seconds(15).flags(&["--retry-interval-max=1ms"]).build().await?;
    let (_unread, stderr) = std::io::pipe()?;
    system.controller().start_with_stderr(Some(Stdio::from(stderr)))?;
    system.controller().ready().await?;
    let volume = t.volume("data").await;
    let noise = t.driver.on(Rpc::Create, &volume.handle, Act::Fail(Code::Unavailable, "wordy ".repeat(1000)));
    let snapshot = t.snapshot("first", &volume).await;

    // So many errors are more than the pipe and the controller's queue of log lines hold.
    noise.hit(200).await;
    system.controller().metric_until("snapshot_controller_log_lines_dropped_total", &[], |lines| lines > 0.0).await;
    noise.end();
    tokio::join!(snapshot.ready(), assert_renewed(&t, &system, 2));
    assert_eq!(system.controller().terminate().await.code(), Some(0));
    Ok(())
}

async fn goaway_fails_nothing(t: Test) -> Result<()> {
    let system = without_retries(&t).start().await?;
    lifecycles(&t, "data", 40).await;
    assert_no_warning(&system);
    Ok(())
}

async fn few_and_refused_streams_fail_nothing(t: Test) -> Result<()> {
    // Fewer than there are watches.
    let options = proxy::Options { max_streams: Some(3), ..Default::default() };
    let proxy = Proxy::start_with(&t.cluster, options).await?;
    let system = without_retries(&t).url(&proxy.url).start().await?;
    lifecycles(&t, "rationed", 2).await;

    let mut count = 0;
    let faults = proxy.rule(move |request| {
        count += usize::from(request.verb != Verb::Event);
        let fault = [Some(Fault::RefuseStream), None, None, Some(Fault::GoAway), None][count % 5];
        fault.filter(|_| request.verb != Verb::Event)
    });
    lifecycles(&t, "refused", 4).await;
    assert!(faults.hits() > 10);
    assert_no_warning(&system);
    Ok(())
}

async fn a_rotated_token_is_read_at_once(t: Test) -> Result<()> {
    let (proxy, account) = (Proxy::start(&t.cluster).await?, Account::Direct);
    let (kubeconfig, file) = (t.cluster.kubeconfig(account, &proxy.url).await?, t.cluster.file(&t.global("token")));
    let mut config: Value = serde_json::from_slice(&std::fs::read(&kubeconfig)?)?;
    let old = config.text("/users/0/user/token").to_owned();
    config["users"][0]["user"] = json!({"tokenFile": file});
    std::fs::write(&kubeconfig, config.to_string())?;
    std::fs::write(&file, &old)?;
    let system = without_retries(&t).flags(&[&format!("--kubeconfig={}", kubeconfig.display())]).start().await?;
    lifecycles(&t, "before", 1).await;

    std::fs::write(&file, t.cluster.token(account.namespace(), account.name()).await?)?;
    proxy.revoke(&old);
    lifecycles(&t, "after", 3).await;
    assert_no_warning(&system);
    Ok(())
}
