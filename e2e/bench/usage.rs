//! What processes have used, by Linux's `/proc`.

use std::fs;

use anyhow::{Context, Result};

/// The unit of CPU time in `/proc`, whatever the kernel's own clock.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// User and system time, in seconds.
    pub cpu: f64,
    /// In MiB.
    pub resident: f64,
    /// The most that was ever resident, in MiB.
    pub peak: f64,
}

impl Usage {
    /// The sum over these processes.
    pub fn of(pids: impl Iterator<Item = u32>) -> Result<Self> {
        let mut sum = Self::default();
        for pid in pids {
            let one = Self::read(pid)
                .with_context(|| format!("cannot read /proc/{pid}: it has exited, or this is not Linux"))?;
            sum = Self { cpu: sum.cpu + one.cpu, resident: sum.resident + one.resident, peak: sum.peak + one.peak };
        }
        Ok(sum)
    }

    fn read(pid: u32) -> Option<Self> {
        let file = |name| fs::read_to_string(format!("/proc/{pid}/{name}")).ok();
        let (stat, status) = (file("stat")?, file("status")?);
        // `utime` and `stime`, counted from the end of the name, which may have spaces.
        let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
        let ticks: f64 = times.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<_>>()?;
        let mebibytes =
            |field| Some(status.split_once(field)?.1.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0);
        Some(Self { cpu: ticks / TICKS_PER_SECOND, resident: mebibytes("VmRSS:")?, peak: mebibytes("VmHWM:")? })
    }
}
