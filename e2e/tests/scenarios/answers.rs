//! What a driver can answer to a create: not yet, a final error, or one that leaves the outcome open.

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(a_passing_aborted_is_an_event_and_no_error).needs(Need::OurSidecar),
        shared(a_handle_that_changes_before_ready_is_followed_and_none_leaks).needs(Need::OurSidecar),
        shared(polls_with_the_same_call),
        shared(a_poll_that_learns_nothing_writes_nothing).ours(),
        shared(an_unknown_size_is_left_out),
        shared(an_error_shows_in_upstreams_words_and_clears),
        shared(final_errors_let_a_deletion_through),
        shared(open_errors_hold_a_deletion_until_the_outcome_is_known).needs(Need::OurSidecar),
        exclusive(a_call_ends_at_the_timeout),
    ]
}

async fn polls_with_the_same_call(t: Test) -> Result<()> {
    // With ListSnapshots and without.
    for t in [t.clone(), t.using(&t.longhorn).await] {
        let volume = t.volume(t.driver.name()).await;
        let upload = t.driver.keep_unready(&volume.handle);
        let snapshot = t.snapshot(t.driver.name(), &volume).await;
        let cut = snapshot.until("to have a time", |now| now["status"]["creationTime"].is_string()).await;
        assert_eq!(cut["status"]["readyToUse"], false);
        assert_eq!(cut.error(), "");
        upload.hit(2).await;

        upload.end();
        assert_eq!(t.settled(&snapshot).await.0["status"]["creationTime"], cut["status"]["creationTime"]);
        let calls = t.driver.calls(Rpc::Create, &volume.handle);
        assert!(calls.iter().all(|call| (&call.name, &call.parameters) == (&calls[0].name, &calls[0].parameters)));
        assert_eq!(t.driver.snapshots(&volume.handle).len(), 1);
    }
    Ok(())
}

async fn a_poll_that_learns_nothing_writes_nothing(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    let upload = t.driver.keep_unready(&volume.handle);
    let snapshot = t.snapshot("first", &volume).await;
    snapshot.until("to have a time", |now| now["status"]["creationTime"].is_string()).await;
    let content = snapshot.content().await;
    upload.hit(upload.hits() + 1).await;

    let mark = t.cluster.audit.mark();
    upload.hit(upload.hits() + 2).await;
    let mut writes = t.cluster.audit.since(mark);
    writes.retain(|write| write.is_write() && write.resource != "events");
    writes.retain(|write| write.name == content.name || write.namespace == t.namespace);
    assert!(writes.is_empty(), "{writes:#?}");

    upload.end();
    snapshot.ready().await;
    Ok(())
}

async fn an_unknown_size_is_left_out(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    t.driver.on(Rpc::Create, &volume.handle, Act::Size(0));
    let (snapshot, content) = t.settled(&t.snapshot("first", &volume).await).await;
    assert_eq!(snapshot["status"]["restoreSize"], Value::Null);
    assert_eq!(content["status"]["restoreSize"], Value::Null);
    Ok(())
}

async fn an_error_shows_in_upstreams_words_and_clears(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    let contents = t.api.record(kind::CONTENT, "").await;
    let refusal = t.driver.on(Rpc::Create, &volume.handle, Act::fail(Code::Internal, "pool is full"));
    let snapshot = t.snapshot("first", &volume).await;

    let cause = format!(
        "failed to take snapshot of the volume {}: \"rpc error: code = Internal desc = pool is full\"",
        volume.handle
    );
    let failed = snapshot.failed(&cause).await;
    assert_eq!(failed["status"]["readyToUse"], false);
    assert!(failed["status"]["error"]["time"].is_string());
    let content = snapshot.content().await;
    let versions = contents.up_to(&content.get().await).await;
    let first_error = versions.iter().map(Value::error).find(|error| !error.is_empty());
    assert_eq!(first_error, Some(format!("Failed to create snapshot: {cause}").as_str()));
    let event = content.event("SnapshotCreationFailed").await;
    assert_eq!(event["source"]["component"], format!("csi-snapshotter {}", t.driver.name()));

    refusal.hit(2).await;
    refusal.end();
    let (snapshot, content) = t.settled(&snapshot).await;
    assert_eq!((&snapshot["status"]["error"], &content["status"]["error"]), (&Value::Null, &Value::Null));
    Ok(())
}

