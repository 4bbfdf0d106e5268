//! How the commands that make scratch objects end, also after Ctrl-C: they remove them, or say what is half done.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::render;
use crate::terminal::{self, Progress};
use operations::cluster::Cluster;
use operations::commands::rollback::{Report, Rollback};
use operations::domain::scratch::Scratch;
use operations::support::poll::Poll;

const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn until_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        // So that the handlers are in place before the work makes anything.
        biased;
        signal = interrupt() => signal.map_or_else(|error| Err(error.into()), |()| bail!("interrupted")),
        outcome = work => outcome,
    }
}

#[cfg(unix)]
pub async fn interrupt() -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

#[cfg(not(unix))]
pub use tokio::signal::ctrl_c as interrupt;

/// Runs a rollback, and prints its warnings. If it `may_ask`, a risk that shows only now is put to the user.
pub async fn swapping(cluster: &Cluster, rollback: &Rollback, timeout: Duration, may_ask: bool) -> Result<Vec<Report>> {
    let accepts = async |risk: &str| {
        // On a thread of its own, so that Ctrl-C is still heard.
        let (question, (answer, answered)) = (format!("\nThe {risk}. Go ahead?"), tokio::sync::oneshot::channel());
        std::thread::spawn(move || answer.send(may_ask && terminal::confirm(&question) == Some(true)));
        answered.await.unwrap_or(false)
    };
    let run = async { Ok(rollback.run(cluster, Poll::new(&Progress::observer(), timeout), accepts).await) };
    let reports = match until_interrupted(run).await {
        Ok(outcome) => outcome?,
        Err(cause) => bail!(until_interrupted(async { Ok(rollback.interrupted(cluster, cause).await) }).await?),
    };
    reports.iter().flat_map(|report| &report.warnings).for_each(terminal::warn);
    Ok(reports)
}

/// Waits for the workloads that a rollback has started again. Returns a line for each.
pub async fn starting(cluster: &Cluster, rollback: &Rollback, timeout: Duration) -> Result<Vec<String>> {
    let ready = until_interrupted(rollback.until_ready(cluster, Poll::new(&Progress::observer(), timeout))).await;
    let ready =
        ready.context("the volumes are swapped, so do not run this again; but the pods were not seen to be ready")?;
    Ok(ready.into_iter().map(|name| format!("{name} is ready")).collect())
}

/// A second Ctrl-C gives it up.
pub async fn cleaning_up(work: impl AsyncFnOnce(Poll) -> Result<Vec<String>>) -> Result<Vec<String>> {
    until_interrupted(work(Poll::new(&Progress::observer(), CLEAN_UP_TIMEOUT))).await
}

pub fn warn_of_leftovers(cluster: &Cluster, scratch: &Scratch, removed: Result<Vec<String>>) {
    match removed {
        Ok(warnings) => warnings.iter().for_each(terminal::warn),
        Err(error) => {
            terminal::warn(format!("not all scratch objects are gone: {error:#}"));
            render::remedy(&scratch.removal("To remove them").aimed(cluster), "").into_iter().for_each(terminal::note);
        }
    }
}
