//! What the scenarios of the scheduler share.

use std::ops::Deref;

use e2e::deployment::scheduler::{self, Calendar};
use e2e::proxy::Proxy;

use crate::runner::*;

pub const SLOT: &str = "snapshot-controller/slot";
pub const HOLD: &str = "snapshot-controller/hold";

/// The scheduler does the same whichever controller runs, so one mode is enough.
pub fn scheduled<F: Future<Output = Result<()>> + 'static>(
    body: impl Fn(Test) -> F + Send + Sync + 'static,
) -> Scenario {
    exclusive(body).needs(Need::Faketime).only(&[Mode::Direct])
}

pub struct Site {
    pub scheduler: Server,
    pub calendar: Calendar,
    /// Between the scheduler and the API server.
    pub proxy: Proxy,
    pub controller: Deployment,
    test: Test,
}

impl Site {
    pub async fn start(test: Test) -> Result<Site> {
        Site::start_with(test, &["--leader-election=false"]).await
    }

    pub async fn start_with(test: Test, flags: &[&str]) -> Result<Site> {
        Site::start_on(test, flags, false).await
    }

    pub async fn start_on(test: Test, flags: &[&str], is_longhorn: bool) -> Result<Site> {
        scheduler::install(&test.cluster).await?;
        let calendar = Calendar::new(test.cluster.file(&test.global("clock")))?;
        let proxy = Proxy::start(&test.cluster).await?;
        let driver = if is_longhorn { &test.longhorn } else { &test.driver };
        let controller = test.deploy().drivers(&[driver]).groups(test.mode.has_groups()).start().await?;
        let scheduler = calendar.govern(scheduler::server(&test.cluster, &proxy.url, &test.logs, flags).await?)?;
        scheduler.restart().await?;
        Ok(Site { scheduler, calendar, proxy, controller, test })
    }

    /// A daily schedule of every PVC, with `changes` laid over it.
    pub fn spec(&self, changes: Value) -> Value {
        let spec = json!({"schedule": self.calendar.cron(), "claims": {}, "volumeSnapshotClassName": self.class.name});
        json!({"spec": merged(spec, changes)})
    }

    /// Makes the schedule `nightly`, and waits until it has so many PVCs.
    pub async fn schedule(&self, claims: usize, changes: Value) -> Handle {
        let schedule = self.create(kind::SCHEDULE, "nightly", self.spec(changes)).await;
        shows(&schedule, "matchedClaims", claims).await;
        schedule
    }

    /// Moves the clock to `day`, and waits until all but so many PVCs have had its slot.
    pub async fn run(&self, schedule: &Handle, day: i64, waiting: usize) -> Value {
        self.calendar.set(day).unwrap();
        let slot = json!(self.calendar.slot(day));
        let has_run = |it: &Value| it["status"]["lastScheduleTime"] == slot && it["status"]["waitingClaims"] == waiting;
        schedule.until(&format!("to run day {day}"), has_run).await
    }

    /// Waits until the ready snapshots that schedules made of this PVC name are exactly those of these days.
    pub async fn keeps(&self, claim: &str, days: &[i64]) -> Vec<Handle> {
        self.has(kind::SNAPSHOT, days, |it| it["spec"]["source"]["persistentVolumeClaimName"] == claim && it.is_ready())
            .await
    }

    pub async fn has(&self, kind: Kind, days: &[i64], fits: impl Fn(&Value) -> bool) -> Vec<Handle> {
        eventually(&format!("the snapshots of the days {days:?}"), async || {
            let mut found = self.list(kind).await;
            found.retain(|it| fits(it) && it.name().starts_with("nightly-") && !it.is_terminating());
            let day = |it: &Value| self.calendar.day(it.annotation(SLOT).unwrap());
            found.sort_by_key(day);
            let seen: Vec<_> = found.iter().map(day).collect();
            if seen == days { Ok(found.iter().map(|it| self.api.handle(it)).collect()) } else { Err(seen) }
        })
        .await
    }

    /// The names of the snapshots and groups that the scheduler has had the API server `verb`.
    pub fn did(&self, verb: &str) -> Vec<String> {
        let requests = self.requests().into_iter().filter(|it| it.account == scheduler::ACCOUNT && it.verb == verb);
        requests.filter(|it| it.resource.starts_with("volume") && it.code < 300).map(|it| it.name).collect()
    }
}

pub async fn shows(schedule: &Handle, field: &str, count: usize) -> Value {
    schedule.until(&format!("to show {field} {count}"), |it| it["status"][field] == count).await
}

impl Deref for Site {
    type Target = Test;

    fn deref(&self) -> &Test {
        &self.test
    }
}
