//! CDI's smart clone, which deletes its snapshot as soon as the new PVC is bound.

use futures::future::{join_all, try_join_all};

use crate::runner::*;

const DATA_VOLUME: Kind = Kind::new("cdi.kubevirt.io/v1beta1", "DataVolume");
const STORAGE_PROFILE: Kind = Kind::new("cdi.kubevirt.io/v1beta1", "StorageProfile");

pub fn scenarios() -> Vec<Scenario> {
    vec![once(ten_at_once_hold_the_bytes_and_leave_nothing)]
}

async fn ten_at_once_hold_the_bytes_and_leave_nothing(t: Test) -> Result<Outcome> {
    if !t.cluster.has_crd("datavolumes.cdi.kubevirt.io").await? {
        return Ok(Outcome::Skipped("the cluster has no CDI"));
    }
    let profile = t.cluster.get(STORAGE_PROFILE, "", t.cluster.storage_class.name()).await?;
    if !matches!(profile.text("/status/cloneStrategy"), "" | "snapshot") {
        return Ok(Outcome::Skipped("CDI's StorageProfile does not clone through snapshots"));
    }
    t.claim("source").await?;
    let written = t.write("source").await?;

    let clone = json!({
        "metadata": {"annotations": {"cdi.kubevirt.io/storage.bind.immediate.requested": "true"}},
        "spec": {"source": {"pvc": {"namespace": t.namespace, "name": "source"}}, "pvc": t.claim_spec()},
    });
    let names = Vec::from_iter((0..10).map(|number| format!("clone-{number}")));
    try_join_all(names.iter().map(|name| t.create(DATA_VOLUME, name, clone.clone()))).await?;
    // One at a time, so that ten waits do not burden the cluster.
    for name in &names {
        let done = t.until(DATA_VOLUME, name, "to succeed", |clone| clone["status"]["phase"] == "Succeeded").await?;
        let way = done.annotation("cdi.kubevirt.io/cloneType");
        ensure!(way == Some("snapshot"), "CDI made {name} without a snapshot, by {way:?}");
    }

    let reads = join_all(names.iter().map(|name| t.holds(name, &written))).await;
    let lost = Vec::from_iter(reads.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")));
    ensure!(lost.is_empty(), "{} clones lack the bytes:\n{}", lost.len(), lost.join("\n"));
    t.nothing_left(&t.volume("source").await?, 1 + names.len()).await?;
    Ok(Outcome::Passed)
}
