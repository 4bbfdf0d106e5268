//! Starts one node for all scenarios. Those that install for themselves go first, in turn; the rest share an install.

use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::process::{Command, ExitCode};
use std::sync::Arc;

pub use anyhow::Result;
use anyhow::{anyhow, ensure};
use e2e::case::{Case, name_of};
pub use e2e::command::Run;
use e2e::node::{Node, isolation};
pub use e2e::prelude::*;
use futures::{FutureExt, TryFutureExt};
use libtest_mimic::Arguments;
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;

const AT_ONCE: usize = 4;

pub type Scenario = Case<Test, Isolation>;

#[derive(PartialEq)]
pub enum Isolation {
    Shared,
    Exclusive,
}

/// The node, and a namespace of the scenario's own.
#[derive(Clone)]
pub struct Test {
    pub node: Arc<Node>,
    pub sandbox: Sandbox,
}

/// Runs beside other scenarios, with `deploy/` applied and our sidecar in the driver's pod.
pub fn shared<F: Future<Output = Result<()>> + 'static>(body: impl Fn(Test) -> F + Send + Sync + 'static) -> Scenario {
    Case::new(name_of(&body), Isolation::Shared, body).needs(Need::Node)
}

/// Runs alone, on a node with no Deployment. It has no snapshot class until it calls [`Test::using`].
pub fn exclusive<F: Future<Output = Result<()>> + 'static>(
    body: impl Fn(Test) -> F + Send + Sync + 'static,
) -> Scenario {
    Case::new(name_of(&body), Isolation::Exclusive, body).needs(Need::Node)
}

async fn perform(scenario: Scenario) -> Result<()> {
    static NODE: OnceCell<Result<Arc<Node>>> = OnceCell::const_new();
    static INSTALL: OnceCell<()> = OnceCell::const_new();
    let node = NODE.get_or_init(async || Node::start().await.map(Arc::new)).await;
    let node = node.as_ref().map_err(|error| anyhow!("{error:#}"))?;

    let is_shared = scenario.setup == Isolation::Shared;
    let play = async {
        if is_shared {
            INSTALL.get_or_try_init(|| reset(node).and_then(|()| node.install())).await?;
        } else {
            reset(node).await?;
        }
        let mark = node.cluster.audit.mark();
        let namespace = format!("{:.40}-{:x}", scenario.name.replace("::", "-").replace('_', "-"), fastrand::u16(..));
        let api = &node.cluster.api;
        let sandbox = if is_shared {
            Sandbox::new(api, &namespace, &node.driver).await
        } else {
            api.create(e2e::sandbox::manifest(kind::NAMESPACE, "", &namespace)).await;
            Sandbox::over(api, &namespace, &node.driver)
        };
        // No pod is admitted before it exists.
        sandbox.object(kind::SERVICE_ACCOUNT, "default").until("to exist", |_| true).await;
        scenario.play(Test { node: node.clone(), sandbox }).await?;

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

    /// `kubectl volumesnapshot` with these words.
    pub fn plugin(&self, line: &str) -> Command {
        self.kubectl(&Vec::from_iter(["volumesnapshot"].into_iter().chain(line.split(' '))))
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
    if !isolation::is_inside() && !arguments.list && Need::Node.unmet().is_none() {
        return isolation::rerun_inside().expect("the node's namespaces can be made");
    }
    let runtime = Runtime::new().expect("a runtime");
    let (shared, exclusive): (Vec<_>, _) = modules.into_iter().flatten().partition(|it| it.setup == Isolation::Shared);
    let at_once = arguments.test_threads.unwrap_or(AT_ONCE);
    let phases = [(exclusive, 1), (shared, at_once)].map(|(scenarios, threads)| {
        arguments.test_threads = Some(threads);
        libtest_mimic::run(&arguments, scenarios.into_iter().map(|it| it.trial(&runtime, perform)).collect())
    });
    if phases.iter().any(|phase| phase.has_failed()) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
