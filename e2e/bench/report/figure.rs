//! What is measured: one row of the table each, in this order.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Figure {
    CreateRequests,
    CreateWrites,
    CreateReads,
    CreateEvents,
    DeleteRequests,
    Latency,
    Burst,
    BurstHalf,
    BurstControlPlaneCpu,
    BurstRequests,
    BurstCpu,
    IdleMemory,
    StockMemory,
    StockStart,
    StockWrites,
    AfterSigterm,
    AfterSigkill,
    GrownMemory,
    GrownStart,
    GrownWrites,
    GrownLatency,
    BurstCpuEach,
    OneNamespaceCpuEach,
    OneClaimCpuEach,
    NeighboursWait,
    Group30,
    Group300,
    Group1000,
    Group30Cpu,
    Group300Cpu,
    Group1000Cpu,
    LargeClaimsMemory,
    ScheduleStart,
    ScheduleRate,
    ScheduleMemory,
    Schedule500Cpu,
    Schedule5000Cpu,
    Schedule500Lists,
    Schedule5000Lists,
    Downtime1,
    Downtime10,
    Backlog200,
    Backlog2000,
    BinMemory,
    BinRequests,
    BinLatency,
    Freeze,
    Freeze200,
    Freeze200Longest,
}

impl Figure {
    fn title_and_unit(self) -> (&'static str, &'static str) {
        match self {
            Self::CreateRequests => ("Requests per create", ""),
            Self::CreateWrites => ("Writes among them", ""),
            Self::CreateReads => ("Reads among them", ""),
            Self::CreateEvents => ("Events among them", ""),
            Self::DeleteRequests => ("Requests per delete", ""),
            Self::Latency => ("One snapshot, create to ready", " ms"),
            Self::Burst => ("300 at once, until all are ready", " s"),
            Self::BurstHalf => ("300 at once, until half are ready", " s"),
            Self::BurstControlPlaneCpu => ("CPU of API server and etcd meanwhile", " s"),
            Self::BurstRequests => ("Requests per create in that burst", ""),
            Self::BurstCpu => ("Own CPU for 300, taken and deleted", " s"),
            Self::IdleMemory => ("Resident memory, idle", " MiB"),
            Self::StockMemory => ("Peak memory, 10,000 snapshots", " MiB"),
            Self::StockStart => ("Start over 10,000, to a new one ready", " s"),
            Self::StockWrites => ("Writes to those 10,000", ""),
            Self::AfterSigterm => ("SIGTERM, to a new one ready", " s"),
            Self::AfterSigkill => ("SIGKILL, to a new one ready", " s"),
            Self::GrownMemory => ("Peak memory, 100,000 snapshots", " MiB"),
            Self::GrownStart => ("Start over 100,000, to a new one ready", " s"),
            Self::GrownWrites => ("Writes to those 100,000", ""),
            Self::GrownLatency => ("One snapshot beside 100,000", " ms"),
            Self::BurstCpuEach => ("Own CPU each, 300 of 300 PVCs", " ms"),
            Self::OneNamespaceCpuEach => ("Own CPU each, 1,000 of 1,000 PVCs", " ms"),
            Self::OneClaimCpuEach => ("Own CPU each, 1,000 of one PVC", " ms"),
            Self::NeighboursWait => ("Another namespace's slowest, beside 1,000", " s"),
            Self::Group30 => ("A group of 30, until ready", " s"),
            Self::Group300 => ("A group of 300, until ready", " s"),
            Self::Group1000 => ("A group of 1,000, until ready", " s"),
            Self::Group30Cpu => ("Own CPU for a group of 30", " s"),
            Self::Group300Cpu => ("Own CPU for a group of 300", " s"),
            Self::Group1000Cpu => ("Own CPU for a group of 1,000", " s"),
            Self::LargeClaimsMemory => ("Peak memory, 1,000 PVCs of 200 KiB", " MiB"),
            Self::ScheduleStart => ("Scheduler: 5,000 due, until all are started", " s"),
            Self::ScheduleRate => ("Scheduler: writes in its busiest second", ""),
            Self::ScheduleMemory => ("Scheduler: peak memory, with 40,000 of history", " MiB"),
            Self::Schedule500Cpu => ("Scheduler: own CPU for a slot of 500", " s"),
            Self::Schedule5000Cpu => ("Scheduler: own CPU for a slot of 5,000", " s"),
            Self::Schedule500Lists => ("Scheduler: lists of PVCs for a slot of 500", ""),
            Self::Downtime1 => ("Rollback: downtime with one volume", " s"),
            Self::Downtime10 => ("Rollback: downtime with ten volumes", " s"),
            Self::Schedule5000Lists => ("Scheduler: lists of PVCs for a slot of 5,000", ""),
            Self::Backlog200 => ("200 deleted at once, 100 ms a request", " s"),
            Self::Backlog2000 => ("2,000 deleted at once, 100 ms a request", " s"),
            Self::BinMemory => ("Peak memory, a bin of 100,000", " MiB"),
            Self::BinRequests => ("Requests while that bin waits", ""),
            Self::BinLatency => ("One snapshot while that bin expires", " ms"),
            Self::Freeze => ("Freeze of one pod", " s"),
            Self::Freeze200 => ("Median freeze, 200 pods due", " s"),
            Self::Freeze200Longest => ("Longest freeze, 200 pods due", " s"),
        }
    }

    pub fn title(self) -> &'static str {
        self.title_and_unit().0
    }

    /// With its unit.
    pub fn show(self, value: f64) -> String {
        format!("{}{}", rounded(value), self.title_and_unit().1)
    }

    /// The floor is no process, and deletes nothing.
    pub fn has_floor(self) -> bool {
        use Figure::*;
        matches!(
            self,
            CreateRequests
                | CreateWrites
                | CreateReads
                | CreateEvents
                | Latency
                | Burst
                | BurstControlPlaneCpu
                | BurstHalf
                | StockStart
                | GrownStart
                | GrownLatency
        )
    }
}

/// To three digits or two decimals, whichever is coarser, and with no zeros at the end of a fraction.
pub fn rounded(value: f64) -> String {
    let scale =
        [(100.0, 1.0), (10.0, 10.0)].into_iter().find(|(from, _)| value >= *from).map_or(100.0, |(_, scale)| scale);
    ((value * scale).round() / scale).to_string()
}
