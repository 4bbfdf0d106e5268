//! What a scenario needs, and what it is given.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use e2e::cluster::{Options, Request};
use e2e::deployment::Builder;
use e2e::paths;
use e2e::prelude::*;
use futures::future::LocalBoxFuture;

type Body = Box<dyn Fn(Test) -> LocalBoxFuture<'static, Result<()>> + Send + Sync>;

pub struct Scenario {
    pub(super) name: String,
    pub(super) body: Body,
    pub(super) isolation: Isolation,
    pub(super) expects_denials: bool,
    modes: Option<&'static [Mode]>,
    needs: Vec<Need>,
}

pub(super) enum Isolation {
    Shared,
    Exclusive,
    Fresh(Options),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    OurController,
    /// The half that calls the driver, which in direct mode is the controller.
    OurSidecar,
    /// Both halves speak the present group API.
    Groups,
    /// Upstream's binaries.
    Peer,
    /// Upstream's binaries, from before the present group API.
    OldPeer,
    /// Upstream's manifests.
    Upstream,
    Faketime,
    /// external-provisioner, which then serves the first driver in place of its imitation.
    RealProvisioner,
}

/// A scenario that runs beside others, against its mode's running [`Test::system`].
pub fn shared<F: Future<Output = Result<()>> + 'static>(body: impl Fn(Test) -> F + Send + Sync + 'static) -> Scenario {
    let name = std::any::type_name_of_val(&body).trim_start_matches("scenarios::").to_owned();
    let body: Body = Box::new(move |test| Box::pin(body(test)));
    Scenario { name, body, isolation: Isolation::Shared, expects_denials: false, modes: None, needs: Vec::new() }
}

/// A scenario that has a control plane and drivers to itself, and starts its own processes with [`Test::deploy`].
/// The control plane is wiped and used again, so leave its CRDs and roles alone, or ask for a `fresh` one.
pub fn exclusive<F: Future<Output = Result<()>> + 'static>(
    body: impl Fn(Test) -> F + Send + Sync + 'static,
) -> Scenario {
    Scenario { isolation: Isolation::Exclusive, ..shared(body) }
}

impl Scenario {
    /// A new control plane with these CRDs, with or without those of groups, which nobody uses afterwards.
    /// With `Crds::None`, [`Sandbox::class`] is not made.
    pub fn fresh(mut self, crds: Crds, groups: bool) -> Self {
        self.needs.extend(matches!(crds, Crds::Upstream(_)).then_some(Need::Upstream));
        Self { isolation: Isolation::Fresh(Options { crds, groups, ..Options::default() }), ..self }
    }

    /// A new control plane whose API server has these flags.
    pub fn api_server_flags(self, flags: &[&str]) -> Self {
        let api_server_flags = flags.iter().map(ToString::to_string).collect();
        Self { isolation: Isolation::Fresh(Options { api_server_flags, ..Options::default() }), ..self }
    }

    /// Where the need is not met, the scenario is reported as skipped.
    pub fn needs(mut self, need: Need) -> Self {
        self.needs.push(need);
        self
    }

    /// The same scenario, under another name, with the real provisioner.
    pub fn with_real_provisioner(self) -> Self {
        Self { name: format!("{}_with_the_real_one", self.name), ..self }.needs(Need::RealProvisioner)
    }

    pub(super) fn has_real_provisioner(&self) -> bool {
        self.needs.contains(&Need::RealProvisioner)
    }

    /// Both halves must be ours.
    pub fn ours(self) -> Self {
        self.needs(Need::OurController).needs(Need::OurSidecar)
    }

    /// In other modes the scenario has no meaning or would repeat itself, and is not listed.
    pub fn only(self, modes: &'static [Mode]) -> Self {
        Self { modes: Some(modes), ..self }
    }

    /// RBAC may refuse its processes a request, which otherwise fails an exclusive scenario.
    pub fn expects_denials(self) -> Self {
        Self { expects_denials: true, ..self }
    }

    pub(super) fn is_listed(&self, mode: Mode) -> bool {
        self.modes.is_none_or(|modes| modes.contains(&mode))
    }

    pub(super) fn reason_to_skip(&self, mode: Mode) -> Option<&'static str> {
        // The pair runs the same plans as direct mode, and a control plane for each scenario is what costs the time.
        let repeats_direct = mode == Mode::Pair && self.is_listed(Mode::Direct);
        let is_long = repeats_direct && !matches!(self.isolation, Isolation::Shared);
        if let Some(reason) = e2e::form::reason_to_skip_long().filter(|_| is_long) {
            return Some(reason);
        }
        let peer = mode.needs_peer().then_some(Need::Peer);
        peer.iter().chain(&self.needs).find_map(|need| match need {
            Need::Peer if paths::peer().is_none() => Some("PEER names no folder with upstream's binaries"),
            Need::Upstream if paths::upstream().is_none() => Some("UPSTREAM names no folder with upstream's manifests"),
            Need::OurController if !mode.has_our_controller() => Some("the controller must be ours"),
            Need::OurSidecar if !mode.has_our_sidecar() => Some("the sidecar must be ours"),
            Need::Groups if !mode.has_groups() => Some("the peer's group API is too old"),
            Need::OldPeer if paths::peer().is_none() || Mode::Upstream.has_groups() => {
                Some("PEER names no folder with upstream's v8.2.0 binaries")
            }
            Need::RealProvisioner if paths::real_provisioner().is_none() => Some("PEER has no csi-provisioner"),
            Need::Faketime if e2e::tools::libfaketime().is_none() => Some("libfaketime is not installed"),
            _ => None,
        })
    }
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
