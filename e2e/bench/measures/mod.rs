//! The workloads. Each has a control plane of its own, on which the contenders take turns, round by round.

mod backlog;
mod bin;
mod burst;
mod downtime;
mod failover;
mod groups;
mod quiesce;
mod schedule;
mod single;
mod stock;

use anyhow::Result;

use super::report::Figure;
use super::{Contender, Results};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Measure {
    /// One snapshot at a time: latency, requests and idle memory.
    Single,
    /// 300 snapshots at once: time, requests and CPU.
    Burst,
    /// Start-up and memory over 10,000 snapshots.
    Stock,
    /// The hand-over after SIGTERM and after SIGKILL.
    Failover,
    /// Start-up, memory and latency over 100,000 snapshots.
    Growth,
    /// 1,000 snapshots at once, of one namespace and of one PVC.
    Crowd,
    /// Groups of 30, 300 and 1,000 volumes: time and CPU.
    Groups,
    /// Memory over 1,000 PVCs with 200 KiB of annotations each.
    LargeClaims,
    /// The scheduler, with 500 and then 5,000 PVCs due in one minute. One round, shown under direct mode.
    Schedule,
    /// The downtime of a rollback of a StatefulSet with one volume, and with ten. Shown under direct mode.
    Downtime,
    /// 200 and 2,000 snapshots deleted at once, with 100 ms on each request.
    Backlog,
    /// A recycle bin of 100,000: memory, requests, and a new snapshot while it expires. One round, of direct mode.
    Bin,
    /// The length of a freeze, with one pod and with 200. It needs root and a node, so it runs only if it is named.
    Quiesce,
}

pub struct Bench {
    pub contenders: Vec<Contender>,
    pub rounds: usize,
    /// Every count of objects is divided by this.
    pub shrink: usize,
    pub results: Results,
}

impl Bench {
    pub async fn run(&mut self, measure: Measure) -> Result<()> {
        match measure {
            Measure::Single => single::measure(self).await,
            Measure::Burst => burst::measure(self).await,
            Measure::Stock => stock::measure(self).await,
            Measure::Failover => failover::measure(self).await,
            Measure::Growth => stock::measure_growth(self).await,
            Measure::Crowd => burst::measure_crowds(self).await,
            Measure::Groups => groups::measure(self).await,
            Measure::LargeClaims => stock::measure_large_claims(self).await,
            Measure::Schedule => schedule::measure(self).await,
            Measure::Downtime => downtime::measure(self).await,
            Measure::Backlog => backlog::measure(self).await,
            Measure::Bin => bin::measure(self).await,
            Measure::Quiesce => quiesce::measure(self).await,
        }
    }

    /// Taking turns spreads any drift of the machine over all contenders.
    fn turns(&self, rounds: usize) -> Vec<Contender> {
        let round = |round| self.contenders.iter().filter(move |who| round == 0 || **who != Contender::UpstreamDefault);
        (0..rounds).flat_map(round).copied().collect()
    }

    /// Every round for direct mode, which has the targets. One for the others, and none where it would take hours.
    fn large_turns(&self) -> Vec<Contender> {
        let first = self.contenders.iter().filter(|who| **who != Contender::UpstreamDefault);
        let later = (1..self.rounds).filter_map(|_| self.contenders.iter().find(|who| **who == Contender::Direct));
        first.chain(later).copied().collect()
    }

    fn count(&self, full: usize) -> usize {
        full.div_ceil(self.shrink)
    }

    fn record(&mut self, who: Contender, figure: Figure, value: f64) {
        if who != Contender::Floor || figure.has_floor() {
            eprintln!("  {}: {}: {}", who.title(), figure.title(), figure.show(value));
            self.results.add(figure, who, value);
        }
    }
}
