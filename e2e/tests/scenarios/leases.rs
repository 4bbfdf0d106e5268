//! Leader election: among our replicas, against client-go's, and between direct mode and a sidecar.

use crate::runner::*;

/// Longer than any wait, so only a released lease can pass on.
const UNEXPIRING: u64 = 3600;
/// Short enough to wait out, and long enough to be kept on a busy machine.
const SHORT: u64 = 8;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        exclusive(one_replica_acts_and_hands_over_on_sigterm).ours(),
        exclusive(a_standby_follows_a_killed_leader).ours(),
        exclusive(a_leader_that_cannot_renew_exits).ours(),
        exclusive(respects_a_holder_whose_clock_is_wrong).only(&[Mode::Direct]),
        exclusive(takes_labels_and_the_pods_namespace).only(&[Mode::Pair]),
        exclusive(is_shared_with_upstream_in_a_rolling_update).needs(Need::Peer).only(&[Mode::Pair]),
        exclusive(direct_mode_and_our_sidecar_never_both_call).only(&[Mode::Direct]),
        exclusive(direct_mode_and_upstreams_sidecar_never_both_call).needs(Need::Peer).only(&[Mode::Direct]),
    ]
}

async fn holder(lease: &Handle) -> String {
    let held = lease.until("to be held", |lease| !lease.text("/spec/holderIdentity").is_empty()).await;
    held.text("/spec/holderIdentity").into()
}

/// The replica that says it holds the lease, and the other.
async fn leader_and_standby<'a>(replicas: &'a [Server], lease: &Handle) -> (&'a Server, &'a Server) {
    eventually("exactly one leader", async || {
        let status = async |server: &Server| {
            server.metrics().await.sum("leader_election_master_status", &[("name", &lease.name)]) == Some(1.0)
        };
        match (status(&replicas[0]).await, status(&replicas[1]).await) {
            (true, false) => Ok((&replicas[0], &replicas[1])),
            (false, true) => Ok((&replicas[1], &replicas[0])),
            seen => Err(seen),
        }
    })
    .await
}

/// Takes and deletes a few snapshots, and checks that only `caller` called the driver.
async fn assert_served_by(t: &Test, caller: &Server) {
    let earlier = t.driver.all_calls().len();
    join_all((0..3).map(async |number| {
        let volume = t.volume(&format!("data-{earlier}-{number}")).await;
        let snapshot = t.snapshot(&volume.name, &volume).await;
        t.settled(&snapshot).await;
        snapshot.remove().await;
    }))
    .await;
    let callers: Vec<_> = t.driver.all_calls()[earlier..].iter().map(|call| call.caller).collect();
    assert!(callers.len() >= 6 && callers.iter().all(|pid| *pid == caller.pid()), "{callers:?}, not {}", caller.pid());
}

/// The replicas that compete for the driver's lease.
fn callers(system: &Deployment) -> &[Server] {
    if system.sidecars.is_empty() { &system.controllers } else { &system.sidecars }
}

async fn one_replica_acts_and_hands_over_on_sigterm(t: Test) -> Result<()> {
    // So only the standby's watch can tell it of the release.
    let no_polls = format!("--leader-election-retry-period={}s", UNEXPIRING / 2);
    let system = t.start_with_standby(t.deploy().lease_seconds(UNEXPIRING).flags(&[&no_polls])).await?;
    let lease = t.controller_lease();
    let (leader, standby) = leader_and_standby(&system.controllers, &lease).await;
    assert_served_by(&t, leader_and_standby(callers(&system), &t.driver_lease()).await.0).await;

    let first = holder(&lease).await;
    assert_eq!(lease.event_saying(&format!("{first} became leader")).await["reason"], "LeaderElection");
    for server in system.servers() {
        assert_eq!(server.http_get("/healthz/leader-election").await?, (200, "ok".into()));
    }
    let writes = standby.metrics().await;
    let writes = writes.select("snapshot_controller_api_requests_total", &[("resource", "volumesnapshots")]);
    assert!(!writes.is_empty() && writes.iter().all(|count| ["list", "watch"].contains(&&*count.labels["verb"])));

    assert_eq!(leader.terminate().await.code(), Some(0));
    let mut next_caller = standby;
    if t.mode != Mode::Direct {
        let (leader, standby) = leader_and_standby(&system.sidecars, &t.driver_lease()).await;
        assert_eq!(leader.terminate().await.code(), Some(0));
        next_caller = standby;
    }
    assert_served_by(&t, next_caller).await;
    assert_ne!(holder(&lease).await, first);
    assert_eq!(lease.get().await["spec"]["leaseTransitions"], 1);
    Ok(())
}

async fn a_standby_follows_a_killed_leader(t: Test) -> Result<()> {
    let deploy = t.deploy().lease_seconds(SHORT);
    let first = deploy.clone().start().await?;
    holder(&t.controller_lease()).await;
    holder(&t.driver_lease()).await;
    let second = deploy.start().await?;
    let volume = t.volume("data").await;
    let answer = t.driver.on(Rpc::Create, &volume.handle, Act::HangAfter);
    let snapshot = t.snapshot("in-flight", &volume).await;
    answer.hit(1).await;

    first.kill();
    answer.end();
    t.settled(&snapshot).await;

    let callers: Vec<_> = t.driver.calls(Rpc::Create, ANY).iter().map(|call| call.caller).collect();
    assert_eq!(callers, [first.sidecar().pid(), second.sidecar().pid()]);
    assert_eq!(t.driver.snapshots(ANY).len(), 1);
    Ok(())
}

