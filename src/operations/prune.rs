//! Applies a retention policy, once, to snapshots that no schedule looks after.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::{Cluster, Selector};
use crate::hold;
use crate::object::{Object, ObjectMeta};
use crate::retention::Policy;
use crate::schedule::marks::SCHEDULE;
use crate::survey::{Survey, record};
use snapshot_core::api::{Content, Family, Kind, Meta, Snapshot, Text, Timestamp};

const SNAPSHOT: Kind = Kind::Snapshot(Family::Single);

pub struct Request {
    /// A label selector, as kubectl spells it.
    pub selector: Option<String>,
    pub pvc: Option<String>,
    /// Takes the snapshots of this schedule, in place of those of none.
    pub schedule: Option<String>,
    pub policy: Policy,
    pub zone: TimeZone,
}

pub struct Verdict {
    pub snapshot: Meta,
    pub pvc: Option<Text>,
    pub time: Timestamp,
    /// The rules that keep it, and any other reason why it stays. With none, it goes.
    pub kept_by: Vec<String>,
}

/// Snapshots count against each other only if all of this is the same.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct History {
    pvc: Text,
    /// A snapshot that lives on the volume must not push out a backup.
    class: Option<Text>,
    volume: Volume,
}

/// A new PVC may have taken a lost one's name, and its snapshots must not push out the lost one's.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Volume {
    Handle(Text),
    /// For a user who may not read contents.
    Hidden {
        is_before_present_pvc: bool,
    },
}

impl Request {
    /// In order of PVC, and the newest first.
    pub async fn plan(&self, cluster: &Cluster) -> Result<Vec<Verdict>> {
        ensure!(!self.policy.is_empty(), "no rule keeps anything; give at least one, such as --keep-last 3");
        let snapshots = self.snapshots(cluster).await?;
        let path = cluster.path(&cluster.id(Kind::Claim, "").neighbours(Kind::Claim)).await?;
        let claims: Vec<Object> = cluster.list(&path, Selector::ALL).await?;
        let restored =
            claims.iter().filter_map(|claim| hold::restored_snapshot(&claim.metadata, &claim.spec, &claim.status));
        let restored: BTreeSet<_> = restored.map(|(_, name)| name).collect();
        let mut survey = Survey::default();
        survey.get(cluster, snapshots.iter().map(|(snapshot, _)| snapshot.content_id())).await?;

        let (mut verdicts, mut histories) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (snapshot, metadata) in &snapshots {
            let is_restored = hold::is_being_restored(metadata) || restored.contains(&*snapshot.meta.id.name);
            let pins = [(hold::is_held(metadata), "held"), (is_restored, "being restored")];
            let mut kept_by: Vec<_> = pins.iter().filter(|(holds, _)| *holds).map(|(_, why)| (*why).into()).collect();
            match self.history(snapshot, metadata, &survey, &claims) {
                Ok(history) => histories.entry(history).or_default().push(verdicts.len()),
                Err(why_not) => kept_by.push(why_not),
            }
            let (pvc, time) = (Survey::source_of(snapshot).map(|claim| claim.name), time(snapshot));
            verdicts.push(Verdict { snapshot: snapshot.meta.clone(), pvc, time, kept_by });
        }
        // The server's clock is known to a second, and a driver's may be a little ahead.
        let now = cluster.now().checked_add(jiff::SignedDuration::from_mins(1))?;
        for members in histories.into_values() {
            let times: Vec<_> = members.iter().map(|index| verdicts[*index].time).collect();
            for (index, rules) in members.into_iter().zip(self.policy.apply(&times, &self.zone, now)) {
                verdicts[index].kept_by.extend(rules.iter().map(ToString::to_string));
            }
        }
        verdicts.sort_by(|a, b| a.pvc.cmp(&b.pvc));
        Ok(verdicts)
    }

    /// Newest first.
    async fn snapshots(&self, cluster: &Cluster) -> Result<Vec<(Snapshot, ObjectMeta)>> {
        let of_schedule = self.schedule.as_ref().map(|name| format!("{SCHEDULE}={name}"));
        let selectors: Vec<_> = self.selector.iter().cloned().chain(of_schedule).collect();
        let selector = Selector::labels(selectors.join(","));
        let mut snapshots = Vec::new();
        for raw in cluster.objects(&cluster.id(SNAPSHOT, "").neighbours(SNAPSHOT), selector).await? {
            let json: Value = serde_json::from_str(raw.get())?;
            let snapshot: Snapshot = record(SNAPSHOT, &json)?;
            let source = Survey::source_of(&snapshot);
            if self.pvc.as_ref().is_none_or(|wanted| source.is_some_and(|claim| *claim.name == **wanted)) {
                let metadata = ObjectMeta::deserialize(&json["metadata"])?;
                snapshots.push((snapshot, metadata));
            }
        }
        snapshots.sort_by_key(|(it, _)| Reverse((time(it), it.meta.created, it.meta.id.name.clone())));
        Ok(snapshots)
    }

    /// The history that it counts in, or why it counts in none.
    fn history(
        &self,
        snapshot: &Snapshot,
        metadata: &ObjectMeta,
        survey: &Survey,
        claims: &[Object],
    ) -> Result<History, String> {
        let schedule = metadata.labels.get(SCHEDULE);
        let pvc = match (Survey::source_of(snapshot), schedule) {
            _ if snapshot.meta.is_terminating() => return Err("already being deleted".into()),
            _ if snapshot.group_id().is_some() => return Err("member of a group".into()),
            _ if !snapshot.is_ready() => return Err("not ready".into()),
            (_, Some(schedule)) if self.schedule.is_none() => return Err(format!("made by schedule {schedule}")),
            (None, _) => return Err("imported".into()),
            (Some(claim), _) => claim.name,
        };
        let content = survey.cache.readable::<Content>(&snapshot.content_id());
        let volume = match content.and_then(|content| content.volumes().first()) {
            Some(handle) => Volume::Handle(handle.clone()),
            None => {
                let present = claims.iter().find(|claim| claim.metadata.name == *pvc);
                let made = present.and_then(|claim| claim.metadata.creation_timestamp);
                Volume::Hidden { is_before_present_pvc: made.is_none_or(|made| snapshot.meta.created < made.into()) }
            }
        };
        Ok(History { pvc, class: snapshot.class.clone(), volume })
    }

    /// Of what the user `agreed` to delete, what the policy lets go now: a question may have stood for long.
    pub async fn still_expired(&self, cluster: &Cluster, agreed: &[Verdict]) -> Result<Vec<Verdict>> {
        let agreed: BTreeSet<_> = agreed.iter().filter(|it| it.goes()).map(|it| &it.snapshot.uid).collect();
        let mut verdicts = self.plan(cluster).await?;
        verdicts.retain(|verdict| verdict.goes() && agreed.contains(&verdict.snapshot.uid));
        Ok(verdicts)
    }
}

impl Verdict {
    pub fn goes(&self) -> bool {
        self.kept_by.is_empty()
    }

    /// Fails if the snapshot has changed since the plan, as it does when it is held.
    pub async fn delete(&self, cluster: &Cluster) -> Result<()> {
        cluster.delete(&self.snapshot, false).await.with_context(|| format!("{} stays", self.snapshot.id))
    }
}

fn time(snapshot: &Snapshot) -> Timestamp {
    snapshot.status.cut_at.unwrap_or(snapshot.meta.created).into()
}
