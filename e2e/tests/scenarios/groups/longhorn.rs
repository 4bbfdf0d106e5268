//! Groups as Longhorn 1.13 takes them: with no sizes, and with members missing from an answer that is not ready.

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        exclusive(each_type_is_taken_restored_and_deleted).needs(Need::OurSidecar),
        exclusive(a_group_that_lacks_members_is_not_ready).only(&[Mode::OurController]),
    ]
}

async fn each_type_is_taken_restored_and_deleted(t: Test) -> Result<()> {
    t.longhorn.enable_groups()?;
    let _system = t.deploy().drivers(&[&t.longhorn]).groups(true).start().await?;
    let t = t.using(&t.longhorn).await;

    let sets = join_all(["snap", "bak"].map(async |kind| {
        let volumes = t.volumes(kind, 3).await;
        volumes.iter().for_each(|volume| volume.write(&volume.name));
        let group = t.group_in(kind, &t.group_class_with(kind, json!({"parameters": {"type": kind}})).await).await;
        // A schedule would give up a group that shows an error.
        let mut changes = t.api.watch(kind::GROUP, &t.namespace, "0").await.unwrap();
        while let Some((_, seen)) = changes.next().await.filter(|(_, it)| it.name() != kind || !it.is_ready()) {
            assert_eq!(seen["status"]["error"], Value::Null);
        }
        let members = t.ready_members(&group, 3).await;
        volumes.iter().for_each(|volume| volume.write("new"));
        for (volume, member) in volumes.iter().zip(&members) {
            let copy = t.restore(&format!("copy-of-{}", volume.name), &t.api.handle(member)).await;
            assert_eq!(copy.read(), volume.name);
        }
        group.delete().await;
        volumes
    }));
    t.no_group_left(&sets.await.concat()).await;

    t.volumes("untyped", 1).await;
    t.group("untyped").await.failed("invalid CSI volume group snapshot type").await;
    Ok(())
}

/// Upstream's sidecar keeps the member list of the first answer, ready or not.
async fn a_group_that_lacks_members_is_not_ready(t: Test) -> Result<()> {
    t.longhorn.enable_groups()?;
    let _system = t.deploy().drivers(&[&t.longhorn]).groups(true).start().await?;
    let t = t.using(&t.longhorn).await;
    t.volumes("db", 2).await;
    let group = t.group_in("db", &t.group_class_with("db", json!({"parameters": {"type": "bak"}})).await).await;

    assert_eq!(group.content().await.ready().await.items("/status/volumeSnapshotInfoList").len(), 1);
    stays("the group is not ready", async || !group.get().await.is_ready()).await;
    Ok(())
}
