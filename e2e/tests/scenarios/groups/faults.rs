//! Groups under faults of the driver, and under kills.

use e2e::proxy::{Fault, Verb};

use super::{assert_deleted_as_a_group, taken};
use crate::faults::{owner_reads, proxied};
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(a_lost_answer_leaves_nothing).ours(),
        shared(quick_deletions_leave_nothing).ours(),
        shared(a_refusal_shows_and_backs_off).needs(Need::OurSidecar),
        shared(a_refused_deletion_is_told_and_retried).ours(),
        shared(readiness_is_polled_and_never_taken_back).ours(),
        shared(a_wrong_member_list_is_an_error_and_leaks_nothing).ours(),
        exclusive(kills_leave_one_member_per_volume).needs(Need::OurController),
        exclusive(an_unseen_retain_keeps_the_group).ours(),
        exclusive(anothers_pvc_does_not_hold_a_deleted_group).only(&[Mode::Direct]),
    ]
}

async fn a_lost_answer_leaves_nothing(t: Test) -> Result<()> {
    let volumes = t.volumes("db", 2).await;
    let loss = t.driver.on(Rpc::CreateGroup, &volumes[0].handle, Act::LoseAnswer(Code::DeadlineExceeded));
    let group = t.group("db").await;
    group.failed("DeadlineExceeded").await;

    t.api.object(kind::GROUP_CLASS, "", &t.global("db")).remove().await;
    group.delete().await;
    group.content().await.until("to be deleted", Value::is_terminating).await;
    loss.hit(loss.hits() + 1).await;
    loss.end();

    t.no_group_left(&volumes).await;
    assert_deleted_as_a_group(&t, &volumes);
    Ok(())
}

async fn quick_deletions_leave_nothing(t: Test) -> Result<()> {
    let (volumes, class) = tokio::join!(t.volumes("db", 3), t.group_class_with("db", json!({})));
    for step in 0..8 {
        let spec = json!({"spec": e2e::groups::spec("db", &class.name)});
        let group = t.create(kind::GROUP, &format!("g{step}"), spec).await;
        tokio::time::sleep(Duration::from_millis(step * 40)).await;
        group.delete().await;
    }
    t.no_group_left(&volumes).await;
    Ok(())
}

async fn a_refusal_shows_and_backs_off(t: Test) -> Result<()> {
    let volumes = t.volumes("db", 2).await;
    let refusal = t.driver.on(Rpc::CreateGroup, &volumes[0].handle, Act::fail(Code::InvalidArgument, "two pools"));
    let group = t.group("db").await;
    assert!(!group.failed("two pools").await.is_ready());

    // The back-off doubles from 250 ms, which makes 1.75 s less jitter. A slow machine only adds to it.
    let calls = t.driver.called(4, Rpc::CreateGroup, &volumes[0].handle).await;
    assert!(calls[3].started - calls[0].started > Duration::from_millis(800), "{calls:#?}");
    assert_eq!(t.list(kind::SNAPSHOT).await.len(), 0);

    refusal.end();
    t.ready_members(&group, 2).await;
    assert_eq!(group.get().await.error(), "");
    Ok(())
}

async fn a_refused_deletion_is_told_and_retried(t: Test) -> Result<()> {
    let (volumes, group, _) = taken(&t, "db", 2).await;
    let refusal =
        t.driver.on(Rpc::DeleteGroup, &volumes[0].handle, Act::fail(Code::FailedPrecondition, "it has clones"));
    group.delete().await;
    owner_reads(&group, "it has clones").await;
    group.content().await.event("GroupSnapshotDeleteError").await;

    refusal.end();
    t.no_group_left(&volumes).await;
    assert_deleted_as_a_group(&t, &volumes);
    Ok(())
}

async fn readiness_is_polled_and_never_taken_back(t: Test) -> Result<()> {
    let history = t.api.record(kind::SNAPSHOT, &t.namespace).await;
    let volumes = t.volumes("db", 2).await;
    // The group call says that nothing is ready, while each member, when asked after by itself, is.
    let upload = t.driver.on(Rpc::CreateGroup, &volumes[0].handle, Act::Unready);
    let group = t.group("db").await;
    eventually("a ready member", async || t.members(&group).await.into_iter().find(Value::is_ready).ok_or("none"))
        .await;
    upload.hit(upload.hits() + 2).await;
    let waiting = group.get().await;
    assert!(waiting["status"]["readyToUse"] == false && waiting.error().is_empty(), "{waiting}");

    upload.end();
    for member in t.ready_members(&group, 2).await {
        let versions = history.up_to(&member).await;
        assert!(versions.iter().map(Value::is_ready).is_sorted(), "{versions:#?}");
        assert!(versions.iter().all(|version| version.error().is_empty()), "{versions:#?}");
    }
    Ok(())
}