async fn final_errors_let_a_deletion_through(t: Test) -> Result<()> {
    let codes = [Code::InvalidArgument, Code::NotFound, Code::Internal, Code::Unknown, Code::PermissionDenied];
    join_all(codes.map(async |code| {
        let name = format!("{code:?}").to_lowercase();
        let volume = t.volume(&name).await;
        t.driver.on(Rpc::Create, &volume.handle, Act::fail(code, "no"));
        let snapshot = t.snapshot(&name, &volume).await;
        snapshot.failed(&format!("code = {code:?} desc = no")).await;
        snapshot.gains_finalizer(BOUND_FINALIZER).await;
        snapshot.delete().await;
    }))
    .await;
    t.nothing_left(&[]).await;
    Ok(())
}

async fn open_errors_hold_a_deletion_until_the_outcome_is_known(t: Test) -> Result<()> {
    let codes = [
        (Code::Cancelled, "Canceled"),
        (Code::DeadlineExceeded, "DeadlineExceeded"),
        (Code::Unavailable, "Unavailable"),
        (Code::ResourceExhausted, "ResourceExhausted"),
        (Code::Aborted, "Aborted"),
    ];
    let volumes = join_all(codes.map(async |(code, go_name)| {
        let volume = t.volume(&go_name.to_lowercase()).await;
        let loss = t.driver.on(Rpc::Create, &volume.handle, Act::LoseAnswer(code));
        let snapshot = t.snapshot(&volume.name, &volume).await;
        crate::faults::owner_reads(&snapshot, &format!("code = {go_name} desc")).await;
        snapshot.gains_finalizer(BOUND_FINALIZER).await;
        let content = snapshot.content().await;

        snapshot.delete().await;
        content.until("to be deleted", Value::is_terminating).await;
        loss.hit(loss.hits() + 1).await;
        assert_eq!(content.get().await.annotation(BEING_CREATED), Some("yes"));
        loss.end();
        volume
    }))
    .await;
    t.nothing_left(&volumes.iter().collect::<Vec<_>>()).await;
    assert!(volumes.iter().all(|volume| t.driver.deleted(&volume.handle).len() == 1));
    Ok(())
}

async fn a_call_ends_at_the_timeout(t: Test) -> Result<()> {
    let _system = t.deploy().sidecar_flags(&["--timeout=2s"]).start().await?;
    let volume = t.volume("data").await;
    let silence = t.driver.on(Rpc::Create, &volume.handle, Act::HangAfter);
    let snapshot = t.snapshot("first", &volume).await;

    // CloudNativePG retries a backup only for these words.
    snapshot.failed("code = DeadlineExceeded desc = context deadline exceeded").await;
    silence.hit(2).await;
    until("the first call to be cancelled", || t.driver.calls(Rpc::Create, ANY)[0].outcome == Some(Code::Cancelled))
        .await;

    silence.end();
    assert_eq!(snapshot.ready().await.error(), "");
    assert_eq!(t.driver.snapshots(ANY).len(), 1);
    Ok(())
}

/// Backup tools take an error in the status as fatal, and `Aborted` only means that work is under way.
async fn a_passing_aborted_is_an_event_and_no_error(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    let history = t.api.record(kind::SNAPSHOT, &t.namespace).await;
    let busy = t.driver.on(Rpc::Create, &volume.handle, Act::fail(Code::Aborted, "an operation is pending"));
    let snapshot = t.snapshot("first", &volume).await;
    snapshot.event_saying("an operation is pending").await;
    busy.hit(3).await;
    busy.end();

    let versions = history.up_to(&snapshot.ready().await).await;
    assert!(versions.iter().all(|version| version.error().is_empty()), "{versions:#?}");
    Ok(())
}

async fn a_handle_that_changes_before_ready_is_followed_and_none_leaks(t: Test) -> Result<()> {
    for is_cut_again in [false, true] {
        let volume = t.volume(&format!("data-{is_cut_again}")).await;
        volume.write("old");
        let upload = t.driver.keep_unready(&volume.handle);
        let snapshot = t.snapshot(&volume.name, &volume).await;
        let content = snapshot.content().await;
        let first = content.until("to have a handle", |content| content["status"]["snapshotHandle"].is_string()).await;
        let first = first.text("/status/snapshotHandle");
        if is_cut_again {
            t.driver.forget_name(first)
        } else {
            drop(t.driver.rename_snapshot(first))
        }
        upload.end();

        let last = content.ready().await;
        assert_ne!(last["status"]["snapshotHandle"], first);
        assert_eq!(t.restore(&format!("copy-{is_cut_again}"), &snapshot).await.read(), "old");
        snapshot.delete().await;
        t.nothing_left(&[&volume]).await;
    }
    Ok(())
}
