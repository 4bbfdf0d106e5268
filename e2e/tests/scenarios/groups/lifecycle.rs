//! Taking, restoring, importing and deleting groups.

use e2e::driver::Group;

use super::{assert_deleted_as_a_group, member_hash, taken};
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(a_hundred_volumes),
        shared(is_taken_restored_and_deleted),
        shared(fills_in_every_field),
        shared(has_events_and_metrics),
        shared(retain_keeps_every_content),
        shared(is_imported_with_its_members),
        shared(a_member_stays_while_its_group_lives),
        shared(a_member_being_restored_holds_the_group),
        shared(a_namespace_takes_its_groups_with_it).ours(),
    ]
}

async fn a_hundred_volumes(t: Test) -> Result<()> {
    let mut volumes = t.volumes("big", 100).await;
    volumes.iter().for_each(|volume| volume.write(&volume.name));
    let group = t.group("big").await;
    // Members are made in the order of the sidecar's list.
    let list = |content: &Value| content["status"]["volumeSnapshotInfoList"].as_array().cloned().unwrap_or_default();
    let listed = list(&group.content().await.until("to list its members", |content| !list(content).is_empty()).await);
    volumes.sort_by_key(|volume| listed.iter().position(|entry| entry["volumeHandle"] == volume.handle));
    let uid = group.get().await.uid().to_owned();
    let member = |volume| t.object(kind::SNAPSHOT, &format!("snapshot-{}", member_hash(&uid, volume)));
    // One wait per member, so that patience bounds each step and not the whole.
    for volume in &volumes {
        member(volume).ready().await;
    }
    t.ready_members(&group, 100).await;
    assert_eq!(t.restore("copy", &member(&volumes[99])).await.read(), volumes[99].name);

    group.delete().await;
    for volume in &volumes {
        member(volume).gone().await;
    }
    t.no_group_left(&volumes).await;
    assert_deleted_as_a_group(&t, &volumes);
    Ok(())
}

async fn is_taken_restored_and_deleted(t: Test) -> Result<()> {
    let bystander = t.volumes("other", 1).await;
    let (volumes, group, members) = taken(&t, "db", 2).await;
    volumes.iter().for_each(|volume| volume.write("new"));
    for (volume, member) in volumes.iter().zip(&members) {
        assert_eq!(t.restore(&format!("copy-of-{}", volume.name), member).await.read(), volume.name);
    }
    assert_eq!(t.driver.snapshots(&bystander[0].handle).len(), 0);

    group.delete().await;
    t.no_group_left(&volumes).await;
    assert_deleted_as_a_group(&t, &volumes);
    Ok(())
}