async fn a_wrong_member_list_is_an_error_and_leaks_nothing(t: Test) -> Result<()> {
    let cases = [("short", Act::LackMember), ("long", Act::AddStranger), ("mended", Act::LackMember)];
    let volumes = join_all(cases.map(async |(set, act)| {
        let volumes = t.volumes(set, 2).await;
        let flaw = t.driver.on(Rpc::CreateGroup, &volumes[0].handle, act);
        let group = t.group(set).await;
        let failed = group.failed("").await;
        let names_it = volumes.iter().any(|volume| failed.error().contains(&volume.handle));
        assert!(!failed.is_ready() && (names_it || failed.error().contains("stranger")), "{failed}");
        assert_eq!(t.members(&group).await.len(), 0);

        if set == "mended" {
            flaw.end();
            t.ready_members(&group, 2).await;
        }
        group.delete().await;
        volumes
    }));
    let volumes = volumes.await.concat();
    t.no_group_left(&volumes).await;
    assert_deleted_as_a_group(&t, &volumes);
    Ok(())
}

async fn kills_leave_one_member_per_volume(t: Test) -> Result<()> {
    let (proxy, system) = proxied(&t, t.deploy().groups(true)).await?;
    let volumes = t.volumes("db", 4).await;
    t.claims_are_known().await;
    // Each write takes effect, and the process is killed before it hears so.
    let writes = [(Verb::Create, kind::SNAPSHOT), (Verb::Create, kind::CONTENT), (Verb::Change, kind::CONTENT)];
    let stall = |(verb, kind)| proxy.once(verb, kind, Fault::DelayReply(Duration::from_secs(5)));
    let stalls = writes.map(stall);
    let group = t.group("db").await;
    for stall in stalls {
        stall.hit(1).await;
        system.controller().restart().await?;
    }

    let members = t.ready_members(&group, 4).await;
    for (member, volume) in members.iter().zip(&volumes) {
        assert_eq!(member["spec"]["source"]["persistentVolumeClaimName"], volume.name);
    }
    assert_eq!((t.list(kind::SNAPSHOT).await.len(), t.contents().await.len(), t.driver.groups().len()), (4, 4, 1));
    group.delete().await;
    t.no_group_left(&volumes).await;
    Ok(())
}

async fn an_unseen_retain_keeps_the_group(t: Test) -> Result<()> {
    let (proxy, _system) = proxied(&t, t.deploy().groups(true)).await?;
    let (_, group, members) = taken(&t, "db", 2).await;
    let content = group.content().await;

    proxy.hold_watches(kind::GROUP_CONTENT);
    content.patch(json!({"spec": {"deletionPolicy": "Retain"}})).await;
    group.remove().await;
    join_all(members.iter().map(Handle::gone)).await;

    assert!(!content.get().await.is_terminating());
    assert_eq!((t.driver.snapshots(ANY).len(), t.driver.calls(Rpc::DeleteGroup, ANY).len()), (2, 0));
    Ok(())
}

async fn anothers_pvc_does_not_hold_a_deleted_group(t: Test) -> Result<()> {
    let (proxy, _system) = proxied(&t, t.deploy().groups(true)).await?;
    let (volumes, other) = tokio::join!(t.volumes("db", 2), t.volume("other"));
    let stuck = proxy.rule(|request| (request.is_write() && request.name == "other").then_some(Fault::Refuse(500)));
    other.pvc.add_finalizer(PVC_FINALIZER).await;
    stuck.hit(1).await;

    t.driver.on(Rpc::CreateGroup, &volumes[0].handle, Act::fail(Code::InvalidArgument, "two pools"));
    let group = t.group("db").await;
    group.failed("two pools").await;
    group.remove().await;
    assert!(other.pvc.get().await.has_finalizer(PVC_FINALIZER));
    Ok(())
}
