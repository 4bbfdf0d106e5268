//! How watches, leases and the HTTP server speak to the engine.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use crate::executor::Executor;
use snapshot_core::api::{Kind, Text};
use snapshot_core::cache::WatchEvent;
use snapshot_core::plan::{Groups, WRITE_TIMEOUT};
use snapshot_core::state::Role;

#[derive(Clone)]
pub struct Handle(pub(super) mpsc::Sender<Input>);

pub(super) enum Input {
    WatchEvent(Kind, WatchEvent),
    BeginListing(oneshot::Sender<()>),
    EndListing,
    Groups(Groups),
    Connected(Text, bool),
    Lead(Executor, Duration),
    Resign(Role, oneshot::Sender<Duration>),
    /// The sender is dropped when the gauges are set.
    Count(oneshot::Sender<()>),
}

impl Handle {
    pub async fn tell(&self, kind: Kind, event: WatchEvent) {
        self.send(Input::WatchEvent(kind, event)).await;
    }

    /// Stops all plans until `end_listing`. The receiver ends if the API server later contradicts what was listed.
    pub async fn begin_listing(&self) -> oneshot::Receiver<()> {
        let (trust, contradicted) = oneshot::channel();
        self.send(Input::BeginListing(trust)).await;
        contradicted
    }

    pub async fn end_listing(&self) {
        self.send(Input::EndListing).await;
    }

    pub async fn set_groups(&self, groups: Groups) {
        self.send(Input::Groups(groups)).await;
    }

    pub async fn set_connected(&self, driver: Text, is_connected: bool) {
        self.send(Input::Connected(driver, is_connected)).await;
    }

    /// Starts the executor's role. The last leader's writes can land for `pending` more.
    pub async fn lead(&self, executor: Executor, pending: Duration) {
        self.send(Input::Lead(executor, pending)).await;
    }

    /// Stops a role. Returns, once it starts nothing more, for how long its writes can still land.
    pub async fn resign(&self, role: Role) -> Duration {
        let (reply, pending) = oneshot::channel();
        self.send(Input::Resign(role, reply)).await;
        pending.await.unwrap_or(WRITE_TIMEOUT)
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
