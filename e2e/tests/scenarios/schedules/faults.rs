//! Kills, lost answers, refusals, a clock that steps, and watches that are behind.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use e2e::deployment::scheduler;
use e2e::proxy::{Fault, Verb};

use super::site::*;
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scheduled(each_slot_has_one_snapshot_whatever_happens),
        scheduled(a_stale_cache_deletes_nothing_that_is_needed),
        scheduled(a_backlog_drains_on_a_slow_server_and_a_throttled_deletion_looks_again),
        scheduled(no_status_looks_well_while_the_controller_or_the_scheduler_is_down),
    ]
}

async fn each_slot_has_one_snapshot_whatever_happens(t: Test) -> Result<()> {
    // Long enough to be kept on a machine that stalls.
    let flags = ["--leader-election-lease-duration=120s", "--leader-election-renew-deadline=100s"];
    let t = Site::start_with(t, &flags).await?;
    t.volume("data").await;
    t.volume("refused").await;
    let schedule = t.schedule(2, json!({})).await;
    let standby = t.calendar.govern(scheduler::server(&t.cluster, &t.cluster.url(), &t.logs, &flags).await?)?;
    standby.restart().await?;

    // One PVC cannot even be read, and the answer to the other's creation is lost before a watch can show it.
    let refusal = t.proxy.rule(|request| (request.name == "refused").then_some(Fault::Refuse(403)));
    t.proxy.hold_watches(kind::SNAPSHOT);
    let loss = t.proxy.once(Verb::Create, kind::SNAPSHOT, Fault::DropReply);
    t.run(&schedule, 1, 1).await;
    assert_eq!(shows(&schedule, "failedClaims", 1).await["status"]["failures"][0]["claim"], "refused");
    assert_eq!((loss.hits(), standby.metrics().await.sum("snapshot_scheduler_active", &[])), (1, Some(0.0)));

    // The standby finishes the slot.
    assert!(t.scheduler.terminate().await.success());
    refusal.end();
    t.run(&schedule, 1, 0).await;
    t.keeps("refused", &[1]).await[0].remove().await;

    // Neither a kill nor a step back runs it again, and after downtime only the latest slot is run.
    standby.kill();
    t.api.object(kind::LEASE, "kube-system", SCHEDULER_LEASE).remove().await;
    standby.restart().await?;
    for day in [0, 1] {
        t.calendar.set(day)?;
        let next = json!(t.calendar.slot(day + 1));
        schedule.until("to follow the clock", |it| it["status"]["nextScheduleTime"] == next).await;
    }
    t.run(&schedule, 9, 0).await;
    t.keeps("data", &[1, 9]).await;
    t.keeps("refused", &[9]).await;
    assert_eq!(t.did("create").len(), 4);
    Ok(())
}

async fn a_stale_cache_deletes_nothing_that_is_needed(t: Test) -> Result<()> {
    let t = Site::start(t).await?;
    let (data, logs) = (t.volume("data").await, t.volume("logs").await);
    for (volume, days) in [(&data, -6..0), (&logs, -2..0)] {
        for day in days {
            let marks = scheduler::marks("nightly", &volume.get().await, t.calendar.slot(day));
            t.snapshot_with("", volume, json!({"metadata": marks})).await.ready().await;
        }
    }
    let (of_data, of_logs) = (t.keeps("data", &[-6, -5, -4, -3, -2, -1]).await, t.keeps("logs", &[-2, -1]).await);
    t.scheduler.restart().await?;
    let schedule = t.schedule(2, json!({})).await;

    // The scheduler sees none of this.
    let stale = [kind::SNAPSHOT, kind::CONTENT, kind::PVC].map(|kind| t.proxy.hold_watches(kind));
    of_data[0].patch(json!({"metadata": {"labels": {HOLD: "true"}}})).await;
    of_data[1].patch(json!({"metadata": {"annotations": {HOLD: "audit"}}})).await;
    let restore = t.restore_with("back", &of_data[2], json!({"spec": {"storageClassName": ""}})).await;
    of_logs[1].remove().await;
    // This hold comes between its last look and its request.
    let late = of_data[3].name.clone();
    let delay = t.proxy.rule(move |it| (it.verb == Verb::Delete && it.name == late).then_some(Fault::Hold));

    schedule.patch(json!({"spec": {"keep": {"last": 1}}})).await;
    delay.hit(1).await;
    of_data[3].patch(json!({"metadata": {"labels": {HOLD: ""}}})).await;
    delay.end();
    for spared in of_data[..4].iter().chain([&of_logs[0]]) {
        let looks = || t.proxy.requests().iter().filter(|it| it.verb == Verb::Get && it.name == spared.name).count();
        until("a second try, which shows that the first has ended", || looks() >= 2).await;
    }
    t.keeps("data", &[-6, -5, -4, -3, -1]).await;
    t.keeps("logs", &[-2]).await;

    stale.iter().for_each(|rule| rule.end());
    restore.remove().await;
    of_data[0].patch(json!({"metadata": {"labels": {HOLD: null}}})).await;
    t.keeps("data", &[-5, -3, -1]).await;
    t.keeps("logs", &[-2]).await;
    Ok(())
}

