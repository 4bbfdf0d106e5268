//! Many backups of one volume at once. Longhorn fails all but five of those that end together.

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(backups_of_a_volume_begin_five_at_a_time).needs(Need::OurController),
        shared(backups_that_wait_for_their_turn_say_so_and_can_go).needs(Need::OurController),
    ]
}

/// A class with no type makes backups.
async fn take(t: &Sandbox, count: usize, volume: &Volume) -> Vec<Handle> {
    let class = t.class_with("bak", json!({})).await;
    join_all((0..count).map(async |number| t.snapshot_in(&format!("backup-{number}"), volume, &class).await)).await
}

fn begun(t: &Sandbox, volume: &Volume) -> usize {
    t.driver.snapshots(&volume.handle).iter().filter(|held| held.id.starts_with("bak://")).count()
}

async fn backups_of_a_volume_begin_five_at_a_time(t: Test) -> Result<()> {
    let t = t.using(&t.longhorn).await;
    let volume = t.volume("data").await;
    let uploading = t.driver.keep_unready(&volume.handle);
    let backups = take(&t, 9, &volume).await;
    until("all to begin, although none has ended", || begun(&t, &volume) == 9).await;
    uploading.end();
    join_all(backups.iter().map(|backup| t.settled(backup))).await;

    let made = |content: &Value| content.text("/metadata/creationTimestamp").parse::<jiff::Timestamp>().unwrap();
    let mut seconds = Vec::from_iter(t.contents().await.iter().map(|content| made(content).as_second()));
    seconds.sort_unstable();
    assert!(seconds.len() == 9 && seconds.windows(6).all(|six| six[5] - six[0] >= 10), "{seconds:?}");
    Ok(())
}

async fn backups_that_wait_for_their_turn_say_so_and_can_go(t: Test) -> Result<()> {
    let t = t.using(&t.longhorn).await;
    let volume = t.volume("data").await;
    let uploading = t.driver.keep_unready(&volume.handle);
    let backups = take(&t, 20, &volume).await;
    let says_so = |event: &Value| event.text("/message").contains("5 others of");
    let event = eventually("one to say that it waits", async || {
        t.list(kind::EVENT).await.into_iter().find(says_so).ok_or("none does")
    })
    .await;
    assert!(event["type"] == "Normal" && event["reason"] == "SnapshotPending", "{event}");

    join_all(backups.iter().map(Handle::delete)).await;
    uploading.end();
    t.nothing_left(&[&volume]).await;
    Ok(())
}
