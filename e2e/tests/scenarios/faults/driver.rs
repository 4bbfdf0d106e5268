//! Drivers that are slow, wrong, wordy or gone.

use super::assert_kept;
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    let ours = |scenario: Scenario| scenario.needs(Need::OurSidecar);
    vec![
        ours(exclusive(volumes_that_time_out_leave_room_for_others)),
        ours(shared(an_early_answer_gives_way_to_the_ready_one)),
        ours(shared(an_empty_answer_is_an_error_and_a_retry)),
        ours(exclusive(a_restart_in_mid_call_is_survived)),
        ours(shared(an_error_that_keeps_changing_causes_no_storm)),
        shared(a_huge_final_error_lets_the_snapshot_go),
        exclusive(a_huge_or_odd_error_stays_text).ours(),
    ]
}

async fn volumes_that_time_out_leave_room_for_others(t: Test) -> Result<()> {
    let flags = ["--timeout=1s", "--worker-threads=10", "--retry-interval-max=250ms"];
    let _system = t.deploy().sidecar_flags(&flags).start().await?;
    let (slow, healthy) = tokio::join!(t.volumes("slow", 24), t.volume("healthy"));
    for volume in &slow {
        t.driver.on(Rpc::Create, &volume.handle, Act::Hang);
        t.snapshot(&volume.name, volume).await;
    }
    for volume in &slow {
        t.driver.called(2, Rpc::Create, &volume.handle).await;
    }

    // All 24 are due nearly all the time. The driver learns a little late that a call has ended, hence the median.
    let mut taken = Vec::new();
    for _ in 0..21 {
        taken.push(t.driver.all_calls().iter().filter(|call| call.outcome.is_none()).count());
        tokio::time::sleep(Duration::from_millis(70)).await;
    }
    taken.sort_unstable();
    assert!(taken[10] <= 5, "repeats took more than half of the places: {taken:?}");
    t.snapshot("healthy", &healthy).await.ready().await;
    Ok(())
}

async fn an_early_answer_gives_way_to_the_ready_one(t: Test) -> Result<()> {
    let history = t.api.record(kind::SNAPSHOT, &t.namespace).await;
    let volume = t.volume("data").await;
    for act in [Act::Unready, Act::NoTime, Act::Size(2 << 20)] {
        t.driver.on_next(2, Rpc::Create, &volume.handle, act);
    }
    let snapshot = t.snapshot("first", &volume).await;
    let (ready, content) = t.settled(&snapshot).await;

    let cut = t.driver.snapshots(&volume.handle)[0].created.duration_since(std::time::UNIX_EPOCH)?;
    assert_eq!(content["status"]["creationTime"], u64::try_from(cut.as_nanos())?);
    assert_eq!(content["status"]["restoreSize"], 1 << 30);
    assert_eq!(ready["status"]["restoreSize"], "1Gi");
    let cut = jiff::Timestamp::from_second(cut.as_secs().try_into()?)?.to_string();
    assert_eq!(ready["status"]["creationTime"], cut);
    for version in history.up_to(&ready).await {
        assert!(["", &cut].contains(&version.text("/status/creationTime")), "{version}");
    }
    Ok(())
}

async fn an_empty_answer_is_an_error_and_a_retry(t: Test) -> Result<()> {
    join_all([("no-snapshot", Act::NoSnapshot), ("no-id", Act::NoId)].map(async |(name, act)| {
        let volume = t.volume(name).await;
        let flaw = t.driver.on(Rpc::Create, &volume.handle, act);
        let snapshot = t.snapshot(name, &volume).await;
        assert!(!snapshot.failed("").await.is_ready());
        flaw.hit(2).await;
        // Such an answer does not say that nothing was cut.
        assert!(snapshot.content().await.get().await.annotation(BEING_CREATED).is_some());

        flaw.end();
        assert_eq!(snapshot.ready().await.error(), "");
        assert_kept(&t, &volume);
    }))
    .await;
    assert!(t.system().servers().all(|server| server.is_running()));
    Ok(())
}

