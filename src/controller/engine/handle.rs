//! How watches, leases and the HTTP server speak to the engine.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use crate::executor::Executor;
use snapshot_core::api::{GroupApiVersion, Kind};
use snapshot_core::cache::WatchEvent;
use snapshot_core::plan::WRITE_TIMEOUT;
use snapshot_core::state::Role;

#[derive(Clone)]
pub struct Handle(pub(super) mpsc::Sender<Input>);

pub(super) enum Input {
    WatchEvent(Kind, WatchEvent),
    Groups(GroupApiVersion),
    Lead(Executor, Duration),
    Resign(Role, oneshot::Sender<Duration>),
    /// The sender is dropped when the gauges are set.
    Count(oneshot::Sender<()>),
}

impl Handle {
    pub async fn tell(&self, kind: Kind, event: WatchEvent) {
        self.send(Input::WatchEvent(kind, event)).await;
    }

    /// Says that the cache now holds the group kinds.
    pub async fn start_groups(&self, version: GroupApiVersion) {
        self.send(Input::Groups(version)).await;
    }

    /// Starts the executor's half. The last leader's writes can land for `doubt` more.
    pub async fn lead(&self, executor: Executor, doubt: Duration) {
        self.send(Input::Lead(executor, doubt)).await;
    }

    /// Stops a half. Returns, once it starts nothing more, for how long its writes can still land.
    pub async fn resign(&self, role: Role) -> Duration {
        let (reply, doubt) = oneshot::channel();
        self.send(Input::Resign(role, reply)).await;
        doubt.await.unwrap_or(WRITE_TIMEOUT)
    }

    /// Brings the gauges up to date.
    pub async fn count(&self) {
        let (done, counted) = oneshot::channel();
        self.send(Input::Count(done)).await;
        counted.await.ok();
    }

    /// If the engine has ended, so is the process about to.
    async fn send(&self, input: Input) {
        self.0.send(input).await.ok();
    }
}
