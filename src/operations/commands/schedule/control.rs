//! Suspends a schedule, resumes it, or has it run now.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{Break, Continue};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::RUN_AT;
use super::marks::{SCHEDULE, SCHEDULE_KIND};
use super::stored::{Health, Schedule};
use crate::cluster::object::Object;
use crate::cluster::{Cluster, Selector};
use crate::domain::evidence::{self, Phase};
use crate::support::poll::Poll;
use retention::attempt::State;
use snapshot_core::api::text::some_of;
use snapshot_core::api::time::whole_seconds;
use snapshot_core::api::{Family, Kind, Scope};

/// A run that was asked for.
pub struct Run {
    pub schedule: Schedule,
    pub slot: Timestamp,
    asked: Timestamp,
    family: Family,
    /// The namespace and name of each PVC that has data, by its UID.
    claims: BTreeMap<String, String>,
}

/// Returns the schedule as it then is.
pub async fn suspend(cluster: &Cluster, schedule: &Schedule, suspend: bool) -> Result<Value> {
    Ok(cluster.patch(&schedule.path(), &json!({"spec": {"suspend": suspend.then_some(true)}})).await?)
}

impl Run {
    pub async fn request(cluster: &Cluster, mut schedule: Schedule) -> Result<Run> {
        let rules = can_run(&schedule, cluster).and(schedule.rules.as_ref().map_err(|cause| anyhow!("{cause}")))?;
        let path = cluster.path(&scope(&schedule, Kind::Claim)).await?;
        let mut claims: Vec<Object> = cluster.list(&path, Selector::ALL).await?;
        claims.retain(|claim| schedule.selects(claim) != Some(false) && Phase::of(claim) != Phase::Pending);
        ensure!(!claims.is_empty(), "{schedule} matches no bound PVC, so there is nothing to take");

        // Rounded up, so that no snapshot that was cut before now can pass for this run's.
        let last = schedule.metadata.annotations.get(RUN_AT).and_then(|time| time.parse().ok());
        let last = last.filter(|last: &Timestamp| last.duration_since(cluster.now()) < retention::clock::SKEW);
        let asked = whole_seconds(cluster.now());
        let second = asked.max(last.unwrap_or_default()).as_second() + 1;
        // Whole minutes are the line's own slots.
        let slot = Timestamp::from_second(second + i64::from(second % 60 == 0))?;
        let (family, uid) = (rules.family(), &schedule.metadata.uid);
        let patch = json!({"metadata": {"uid": uid, "annotations": {RUN_AT: slot}}});
        schedule.json = cluster.patch(&schedule.path(), &patch).await?;
        let named = |Object { metadata, .. }| (metadata.uid, format!("{}/{}", metadata.namespace, metadata.name));
        Ok(Run { schedule, slot, asked, family, claims: claims.into_iter().map(named).collect() })
    }

    /// Until each PVC has a ready snapshot of this run, or of a later one. Returns those snapshots or groups.
    pub async fn wait(&self, cluster: &Cluster, poll: Poll<'_>) -> Result<Vec<Value>> {
        let Schedule { kind, metadata, .. } = &self.schedule;
        let selector = format!("{SCHEDULE}={},{SCHEDULE_KIND}={}", metadata.name, kind.name());
        let scope = scope(&self.schedule, Kind::Snapshot(self.family));
        let look = async || {
            let schedule = Schedule::get(cluster, *kind, &metadata.name).await?;
            can_run(&schedule, cluster)?;
            if schedule.status.last_schedule_time < Some(self.slot) {
                return Ok(Continue("waiting for the scheduler".into()));
            }
            let (mut missing, mut ready, mut failure) = (self.claims.clone(), Vec::new(), None);
            for raw in cluster.objects(&scope, Selector::labels(&selector)).await? {
                let object: Object = serde_json::from_str(raw.get())?;
                let facts = evidence::Snapshot::read(self.family, &object);
                let Some((source, _)) = facts.marks.as_ref().filter(|(_, slot)| *slot >= self.slot) else { continue };
                if facts.times.created < self.asked {
                    continue;
                }
                match (facts.state, facts.status.error()) {
                    (State::Ready, _) => {
                        source.claims.iter().for_each(|claim| drop(missing.remove(&*claim.uid)));
                        ready.push(serde_json::from_str(raw.get())?);
                    }
                    (State::Failed, Some(error)) => failure = Some(format!("{} failed: {error}", object.metadata.name)),
                    _ => {}
                }
            }
            if missing.is_empty() {
                return Ok(Break(ready));
            }
            failure.map_or(Ok(()), |failure| Err(anyhow!("{failure}; the controller goes on trying")))?;
            let trouble = schedule.status.trouble().map(|it| format!(". {}", it.message)).unwrap_or_default();
            Ok(Continue(format!("no snapshot is ready of {}{trouble}", some_of(&Vec::from_iter(missing.values())))))
        };
        poll.until("Running", look).await.with_context(|| format!("the run of {} is not complete", self.schedule))
    }
}

fn scope(schedule: &Schedule, kind: Kind) -> Scope {
    Scope { kind, namespace: schedule.metadata.namespace.as_str().into() }
}

fn can_run(schedule: &Schedule, cluster: &Cluster) -> Result<()> {
    match schedule.health(cluster.now()) {
        Health::CannotRun(cause) => bail!("{schedule} cannot run: {cause}"),
        Health::NoScheduler => bail!("{schedule} has no scheduler; `kubectl volumesnapshot create` needs none"),
        Health::Suspended => bail!("{schedule} is suspended; `kubectl volumesnapshot schedule resume` ends that"),
        _ => Ok(()),
    }
}