async fn fills_in_every_field(t: Test) -> Result<()> {
    let (volumes, group, members) = taken(&t, "db", 2).await;
    let is_tidy = |c: &Value| c.has_finalizer(GROUP_CONTENT_FINALIZER) && c.annotation(GROUP_BEING_CREATED).is_none();
    let (content, group) = (group.content().await.until("to be tidy", is_tidy).await, group.get().await);
    let cut = t.driver.snapshots(&volumes[0].handle).remove(0);

    assert_eq!(cut.name, format!("groupsnapshot-{}", group.uid()));
    assert_eq!(group.finalizers(), [GROUP_FINALIZER]);
    assert_eq!(content.name(), format!("groupsnapcontent-{}", group.uid()));
    assert_eq!(content["spec"]["volumeGroupSnapshotRef"]["uid"], group.uid());
    assert_eq!(content["spec"]["volumeGroupSnapshotClassName"], t.global("db"));
    assert_eq!(content["status"]["volumeGroupSnapshotHandle"], cut.group);
    assert_eq!(content.items("/status/volumeSnapshotInfoList").len(), 2);
    assert!(group.text("/status/creationTime").starts_with("20"), "{group}");
    assert_eq!(group["status"]["creationTime"], content["status"]["creationTime"]);

    for (volume, member) in volumes.iter().zip(&members) {
        let (hash, cut) = (member_hash(group.uid(), volume), t.driver.snapshots(&volume.handle).remove(0));
        let part = member.content().await.gains_finalizer(CONTENT_FINALIZER).await;
        let member = member.gains_finalizer(SOURCE_FINALIZER).await;
        assert_eq!([member.name(), part.name()], [format!("snapshot-{hash}"), format!("snapcontent-{hash}")]);
        assert_eq!(member.finalizers(), [SOURCE_FINALIZER, IN_GROUP_FINALIZER]);
        let owner =
            json!({"apiVersion": kind::GROUP.api_version, "kind": kind::GROUP.name, "name": "db", "uid": group.uid()});
        assert_eq!(member["metadata"]["ownerReferences"], json!([owner]));
        assert_eq!(member["spec"], json!({"source": {"persistentVolumeClaimName": volume.name}}));
        assert_eq!(member["status"]["volumeGroupSnapshotName"], "db");
        assert_eq!(member["status"]["restoreSize"], "1Gi");

        assert_eq!(part.annotation(GROUP_HANDLE), Some(&*cut.group));
        assert_eq!(part["spec"]["volumeSnapshotRef"]["uid"], member.uid());
        assert_eq!(part["spec"]["source"], json!({"volumeHandle": volume.handle}));
        assert_eq!([&part["spec"]["deletionPolicy"], &part["spec"]["sourceVolumeMode"]], ["Delete", "Filesystem"]);
        assert_eq!(
            [&part["status"]["snapshotHandle"], &part["status"]["volumeGroupSnapshotHandle"]],
            [&cut.id, &cut.group]
        );
        assert!(content.items("/status/volumeSnapshotInfoList").iter().any(|entry| entry["snapshotHandle"] == cut.id));
    }
    Ok(())
}

async fn has_events_and_metrics(t: Test) -> Result<()> {
    let (controller, sidecar) = (t.system().controller(), t.system().sidecar());
    let (volumes, group, _) = taken(&t, "db", 1).await;
    for reason in ["CreatingGroupSnapshot", "GroupSnapshotCreated", "GroupSnapshotReady"] {
        assert_eq!(group.event(reason).await["type"], "Normal");
    }
    if controller.is_ours {
        let labels = [("kind", "group"), ("driver_name", t.driver.name()), ("state", "ready")];
        controller.metric_until("snapshot_controller_snapshots", &labels, |count| count >= 1.0).await;
    }
    group.delete().await;
    t.no_group_left(&volumes).await;

    let operations = ["CreateGroupSnapshot", "CreateGroupSnapshotAndReady", "DeleteGroupSnapshot"];
    for operation in operations.into_iter().filter(|_| controller.is_ours) {
        let labels = [("operation_name", operation), ("operation_status", "success"), ("snapshot_type", "dynamic")];
        controller.metric_until("snapshot_controller_operation_total_seconds_count", &labels, |n| n >= 1.0).await;
    }
    for verb in ["Create", "Delete"] {
        let method = format!("/csi.v1.GroupController/{verb}VolumeGroupSnapshot");
        let labels = [("method_name", &*method), ("grpc_status_code", "OK")];
        sidecar.metric_until("csi_sidecar_operations_seconds_count", &labels, |count| count >= 1.0).await;
    }
    Ok(())
}

async fn retain_keeps_every_content(t: Test) -> Result<()> {
    let volumes = t.volumes("db", 2).await;
    let group = t.group_in("db", &t.group_class_with("retain", json!({"deletionPolicy": "Retain"})).await).await;
    let members = t.ready_members(&group, 2).await;
    group.gains_finalizer(GROUP_FINALIZER).await;

    group.remove().await;
    for member in &members {
        t.api.handle(member).gone().await;
    }
    let contents = [t.contents().await, t.group_contents().await].concat();
    assert!(contents.len() == 3 && !contents.iter().any(Value::is_terminating), "{contents:#?}");

    for content in &contents {
        t.api.handle(content).remove().await;
    }
    assert!(volumes.iter().all(|volume| t.driver.snapshots(&volume.handle).len() == 1));
    Ok(())
}

