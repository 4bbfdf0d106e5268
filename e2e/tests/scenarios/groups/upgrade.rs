//! Groups that upstream v8.2.0 stored as `v1beta1`, whose member list no later version shows.

use super::versions::{V1BETA1, group_as, serve_up_to};
use super::{assert_deleted_as_a_group, member_hash};
use crate::runner::*;

const OLD_CONTENT: Kind = Kind::new(V1BETA1, kind::GROUP_CONTENT.name);

pub fn scenarios() -> Vec<Scenario> {
    let real = exclusive(from_what_v8_2_made).fresh(Crds::Upstream("v8.2.0"), true).needs(Need::OldPeer);
    let written = exclusive(from_stored_objects).fresh(Crds::Ours, false);
    [real, written].map(|scenario| scenario.only(&[Mode::Direct, Mode::Pair])).into()
}

/// A ready group from before the upgrade.
struct Old {
    volumes: Vec<Volume>,
    group: Handle,
}

async fn volumes(t: &Test, set: &str) -> Vec<Volume> {
    let volumes = t.volumes(set, 2).await;
    volumes.iter().for_each(|volume| volume.write(&volume.name));
    volumes
}

async fn from_what_v8_2_made(t: Test) -> Result<()> {
    let upstream = t.deploy().mode(Mode::Upstream).groups(true).start().await?;
    let olds = ["kept", "deleted"].map(async |set| {
        let (volumes, group) = (volumes(&t, set).await, group_as(&t, V1BETA1, set).await);
        t.ready_members(&group, 2).await;
        group.gains_finalizer(GROUP_FINALIZER).await;
        Old { volumes, group }
    });
    let olds = join_all(olds).await;
    drop(upstream);
    upgrade(&t, &olds[0], &olds[1]).await
}

async fn from_stored_objects(t: Test) -> Result<()> {
    serve_up_to(&t, "v1beta1").await?;
    let (kept, deleted) = tokio::join!(store(&t, "kept"), store(&t, "deleted"));
    upgrade(&t, &kept, &deleted).await
}

/// Writes the objects that v8.2.0 leaves.
async fn store(t: &Test, set: &str) -> Old {
    const TIME: &str = "2025-01-01T00:00:00Z";
    let (volumes, group) = (volumes(t, set).await, group_as(t, V1BETA1, set).await);
    let handles = Vec::from_iter(volumes.iter().map(|volume| volume.handle.clone()));
    let cut = t.driver.add_group(&handles);
    let uid = group.patch(json!({"metadata": {"finalizers": [GROUP_FINALIZER]}})).await.uid().to_owned();
    let owner = json!({"apiVersion": V1BETA1, "kind": kind::GROUP.name, "name": set, "uid": uid});
    let make_content = async |kind, name: String, finalizer, fields| {
        let base = json!({"metadata": {"finalizers": [finalizer]}, "spec": {"driver": t.driver.name(), "deletionPolicy": "Delete"}});
        t.api.create(merged(merged(e2e::sandbox::manifest(kind, "", &name), base), fields)).await
    };

    let spec = json!({"spec": {
        "source": {"volumeHandles": handles},
        "volumeGroupSnapshotClassName": t.global(set),
        "volumeGroupSnapshotRef": merged(owner.clone(), json!({"namespace": t.namespace})),
    }});
    let content = make_content(OLD_CONTENT, format!("groupsnapcontent-{uid}"), GROUP_CONTENT_FINALIZER, spec).await;
    let pair = |(volume, member)| json!({"volumeHandle": volume, "snapshotHandle": member});
    let pairs: Value = handles.iter().zip(&cut.members).map(pair).collect();
    let ready = json!({"readyToUse": true, "creationTime": TIME});
    let status = json!({"volumeGroupSnapshotHandle": cut.id, "volumeSnapshotHandlePairList": pairs});
    let content = content.patch_status(merged(ready.clone(), status)).await;
    group.patch_status(merged(ready.clone(), json!({"boundVolumeGroupSnapshotContentName": content.name()}))).await;

    for (volume, handle) in volumes.iter().zip(&cut.members) {
        let hash = member_hash(content.uid(), volume);
        let member = json!({
            "metadata": {"ownerReferences": [owner], "finalizers": [IN_GROUP_FINALIZER, SOURCE_FINALIZER]},
            "spec": {"volumeSnapshotClassName": null},
        });
        let member = t.snapshot_with(&format!("snapshot-{hash}"), volume, member).await;
        let names_it = json!({"kind": "VolumeSnapshot", "namespace": t.namespace, "name": member.name, "uid": member.get().await.uid()});
        let fields = json!({
            "metadata": {"annotations": {GROUP_HANDLE: cut.id}},
            "spec": {"source": {"volumeHandle": volume.handle}, "sourceVolumeMode": "Filesystem", "volumeSnapshotRef": names_it},
        });
        let part = make_content(kind::CONTENT, format!("snapcontent-{hash}"), CONTENT_FINALIZER, fields).await;
        let status = json!({"snapshotHandle": handle, "volumeGroupSnapshotHandle": cut.id, "restoreSize": 1 << 30});
        part.patch_status(merged(status, json!({"readyToUse": true, "creationTime": 1_735_689_600_000_000_000_u64})))
            .await;
        let status =
            json!({"boundVolumeSnapshotContentName": part.name, "volumeGroupSnapshotName": set, "restoreSize": "1Gi"});
        member.patch_status(merged(ready.clone(), status)).await;
    }
    Old { volumes, group }
}

/// One group lives on under our controller. The other is deleted before that has had a look at it.
async fn upgrade(t: &Test, kept: &Old, deleted: &Old) -> Result<()> {
    let uids = |objects: Vec<Value>| Vec::from_iter(objects.iter().map(|object| object.uid().to_owned()));
    let before = t.members(&kept.group).await;
    t.cluster.install_crds(Crds::Ours, true).await?;
    deleted.group.delete().await;
    let _system = t.deploy().groups(true).start().await?;

    deleted.group.gone().await;
    assert_deleted_as_a_group(t, &deleted.volumes);
    let group = t.object(kind::GROUP, &kept.group.name);
    let content = group.content().await;
    // Any write in a later version drops the stored list.
    content.patch(json!({"metadata": {"labels": {"written-as": "v1"}}})).await;
    content.until("to list its members", |content| content.items("/status/volumeSnapshotInfoList").len() == 2).await;
    let member = t.api.handle(&before[1]);
    assert_eq!(t.restore("copy", &member).await.read(), kept.volumes[1].name);
    member.delete().await;
    member.event("SnapshotDeletePending").await;
    assert_eq!(uids(t.ready_members(&group, 2).await), uids(before));
    eventually("no other members", async || {
        let counts = (t.list(kind::SNAPSHOT).await.len(), t.contents().await.len());
        if counts == (2, 2) { Ok(()) } else { Err(counts) }
    })
    .await;
    assert!(t.members(&group).await.iter().all(|member| member.items("/metadata/ownerReferences").len() == 1));

    group.delete().await;
    t.no_group_left(&kept.volumes).await;
    assert_deleted_as_a_group(t, &kept.volumes);
    assert_eq!(t.driver.snapshots(ANY).len(), 0);
    Ok(())
}