async fn a_restart_in_mid_call_is_survived(t: Test) -> Result<()> {
    let system = t.deploy().start().await?;
    let (kept, deleted) = tokio::join!(t.volume("kept"), t.volume("deleted"));
    let answers = t.driver.on(Rpc::Create, ANY, Act::HangAfter);
    let (first, second) = tokio::join!(t.snapshot("kept", &kept), t.snapshot("deleted", &deleted));
    answers.hit(2).await;

    t.driver.stop();
    assert!(!first.failed("").await.is_ready());
    answers.end();
    second.delete().await;
    stays("a broken connection is no definite answer", async || second.exists().await).await;
    t.driver.restart()?;

    assert_eq!(first.ready().await.error(), "");
    second.gone().await;
    assert_kept(&t, &kept);
    assert_eq!(t.driver.snapshots(&deleted.handle).len(), 0);
    assert!(system.servers().all(|server| server.is_running()));
    Ok(())
}

async fn an_error_that_keeps_changing_causes_no_storm(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    t.driver.on(Rpc::Create, &volume.handle, Act::fail(Code::Unavailable, "request {n} failed"));
    let snapshot = t.snapshot("first", &volume).await;
    let content = snapshot.content().await;
    t.driver.called(5, Rpc::Create, &volume.handle).await;

    let is_ours = |name: &str| name == content.name || name.starts_with(&format!("{}.", content.name));
    let mut writes = t.requests();
    writes.retain(|request| request.is_write() && (request.namespace == t.namespace || is_ours(&request.name)));
    let calls = t.driver.calls(Rpc::Create, &volume.handle);
    // The back-off doubles from 250 ms, which makes 3.75 s less jitter. A slow machine only adds to it.
    assert!(calls[4].started - calls[0].started > Duration::from_millis(1800), "{calls:#?}");
    // Two statuses and two events for each call, and the writes that any snapshot starts with.
    assert!(writes.len() <= 4 * calls.len() + 12, "{writes:#?}");
    Ok(())
}

async fn a_huge_or_odd_error_stays_text(t: Test) -> Result<()> {
    const FORGERY: &str = r#""},"readyToUse":true,"x":{"y":"%s {} ${HOME} <b>"#;
    let odd = format!("odd {FORGERY} \0\u{1b}[2J\r\n\u{202e} end");
    let cases = [
        ("odd", odd, "readyToUse"),
        ("long", format!("long {}", "x".repeat(7000)), "long xxx"),
        ("wide", format!("wide {}", "雪".repeat(900)), "wide 雪雪雪"),
        ("huge", format!("huge {}", "x".repeat(100_000)), "huge xxx"),
    ];
    let system = t.deploy().start().await?;
    for (name, text, shown) in cases {
        let volume = t.volume(name).await;
        let refusal = t.driver.on(Rpc::Create, &volume.handle, Act::Fail(Code::Internal, text));
        let snapshot = t.snapshot(name, &volume).await;
        let failed = snapshot.failed(shown).await;
        assert!(!failed.is_ready() && failed.error().len() <= 4096, "{failed}");
        assert!(!failed.error().contains(['\0', '\u{1b}', '\r', '\u{fffd}']), "{:?}", failed.error());
        let event = snapshot.content().await.event_saying(shown).await;
        assert!(event.text("/message").len() <= 4096, "{event}");

        refusal.end();
        assert_eq!(snapshot.ready().await.error(), "");
    }
    assert!(system.servers().all(|server| server.is_running() && !server.log().contains('\u{1b}')));
    Ok(())
}

async fn a_huge_final_error_lets_the_snapshot_go(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    let text = format!("no such pool\n{}", "at a frame of a long stack trace\n".repeat(600));
    t.driver.on(Rpc::Create, &volume.handle, Act::Fail(Code::InvalidArgument, text));
    let snapshot = t.snapshot("first", &volume).await;
    snapshot.failed("code = InvalidArgument desc = no such pool").await;

    snapshot.remove().await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}
