//! The two servers: what starts in which order, and how they stop.

mod apis;
mod http;
mod roles;
mod watches;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::roles::Roles;
use self::watches::Watches;
use crate::engine::{Batching, Engine};
use crate::metrics::Metrics;
use crate::options::{self, Options, Program};
use connection::{Candidate, RateLimiter};
use snapshot_core::api::names;
use snapshot_core::plan::Settings;

/// Tasks that run for as long as the process does. The end of any ends the process.
type Tasks = JoinSet<Result<()>>;

pub fn main(program: Program) -> ExitCode {
    let options = options::parse(program, std::env::args_os(), &|name| std::env::var(name).ok())
        .unwrap_or_else(|error| error.exit());
    let _flush = logging::init(&options.logging);
    options.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let (batching, mut runtime) = (Batching::default(), tokio::runtime::Builder::new_current_thread());
    runtime.enable_all().on_thread_park({
        let batching = batching.clone();
        move || batching.pause()
    });
    let result = runtime.build().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(run(options, batching));
        // A name look-up that hangs must not hold up the exit.
        runtime.shutdown_background();
        result
    });
    result.map_or_else(
        |error| {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn run(options: Options, batching: Batching) -> Result<()> {
    let program = if options.controller.is_some() { "snapshot-controller" } else { "csi-snapshotter" };
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting {program}");
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (stop, stopping) = watch::channel(false);
    let (mut tasks, mut roles) = (Tasks::new(), Tasks::new());

    let work = async {
        start(program, &options, batching, stopping, &mut tasks).await?.spawn(&options, &mut roles);
        tokio::select! {
            Some(ended) = tasks.join_next() => ended?,
            Some(ended) = roles.join_next() => ended?,
        }
    };
    let result = tokio::select! {
        result = work => result,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    // Also after one lease is lost, the others are released in good order.
    stop.send_replace(true);
    while roles.join_next().await.is_some() {}
    result.inspect(|()| tracing::info!("stopped"))
}

/// Everything up to a filled cache.
async fn start(
    program: &str,
    options: &Options,
    batching: Batching,
    stopping: watch::Receiver<bool>,
    tasks: &mut Tasks,
) -> Result<Roles> {
    let metrics = Arc::new(Metrics::new()?);
    let max_calls = options.drivers.as_ref().map_or(0, |drivers| drivers.max_calls);
    let limiter = Arc::new(RateLimiter::new(options.rate_limit.as_ref()));
    let engine = Engine::new(settings(options), options.controller.is_some(), max_calls, limiter.clone(), &metrics)?;
    let (engine, running) = engine.start(batching);
    tasks.spawn(running);

    // Charts probe from the first second, so this comes before any wait.
    let (filled, is_filled) = watch::channel(false);
    if let Some(address) = &options.http {
        let routes = http::Routes {
            metrics_path: address.metrics_path.clone(),
            metrics: metrics.clone(),
            engine: engine.clone(),
            is_filled,
        };
        tasks.spawn(http::serve(connection::endpoint::listen(address.host.as_deref(), address.port).await?, routes));
    }

    let config = connection::config(program, options.kubeconfig.as_deref()).await?;
    let client_options =
        connection::Options { rate_limiter: Some(limiter), observer: metrics.clone(), ..Default::default() };
    Watches::new(options, connection::client(&config, client_options.clone()), engine.clone()).fill(tasks).await?;
    filled.send_replace(true);
    tracing::info!("the cache is filled");

    let candidate = options.election.clone().map(|rules| Candidate {
        config: config.clone(),
        identity: names::identity(&gethostname::gethostname().to_string_lossy(), fastrand::u64(..)),
        rules,
        observer: metrics.clone(),
    });
    Ok(Roles { config, client_options, engine, candidate, metrics, stopping, served: Arc::default() })
}

fn settings(options: &Options) -> Settings {
    let mut settings =
        Settings { retry_start: options.retry_start, retry_max: options.retry_max, ..Settings::default() };
    if let Some(controller) = &options.controller {
        settings.distributed = controller.distributed;
        settings.record_volume_mode = controller.record_volume_mode;
    }
    if let Some(drivers) = &options.drivers {
        settings.ready_poll_max = drivers.ready_poll_max;
        settings.extra_create_metadata = drivers.extra_create_metadata;
        settings.snapshot_name = drivers.snapshot_name.clone();
        settings.group_name = drivers.group_name.clone();
    }
    settings
}
