//! Several drivers, drivers that are down, and a driver on each node.

use crate::runner::*;

const REACHABLE: &str = "snapshot_controller_driver_reachable";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        exclusive(one_that_is_down_delays_nothing_else).ours(),
        exclusive(direct_mode_leaves_other_drivers_to_their_sidecars).only(&[Mode::Direct]),
        exclusive(each_socket_has_its_own_lease_namespace).only(&[Mode::Direct]),
        exclusive(each_node_serves_its_own_volumes).only(&[
            Mode::Pair,
            Mode::OurController,
            Mode::OurSidecar,
            Mode::Upstream,
        ]),
    ]
}

async fn one_that_is_down_delays_nothing_else(t: Test) -> Result<()> {
    let other = t.using(&t.longhorn).await;
    let socket = t.driver.socket().to_string_lossy();
    let lease = t.driver_lease();
    t.driver.stop();
    let system = t.deploy().drivers(&[&t.driver, &t.longhorn]).lease_seconds(3600).build().await?;
    system.servers().try_for_each(|server| server.start())?;
    system.controller().ready().await?;

    let waiting = t.snapshot("waiting", &*t.volume("data").await).await;
    other.snapshot("served", &*other.volume("other").await).await.ready().await;
    assert!(!waiting.get().await.is_ready());
    system.sidecar().ready().await?;
    system.sidecar().metric_until(REACHABLE, &[("address", &socket)], |reachable| reachable == 0.0).await;

    t.driver.restart()?;
    waiting.ready().await;
    system.sidecar().metric_until(REACHABLE, &[("address", &socket)], |reachable| reachable == 1.0).await;

    // A replica on a node where the driver still runs must be able to take over.
    t.driver.stop();
    lease.until("to be given up", |lease| lease.text("/spec/holderIdentity").is_empty()).await;
    t.driver.restart()?;
    waiting.remove().await;
    assert!(t.driver.snapshots(ANY).is_empty());
    Ok(())
}

async fn direct_mode_leaves_other_drivers_to_their_sidecars(t: Test) -> Result<()> {
    let _system = t.deploy().start().await?;
    let other = t.using(&t.longhorn).await;
    let snapshot = other.snapshot("first", &*other.volume("data").await).await;
    let content = snapshot.content().await.get().await;
    assert_eq!(content.annotation(BEING_CREATED), None, "only a caller may mark a content");

    let sidecar = t.deploy().mode(Mode::Pair).sidecar(&t.longhorn).await?;
    sidecar.start()?;
    snapshot.ready().await;
    snapshot.remove().await;
    assert!(t.driver.all_calls().is_empty());
    assert!(t.longhorn.all_calls().iter().all(|call| call.caller == sidecar.pid()));
    Ok(())
}

async fn each_socket_has_its_own_lease_namespace(t: Test) -> Result<()> {
    let second = format!("--csi-address=unix://{}", t.longhorn.socket().display());
    let _system =
        t.deploy().leader_election().sidecar_flags(&[&second, "--csi-lease-namespace=kube-system"]).start().await?;
    for (driver, namespace) in [(&t.driver, DRIVER_LEASE_NAMESPACE), (&t.longhorn, "kube-system")] {
        let lease = t.api.object(kind::LEASE, namespace, &driver.lease());
        lease.until("to be held", |lease| !lease.text("/spec/holderIdentity").is_empty()).await;
    }
    Ok(())
}

async fn each_node_serves_its_own_volumes(t: Test) -> Result<()> {
    const ZONE: &str = "example.com/zone";
    let second = Driver::start(&t.cluster, t.driver.name(), Profile::Minimal)?;
    let mut nodes = Vec::new();
    for (zone, driver) in [("a", &t.driver), ("b", &second)] {
        let node = t.create_global(kind::NODE, zone, json!({"metadata": {"labels": {ZONE: zone}}})).await;
        let volume = t.volume(zone).await;
        driver.add_volume(&volume.handle, 1 << 30);
        let terms = json!([{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]);
        let affinity = json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}});
        t.api.object(kind::PV, "", &volume.handle).patch(affinity).await;
        let sidecar =
            t.deploy().env("NODE_NAME", &node.name).sidecar_flags(&["--node-deployment"]).sidecar(driver).await?;
        sidecar.start()?;
        nodes.push((node, volume, driver, sidecar));
    }
    let anywhere = t.volume("anywhere").await;
    let controller = t.deploy().controller_flags(&["--enable-distributed-snapshotting"]);
    let controller = controller.controller_account(Account::DistributedController).controller().await?;
    controller.start()?;

    let unplaced = t.snapshot("anywhere", &anywhere).await.content().await;
    for (node, volume, driver, _) in &nodes {
        let snapshot = t.snapshot(&volume.name, volume).await;
        assert_eq!(t.settled(&snapshot).await.1["metadata"]["labels"][MANAGED_BY], node.name);
        snapshot.remove().await;
        assert_eq!(driver.deleted(&volume.handle).len(), 1);
    }
    for (_, volume, driver, _) in &nodes {
        assert!(driver.all_calls().iter().all(|call| call.is_about(&volume.handle)), "{:#?}", driver.all_calls());
    }
    assert_eq!(unplaced.get().await["metadata"]["labels"][MANAGED_BY], Value::Null);
    Ok(())
}