async fn a_backlog_drains_on_a_slow_server_and_a_throttled_deletion_looks_again(t: Test) -> Result<()> {
    const BACKLOG: i64 = 120;
    let t = Site::start_with(t, &["--leader-election=false", "--rate=100"]).await?;
    // With no controller, they are quick to make and to delete.
    t.controller.kill();
    let data = t.volume("data").await;
    let claim = data.get().await;
    for day in -BACKLOG - 1..0 {
        let marks = scheduler::marks("nightly", &claim, t.calendar.slot(day));
        let snapshot = t.snapshot_with("", &data, json!({"metadata": marks})).await;
        snapshot.patch_status(json!({"readyToUse": true})).await;
    }
    t.scheduler.restart().await?;
    let schedule = t.schedule(1, json!({})).await;
    let stale = [t.proxy.hold_watches(kind::SNAPSHOT), t.proxy.hold_watches(kind::PVC)];
    let first = Arc::new(OnceLock::<String>::new());
    let chosen = first.clone();
    let throttle = t.proxy.rule(move |it| {
        (it.verb == Verb::Delete && *chosen.get_or_init(|| it.name.clone()) == it.name).then_some(Fault::Throttle(1))
    });
    t.proxy.rule(|it| (it.verb != Verb::Event).then_some(Fault::Delay(Duration::from_millis(300))));
    let before = t.proxy.requests().len();

    schedule.patch(json!({"spec": {"keep": {"last": 1}}})).await;
    throttle.hit(1).await;
    let needed = t.object(kind::SNAPSHOT, first.wait());
    t.restore_with("back", &needed, json!({"spec": {"storageClassName": ""}})).await;
    // A try that is under way was licensed before the restore began, so the throttle stays for that one.
    let count = |verb, name: &str| t.proxy.requests().iter().filter(|it| it.verb == verb && it.name == name).count();
    let (looks, tries) = (count(Verb::Get, &needed.name), count(Verb::Delete, &needed.name));
    until("another look", || count(Verb::Get, &needed.name) > looks).await;
    throttle.end();
    t.keeps("data", &[t.calendar.day(needed.get().await.annotation(SLOT).unwrap()), -1]).await;
    assert!(count(Verb::Delete, &needed.name) <= tries + 1, "a deletion was sent again on an old licence");

    let requests = t.proxy.requests().split_off(before);
    let of = |verb, kind| requests.iter().filter(|it| it.is(verb, kind)).count() as i64;
    let (reads, lists) = (of(Verb::Get, kind::SNAPSHOT), of(Verb::List, kind::PVC));
    assert!(reads < BACKLOG * 3 / 2 && lists < BACKLOG / 5, "{reads} reads and {lists} lists");
    stale.iter().for_each(|rule| rule.end());
    Ok(())
}

async fn no_status_looks_well_while_the_controller_or_the_scheduler_is_down(t: Test) -> Result<()> {
    let t = Site::start(t).await?;
    t.volume("data").await;
    let in_use = t.volume_with("in-use", json!({"metadata": {"finalizers": ["example.com/in-use"]}})).await;
    let schedule = t.schedule(2, json!({})).await;
    let says = async |status: &str, reason: &str| {
        let ready = |it: &Value| it["status"]["conditions"][0].clone();
        schedule.until(reason, |it| ready(it)["status"] == status && ready(it)["reason"] == reason).await["status"]
            .take()
    };
    t.controller.kill();
    t.run(&schedule, 1, 0).await;
    let status = says("False", "Overdue").await;
    assert_eq!((&status["overdueClaims"], &status["lastSuccessfulTime"]), (&json!(2), &Value::Null));
    schedule.event("SnapshotOverdue").await;

    t.controller.restart().await?;
    let cut = t.keeps("data", &[1]).await[0].get().await["status"]["creationTime"].take();
    let success = says("True", "Scheduled").await["lastSuccessfulTime"].take();
    assert!(success.is_string() && success.as_str() <= cut.as_str(), "{success}");
    schedule.event("Recovered").await;
    assert!(t.scheduler.terminate().await.success());
    assert_eq!(says("Unknown", "SchedulerStopped").await["overdueClaims"], Value::Null);

    in_use.delete().await;
    t.scheduler.restart().await?;
    t.run(&schedule, 2, 0).await;
    assert!(says("False", "Failing").await.text("/failures/0/message").contains("it is being deleted"));
    let due = t.calendar.slot(2).as_second() as f64;
    t.scheduler
        .metric_until("snapshot_scheduler_claim_due_timestamp_seconds", &[("claim", "in-use")], |it| it == due)
        .await;
    in_use.remove_finalizer("example.com/in-use").await;
    Ok(())
}
