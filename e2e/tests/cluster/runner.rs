//! Runs the scenarios side by side, each in a namespace that is removed however the scenario ends.

use std::process::ExitCode;
use std::sync::{Arc, LazyLock};

pub use anyhow::{Context, Result, anyhow, ensure};
pub use e2e::api::{Fields, Kind, kind};
pub use e2e::case::Outcome;
use e2e::case::{Case, Need, name_of};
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

pub type Scenario = Case<Test, Classes, Result<Outcome>>;

#[derive(Clone)]
pub enum Classes {
    First,
    Each,
}

/// Runs once. [`Test::class`] is the first snapshot class.
pub fn once<F: Future<Output = Result<Outcome>> + 'static>(
    body: impl Fn(Test) -> F + Send + Sync + 'static,
) -> Scenario {
    Case::new(name_of(&body), Classes::First, body)
}

/// Runs once for each snapshot class.
pub fn per_class<F: Future<Output = Result<Outcome>> + 'static>(
    body: impl Fn(Test) -> F + Send + Sync + 'static,
) -> Scenario {
    Case::new(name_of(&body), Classes::Each, body)
}

fn trials(scenario: Scenario, cluster: &Arc<Cluster>) -> Vec<Trial> {
    let trial = |scenario: Scenario, class: &Value| {
        let (cluster, class) = (cluster.clone(), class.name().to_owned());
        scenario.trial(&RUNTIME, async |scenario| perform(scenario, cluster, class).await)
    };
    let named = |class: &Value| {
        let mut scenario = scenario.clone();
        scenario.name = format!("{}::{}", scenario.name, class.name());
        trial(scenario, class)
    };
    match scenario.setup {
        Classes::First => vec![trial(scenario, &cluster.snapshot_classes[0])],
        Classes::Each => cluster.snapshot_classes.iter().map(named).collect(),
    }
}

async fn perform(scenario: Scenario, cluster: Arc<Cluster>, class: String) -> Result<Outcome> {
    if INTERRUPTED.initialized() {
        return Ok(Outcome::Skipped("the run was interrupted"));
    }
    let test = Test::new(cluster, class).await?;
    let outcome = tokio::select! {
        outcome = scenario.play(test.clone()) => outcome,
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
    let scenarios = modules.into_iter().flatten();
    if let Some(reason) = Need::Cluster.unmet() {
        let skipped = scenarios.map(|scenario| {
            let reason = reason.clone();
            Trial::ignorable_test(scenario.name, || Ok(Completion::ignored_with(reason)))
        });
        return libtest_mimic::run(&arguments, skipped.collect()).exit_code();
    }
    let cluster = match RUNTIME.block_on(Cluster::connect()).and_then(|cluster| catch_signals().map(|()| cluster)) {
        Ok(cluster) => Arc::new(cluster),
        Err(error) => {
            eprintln!("error: {error:#}");
            return ExitCode::FAILURE;
        }
    };
    arguments.test_threads.get_or_insert(AT_ONCE);
    let trials = scenarios.flat_map(|scenario| trials(scenario, &cluster));
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
