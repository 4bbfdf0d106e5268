//! Lists the cases, and reports those that lack something as skipped.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use e2e::{paths, tools};
use futures::{FutureExt, future::LocalBoxFuture};
use libtest_mimic::{Arguments, Completion, Trial};
use tokio::runtime::Runtime;

/// Most cases start a control plane of their own.
const AT_ONCE: usize = 3;

pub struct Case {
    name: &'static str,
    needs: Vec<Need>,
    body: Box<dyn FnOnce() -> LocalBoxFuture<'static, Result<()>> + Send>,
}

#[derive(Clone, Copy)]
pub enum Need {
    Upstream,
    Peer,
    /// User namespaces, to run a [`Pod`](super::Pod) in.
    Pods,
    /// A program that conda-forge does not provide.
    Program(&'static str),
    StaticBinaries,
    /// More than the short form has.
    Time,
}

/// A case named after its function.
pub fn case<F, Done>(body: F) -> Case
where
    F: FnOnce() -> Done + Send + 'static,
    Done: Future<Output = Result<()>> + 'static,
{
    let name = std::any::type_name::<F>().trim_start_matches("install::");
    Case { name, needs: Vec::new(), body: Box::new(|| body().boxed_local()) }
}

impl Case {
    pub fn needs(mut self, need: Need) -> Self {
        self.needs.push(need);
        self
    }
}

impl Need {
    fn unmet(self) -> Option<String> {
        match self {
            Self::Upstream => paths::upstream().is_none().then(|| "UPSTREAM is not set".into()),
            Self::Peer => paths::peer().is_none().then(|| "PEER is not set".into()),
            Self::Pods => super::pod::obstacle(),
            Self::Program(name) => tools::installed(name).is_none().then(|| format!("{name} is not on PATH")),
            Self::StaticBinaries => std::env::var_os("BINARIES").is_none().then(|| "BINARIES is not set".into()),
            Self::Time => e2e::form::reason_to_skip_long().map(String::from),
        }
    }
}

pub fn run(modules: impl IntoIterator<Item = Vec<Case>>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(AT_ONCE);
    let runtime = Arc::new(Runtime::new().expect("a runtime"));
    let trials = modules.into_iter().flatten().map(|case| {
        let runtime = runtime.clone();
        Trial::ignorable_test(case.name, move || {
            if let Some(reason) = case.needs.into_iter().find_map(Need::unmet) {
                return Ok(Completion::ignored_with(reason));
            }
            runtime.block_on((case.body)()).map_err(|error| format!("{error:#}"))?;
            Ok(Completion::Completed)
        })
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
