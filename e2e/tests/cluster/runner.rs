//! Runs the scenarios side by side, each in a namespace that is removed however the scenario ends.

use std::process::ExitCode;
use std::sync::{Arc, LazyLock};

pub use anyhow::{Context, Result, anyhow, ensure};
pub use e2e::api::{Fields, Kind, kind};
use futures::{FutureExt, future::LocalBoxFuture};
use libtest_mimic::{Arguments, Completion, Trial};
pub use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::SetOnce;

use crate::cluster::Cluster;
pub use crate::cluster::eventually;
pub use crate::namespace::Test;

const AT_ONCE: usize = 4;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime"));
static INTERRUPTED: SetOnce<()> = SetOnce::const_new();

pub enum Outcome {
    Passed,
    Skipped(&'static str),
}

#[derive(Clone)]
pub struct Scenario {
    name: &'static str,
    is_per_class: bool,
    body: Arc<dyn Fn(Test) -> LocalBoxFuture<'static, Result<Outcome>> + Send + Sync>,
}

/// Runs once. [`Test::class`] is the first snapshot class.
pub fn once<F, Done>(body: F) -> Scenario
where
    F: Fn(Test) -> Done + Send + Sync + 'static,
    Done: Future<Output = Result<Outcome>> + 'static,
{
    let name = std::any::type_name::<F>().trim_start_matches("cluster::");
    Scenario { name, is_per_class: false, body: Arc::new(move |test| body(test).boxed_local()) }
}

/// Runs once for each snapshot class.
pub fn per_class<F, Done>(body: F) -> Scenario
where
    F: Fn(Test) -> Done + Send + Sync + 'static,
    Done: Future<Output = Result<Outcome>> + 'static,
{
    Scenario { is_per_class: true, ..once(body) }
}

impl Scenario {
    fn trials(self, cluster: &Arc<Cluster>) -> Vec<Trial> {
        let classes = if self.is_per_class { &cluster.snapshot_classes[..] } else { &cluster.snapshot_classes[..1] };
        let trial = |class: &Value| {
            let name = if self.is_per_class { format!("{}::{}", self.name, class.name()) } else { self.name.into() };
            let (scenario, cluster, class) = (self.clone(), cluster.clone(), class.name().to_owned());
            Trial::ignorable_test(name, move || match RUNTIME.block_on(scenario.run(cluster, class)) {
                Ok(Outcome::Passed) => Ok(Completion::Completed),
                Ok(Outcome::Skipped(reason)) => Ok(Completion::ignored_with(reason)),
                Err(error) => Err(format!("{error:#}").into()),
            })
        };
        classes.iter().map(trial).collect()
    }

    async fn run(self, cluster: Arc<Cluster>, class: String) -> Result<Outcome> {
        if INTERRUPTED.initialized() {
            return Ok(Outcome::Skipped("the run was interrupted"));
        }
        let test = Test::new(cluster, class).await?;
        let outcome = tokio::select! {
            outcome = (self.body)(test.clone()) => outcome,
            _ = INTERRUPTED.wait() => Err(anyhow!("the run was interrupted")),
        };
        let outcome = match outcome {
            Err(error) => {
                let warnings = test.cluster.warnings(&test.namespace, "", 10).await;
                Err(anyhow!("{error:#}\nThe namespace's latest warnings:\n{warnings}"))
            }
            outcome => outcome,
        };
        match (outcome, test.remove().await) {
            (Err(error), Err(left)) => Err(anyhow!("{error:#}\n{left:#}")),
            (outcome, removal) => removal.and(outcome),
        }
    }
}

/// The first signal ends the scenarios, which then clean up. The second ends the program.
fn catch_signals() -> Result<()> {
    let _inside = RUNTIME.enter();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    RUNTIME.spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if INTERRUPTED.set(()).is_err() {
                std::process::exit(130);
            }
            eprintln!("Removing the namespaces. Interrupt again to leave them.");
        }
    });
    Ok(())
}

pub fn run(modules: impl IntoIterator<Item = Vec<Scenario>>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    // KUBECONFIG alone is no order: many shells have it set.
    if std::env::var_os("E2E_CLUSTER").is_none() {
        let skip = || Ok(Completion::ignored_with("`make test-cluster` runs it"));
        return libtest_mimic::run(&arguments, vec![Trial::ignorable_test("on_your_cluster", skip)]).exit_code();
    }
    let cluster = match RUNTIME.block_on(Cluster::connect()).and_then(|cluster| catch_signals().map(|()| cluster)) {
        Ok(cluster) => Arc::new(cluster),
        Err(error) => {
            eprintln!("error: {error:#}");
            return ExitCode::FAILURE;
        }
    };
    arguments.test_threads.get_or_insert(AT_ONCE);
    let trials = modules.into_iter().flatten().flat_map(|scenario| scenario.trials(&cluster));
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
