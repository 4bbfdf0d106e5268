//! Suspends a schedule, resumes it, or has it run now.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{Break, Continue};

use anyhow::{Context, Result, anyhow, bail, ensure};
use api::keys::{RUN_AT, SCHEDULE, SCHEDULE_KIND};
use api::{VolumeGroupSnapshot, VolumeSnapshot};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::stored::{Health, Schedule};
use crate::cluster::{Cluster, ObjectExt};
use crate::support::poll::Poll;
use retention::attempt::State;
use retention::evidence::{self, Phase};
use snapshot_core::api::text::some_of;
use snapshot_core::api::time::whole_seconds;
use snapshot_core::api::{Family, Kind};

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
    Ok(json!(schedule.patch(cluster, &json!({"spec": {"suspend": suspend.then_some(true)}})).await?))
}

impl Run {
    pub async fn request(cluster: &Cluster, mut schedule: Schedule) -> Result<Run> {
        let rules = can_run(&schedule, cluster).and(schedule.rules.as_ref().map_err(|cause| anyhow!("{cause}")))?;
        let mut claims = cluster.api::<PersistentVolumeClaim>(schedule.object.namespace()).list("").await?;
        claims.retain(|claim| schedule.selects(claim) != Some(false) && Phase::of(claim) != Phase::Pending);
        ensure!(!claims.is_empty(), "{schedule} matches no bound PVC, so there is nothing to take");

        // Rounded up, so that no snapshot that was cut before now can pass for this run's.
        let last = schedule.object.annotation(RUN_AT).and_then(|time| time.parse().ok());
        let last = last.filter(|last: &Timestamp| last.duration_since(cluster.now()) < retention::clock::SKEW);
        let asked = whole_seconds(cluster.now());
        let second = asked.max(last.unwrap_or_default()).as_second() + 1;
        // A whole minute could be taken for a slot of the cron line.
        let slot = Timestamp::from_second(second + i64::from(second % 60 == 0))?;
        let family = rules.family();
        let patch = json!({"metadata": {"uid": schedule.object.uid(), "annotations": {RUN_AT: slot}}});
        schedule.object = schedule.patch(cluster, &patch).await?;
        let named = |it: &PersistentVolumeClaim| (it.uid().into(), format!("{}/{}", it.namespace(), it.name()));
        Ok(Run { schedule, slot, asked, family, claims: claims.iter().map(named).collect() })
    }

    /// Until each PVC has a ready snapshot of this run, or of a later one. Returns those snapshots or groups.
    pub async fn wait(&self, cluster: &Cluster, poll: Poll<'_>) -> Result<Vec<Value>> {
        let Schedule { kind, object, .. } = &self.schedule;
        let selector = format!("{SCHEDULE}={},{SCHEDULE_KIND}={}", object.name(), kind.name());
        let snapshots = cluster.of_kind(Kind::Snapshot(self.family), object.namespace()).await?;
        let look = async || {
            let schedule = Schedule::get(cluster, *kind, object.name()).await?;
            can_run(&schedule, cluster)?;
            if schedule.status.last_schedule_time < Some(self.slot) {
                return Ok(Continue("waiting for the scheduler".into()));
            }
            let (mut missing, mut ready, mut failure) = (self.claims.clone(), Vec::new(), None);
            for raw in snapshots.list_as::<Box<RawValue>>(&*selector).await? {
                let facts = match self.family {
                    Family::Single => serde_json::from_str::<VolumeSnapshot>(raw.get()).map(|it| (&it).into()),
                    Family::Group => serde_json::from_str::<VolumeGroupSnapshot>(raw.get()).map(|it| (&it).into()),
                };
                let Ok::<evidence::Snapshot, _>(facts) = facts else { continue };
                let Some((marks, slot)) = facts.marks.as_ref().filter(|(_, slot)| *slot >= self.slot) else { continue };
                // A wrong clock may have given an old snapshot a slot in the future.
                if facts.times.created < self.asked {
                    continue;
                }
                match (facts.state, &facts.error) {
                    (State::Ready, _) => {
                        marks.claims.iter().for_each(|claim| drop(missing.remove(&*claim.uid)));
                        ready.push(serde_json::from_str(raw.get())?);
                    }
                    (State::Failed, Some(error)) => failure = Some(format!("{} failed: {error}", marks.name(*slot))),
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

fn can_run(schedule: &Schedule, cluster: &Cluster) -> Result<()> {
    match schedule.health(cluster.now()) {
        Health::CannotRun(cause) => bail!("{schedule} cannot run: {cause}"),
        Health::NoScheduler => bail!("{schedule} has no scheduler; `kubectl volumesnapshot create` needs none"),
        Health::Suspended => bail!("{schedule} is suspended; `kubectl volumesnapshot schedule resume` ends that"),
        _ => Ok(()),
    }
}
