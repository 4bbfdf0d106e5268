//! Starts one node for all scenarios. Those that install for themselves go first, in turn; the rest share an install.

use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::process::{Command, ExitCode};
use std::sync::{Arc, LazyLock};

pub use anyhow::Result;
use anyhow::{anyhow, ensure};
pub use e2e::command::Run;
use e2e::node::{Node, isolation};
pub use e2e::prelude::*;
use futures::{FutureExt, TryFutureExt, future::LocalBoxFuture};
use libtest_mimic::{Arguments, Completion, Trial};
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;

const AT_ONCE: usize = 4;

pub struct Scenario {
    name: &'static str,
    is_shared: bool,
    skip: Option<&'static str>,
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
    Scenario { name, is_shared: true, skip: None, body: Box::new(|test| body(test).boxed_local()) }
}

/// Runs alone, on a node with no Deployment. It has no snapshot class until it calls [`Test::using`].
pub fn exclusive<F, Done>(body: F) -> Scenario
where
    F: FnOnce(Test) -> Done + Send + 'static,
    Done: Future<Output = Result<()>> + 'static,
{
    Scenario { is_shared: false, ..shared(body) }
}

impl Scenario {
    /// Leaves it out of the short form, which `.ci/run` runs.
    pub fn long(self) -> Self {
        Self { skip: self.skip.or(e2e::form::reason_to_skip_long()), ..self }
    }

    pub fn needs_peer(self) -> Self {
        Self { skip: self.skip.or(e2e::paths::peer().is_none().then_some("PEER is not set")), ..self }
    }

    fn trial(self, obstacle: Option<String>) -> Trial {
        static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime"));
        let skip = obstacle.or(self.skip.map(String::from));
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

        let play = async {
            if self.is_shared {
                INSTALL.get_or_try_init(|| reset(node).and_then(|()| node.install())).await?;
            } else {
                reset(node).await?;
            }
            let mark = node.cluster.audit.mark();
            let namespace = format!("{:.40}-{:x}", self.name.replace("::", "-").replace('_', "-"), fastrand::u16(..));
            let api = &node.cluster.api;
            let sandbox = if self.is_shared {
                Sandbox::new(api, &namespace, &node.driver).await
            } else {
                api.create(e2e::sandbox::manifest(kind::NAMESPACE, "", &namespace)).await;
                Sandbox::over(api, &namespace, &node.driver)
            };
            // No pod is admitted before it exists.
            sandbox.object(kind::SERVICE_ACCOUNT, "default").until("to exist", |_| true).await;
            (self.body)(Test { node: node.clone(), sandbox }).await?;

            let mut denied = node.cluster.audit.denied_since(mark);
            // A drill does without what lies beyond its namespace.
            denied.retain(|it| it.account != "snapshot-drill" || it.uri.contains("/namespaces/"));
            let denied = Vec::from_iter(denied.iter().map(ToString::to_string));
            ensure!(denied.is_empty(), "a role lacks rights: {denied:#?}");
            Ok(())
        };
        let outcome = AssertUnwindSafe(play).catch_unwind().await.unwrap_or_else(|_| Err(anyhow!("it panicked")));
        outcome.map_err(|error| anyhow!("{error:#}\n{}", node.describe()))
    }
}

/// Undoes what an exclusive scenario may have left, apart from CRDs and roles.
async fn reset(node: &Node) -> Result<()> {
    node.kubectl(&["delete", "deployments,statefulsets,replicasets,pods", "--all", "-A", "--timeout=3m"]).succeeds()?;
    node.kubectl(&["label", "namespace/kube-system", "pod-security.kubernetes.io/enforce-"]).succeeds()?;
    node.kubectl(&["uncordon", e2e::node::NAME]).succeeds()?;
    let pods =
        async || Vec::from_iter(node.cluster.api.list(kind::POD, "").await.iter().map(|pod| pod.name().to_owned()));
    eventually("every pod to go", async || Some(pods().await).filter(|pods| !pods.is_empty()).map_or(Ok(()), Err))
        .await;
    Ok(())
}

impl Test {
    /// The same namespace, with the volumes of `driver` and a class for it.
    pub async fn using(&self, driver: &Driver) -> Self {
        Self { node: self.node.clone(), sandbox: self.sandbox.using(driver).await }
    }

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
    let (shared, exclusive) = modules.into_iter().flatten().partition::<Vec<_>, _>(|scenario| scenario.is_shared);
    let at_once = arguments.test_threads.unwrap_or(AT_ONCE);
    let phases = [(exclusive, 1), (shared, at_once)].map(|(scenarios, threads)| {
        arguments.test_threads = Some(threads);
        libtest_mimic::run(&arguments, scenarios.into_iter().map(|scenario| scenario.trial(obstacle.clone())).collect())
    });
    if phases.iter().any(|phase| phase.has_failed()) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
