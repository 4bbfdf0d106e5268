//! Webhooks that hang, meddle, refuse or are gone.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use e2e::webhook::{Verdict, Webhook};

use super::owner_reads;
use crate::runner::*;

const CONTENTS: &str = "volumesnapshotcontents";
const ONCE: &[Mode] = &[Mode::Direct, Mode::Upstream];

pub fn scenarios() -> Vec<Scenario> {
    vec![
        exclusive(a_webhook_that_hangs_and_may_be_ignored_only_delays).only(ONCE),
        exclusive(a_webhook_may_drop_annotations_that_it_does_not_know),
        exclusive(a_refusal_is_told_and_backed_off_from).only(&[Mode::Direct]),
        exclusive(a_webhook_that_is_gone_causes_no_storm).only(&[Mode::Direct]),
        exclusive(a_slow_webhook_delays_no_other_namespace).only(&[Mode::Direct]),
    ]
}

async fn a_webhook_that_hangs_and_may_be_ignored_only_delays(t: Test) -> Result<()> {
    let _system = t.deploy().start().await?;
    let volume = t.volume("data").await;
    let hangs_on_creates = |content: &Value| match content.uid() {
        "" => Verdict::AllowAfter(Duration::from_secs(60)),
        _ => Verdict::Allow,
    };
    let webhook =
        Webhook::start(&t.cluster, &t, &[CONTENTS], json!({"failurePolicy": "Ignore"}), hangs_on_creates).await?;

    t.snapshot("first", &volume).await.ready().await;
    assert!(webhook.calls() > 0);
    assert_eq!(t.driver.snapshots(&volume.handle).len(), 1);
    Ok(())
}

async fn a_webhook_may_drop_annotations_that_it_does_not_know(t: Test) -> Result<()> {
    let drop_unknown = |object: &Value| {
        let mut known = object["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        known.retain(|name, _| name.contains("kubernetes.io/"));
        Verdict::Mutate(json!([{"op": "add", "path": "/metadata/annotations", "value": known}]))
    };
    let resources = [CONTENTS, "volumesnapshots", "persistentvolumeclaims"];
    let webhook = Webhook::start(&t.cluster, &t, &resources, json!({}), drop_unknown).await?;
    let _system = t.deploy().start().await?;
    let volume = t.volume("data").await;
    let upload = t.driver.keep_unready(&volume.handle);

    let class = t.class_with("cold", json!({"parameters": {"tier": "cold"}})).await;
    let snapshot = t.snapshot_in("first", &volume, &class).await;
    upload.hit(2).await;
    upload.end();
    t.settled(&snapshot).await;
    assert!(t.driver.calls(Rpc::Create, ANY).iter().all(|call| call.parameters["tier"] == "cold"));
    snapshot.delete().await;
    t.nothing_left(&[&volume]).await;
    assert!((1..40).contains(&webhook.calls()), "{} writes", webhook.calls());
    Ok(())
}

/// A 409 looks like a lost race, which is worth a repeat at once.
async fn a_refusal_is_told_and_backed_off_from(t: Test) -> Result<()> {
    let _system = t.deploy().flags(&["--retry-interval-start=1s"]).start().await?;
    let cases = [(409, CONTENTS), (409, "volumesnapshots"), (409, "persistentvolumeclaims"), (403, CONTENTS)];
    for (n, (code, resource)) in cases.into_iter().enumerate() {
        let volume = t.volume(&format!("data-{n}")).await;
        let refuses = Arc::new(AtomicBool::new(true));
        let switch = refuses.clone();
        let judge =
            move |_: &Value| if switch.load(SeqCst) { Verdict::Refuse(code, "ask finance") } else { Verdict::Allow };
        let webhook = Webhook::start(&t.cluster, &t, &[resource], json!({}), judge).await?;

        let (began, snapshot) = (Instant::now(), t.snapshot(&volume.name, &volume).await);
        owner_reads(&snapshot, "ask finance").await;
        let (calls, seconds) = (webhook.calls() as u64, began.elapsed().as_secs());
        assert!(calls <= 4 + seconds, "{calls} writes to {resource} in {seconds} s");

        refuses.store(false, SeqCst);
        t.settled(&snapshot).await;
        webhook.configuration.remove().await;
    }
    Ok(())
}

async fn a_webhook_that_is_gone_causes_no_storm(t: Test) -> Result<()> {
    let _system = t.deploy().flags(&["--retry-interval-start=1s"]).start().await?;
    let volume = t.volume("data").await;
    let gone = Webhook::start(&t.cluster, &t, &[CONTENTS], json!({}), |_| Verdict::Allow).await?.configuration;
    let snapshots = join_all((0..100).map(async |n| t.snapshot(&format!("s{n}"), &volume).await)).await;
    for snapshot in &snapshots {
        owner_reads(snapshot, "failed calling webhook").await;
    }

    // Each failed create is followed by a read, and a round's reads go together. So a span shorter than one round of
    // retries, which takes 20 s, would give a rate that depends on where in the round it began.
    let (began, mark) = (Instant::now(), t.cluster.audit.mark());
    tokio::time::sleep(Duration::from_secs(30)).await;
    let requests = t.cluster.audit.since(mark).into_iter().filter(|request| request.resource != "events").count();
    let rate = requests as f64 / began.elapsed().as_secs_f64();
    assert!(rate > 0.0 && rate < 15.0, "{rate} requests a second");

    gone.remove().await;
    snapshots[0].ready().await;
    Ok(())
}

/// The other snapshot is ready while every request that the webhook has been sent is still waiting for it.
async fn a_slow_webhook_delays_no_other_namespace(t: Test) -> Result<()> {
    let _system = t.deploy().start().await?;
    let other = Sandbox::new(&t.api, &t.global("other"), &t.driver).await;
    let (volume, healthy) = tokio::join!(t.volume("data"), other.volume("data"));
    let slow = |_: &Value| Verdict::AllowAfter(Duration::from_secs(29));
    let webhook = Webhook::start(&t.cluster, &t, &["volumesnapshots"], json!({"timeoutSeconds": 30}), slow).await?;
    join_all((0..60).map(async |n| t.snapshot(&format!("s{n}"), &volume).await)).await;
    until("the webhook to hold many requests", || webhook.calls() >= 20).await;

    other.snapshot("first", &healthy).await.ready().await;
    let writes = t.requests().into_iter().filter(|request| request.is_write() && request.resource == "volumesnapshots");
    assert_eq!(writes.filter(|request| request.namespace == t.namespace).count(), 0, "it waited for the slow ones");
    Ok(())
}
