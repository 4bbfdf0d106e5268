//! Snapshots of a PVC, from creation to deletion.

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![shared(restores_the_old_bytes), exclusive(goes_on_after_a_kill)]
}

async fn restores_the_old_bytes(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    volume.write("old");
    let snapshot = t.snapshot("first", &volume).await;
    snapshot.ready().await;
    volume.write("new");

    assert_eq!(t.restore("copy", &snapshot).await.read(), "old");
    assert_eq!(volume.read(), "new");

    snapshot.delete().await;
    t.nothing_left(&[&volume]).await;
    Ok(())
}

async fn goes_on_after_a_kill(t: Test) -> Result<()> {
    let system = t.deploy().start().await?;
    let volume = t.volume("data").await;
    let answer = t.driver.on(Rpc::Create, &volume.handle, Act::HangAfter);
    let snapshot = t.snapshot("first", &volume).await;
    answer.hit(1).await;

    system.kill();
    answer.end();
    system.restart().await?;

    snapshot.ready().await;
    assert_eq!(t.driver.snapshots(&volume.handle).len(), 1);
    Ok(())
}