async fn a_leader_that_cannot_renew_exits(t: Test) -> Result<()> {
    let system = t.deploy().lease_seconds(SHORT / 2).start().await?;
    // Holding a lease shows in the API before its holder has the reply.
    for (server, lease) in [(system.controller(), t.controller_lease()), (system.sidecar(), t.driver_lease())] {
        server.metric_until("leader_election_master_status", &[("name", &lease.name)], |held| held == 1.0).await;
    }

    t.cluster.api_server.pause();
    let exits = join_all(system.servers().map(|server| server.exited())).await;
    t.cluster.api_server.resume();

    assert!(exits.iter().all(|exit| exit.code() == Some(1)), "{exits:?}");
    assert!(system.servers().all(|server| server.log().lines().last().is_some_and(|line| line.contains("lease"))));
    Ok(())
}

/// As client-go does, a standby must time a lease from when it saw it change, and not by the time written in it.
async fn respects_a_holder_whose_clock_is_wrong(t: Test) -> Result<()> {
    let lease = t.controller_lease();
    let renewal = |count: u32| {
        let time = format!("2001-01-01T00:00:00.{count:06}Z");
        json!({"spec": {"holderIdentity": "elsewhere", "leaseDurationSeconds": SHORT / 2, "renewTime": time}})
    };
    t.api.create(merged(e2e::sandbox::manifest(kind::LEASE, &lease.namespace, &lease.name), renewal(0))).await;
    let system = t.deploy().lease_seconds(SHORT).build().await?;
    let snapshot = t.snapshot("first", &*t.volume("data").await).await;

    system.controller().start()?;
    for count in 1..=4 * SHORT as u32 {
        assert_eq!(holder(&lease).await, "elsewhere");
        lease.patch(renewal(count)).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    system.controller().ready().await?;
    assert!(snapshot.get().await.finalizers().is_empty(), "a standby acted");

    snapshot.ready().await;
    assert_ne!(holder(&lease).await, "elsewhere");
    Ok(())
}

async fn takes_labels_and_the_pods_namespace(t: Test) -> Result<()> {
    let lease = t.driver_lease();
    let labelled = json!({"metadata": {"labels": {"theirs": "kept"}}});
    t.api.create(merged(e2e::sandbox::manifest(kind::LEASE, &lease.namespace, &lease.name), labelled)).await;
    let deploy = t.deploy().flags(&["--leader-election"]);
    let controller = deploy.clone().env("POD_NAMESPACE", CONTROLLER_LEASE_NAMESPACE).controller().await?;
    let sidecar =
        deploy.sidecar_flags(&["--leader-election-labels=role:leader,team:storage"]).sidecar(&t.driver).await?;
    controller.start()?;
    sidecar.start()?;

    holder(&t.controller_lease()).await;
    holder(&lease).await;
    let lease = lease.get().await;
    assert_eq!(lease["metadata"]["labels"], json!({"theirs": "kept", "role": "leader", "team": "storage"}));
    assert_eq!(lease["spec"]["leaseDurationSeconds"], 15);
    Ok(())
}

async fn is_shared_with_upstream_in_a_rolling_update(t: Test) -> Result<()> {
    let deploy = t.deploy().lease_seconds(SHORT);
    let leases = t.leases();
    let holders = async || join_all(leases.iter().map(holder)).await;
    let outlast_a_lease = async || {
        let before = holders().await;
        tokio::time::sleep(Duration::from_secs(SHORT + 2)).await;
        assert_eq!(holders().await, before, "a standby took a lease that was being renewed");
    };

    let theirs = deploy.clone().mode(Mode::Upstream).start().await?;
    holders().await;
    let ours = deploy.start().await?;
    tokio::join!(outlast_a_lease(), assert_served_by(&t, theirs.sidecar()));

    theirs.terminate().await;
    assert_served_by(&t, ours.sidecar()).await;
    theirs.restart().await?;
    tokio::join!(outlast_a_lease(), assert_served_by(&t, ours.sidecar()));

    ours.terminate().await;
    assert_served_by(&t, theirs.sidecar()).await;
    Ok(())
}

async fn direct_mode_and_our_sidecar_never_both_call(t: Test) -> Result<()> {
    never_both_call(&t, t.deploy().mode(Mode::Pair).lease_seconds(UNEXPIRING)).await
}

async fn direct_mode_and_upstreams_sidecar_never_both_call(t: Test) -> Result<()> {
    never_both_call(&t, t.deploy().mode(Mode::Upstream).lease_seconds(SHORT)).await
}

async fn never_both_call(t: &Test, sidecar: Builder<'_>) -> Result<()> {
    let sidecar = sidecar.sidecar(&t.driver).await?;
    sidecar.restart().await?;
    holder(&t.driver_lease()).await;
    let direct = t.deploy().lease_seconds(UNEXPIRING).start().await?;
    assert_served_by(t, &sidecar).await;

    sidecar.terminate().await;
    assert_served_by(t, direct.controller()).await;

    sidecar.restart().await?;
    assert_served_by(t, direct.controller()).await;
    assert!(sidecar.is_running());
    Ok(())
}
