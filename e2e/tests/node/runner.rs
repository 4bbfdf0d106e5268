//! Starts one node for all scenarios.

use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::process::{Command, ExitCode};
use std::sync::{Arc, LazyLock};

pub use anyhow::Result;
use anyhow::{anyhow, ensure};
pub use e2e::command::Run;
use e2e::node::{Node, isolation};
pub use e2e::prelude::*;
use futures::{FutureExt, future::LocalBoxFuture};
use libtest_mimic::{Arguments, Completion, Trial};
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;

const AT_ONCE: usize = 4;

pub struct Scenario {
    name: &'static str,
    is_long: bool,
    body: Box<dyn FnOnce(Test) -> LocalBoxFuture<'static, Result<()>> + Send>,
}

/// The node, and a namespace of the scenario's own.
#[derive(Clone)]
pub struct Test {
    pub node: Arc<Node>,
    pub sandbox: Sandbox,
}

/// Runs beside other scenarios, with `deploy/` applied and our sidecar in the driver's pod.
pub fn shared<F, Done>(body: F) -> Scenario
where
    F: FnOnce(Test) -> Done + Send + 'static,
    Done: Future<Output = Result<()>> + 'static,
{
    let name = std::any::type_name::<F>().trim_start_matches("node::");
    Scenario { name, is_long: false, body: Box::new(|test| body(test).boxed_local()) }
}

impl Scenario {
    /// Leaves it out of the short form, which `.ci/run` runs.
    pub fn long(self) -> Self {
        Self { is_long: true, ..self }
    }

    fn trial(self, obstacle: Option<String>) -> Trial {
        static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime"));
        let is_short_form = std::env::var("E2E_NODE").is_ok_and(|form| form == "short");
        let skip = obstacle.or((self.is_long && is_short_form).then(|| "not in the short form".into()));
        Trial::ignorable_test(self.name, move || match skip {
            Some(reason) => Ok(Completion::ignored_with(reason)),
            None => Ok(RUNTIME.block_on(self.run()).map(|()| Completion::Completed).map_err(|e| format!("{e:#}"))?),
        })
    }

    async fn run(self) -> Result<()> {
        static NODE: OnceCell<Result<Arc<Node>>> = OnceCell::const_new();
        static INSTALL: OnceCell<()> = OnceCell::const_new();
        let node = NODE.get_or_init(async || Node::start().await.map(Arc::new)).await;
        let node = node.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        let mark = node.cluster.audit.mark();

        let play = async {
            INSTALL.get_or_try_init(|| install(node)).await?;
            let namespace = format!("{:.40}-{:x}", self.name.replace("::", "-").replace('_', "-"), fastrand::u16(..));
            let sandbox = Sandbox::new(&node.cluster.api, &namespace, &node.driver).await;
            // No pod is admitted before it exists.
            sandbox.object(kind::SERVICE_ACCOUNT, "default").until("to exist", |_| true).await;
            (self.body)(Test { node: node.clone(), sandbox }).await?;

            let denied = Vec::from_iter(node.cluster.audit.denied_since(mark).iter().map(ToString::to_string));
            ensure!(denied.is_empty(), "a role lacks rights: {denied:#?}");
            Ok(())
        };
        let outcome = AssertUnwindSafe(play).catch_unwind().await.unwrap_or_else(|_| Err(anyhow!("it panicked")));
        outcome.map_err(|error| anyhow!("{error:#}\n{}", node.describe()))
    }
}

async fn install(node: &Node) -> Result<()> {
    node.apply("deploy")?;
    node.apply_sidecar().await?;
    node.rolled_out("kube-system", "snapshot-controller").await;
    Ok(())
}

impl Test {
    /// The real kubectl, with our plugins, in this namespace.
    pub fn kubectl(&self, args: &[&str]) -> Command {
        // A plugin's name must come before any flag, and a command after `--` must come last.
        let (own, command) = args.split_at(args.iter().position(|arg| *arg == "--").unwrap_or(args.len()));
        self.node.kubectl(&[own, &["--namespace", &self.namespace], command].concat())
    }
}

impl Deref for Test {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

pub fn run(modules: impl IntoIterator<Item = Vec<Scenario>>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    let obstacle = match std::env::var_os("E2E_NODE") {
        None => Some("`make test-node` runs it".into()),
        Some(_) if isolation::is_inside() || arguments.list => None,
        Some(_) => match isolation::obstacle() {
            None => return isolation::rerun_inside().expect("the node's namespaces can be made"),
            obstacle => obstacle,
        },
    };
    arguments.test_threads.get_or_insert(AT_ONCE);
    let scenarios = modules.into_iter().flatten();
    libtest_mimic::run(&arguments, scenarios.map(|scenario| scenario.trial(obstacle.clone())).collect()).exit_code()
}
