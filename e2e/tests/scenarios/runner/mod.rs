//! Lists each scenario once per mode, gives it what it needs, and reports what went wrong.

mod scenario;
mod stage;

use std::cell::Cell;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

pub use anyhow::Result;
use anyhow::{anyhow, ensure};
pub use e2e::deployment::Builder;
pub use e2e::prelude::*;
use e2e::{paths, process, sandbox};
use futures::FutureExt;
pub use futures::future::join_all;
use libtest_mimic::Arguments;
use scenario::Isolation;
pub use scenario::{Declare, Scenario, Test, exclusive, shared};
use stage::Stage;
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

// How many scenarios run at once. The shared ones mostly compute and the exclusive ones mostly wait, so each sort has
// its own queue, and the two run side by side.
static SHARED_PLACES: Semaphore = Semaphore::const_new(6);
static EXCLUSIVE_PLACES: Semaphore = Semaphore::const_new(6);

/// What went wrong outside any one scenario.
static COMPLAINTS: Mutex<String> = Mutex::new(String::new());

thread_local! {
    /// The last panic of the scenario that this thread runs; `None` on other threads.
    static PANIC: Cell<Option<String>> = const { Cell::new(None) };
}

pub fn run(modules: Vec<Vec<Scenario>>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    let _logs = paths::own_logs().expect("the test program can be locked");
    let runtime = Runtime::new().expect("a runtime");
    let scenarios: Vec<_> = modules.into_iter().flatten().collect();
    keep_panics_for_reports();

    let mut modes = vec![Mode::Direct, Mode::Pair, Mode::OurController, Mode::OurSidecar];
    // This mode tests the scenarios, not the product, so it has to be asked for.
    if arguments.filter.as_ref().is_some_and(|filter| filter.starts_with("upstream::")) {
        modes.push(Mode::Upstream);
    }
    let modes: Vec<_> = modes.into_iter().map(|mode| (mode, Arc::new(Commons::default()))).collect();
    let mut trials = Vec::new();
    // The modes run side by side, so that the scenarios with long waits come first in all of them.
    for scenario in &scenarios {
        for (mode, commons) in &modes {
            let Some(scenario) = scenario::listed(scenario, *mode) else { continue };
            let shares = matches!(scenario.setup.isolation, Isolation::Shared) && scenario.reason_to_skip().is_none();
            let (mode, its_commons) = (*mode, commons.clone());
            let trial = scenario
                .trial(&runtime, async move |scenario| Run { mode, scenario, commons: its_commons }.perform().await);
            if shares && !arguments.is_filtered_out(&trial) {
                commons.users.fetch_add(1, SeqCst);
            }
            trials.push(trial);
        }
    }

    arguments.test_threads.get_or_insert(trials.len());
    let conclusion = libtest_mimic::run(&arguments, trials);
    stage::stop_spares();
    let complaints = COMPLAINTS.lock().unwrap();
    eprint!("{complaints}");
    if complaints.is_empty() { conclusion.exit_code() } else { ExitCode::FAILURE }
}

fn keep_panics_for_reports() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match PANIC.take() {
        Some(_) => PANIC.set(Some(panic.to_string())),
        None => print(panic),
    }));
}

/// What the shared scenarios of one mode share. The first starts it, and the last stops it.
#[derive(Default)]
struct Commons {
    users: AtomicUsize,
    running: tokio::sync::Mutex<Option<Result<Running, String>>>,
}

#[derive(Clone)]
struct Running {
    system: Arc<Deployment>,
    stage: Arc<Stage>,
    logs: PathBuf,
}

impl Commons {
    async fn enter(&self, mode: Mode) -> Result<Running> {
        let mut running = self.running.lock().await;
        let outcome = match running.take() {
            Some(outcome) => outcome,
            None => Self::start(mode).await.map_err(|error| format!("{error:#}")),
        };
        running.insert(outcome).clone().map_err(|error| anyhow!(error))
    }

    async fn start(mode: Mode) -> Result<Running> {
        let (stage, logs) = (Stage::standard().await?, paths::fresh_logs(mode.name())?);
        let system = stage::deployment(&stage.cluster, mode, &[&stage.driver, &stage.longhorn]);
        // A lease long enough to be kept on a machine that stalls.
        let system = system.logs(&logs).groups(mode.has_groups()).lease_seconds(120).start().await?;
        Ok(Running { system: Arc::new(system), stage: Arc::new(stage), logs })
    }

