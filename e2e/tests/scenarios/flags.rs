//! Flags whose effect shows only against an API server and a driver.

use std::process::Command;
use std::time::Instant;

use anyhow::Context;
use e2e::cluster::Request;
use e2e::paths;

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        exclusive(names_metadata_and_volume_mode),
        exclusive(worker_threads_cap_the_calls_in_flight).needs(Need::OurSidecar),
        exclusive(qps_limits_everything_but_leases).only(&[Mode::Direct]),
        shared(takes_every_flag_and_gate_of_the_peer).needs(Need::Peer).only(&[Mode::Direct]),
        exclusive(kubeconfig_comes_from_the_environment).only(&[Mode::Direct]),
    ]
}

async fn names_metadata_and_volume_mode(t: Test) -> Result<()> {
    let _system = t
        .deploy()
        .controller_flags(&["-prevent-volume-mode-conversion=false"])
        .sidecar_flags(&[
            "--snapshot-name-prefix",
            "nightly",
            "-snapshot-name-uuid-length=12",
            "--extra-create-metadata",
        ])
        .start()
        .await?;
    let class = t.class_with("tiered", json!({"parameters": {"tier": "cold"}})).await;
    let (snapshot, content) = t.settled(&t.snapshot_in("first", &*t.volume("data").await, &class).await).await;

    assert_eq!(content["spec"]["sourceVolumeMode"], Value::Null);
    let call = &t.driver.calls(Rpc::Create, ANY)[0];
    assert_eq!(call.name, format!("nightly-{:.12}", snapshot.uid().replace('-', "")));
    assert_eq!(
        json!(call.parameters),
        json!({
            "tier": "cold",
            "csi.storage.k8s.io/volumesnapshot/name": "first",
            "csi.storage.k8s.io/volumesnapshot/namespace": t.namespace,
            "csi.storage.k8s.io/volumesnapshotcontent/name": content.name(),
        })
    );
    Ok(())
}

async fn worker_threads_cap_the_calls_in_flight(t: Test) -> Result<()> {
    let _system = t.deploy().sidecar_flags(&["--worker-threads=3"]).start().await?;
    let calls = t.driver.on(Rpc::Create, ANY, Act::Hang);
    let take = async |name: String, volume: &Volume| {
        let snapshot = t.snapshot(&name, volume).await;
        snapshot.content().await;
        snapshot
    };

    let busy = t.volume("busy").await;
    let mut snapshots = join_all((0..3).map(|number| take(format!("busy{number}"), &busy))).await;
    calls.hit(1).await;
    stays("one volume has one call at a time", async || calls.hits() == 1).await;

    let others = join_all(["a", "b", "c", "d"].map(|name| t.volume(name))).await;
    snapshots.extend(join_all(others.iter().map(|volume| take(volume.name.clone(), volume))).await);
    calls.hit(3).await;
    stays("three calls are in flight", async || calls.hits() == 3).await;

    calls.end();
    join_all(snapshots.iter().map(Handle::ready)).await;
    assert_eq!(t.driver.all_calls().iter().map(|call| call.in_flight).max(), Some(3));
    Ok(())
}

async fn qps_limits_everything_but_leases(t: Test) -> Result<()> {
    let volumes = join_all(["a", "b", "c", "d", "e", "f", "g", "h"].map(|name| t.volume(name))).await;
    let flags = ["--kube-api-qps=2", "--kube-api-burst=20", "--leader-election-retry-period=100ms"];
    let start = Instant::now();
    let allowance = || 20 + (2.0 * start.elapsed().as_secs_f64()).ceil() as usize;
    let _system = t.deploy().lease_seconds(3600).flags(&flags).start().await?;
    join_all(volumes.iter().map(|volume| t.snapshot(&volume.name, volume))).await;

    // The events that announce a leader are lease traffic too. Only they lie outside the test's namespace.
    let is_limited = |request: &&Request| {
        !request.is_background() && (request.resource != "events" || request.namespace == t.namespace)
    };
    let limited = || t.requests().iter().filter(is_limited).count();
    let renewals = || t.requests().iter().filter(|request| request.resource == "leases").count();
    until("the burst to be spent", || limited() > 24).await;
    until("more renewals than the limit allows", || renewals() > allowance()).await;
    assert!(limited() <= allowance());
    Ok(())
}

async fn kubeconfig_comes_from_the_environment(t: Test) -> Result<()> {
    let kubeconfig = t.cluster.kubeconfig(Account::Direct, &t.cluster.url()).await?;
    let _system = t.deploy().flags(&["--kubeconfig="]).env("KUBECONFIG", &kubeconfig.to_string_lossy()).start().await?;
    t.snapshot("first", &*t.volume("data").await).await.ready().await;
    Ok(())
}

async fn takes_every_flag_and_gate_of_the_peer(_: Test) -> Result<()> {
    for program in ["snapshot-controller", "csi-snapshotter"] {
        let help = Command::new(paths::peer().context("PEER is not set")?.join(program)).arg("-h").output()?;
        let help = String::from_utf8(help.stderr)?;
        let flags = help.lines().filter_map(|line| line.strip_prefix("  -")?.split_whitespace().next());
        let gates = help.lines().filter_map(|line| line.trim().split_once("=true|false"));
        let words =
            flags.map(|flag| format!("-{flag}=1")).chain(gates.map(|(gate, _)| format!("-feature-gates={gate}=true")));
        let words = Vec::from_iter(words);
        assert!(words.len() > 40, "{help}");
        for word in words {
            // The value may be wrong for the flag, but its name must be known.
            let said =
                Command::new(paths::product()?.join(program)).args([&word, "--version"]).env_clear().output()?.stderr;
            let said = String::from_utf8(said)?;
            assert!(
                !said.contains("unexpected argument") && !said.contains("is not supported"),
                "{program} {word}: {said}"
            );
        }
    }
    Ok(())
}
