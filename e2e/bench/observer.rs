//! The user's view: one watch, which notes the moment at which each snapshot shows as ready.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use e2e::api::Method;
use e2e::prelude::*;

const PROGRESS_EVERY: Duration = Duration::from_secs(30);
/// Upstream at its defaults needs about half of this for a burst.
const LIMIT: Duration = Duration::from_secs(20 * 60);

/// By UID, for the snapshots that still exist.
type ReadySince = HashMap<String, Instant>;

pub struct Observer {
    ready: watch::Receiver<ReadySince>,
    _task: JoinSet<()>,
}

impl Observer {
    pub async fn start(api: &Api) -> Result<Self> {
        let first = api.request(Method::GET, &format!("{}?limit=1", kind::SNAPSHOT.path("")), None).await?;
        let (api, mut version) = (api.clone(), first.version().to_owned());
        let (sender, ready) = watch::channel(ReadySince::new());
        let mut task = JoinSet::new();
        task.spawn(async move {
            while let Ok(mut watch) = api.watch(kind::SNAPSHOT, "", &version).await {
                while let Some((change, snapshot)) = watch.next().await {
                    version = snapshot.version().into();
                    if change == "DELETED" {
                        sender.send_if_modified(|ready| ready.remove(snapshot.uid()).is_some());
                    } else if snapshot.is_ready() {
                        sender.send_modify(|ready| _ = ready.entry(snapshot.uid().into()).or_insert_with(Instant::now));
                    }
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
        Ok(Self { ready, _task: task })
    }

    /// When they became ready, the earliest first.
    pub async fn ready(&self, snapshots: &[Value]) -> Result<Vec<Instant>> {
        self.wait(snapshots, true).await?;
        let mut moments = Vec::from_iter(snapshots.iter().map(|snapshot| self.ready.borrow()[snapshot.uid()]));
        moments.sort();
        Ok(moments)
    }

    /// For snapshots that have been ready.
    pub async fn gone(&self, snapshots: &[Value]) -> Result<()> {
        self.wait(snapshots, false).await
    }

    async fn wait(&self, snapshots: &[Value], present: bool) -> Result<()> {
        let is_done = |ready: &ReadySince, snapshot: &Value| ready.contains_key(snapshot.uid()) == present;
        let mut all = std::pin::pin!(async {
            let mut ready = self.ready.clone();
            for snapshot in snapshots {
                ready.wait_for(|ready| is_done(ready, snapshot)).await.context("the watch on snapshots has failed")?;
            }
            Ok(())
        });
        let start = Instant::now();
        loop {
            if let Ok(outcome) = timeout(PROGRESS_EVERY, &mut all).await {
                return outcome;
            }
            let done = snapshots.iter().filter(|snapshot| is_done(&self.ready.borrow(), snapshot)).count();
            let state = format!("{done} of {} are {}", snapshots.len(), if present { "ready" } else { "gone" });
            eprintln!("    after {} s, {state}", start.elapsed().as_secs());
            ensure!(start.elapsed() < LIMIT, "gave up: only {state}");
        }
    }
}