/// Imports a group that the backend has, without its members.
pub(super) async fn import(t: &Test, cut: &Group, class: Option<&str>) -> Handle {
    let content = json!({"spec": {
        "driver": t.driver.name(),
        "deletionPolicy": "Delete",
        "source": {"groupSnapshotHandles": {"volumeGroupSnapshotHandle": cut.id, "volumeSnapshotHandles": cut.members}},
        "volumeGroupSnapshotRef": {"namespace": t.namespace, "name": "import"},
        "volumeGroupSnapshotClassName": class,
    }});
    let content = t.create_global(kind::GROUP_CONTENT, "import", content).await;
    t.create(kind::GROUP, "import", json!({"spec": {"source": {"volumeGroupSnapshotContentName": content.name}}})).await
}

async fn is_imported_with_its_members(t: Test) -> Result<()> {
    let volumes = t.volumes("db", 2).await;
    volumes[1].write("old");
    let cut = t.driver.add_group(&Vec::from_iter(volumes.iter().map(|volume| volume.handle.clone())));
    let group = import(&t, &cut, None).await;
    group.ready().await;
    group.gains_finalizer(GROUP_FINALIZER).await;
    assert_eq!(t.list(kind::SNAPSHOT).await.len(), 0, "members are the administrator's to import");

    let first = t.import("first", &cut.members[0], "Delete").await;
    let second = t.import("second", &cut.members[1], "Delete").await;
    for member in t.ready_members(&group, 2).await {
        assert_eq!(member["status"]["volumeGroupSnapshotName"], "import");
    }
    t.settled(&first).await;
    assert_eq!(t.restore("copy", &second).await.read(), "old");

    group.delete().await;
    t.no_group_left(&volumes).await;
    assert_deleted_as_a_group(&t, &volumes);
    Ok(())
}

async fn a_member_stays_while_its_group_lives(t: Test) -> Result<()> {
    let (volumes, group, members) = taken(&t, "db", 2).await;
    let content = members[0].content().await;
    members[0].gains_finalizer(SOURCE_FINALIZER).await;

    members[0].delete().await;
    members[0].event("SnapshotDeletePending").await;
    stays("the member and its content stay", async || members[0].exists().await && content.exists().await).await;
    assert!(group.get().await.is_ready() && t.driver.snapshots(&volumes[0].handle).len() == 1);

    group.delete().await;
    t.no_group_left(&volumes).await;
    assert_deleted_as_a_group(&t, &volumes);
    Ok(())
}

async fn a_member_being_restored_holds_the_group(t: Test) -> Result<()> {
    let (volumes, group, members) = taken(&t, "db", 2).await;
    let restore = t.driver.on(Rpc::Restore, &volumes[1].handle, Act::Hang);
    let copy = t.restore_with("copy", &members[1], json!({})).await;
    restore.hit(1).await;
    t.claims_are_known().await;

    group.delete().await;
    group.event("SnapshotDeletePending").await;
    stays("no call is made", async || t.driver.calls(Rpc::DeleteGroup, &volumes[1].handle).is_empty()).await;

    restore.end();
    assert_eq!(t.bound(&copy).await.read(), "db-1");
    t.no_group_left(&volumes).await;
    Ok(())
}

async fn a_namespace_takes_its_groups_with_it(t: Test) -> Result<()> {
    let (volumes, ..) = taken(&t, "db", 2).await;
    t.api.object(kind::NAMESPACE, "", &t.namespace).remove().await;

    t.no_group_left(&volumes).await;
    assert_deleted_as_a_group(&t, &volumes);
    Ok(())
}
