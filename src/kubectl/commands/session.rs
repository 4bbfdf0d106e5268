//! What `exec` and `cp` share: a pod on a copy of a snapshot, for as long as they need it.

use std::time::Duration;

use anyhow::Result;

use super::scratch::{cleaning_up, until_interrupted, warn_of_leftovers};
use crate::arguments::{self, overrides::OverrideFlags, pod::PodFlags};
use crate::render;
use crate::terminal::{self, Progress};
use operations::cluster::{Access, Cluster};
use operations::commands::exec::{Request, Session};
use operations::domain::selection::Selection;
use operations::support::age::span;
use operations::support::poll::Poll;
use operations::support::time::Moment;

#[derive(clap::Args)]
pub struct SessionFlags {
    /// With pvc/NAME: its last snapshot that was cut before this time, such as 14:02, "2026-03-01 14:02" or 2h
    #[arg(long, value_name = "TIME", value_parser = arguments::time)]
    before: Option<Moment>,
    /// Keep the restored copy this long, and use the one that an earlier --reuse has kept
    #[arg(long, value_name = "DURATION", num_args = 0..=1, require_equals = true, default_missing_value = "5m")]
    #[arg(value_parser = arguments::duration)]
    reuse: Option<Duration>,
    /// How long the restore and the pod's start may take; 0 for no limit
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = arguments::duration)]
    timeout: Duration,
    #[command(flatten)]
    pod: PodFlags,
    #[command(flatten)]
    overrides: OverrideFlags,
}

impl SessionFlags {
    /// `check` runs before anything is made, and `work` once the pod runs.
    pub async fn run<T>(
        self,
        access: &Access,
        snapshot: Selection,
        check: impl FnOnce(&Session) -> Result<()>,
        work: impl AsyncFnOnce(&Cluster, &Session) -> Result<T>,
    ) -> Result<T> {
        let SessionFlags { before, reuse, timeout, pod, overrides } = self;
        let snapshot = snapshot.before(before.map(|before| before.time))?;
        let request = Request { snapshot, overrides: overrides.into(), pod: pod.into(), reuse: reuse.is_some() };
        let cluster = &access.connect().await?;
        let session = request.prepare(cluster).await?;
        let claims = session.claims().join(", ");
        match session.is_reused {
            true => terminal::note(format!("Reusing PVC {claims}, with whatever earlier commands changed in it.")),
            false => render::notices(&session.notices),
        }

        let mut is_restored = session.is_reused;
        let outcome = until_interrupted(async {
            check(&session)?;
            is_restored = false;
            session.start(cluster, Poll::new(&Progress::observer(), timeout)).await?;
            is_restored = true;
            work(cluster, &session).await
        });
        let outcome = outcome.await;

        let removed = cleaning_up(async |poll| {
            if let Some(period) = reuse.filter(|period| is_restored && !period.is_zero()) {
                match session.keep(cluster, period, poll).await {
                    Ok(()) => {
                        poll.observer.progress("Keeping", &format!("PVC {claims} stays for {}", span(period)));
                        return Ok(Vec::new());
                    }
                    Err(error) => terminal::warn(format!("the copy cannot be kept: {error:#}")),
                }
            }
            session.scratch.remove(cluster, poll).await
        });
        warn_of_leftovers(cluster, &session.scratch, removed.await);
        outcome
    }
}
