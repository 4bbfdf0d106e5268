//! A test case, as every test program declares, skips and reports it.
//!
//! A program chooses what its cases are given (`Test`), what they may ask of that (`Setup`), and how to run them.

mod need;

use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use libtest_mimic::{Completion, Trial};
pub use need::Need;
use tokio::runtime::Runtime;

use crate::deployment::Mode;

pub struct Case<Test, Setup = (), Done = Result<()>> {
    pub name: String,
    pub setup: Setup,
    needs: Vec<Need>,
    body: Arc<dyn Fn(Test) -> LocalBoxFuture<'static, Done> + Send + Sync>,
}

/// How a case ended that did not fail.
pub enum Outcome {
    Passed,
    /// For a reason that showed only once it ran. Any other is a [`Need`].
    Skipped(&'static str),
}

impl From<()> for Outcome {
    fn from((): ()) -> Self {
        Self::Passed
    }
}

/// A function's path within its test program.
pub fn name_of<F>(function: &F) -> String {
    let path = std::any::type_name_of_val(function);
    path.split_once("::").map_or(path, |(_program, rest)| rest).to_owned()
}

impl<Test, Setup, Done> Case<Test, Setup, Done> {
    pub fn new<F>(name: String, setup: Setup, body: impl Fn(Test) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Done> + 'static,
    {
        Self { name, setup, needs: Vec::new(), body: Arc::new(move |test| body(test).boxed_local()) }
    }

    /// Where the need is not met, the case is reported as ignored, with the reason.
    pub fn needs(mut self, need: Need) -> Self {
        self.needs.push(need);
        self
    }

    /// Leaves it out of the short form.
    pub fn long(self) -> Self {
        self.needs(Need::Time)
    }

    pub fn has(&self, need: Need) -> bool {
        self.needs.contains(&need)
    }

    pub fn reason_to_skip(&self) -> Option<String> {
        self.needs.iter().find_map(|need| need.unmet())
    }

    /// Calls its function.
    pub fn play(&self, test: Test) -> LocalBoxFuture<'static, Done> {
        (self.body)(test)
    }

    /// The case as it is listed for `mode`, unless no setting could make it run there.
    pub fn in_mode(&self, mode: Mode) -> Option<Self>
    where
        Setup: Clone,
    {
        let mut needs = Vec::from_iter(mode.needs_peer().then_some(Need::Peer));
        for &need in &self.needs {
            match need {
                Need::OurController if !mode.has_our_controller() => return None,
                Need::OurSidecar if !mode.has_our_sidecar() => return None,
                Need::Groups if !mode.needs_peer() => {}
                _ => needs.push(need),
            }
        }
        Some(Self { name: format!("{}::{}", mode.name(), self.name), needs, ..self.clone() })
    }

    /// Lists the case. If its needs are met when its turn comes, `run` prepares for it and calls [`Case::play`].
    pub fn trial<O: Into<Outcome>>(
        self,
        runtime: &Runtime,
        run: impl AsyncFnOnce(Self) -> Result<O> + Send + 'static,
    ) -> Trial
    where
        Self: Send + 'static,
    {
        let runtime = runtime.handle().clone();
        Trial::ignorable_test(self.name.clone(), move || {
            if let Some(reason) = self.reason_to_skip() {
                return Ok(Completion::ignored_with(reason));
            }
            Ok(match runtime.block_on(run(self)).map_err(|error| format!("{error:#}"))?.into() {
                Outcome::Passed => Completion::Completed,
                Outcome::Skipped(reason) => Completion::ignored_with(reason),
            })
        })
    }
}

// Deriving it would ask the same of `Test` and `Done`.
impl<Test, Setup: Clone, Done> Clone for Case<Test, Setup, Done> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), setup: self.setup.clone(), needs: self.needs.clone(), body: self.body.clone() }
    }
}
