//! One namespace's trouble with the driver holds up no other namespace.

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        exclusive(deletions_that_hang_delay_nobody).ours(),
        exclusive(many_failing_snapshots_delay_nobody).only(&[Mode::Direct]),
    ]
}

async fn deletions_that_hang_delay_nobody(t: Test) -> Result<()> {
    let _system = t.deploy().sidecar_flags(&["--timeout=1h"]).start().await?;
    let other = Sandbox::new(&t.api, &t.global("other"), &t.driver).await;
    let (volume, healthy) = tokio::join!(t.volume("data"), other.volume("data"));
    let snapshots = join_all((0..25).map(async |n| t.snapshot(&format!("s{n}"), &volume).await)).await;
    join_all(snapshots.iter().map(Handle::ready)).await;
    let hang = t.driver.on(Rpc::Delete, &volume.handle, Act::Hang);
    join_all(snapshots.iter().map(Handle::delete)).await;
    hang.hit(5).await;
    eventually("every deletion to be due", async || {
        let contents = t.contents().await;
        contents.iter().all(Value::is_terminating).then_some(()).ok_or(contents.len())
    })
    .await;

    other.snapshot("first", &healthy).await.ready().await;
    hang.end();
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn many_failing_snapshots_delay_nobody(t: Test) -> Result<()> {
    const FAILING: usize = 200;
    let system = t.deploy().build().await?;
    let other = Sandbox::new(&t.api, &t.global("other"), &t.driver).await;
    let (volume, healthy) = tokio::join!(t.volume("data"), other.volume("data"));
    let failure = t.driver.on(Rpc::Create, &volume.handle, Act::fail(Code::Internal, "the pool is full"));
    join_all((0..FAILING).map(async |n| t.snapshot(&format!("s{n}"), &volume).await)).await;
    let snapshot = other.snapshot("first", &healthy).await;

    system.restart().await?;
    snapshot.ready().await;
    let calls = t.driver.calls(Rpc::Create, ANY);
    let before = calls.iter().take_while(|call| !call.is_about(&healthy.handle)).count();
    assert!(before < FAILING / 4, "{before} failing calls came first");
    failure.hit(1).await;
    Ok(())
}
