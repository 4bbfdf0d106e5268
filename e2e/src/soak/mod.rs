//! The soak: many snapshot lifecycles at once, under API faults, driver faults and kills, and then a check of the
//! driver's ledger against the API.

mod backlog;
mod clones;
mod lifecycle;
mod stages;
mod verdict;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clones::Clones;
use fastrand::Rng;
use futures::StreamExt;
use futures::future::{OptionFuture, join_all};
use lifecycle::{Fate, Record, World};
use serde_json::Value;
use tokio::time::sleep;
use tonic::Code;
pub use verdict::Verdict;

use crate::api::{Fields, kind};
use crate::cluster::Cluster;
use crate::deployment::{Builder, Deployment, Server};
use crate::driver::{ANY, Act, Driver, Rpc};
use crate::names::CONTROLLER_LEASE;
use crate::proxy::{self, Protocols, Proxy};
use crate::sandbox::Sandbox;
use crate::wait::patience;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// One clone on Longhorn is made beside every so many lifecycles.
const CLONE_EVERY: usize = 20;
const AFTER_RESTORE: usize = 10;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// It fixes each lifecycle and the series of faults, but not how they interleave.
    pub seed: u64,
    pub lifecycles: usize,
    pub kills: usize,
    /// How many lifecycles are in flight.
    pub at_once: usize,
    /// How many snapshots the first phase makes and deletes while no controller runs.
    pub backlog: usize,
}

pub struct Soak<'a> {
    cluster: &'a Cluster,
    pub system: Deployment,
    options: Options,
    world: World,
    clones: Clones,
    proxy: Proxy,
    records: RefCell<Vec<Record>>,
    finished: Cell<usize>,
    kills: Cell<usize>,
    /// Processes that ended by themselves, as a leader must when faults keep it from renewing its lease.
    exits: Cell<usize>,
    api_faults: Cell<usize>,
}

impl<'a> Soak<'a> {
    /// Starts two replicas of `system` behind a proxy, and makes the volumes and classes in `sandbox`.
    pub async fn start(
        cluster: &'a Cluster,
        sandbox: &Sandbox,
        longhorn: &Driver,
        system: Builder<'_>,
        options: Options,
    ) -> Result<Self> {
        let mixed = proxy::Options { protocols: Protocols::Mixed, ..Default::default() };
        let proxy = Proxy::start_with(cluster, mixed).await?;
        let system = system
            .drivers(&[&sandbox.driver, longhorn])
            .url(&proxy.url)
            .replicas(2)
            .lease_seconds(15)
            .groups(true)
            .unthrottled();
        let system = system.flags(&["--retry-interval-start=250ms", "--retry-interval-max=2s"]);
        let system = system.sidecar_flags(&[&format!("--timeout={}s", lifecycle::CALL_TIMEOUT.as_secs())]);
        let world = World::new(sandbox, options.at_once).await;
        let [finished, kills, exits, api_faults] = Default::default();
        let system = system.start().await?;
        Ok(Self {
            cluster,
            system,
            options,
            world,
            clones: Clones::new(sandbox, longhorn).await,
            proxy,
            records: RefCell::default(),
            finished,
            kills,
            exits,
            api_faults,
        })
    }

    /// Drains a backlog, runs every lifecycle, ends the faults, and gives the system time to settle before it is judged. If all is
    /// well, it restores etcd and judges again.
    pub async fn run(&self) -> Result<Verdict> {
        let Options { seed, lifecycles, at_once, .. } = self.options;
        let verdict = self.drain_backlog().await?;
        if !verdict.is_clean() {
            return Ok(verdict);
        }
        let mut dice = Rng::with_seed(seed);
        let (chaos, mut killer) = (self.proxy.chaos(dice.u64(..)), dice.fork());
        let work = futures::stream::iter(0..lifecycles).for_each_concurrent(at_once, |number| {
            let mut dice = dice.fork();
            async move {
                let clone = (number % CLONE_EVERY == 2).then(|| self.clones.make(number, dice.fork()));
                tokio::join!(self.world.live(number, dice, &self.records), OptionFuture::from(clone));
                self.finished.update(|finished| finished + 1);
            }
        });
        let rampage = async {
            tokio::select! {
                () = work => {}
                () = self.stalled() => {}
            }
        };
        let killing = async {
            tokio::select! {
                outcome = self.kill_leaders(&mut killer) => outcome,
                () = self.stalled() => Ok(()),
            }
        };
        let storm_and_calm = async {
            tokio::join!(rampage, killing).1?;
            chaos.end();
            self.api_faults.set(chaos.hits());
            let verdict = self.settled().await;
            if !verdict.is_clean() {
                return Ok(verdict);
            }
            self.undo_deletions().await?;
            // New snapshots must work afterwards.
            let after = (lifecycles..lifecycles + AFTER_RESTORE)
                .map(|n| self.world.live(n, Rng::with_seed(seed ^ n as u64), &self.records));
            let has_ended = tokio::time::timeout(2 * patience(), join_all(after)).await.is_ok();
            let mut verdict = self.settled().await;
            verdict.stuck.extend((!has_ended).then(|| "lifecycles after the restore of etcd did not end".into()));
            Ok(verdict)
        };
        tokio::select! {
            verdict = storm_and_calm => verdict,
            error = self.restart_exited() => error.map(|never| match never {}),
        }
    }

