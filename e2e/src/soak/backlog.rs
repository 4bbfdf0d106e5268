//! The soak's first phase: snapshots are made, and later deleted, while no controller runs. Then it starts beside a
//! slow API server.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use tokio::time::sleep;

use super::{Soak, Verdict};
use crate::api::{Fields, kind};
use crate::proxy::{Fault, Verb};
use crate::sandbox::Sandbox;
use crate::wait::patience;

const LATENCY: Duration = Duration::from_millis(500);
/// Our controller reads a snapshot again if its deletion is older than this.
const OLD: Duration = Duration::from_secs(10);

impl Soak<'_> {
    pub(super) async fn drain_backlog(&self) -> Result<Verdict> {
        let (main, size, mut verdict) = (&self.world.sandbox, self.options.backlog, Verdict::default());
        let t = &Sandbox::new(&main.api, &main.global("backlog"), &main.driver).await;
        let volumes = &t.volumes("source", size.div_ceil(10)).await;
        let snapshot = |number: usize| t.object(kind::SNAPSHOT, &format!("b{number}"));
        let slowness = self.proxy.rule(|request| (request.verb != Verb::Watch).then_some(Fault::Delay(LATENCY)));

        self.system.terminate().await;
        let take = |number| async move { drop(t.snapshot(&snapshot(number).name, &volumes[number / 10]).await) };
        futures::stream::iter(0..size).for_each_concurrent(20, take).await;
        self.system.restart().await?;
        let unready = async || t.list(kind::SNAPSHOT).await.iter().filter(|snapshot| !snapshot.is_ready()).count();
        verdict.stuck.extend(drain(unready).await.map(|left| format!("{left} of a backlog never got ready")));

        self.system.terminate().await;
        futures::stream::iter(0..size)
            .for_each_concurrent(20, |number| async move { snapshot(number).delete().await })
            .await;
        sleep(OLD).await;
        self.system.restart().await?;
        let left = async || t.list(kind::SNAPSHOT).await.len();
        verdict.stuck.extend(drain(left).await.map(|left| format!("{left} of a backlog were never deleted")));
        slowness.end();
        verdict.leaked.extend(volumes.iter().flat_map(|volume| t.driver.snapshots(&volume.handle)).map(|held| held.id));
        Ok(verdict)
    }
}

/// Waits for as long as the count keeps falling, and returns what is left.
async fn drain(count: impl AsyncFn() -> usize) -> Option<usize> {
    let (mut least, mut since) = (usize::MAX, Instant::now());
    while least > 0 && since.elapsed() < patience() {
        sleep(Duration::from_secs(2)).await;
        let left = count().await;
        if left < least {
            (least, since) = (left, Instant::now());
        }
    }
    (least > 0).then_some(least)
}
