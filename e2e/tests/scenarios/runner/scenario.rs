//! What a scenario needs, and what it is given.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use e2e::case::{Case, name_of};
use e2e::cluster::{Options, Request};
use e2e::deployment::Builder;
use e2e::prelude::*;

pub type Scenario = Case<Test, Setup>;

#[derive(Clone, Default)]
pub struct Setup {
    pub(super) isolation: Isolation,
    pub(super) expects_denials: bool,
    modes: Option<&'static [Mode]>,
}

#[derive(Clone, Default)]
pub(super) enum Isolation {
    #[default]
    Shared,
    Exclusive,
    Fresh(Options),
}

/// A scenario that runs beside others, against its mode's running [`Test::system`].
pub fn shared<F: Future<Output = Result<()>> + 'static>(body: impl Fn(Test) -> F + Send + Sync + 'static) -> Scenario {
    Case::new(name_of(&body), Setup::default(), body)
}

/// A scenario that has a control plane and drivers to itself, and starts its own processes with [`Test::deploy`].
/// The control plane is wiped and used again, so leave its CRDs and roles alone, or ask for a `fresh` one.
pub fn exclusive<F: Future<Output = Result<()>> + 'static>(
    body: impl Fn(Test) -> F + Send + Sync + 'static,
) -> Scenario {
    Case::new(name_of(&body), Setup { isolation: Isolation::Exclusive, ..Setup::default() }, body)
}

/// What a scenario may declare, beyond what any case may.
pub trait Declare {
    /// A new control plane with these CRDs, with or without those of groups, which nobody uses afterwards.
    /// With `Crds::None`, [`Sandbox::class`] is not made.
    fn fresh(self, crds: Crds, groups: bool) -> Self;
    /// A new control plane whose API server has these flags.
    fn api_server_flags(self, flags: &[&str]) -> Self;
    /// The same scenario, under another name, with the real provisioner.
    fn with_real_provisioner(self) -> Self;
    /// Both halves must be ours.
    fn ours(self) -> Self;
    /// In other modes the scenario has no meaning or would repeat itself, and is not listed.
    fn only(self, modes: &'static [Mode]) -> Self;
    /// RBAC may refuse its processes a request, which otherwise fails an exclusive scenario.
    fn expects_denials(self) -> Self;
}

impl Declare for Scenario {
    fn fresh(mut self, crds: Crds, groups: bool) -> Self {
        let is_upstreams = matches!(crds, Crds::Upstream(_));
        self.setup.isolation = Isolation::Fresh(Options { crds, groups, ..Options::default() });
        if is_upstreams { self.needs(Need::Upstream) } else { self }
    }

    fn api_server_flags(mut self, flags: &[&str]) -> Self {
        let api_server_flags = flags.iter().map(ToString::to_string).collect();
        self.setup.isolation = Isolation::Fresh(Options { api_server_flags, ..Options::default() });
        self
    }

    fn with_real_provisioner(mut self) -> Self {
        self.name += "_with_the_real_one";
        self.needs(Need::RealProvisioner)
    }

    fn ours(self) -> Self {
        self.needs(Need::OurController).needs(Need::OurSidecar)
    }

    fn only(mut self, modes: &'static [Mode]) -> Self {
        self.setup.modes = Some(modes);
        self
    }

    fn expects_denials(mut self) -> Self {
        self.setup.expects_denials = true;
        self
    }
}

/// The scenario as it is listed for `mode`, if it is.
pub(super) fn listed(scenario: &Scenario, mode: Mode) -> Option<Scenario> {
    let is_meant_for = |mode| scenario.setup.modes.is_none_or(|modes| modes.contains(&mode));
    let listed = scenario.in_mode(mode).filter(|_| is_meant_for(mode))?;
    // The pair runs the same plans as direct mode, and a control plane for each scenario is what costs the time.
    let repeats_direct = mode == Mode::Pair && is_meant_for(Mode::Direct);
    Some(if repeats_direct && !matches!(scenario.setup.isolation, Isolation::Shared) { listed.long() } else { listed })
}

/// A scenario's world. It dereferences to its [`Sandbox`], whose driver has `Profile::Full`.
pub struct Test {
    pub mode: Mode,
    pub cluster: Arc<Cluster>,
    /// A second driver, served in shared scenarios too. See [`Sandbox::using`].
    pub longhorn: Driver,
    pub(super) sandbox: Sandbox,
    pub(super) system: Option<Arc<Deployment>>,
    /// Where its processes log, so that a failure shows them and a panic is noticed.
    pub logs: PathBuf,
    pub(super) audit_mark: u64,
}

impl Test {
    /// The processes that a shared scenario runs against. Look, but do not stop them.
    pub fn system(&self) -> &Deployment {
        self.system.as_ref().expect("only shared scenarios are given processes")
    }

    /// Processes for an exclusive scenario: this mode's, for the first driver, with a short first back-off.
    pub fn deploy(&self) -> Builder<'_> {
        assert!(self.system.is_none(), "only exclusive scenarios start processes");
        super::stage::deployment(&self.cluster, self.mode, &[&self.driver]).logs(&self.logs)
    }

    /// Starts two replicas of each process, the second once the first leads. Direct mode's two, if started together,
    /// could win one lease each.
    pub async fn start_with_standby(&self, deployment: Builder<'_>) -> Result<Deployment> {
        let system = deployment.replicas(2).build().await?;
        system.controller().start()?;
        system.sidecars.iter().take(1).try_for_each(|sidecar| sidecar.start())?;
        for lease in [self.controller_lease(), self.driver_lease()] {
            lease.until("to be held", |lease| !lease.text("/spec/holderIdentity").is_empty()).await;
        }
        system.controllers[1].start()?;
        system.sidecars.iter().skip(1).try_for_each(|sidecar| sidecar.start())?;
        for server in system.servers() {
            server.ready().await?;
        }
        Ok(system)
    }

    /// Waits until the controller has seen every PVC made so far: they arrive in order, so it takes a snapshot of
    /// a newer one.
    pub async fn claims_are_known(&self) {
        let volume = self.volume("probe").await;
        let probe = self.snapshot("probe", &volume).await;
        self.settled(&probe).await;
        probe.remove().await;
        volume.remove().await;
    }

    /// Runs in a shell, as the administrator, the command that follows `lead` in an event, up to the sentence's end.
    pub fn paste(&self, event: &Value, lead: &str) -> Result<()> {
        let (_, rest) = event.text("/message").split_once(lead).with_context(|| format!("no {lead:?} in {event}"))?;
        let command = rest.split(". ").next().unwrap_or_default();
        let kubectl = self.cluster.kubectl()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", command]).env_clear().env("PATH", Path::new(kubectl.get_program()).with_file_name(""));
        let output = shell.envs(kubectl.get_envs().filter_map(|(name, value)| Some((name, value?)))).output()?;
        ensure!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    /// What service accounts have asked of the API server since the scenario began.
    pub fn requests(&self) -> Vec<Request> {
        self.cluster.audit.since(self.audit_mark)
    }
}

impl Deref for Test {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}