    async fn leave(&self, mode: Mode) {
        if self.users.fetch_sub(1, SeqCst) == 1
            && let Some(Ok(Running { system, stage, logs })) = self.running.lock().await.take()
        {
            let dead = system.servers().filter(|server| !server.is_running());
            let mut complaints: String = dead.map(|server| format!("it exited\n{}", server.log_tail())).collect();
            complaints += &(stage.denials() + &panics_in(&logs));
            if !complaints.is_empty() {
                *COMPLAINTS.lock().unwrap() += &format!("error: in the shared {} mode:\n{complaints}", mode.name());
            }
        }
    }
}

/// One scenario in one mode.
struct Run {
    mode: Mode,
    scenario: Scenario,
    commons: Arc<Commons>,
}

impl Run {
    async fn perform(self) -> Result<()> {
        if let Isolation::Shared = self.scenario.setup.isolation {
            let _place = SHARED_PLACES.acquire().await?;
            let outcome = async {
                let Running { system, stage, logs } = self.commons.enter(self.mode).await?;
                self.play(&stage, Some(system), &logs).await
            };
            let outcome = outcome.await;
            self.commons.leave(self.mode).await;
            return outcome;
        }

        let _place = EXCLUSIVE_PLACES.acquire().await?;
        let mut stage = match &self.scenario.setup.isolation {
            Isolation::Fresh(options) => Stage::fresh(options.clone()).await?,
            _ => Stage::standard().await?,
        };
        let logs = paths::fresh_logs(&self.scenario.name)?;
        if self.scenario.has(Need::RealProvisioner) {
            stage.provisioner = Provisioner::real(&stage.cluster, &stage.driver, &logs)?;
        }
        self.play(&stage, None, &logs).await?;
        let denials = if self.scenario.setup.expects_denials { String::new() } else { stage.denials() };
        let complaints = denials + &panics_in(&logs);
        ensure!(complaints.is_empty(), "{complaints}");
        if let Isolation::Exclusive = self.scenario.setup.isolation {
            stage.recycle().await;
        }
        Ok(())
    }

    async fn play(&self, stage: &Stage, system: Option<Arc<Deployment>>, logs: &Path) -> Result<()> {
        let function = self.scenario.name.rsplit("::").next().unwrap_or_default().replace('_', "-");
        let namespace = format!("{function:.20}{:06x}", fastrand::u32(..1 << 24));
        let filter = if system.is_some() { namespace.as_str() } else { "" };
        let api = &stage.cluster.api;
        let scenario = async {
            let sandbox = match &self.scenario.setup.isolation {
                Isolation::Fresh(options) if options.crds == Crds::None => {
                    api.create(sandbox::manifest(kind::NAMESPACE, "", &namespace)).await;
                    Sandbox::over(api, &namespace, &stage.driver)
                }
                _ => Sandbox::new(api, &namespace, &stage.driver).await,
            };
            let (cluster, longhorn) = (stage.cluster.clone(), stage.longhorn.clone());
            let audit_mark = cluster.audit.mark();
            let test = Test { mode: self.mode, cluster, longhorn, sandbox, system, logs: logs.into(), audit_mark };
            self.scenario.play(test).await
        };
        PANIC.set(Some(String::new()));
        let outcome = AssertUnwindSafe(scenario).catch_unwind().await;
        let panic = PANIC.take().unwrap_or_default();
        outcome.unwrap_or_else(|_| Err(anyhow!(panic))).map_err(|error| {
            let tails: String = log_files(logs).map(|log| process::log_tail(&log, filter)).collect();
            anyhow!("{error:#}\nin namespace {namespace}, on {}\n{tails}", stage.cluster.logs.display())
        })
    }
}

fn log_files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// A task can panic and leave its process running.
fn panics_in(logs: &Path) -> String {
    let panicked = |log: &PathBuf| std::fs::read_to_string(log).is_ok_and(|text| text.contains(" panicked at "));
    log_files(logs).filter(panicked).map(|log| process::log_tail(&log, " panicked at ")).collect()
}
