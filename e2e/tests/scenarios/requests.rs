//! What a snapshot costs the API server, by its own audit log.

use e2e::cluster::Request;

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![exclusive(stay_within_the_budget).ours()]
}

/// The requests since `mark`, once there has been none for a second.
async fn requests_since(t: &Test, mark: u64) -> Vec<Request> {
    let read = || Vec::from_iter(t.cluster.audit.since(mark).into_iter().filter(|request| !request.is_background()));
    eventually("the requests to end", async || {
        let before = read().len();
        tokio::time::sleep(Duration::from_secs(1)).await;
        let requests = read();
        if requests.len() == before { Ok(requests) } else { Err(requests) }
    })
    .await
}

fn listing(requests: &[Request]) -> String {
    requests.iter().map(|request| format!("\n{request}")).collect()
}

async fn stay_within_the_budget(t: Test) -> Result<()> {
    let (per_create, per_delete) = if t.mode == Mode::Direct { (10, 4) } else { (12, 6) };
    let volume = t.volume("data").await;
    let account = if t.mode == Mode::Direct { Account::PatchingDirect } else { Account::PatchingController };
    let _system = t.deploy().controller_account(account).start().await?;
    t.settled(&t.snapshot("warm-up", &volume).await).await;
    requests_since(&t, 0).await;
    let history = t.api.record(kind::SNAPSHOT, &t.namespace).await;

    // The budget is for an answer that comes before "bound, not ready" is due, which a busy machine can miss.
    let (snapshot, create) = eventually("an answer in time", async || {
        let mark = t.cluster.audit.mark();
        let snapshot = t.snapshot(&format!("at-{mark}"), &volume).await;
        let versions = history.up_to(&t.settled(&snapshot).await.0).await;
        snapshot.event("SnapshotReady").await;
        let requests = requests_since(&t, mark).await;
        let was_late = versions.iter().any(|version| version["status"]["readyToUse"] == false);
        if was_late { Err(listing(&requests)) } else { Ok((snapshot, requests)) }
    })
    .await;
    let events = create.iter().filter(|request| request.resource == "events").count();
    assert!(events == 3 && create.len() <= per_create, "{}", listing(&create));
    assert!(t.mode != Mode::Direct || create.iter().all(Request::is_write), "{}", listing(&create));

    let mark = t.cluster.audit.mark();
    snapshot.remove().await;
    let delete = requests_since(&t, mark).await;
    assert!((1..=per_delete).contains(&delete.len()), "{}", listing(&delete));

    let snapshot = t.snapshot("restored", &volume).await;
    t.restore("copy", &snapshot).await;
    t.settled(&snapshot).await;
    requests_since(&t, mark).await;
    let mark = t.cluster.audit.mark();
    snapshot.remove().await;
    let delete = requests_since(&t, mark).await;
    assert!(delete.len() <= per_delete + 1, "{}", listing(&delete));
    Ok(())
}
