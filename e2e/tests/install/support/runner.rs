//! Runs the cases, each of which starts what it needs.

use std::process::ExitCode;

use anyhow::Result;
use e2e::case::name_of;
use libtest_mimic::Arguments;
use tokio::runtime::Runtime;

/// Most cases start a control plane of their own.
const AT_ONCE: usize = 3;

pub type Case = e2e::case::Case<()>;

pub fn case<F: Future<Output = Result<()>> + 'static>(body: impl Fn() -> F + Send + Sync + 'static) -> Case {
    Case::new(name_of(&body), (), move |()| body())
}

pub fn run(modules: impl IntoIterator<Item = Vec<Case>>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(AT_ONCE);
    let runtime = Runtime::new().expect("a runtime");
    let trials = modules.into_iter().flatten().map(|case| case.trial(&runtime, async |case| case.play(()).await));
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
