//! A short soak. `make soak` runs the long one.

use e2e::soak::{Options, Soak};

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![exclusive(ends_clean_and_its_check_can_fail).fresh(Crds::Ours, true).only(&[Mode::Direct, Mode::Pair])]
}

async fn ends_clean_and_its_check_can_fail(t: Test) -> Result<()> {
    let seed = fastrand::u32(..).into();
    let soak = Soak::start(
        &t.cluster,
        &t,
        &t.longhorn,
        t.deploy(),
        Options { seed, lifecycles: 80, kills: 2, at_once: 20, backlog: 10 },
    )
    .await?;
    let verdict = soak.run().await?;
    assert!(verdict.is_clean(), "with seed {seed}: {soak}\n{verdict}");

    soak.system.kill();
    let damage_shows = async |what: &str| {
        let verdict = soak.verdict().await;
        assert!(verdict.findings().iter().any(|(kind, found)| *kind == what && !found.is_empty()), "{what}: {verdict}");
    };
    let volume = t.volume_with("pinned", json!({"metadata": {"finalizers": [PVC_FINALIZER]}})).await;
    damage_shows("pinned PVCs").await;
    t.driver.add_snapshot(&volume.handle);
    damage_shows("leaked").await;
    let member = t.members(&t.object(kind::GROUP, "n1")).await.remove(0);
    let owners = json!({"metadata": {"ownerReferences": member["metadata"]["ownerReferences"]}});
    t.snapshot_with("one-too-many", &volume, owners).await;
    damage_shows("duplicates").await;
    damage_shows("stuck").await;
    let kept = t.object(kind::SNAPSHOT, "n0").content().await.get().await;
    t.driver.lose_snapshot(kept.text("/status/snapshotHandle"));
    damage_shows("lost").await;
    Ok(())
}