    /// Saves etcd, deletes all that was to be kept while the driver refuses to, and restores etcd.
    async fn undo_deletions(&self) -> Result<()> {
        let Sandbox { driver, .. } = &self.world.sandbox;
        self.cluster.save_etcd()?;
        let refusals =
            [Rpc::Delete, Rpc::DeleteGroup].map(|rpc| driver.on(rpc, ANY, Act::fail(Code::Unavailable, "not now")));
        let (began, records) = (Instant::now(), self.records.borrow().clone());
        for record in records.iter().filter(|record| record.fate == Fate::Kept) {
            let kind = if record.is_group { kind::GROUP } else { kind::SNAPSHOT };
            self.world.sandbox.object(kind, &record.name).delete().await;
        }
        join_all(refusals.iter().map(|refusal| refusal.hit(1))).await;
        self.cluster.stop();
        // A call that followed the last reply may still be on its way.
        sleep(Duration::from_secs(2)).await;
        let undone = Some(began..Instant::now());
        self.records.borrow_mut().iter_mut().for_each(|record| record.undone.clone_from(&undone));
        refusals.iter().for_each(|refusal| refusal.end());
        self.cluster.restore_etcd().await
    }

    /// The ledger against the API, as they are now.
    pub async fn verdict(&self) -> Verdict {
        let records = self.records.borrow().clone();
        let mut verdict = verdict::judge(&self.world.sandbox, &records).await;
        self.clones.judge(&mut verdict).await;
        verdict
    }

    async fn settled(&self) -> Verdict {
        let start = Instant::now();
        loop {
            let mut verdict = self.verdict().await;
            if verdict.is_clean() || start.elapsed() > patience() {
                let Options { lifecycles, kills, .. } = self.options;
                if self.finished.get() < lifecycles || self.kills.get() < kills {
                    verdict.stuck.push(format!("the soak came to a halt: {self}"));
                }
                return verdict;
            }
            sleep(Duration::from_secs(2)).await;
        }
    }

    /// Returns once no lifecycle has finished for a long time.
    async fn stalled(&self) {
        loop {
            let before = self.finished.get();
            sleep(2 * patience()).await;
            if self.finished.get() == before {
                return;
            }
        }
    }

    /// Kills go by the lifecycles begun and not by the clock, so a slow machine sees the same density of them.
    async fn kill_leaders(&self, dice: &mut Rng) -> Result<()> {
        let Options { lifecycles, kills, .. } = self.options;
        let mut moments: Vec<_> = (0..kills).map(|_| dice.usize(..lifecycles.max(1))).collect();
        moments.sort_unstable();
        for moment in moments {
            while self.records.borrow().len() <= moment {
                sleep(LOOK_EVERY).await;
            }
            self.kill_a_leader(dice).await?;
            self.kills.update(|kills| kills + 1);
            if dice.u32(..5) == 0 {
                self.world.sandbox.driver.restart()?;
            }
        }
        Ok(())
    }

    async fn kill_a_leader(&self, dice: &mut Rng) -> Result<()> {
        let (leader, leases) = self.some_leader(dice).await;
        // So that a new leader, too, is killed in the thick of its work.
        sleep(Duration::from_millis(dice.u64(..1000))).await;
        leader.start()?;
        // A lease that a busy machine can keep takes long to expire, and nobody is left to renew these.
        for lease in leases {
            let shorten = |now: &mut Value| {
                if now["spec"]["holderIdentity"] == lease["spec"]["holderIdentity"] {
                    now["spec"]["leaseDurationSeconds"] = 1.into();
                }
            };
            self.world.sandbox.api.handle(&lease).try_update(shorten).await?;
        }
        Ok(())
    }

    /// A process that leads, and its leases.
    async fn some_leader(&self, dice: &mut Rng) -> (&Server, Vec<Value>) {
        let mut servers: Vec<_> = self.system.servers().collect();
        loop {
            dice.shuffle(&mut servers);
            for server in &servers {
                let (_, metrics) = server.http_get("/metrics").await.unwrap_or_default();
                let held =
                    |name: &str| metrics.contains(&format!("leader_election_master_status{{name=\"{name}\"}} 1"));
                let drivers = [&self.world.sandbox.driver, &self.clones.sandbox.driver];
                if held(CONTROLLER_LEASE) || drivers.iter().any(|driver| held(&driver.lease())) {
                    let mut leases = self.world.sandbox.api.list(kind::LEASE, "").await;
                    leases.retain(|lease| held(lease.name()));
                    return (server, leases);
                }
            }
            sleep(3 * LOOK_EVERY).await;
        }
    }

    /// Does what a kubelet would.
    async fn restart_exited(&self) -> Result<std::convert::Infallible> {
        loop {
            for server in self.system.servers().filter(|server| !server.is_running()) {
                let status = server.exited().await;
                ensure!(status.code() == Some(1), "a process crashed with {status}\n{}", server.log_tail());
                server.start()?;
                self.exits.update(|exits| exits + 1);
            }
            sleep(LOOK_EVERY).await;
        }
    }
}

/// What has been done so far.
impl fmt::Display for Soak<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let groups = self.records.borrow().iter().filter(|record| record.is_group).count();
        write!(f, "{} lifecycles ({groups} of groups), {} kills of a leader, ", self.finished.get(), self.kills.get())?;
        let (restores, copies) = (self.world.sandbox.driver.calls(Rpc::Restore, ANY).len(), self.world.copies.get());
        write!(
            f,
            "{restores} restores, {copies} copied contents, {} clones on Longhorn, ",
            self.clones.made.borrow().len()
        )?;
        write!(f, "{} exits, {} driver faults", self.exits.get(), self.world.driver_faults())?;
        match self.api_faults.get() {
            0 => Ok(()),
            faults => write!(f, ", {faults} API faults"),
        }
    }
}
