//! Which PVCs a group takes, and how it holds them.

use crate::faults::NO_RETRIES;
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    let scenarios = [
        shared(expressions_select_exactly),
        shared(a_deleted_source_is_held_until_the_cut),
        exclusive(a_bad_selection_is_named_and_mends_by_watch),
    ];
    scenarios.map(|scenario| scenario.needs(Need::OurController)).into()
}

async fn expressions_select_exactly(t: Test) -> Result<()> {
    let claims = [
        ("a", json!({"app": "db", "tier": "hot"})),
        ("b", json!({"app": "db", "tier": "cold"})),
        ("c", json!({"app": "web"})),
        ("d", json!({})),
    ];
    let volume = async |(name, labels)| t.volume_with(name, json!({"metadata": {"labels": labels}})).await;
    join_all(claims.map(volume)).await;
    t.claims_are_known().await;
    let class = t.group_class_with("any", json!({})).await;

    let is_in = json!({"key": "app", "operator": "In", "values": ["db", "web"]});
    let not_in = json!({"key": "tier", "operator": "NotIn", "values": ["cold"]});
    let cases = [
        ("in", json!({"matchExpressions": [is_in]}), "abc"),
        ("two", json!({"matchExpressions": [is_in, not_in]}), "ac"),
        ("exists", json!({"matchExpressions": [{"key": "tier", "operator": "Exists"}]}), "ab"),
        ("labels-too", json!({"matchLabels": {"app": "db"}, "matchExpressions": [not_in]}), "a"),
        ("absent", json!({"matchExpressions": [is_in, {"key": "tier", "operator": "DoesNotExist"}]}), "c"),
    ];
    join_all(cases.map(async |(name, selector, expected)| {
        let spec = json!({"source": {"selector": selector}, "volumeGroupSnapshotClassName": class.name});
        let members = t.ready_members(&t.create(kind::GROUP, name, json!({"spec": spec})).await, expected.len()).await;
        let selected: String = members.iter().map(|m| m.text("/spec/source/persistentVolumeClaimName")).collect();
        assert_eq!(selected, expected, "{name}");
    }))
    .await;
    Ok(())
}

async fn a_deleted_source_is_held_until_the_cut(t: Test) -> Result<()> {
    let volumes = t.volumes("db", 2).await;
    volumes[0].write("last words");
    let call = t.driver.on(Rpc::CreateGroup, &volumes[0].handle, Act::Hang);
    let group = t.group("db").await;
    call.hit(1).await;
    assert!(volumes[1].get().await.has_finalizer(PVC_FINALIZER));

    volumes[0].delete().await;
    volumes[0].until("to have no finalizer but ours", |pvc| pvc.finalizers() == [PVC_FINALIZER]).await;
    stays("the PVC is held", async || volumes[0].exists().await).await;
    call.end();

    let members = t.ready_members(&group, 2).await;
    volumes[0].gone().await;
    volumes[1].loses_finalizer(PVC_FINALIZER).await;
    assert_eq!(t.restore("copy", &t.api.handle(&members[0])).await.read(), "last words");
    Ok(())
}

async fn a_bad_selection_is_named_and_mends_by_watch(t: Test) -> Result<()> {
    let _system = t.deploy().groups(true).controller_flags(&NO_RETRIES).start().await?;
    let in_set = |set: Value| json!({"metadata": {"labels": {"set": set}}});

    let unlabelled = t.volume("unlabelled").await;
    let empty = t.group("empty").await;
    empty.failed("no PVC").await;
    unlabelled.patch(in_set("empty".into())).await;
    t.ready_members(&empty, 1).await;

    let bound = t.volumes("half", 1).await;
    let storage = json!({"spec": {"storageClassName": t.global("late")}});
    t.claim_with("laggard", merged(in_set("half".into()), storage)).await;
    t.claims_are_known().await;
    let half = t.group("half").await;
    half.failed("laggard").await;
    assert!(!bound[0].get().await.has_finalizer(PVC_FINALIZER), "a group that cannot start holds nothing");
    t.create_global(kind::STORAGE_CLASS, "late", json!({"provisioner": t.driver.name()})).await;
    t.ready_members(&half, 2).await;

    let stranger = t.using(&t.longhorn).await.volume_with("stranger", in_set("mixed".into())).await;
    let ours = t.volumes("mixed", 1).await;
    let mixed = t.group("mixed").await;
    mixed
        .until("to name the PVC and its driver", |g| {
            g.error().contains("stranger") && g.error().contains(Driver::LONGHORN)
        })
        .await;
    assert_eq!(t.driver.calls(Rpc::CreateGroup, &ours[0].handle).len(), 0);
    stranger.patch(in_set(Value::Null)).await;
    t.ready_members(&mixed, 1).await;

    assert!(t.list(kind::GROUP).await.iter().all(|group| group.error().is_empty()));
    Ok(())
}
