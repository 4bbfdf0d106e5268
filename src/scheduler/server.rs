//! What starts in which order, and how it stops.

use std::cell::{Cell, OnceCell, RefCell};
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use api::VolumeSnapshot;
use connection::{ApiError, Candidate, Lease, LeaseGuard, endpoint};
use http::{StatusCode, Uri};
use kube::api::ListParams;
use kube::{Api, Client};
use logging::Logging;
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{LocalSet, spawn_local};

use crate::cache::Cache;
use crate::clock::Clock;
use crate::decode::Decoded;
use crate::executor::Executor;
use crate::options::Options;
use crate::reconciler::Reconciler;
use crate::{metrics, watches};
use api::schedule::ScheduleKind;
use api::schedule::{LEASE, Schedule};

const PROGRAM: &str = "snapshot-scheduler";
const CRD_POLL: Duration = Duration::from_secs(2);

/// What the HTTP endpoint reads.
#[derive(Clone, Default)]
struct Shared {
    cache: Rc<RefCell<Cache>>,
    clock: Arc<Clock>,
    freezes: Rc<RefCell<metrics::Freezes>>,
    is_ready: Rc<Cell<bool>>,
}

pub fn main() -> ExitCode {
    let options = Options::from_arguments();
    let _flush = logging::init(&Logging { verbosity: options.v, json: options.logging_format == "json" });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = LocalSet::new().block_on(&runtime, run(&options));
        runtime.shutdown_background();
        outcome
    });
    outcome.inspect_err(|error| tracing::error!("{error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn run(options: &Options) -> Result<()> {
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting {PROGRAM}");
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shared = Shared::default();
    if let Some((host, port)) = &options.http_endpoint {
        spawn_local(serve(endpoint::listen(host.as_deref(), *port).await?, shared.clone()));
    }
    let config = connection::config(PROGRAM, options.kubeconfig.as_deref()).await?;
    let client = connection::client(&config, connection::Options::default());
    let (mut lease, reconciler) = (None, OnceCell::new());
    // Only the leader watches, so a standby costs next to nothing and never takes over with an old cache.
    let lead = async |guard| {
        let (executor, Shared { cache, clock, freezes, .. }) = (Executor::new(&config, guard), &shared);
        let reconciler = reconciler
            .get_or_init(|| Reconciler::new(cache.clone(), clock.clone(), executor, freezes.clone(), options.rate));
        tokio::join!(watches::run(&config, cache), clock.follow(&config), reconciler.run(), reconciler.finish_thaws());
    };
    let work = async {
        wait_for::<VolumeSnapshot>(&client, &()).await;
        wait_for::<Schedule>(&client, &ScheduleKind::Namespaced).await;
        shared.is_ready.set(true);
        let Some(rules) = options.election(&config.default_namespace) else {
            lead(LeaseGuard::default()).await;
            return Ok(());
        };
        let identity = format!("{}-{:012x}", gethostname::gethostname().to_string_lossy(), fastrand::u64(..1 << 48));
        let namespace = rules.namespace.clone();
        let candidate = Candidate { config: config.clone(), identity, rules, observer: Arc::new(()) };
        let lease = lease.insert(Lease::new(candidate, namespace, LEASE.into(), PROGRAM.into()));
        // A write of the last leader's that lands late does no harm: it makes the snapshot that we would, or deletes
        // one that it had checked.
        let (guard, _) = lease.acquire().await;
        tokio::select! {
            () = lead(guard) => Ok(()),
            lost = lease.keep() => Err(lost),
        }
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    // A thaw needs no lease.
    if let Some(reconciler) = reconciler.get() {
        reconciler.stop().await;
    }
    outcome?;
    if let Some(reconciler) = reconciler.get() {
        reconciler.sign_off().await;
    }
    if let Some(lease) = &mut lease {
        lease.release(Duration::ZERO).await;
    }
    tracing::info!("stopped");
    Ok(())
}

/// Until then the pod is not ready, which stops a rollout onto a cluster that lacks the CRDs or the role.
async fn wait_for<K: kube::Resource + Clone + std::fmt::Debug + DeserializeOwned>(
    client: &Client,
    of: &K::DynamicType,
) {
    let (api, mut logged) = (Api::<Decoded<K>>::all_with(client.clone(), of), None);
    while let Err(error) = api.list(&ListParams::default().limit(1)).await.map_err(ApiError::from) {
        if logged.replace(error.clone()).as_ref() != Some(&error) {
            let kind = K::plural(of);
            tracing::warn!("cannot list {kind}: {error}. Waiting; are the CRDs and the scheduler's role installed?");
        }
        tokio::time::sleep(CRD_POLL).await;
    }
}

async fn serve(listener: TcpListener, shared: Shared) {
    let answer = move |uri: Uri| {
        std::future::ready(match uri.path() {
            "/metrics" => (
                StatusCode::OK,
                metrics::render(&shared.cache.borrow(), shared.clock.read()) + &shared.freezes.borrow().render(),
            ),
            "/readyz" if !shared.is_ready.get() => (StatusCode::SERVICE_UNAVAILABLE, "waiting for the CRDs".into()),
            "/readyz" | "/healthz" => (StatusCode::OK, "ok".into()),
            _ => (StatusCode::NOT_FOUND, "not found".into()),
        })
    };
    loop {
        spawn_local(endpoint::accept(&listener, answer.clone()).await);
    }
}
