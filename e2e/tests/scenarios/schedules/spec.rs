//! What a user is told about a schedule that cannot run.

use e2e::deployment::scheduler;
use e2e::sandbox::manifest;

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![exclusive(a_bad_schedule_is_refused_or_says_why).only(&[Mode::Direct])]
}

async fn a_bad_schedule_is_refused_or_says_why(t: Test) -> Result<()> {
    scheduler::install(&t.cluster).await?;
    let scheduler = scheduler::server(&t.cluster, &t.cluster.url(), &t.logs, &[]).await?;
    scheduler.restart().await?;
    let schedule = |name: &str, changes: &Value| {
        let spec = merged(json!({"schedule": "@daily", "claims": {}}), changes.clone());
        merged(manifest(kind::SCHEDULE, &t.namespace, name), json!({"spec": spec}))
    };
    let selecting = |selector| json!({"claims": {"selector": selector}});
    let group = |more| merged(json!({"volumeGroupSnapshotClassName": "g"}), more);

    for (changes, cause) in [
        (json!({"schedule": "0 0 2 * * *"}), "five fields"),
        (json!({"schedule": "CRON_TZ=UTC 0 2 * *"}), "goes in timeZone"),
        (json!({"schedule": "@every 1h"}), "@hourly"),
        (json!({"schedule": "60 2 * * *"}), "minutes are 0 to 59"),
        (json!({"schedule": "0 2,24 * * *"}), "hours 0 to 23"),
        (json!({"schedule": "*/480 * * * *"}), "longer than its field"),
        (json!({"schedule": "0 0 * * 1/8"}), "longer than its field"),
        (json!({"spread": "30m"}), "months or minutes"),
        (json!({"timeZone": "+01:00"}), "spec.timeZone"),
        (json!({"keep": {"daily": -1}}), "spec.keep.daily"),
        (json!({"keep": {"within": "6m"}}), "months or minutes"),
        (json!({"keep": {"afterClaimDeleted": "a week"}}), "whole numbers"),
        (json!({"claims": null}), "spec.claims"),
        (selecting(json!({"matchExpressions": [{"key": "app", "operator": "NotIn"}]})), "need values"),
        (selecting(json!({"matchExpressions": [{"key": "app", "operator": "Like"}]})), "Unsupported value"),
        (group(json!({"volumeSnapshotClassName": "c"})), "not both"),
        (group(json!({"claims": {"storageClassNames": ["fast"]}})), "labels alone"),
    ] {
        let refusal = t.api.try_create(&schedule("bad", &changes)).await.expect_err(cause).message;
        assert!(refusal.contains(cause), "{changes}: {refusal}");
    }
    let refusal = t.api.try_create(&schedule(&"n".repeat(64), &json!({}))).await.expect_err("too long").message;
    assert!(refusal.contains("63 characters"), "{refusal}");

    let cases = [
        (json!({"timeZone": "Europe/Berln"}), "False", "such as Europe/Berlin"),
        (json!({"schedule": "0 0 31 2 *"}), "False", "is never due"),
        (json!({"schedule": "0 0 * * fry"}), "False", "spec.schedule"),
        (json!({"keep": {"afterClaimDeleted": "0d"}}), "False", "leave it out"),
        (selecting(json!({"matchLabels": {"not a key": "x"}})), "False", "no label key"),
        (json!({"schedule": " */30  0-23/6 ? JAN-dec Mon-FRI\n"}), "True", "No PVC matches"),
        (json!({"schedule": "@Weekly", "suspend": true}), "True", "spec.suspend"),
        (json!({"readyTimeout": "1mo"}), "False", "no fixed length"),
        (json!({"snapshotMetadata": {"labels": {"velero.io/backup-name": "b"}}}), "False", "for Velero to set"),
    ];
    for (index, (changes, ..)) in cases.iter().enumerate() {
        t.api.create(schedule(&format!("s{index}"), changes)).await;
    }
    for (index, (_, status, message)) in cases.iter().enumerate() {
        let says = |it: &Value| {
            it.text("/status/conditions/0/status") == *status
                && it.text("/status/conditions/0/message").contains(message)
        };
        t.object(kind::SCHEDULE, &format!("s{index}")).until(message, says).await;
    }
    let ready = |name| [("schedule_namespace", &*t.namespace), ("schedule", name)];
    scheduler.metric_until("snapshot_scheduler_schedule_ready", &ready("s0"), |it| it == 0.0).await;
    t.object(kind::SCHEDULE, "s0").patch(json!({"spec": {"timeZone": "Europe/Berlin"}})).await;
    scheduler.metric_until("snapshot_scheduler_schedule_ready", &ready("s0"), |it| it == 1.0).await;

    let table = t.cluster.kubectl()?.args(["get", "snapshotschedule/s5", "-n", &t.namespace]).output()?.stdout;
    let table = String::from_utf8(table)?;
    let words: Vec<_> = table.split_whitespace().collect();
    assert_eq!(
        words[..11].join(" "),
        "NAME SCHEDULE SUSPEND READY CLAIMS FAILED OVERDUE LAST-SUCCESS CHECKED NEXT AGE"
    );

    // A line that was stored under a CRD without that rule goes on, can be edited elsewhere, and says what it does.
    let crd = t.api.object(kind::CRD, "", "snapshotschedules.snapshot-controller.io");
    let rules = "/spec/versions/0/schema/openAPIV3Schema/x-kubernetes-validations";
    crd.try_update(|crd| *crd.pointer_mut(rules).unwrap() = json!([])).await?;
    let line = json!({"schedule": "*/480 * * * *"});
    eventually("the old CRD", async || t.api.try_create(&schedule("stored", &line)).await).await;
    let stored = t.object(kind::SCHEDULE, "stored");
    stored
        .until("to say what it does", |it| it.text("/status/conditions/0/message").contains("means \"0 * * * *\""))
        .await;
    scheduler::install(&t.cluster).await?;
    let mut number = 0;
    eventually("the new CRD", async || {
        number += 1;
        t.api.try_create(&schedule(&format!("new{number}"), &line)).await.err().ok_or(())
    })
    .await;
    stored.patch(json!({"spec": {"keep": {"last": 3}}})).await;
    stored.until("to go on", |it| it["status"]["observedGeneration"] == 2).await;
    assert!(stored.try_update(|it| it["spec"]["schedule"] = "*/90 * * * *".into()).await.is_err());
    Ok(())
}
