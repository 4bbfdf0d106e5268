//! Applies a retention policy, once, to snapshots that no schedule looks after.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use serde::Deserialize;

use crate::cluster::object::{Object, ObjectMeta};
use crate::cluster::{Cluster, Selector, if_allowed};
use crate::commands::hold;
use crate::commands::schedule::api::ScheduleKind;
use crate::commands::schedule::marks::{SCHEDULE, SCHEDULE_KIND};
use crate::domain::diagnosis::State;
use crate::domain::evidence;
use crate::domain::survey::{Survey, record};
use retention::clock::Now;
use retention::history::{self, Source, Storage};
use retention::{Policy, Terms, Treatment, manager};
use snapshot_core::api::restore::is_provisioning;
use snapshot_core::api::{Family, Id, Kind, Meta, Snapshot, Timestamp};

const SNAPSHOT: Kind = Kind::Snapshot(Family::Single);
const CONTENT: Kind = Kind::Content(Family::Single);

pub struct Request {
    /// A label selector, as kubectl spells it.
    pub selector: Option<String>,
    pub pvc: Option<String>,
    /// Takes the snapshots of this schedule, in place of those of none.
    pub schedule: Option<(ScheduleKind, String)>,
    pub policy: Policy,
    pub zone: TimeZone,
}

pub struct Verdict {
    pub snapshot: Meta,
    pub pvc: Option<String>,
    /// Its place in its history.
    pub time: Timestamp,
    pub cut: Option<Timestamp>,
    pub state: State,
    /// The rules that keep it, and any other reason why it stays. With none, it goes.
    pub kept_by: Vec<String>,
    /// The newer snapshots that it goes in favour of.
    replaced_by: Vec<Meta>,
}

/// A snapshot that the request names.
struct Candidate {
    id: Id,
    metadata: ObjectMeta,
    facts: evidence::Snapshot,
}

#[derive(Deserialize)]
struct Class {
    metadata: ClassMeta,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClassMeta {
    name: String,
    generation: i64,
    creation_timestamp: Option<Timestamp>,
    managed_fields: Vec<Change>,
}

#[derive(Deserialize)]
struct Change {
    time: Option<Timestamp>,
}

/// Whether its class has been what it is now since the snapshot was made. Without the content, nothing else shows how
/// the snapshot is kept.
fn is_as_its_class(snapshot: &evidence::Snapshot, classes: &[Class]) -> bool {
    let class = classes.iter().map(|class| &class.metadata).find(|it| Some(&it.name) == snapshot.spec.class.as_ref());
    class.is_some_and(|class| match class.managed_fields.iter().filter_map(|change| change.time).max() {
        _ if class.generation <= 1 => class.creation_timestamp <= Some(snapshot.times.created),
        changed => changed.is_some_and(|changed| changed < snapshot.times.created),
    })
}

impl Request {
    /// In order of PVC, and the newest first.
    pub async fn plan(&self, cluster: &Cluster) -> Result<Vec<Verdict>> {
        ensure!(!self.policy.is_empty(), "no rule keeps anything; give at least one, such as --keep-last 3");
        let mut survey = Survey::default();
        let candidates = self.candidates(cluster, &mut survey).await?;
        let records = Vec::from_iter(survey.cache.all::<Snapshot>(SNAPSHOT.everywhere()).map(Snapshot::content_id));
        survey.get(cluster, records).await?;
        survey.find_lost(cluster).await?;
        let path = cluster.path(&cluster.id(Kind::Claim, "").neighbours(Kind::Claim)).await?;
        let claims: Vec<Object> = cluster.list(&path, Selector::ALL).await?;
        let restored: BTreeSet<_> = claims.iter().filter_map(evidence::restored_snapshot).collect();
        let claims = BTreeMap::from_iter(claims.iter().map(|claim| (&*claim.metadata.name, evidence::claim(claim))));

        let candidates =
            Vec::from_iter(candidates.iter().filter_map(|it| Some((it, survey.cache.readable::<Snapshot>(&it.id)?))));
        let classes = cluster.path(&Kind::Class(Family::Single).everywhere()).await?;
        let classes = match survey.sees(CONTENT) {
            true => Vec::new(),
            false => if_allowed(cluster.list::<Class>(&classes, Selector::ALL).await)?.unwrap_or_default(),
        };
        let notes = Vec::from_iter(candidates.iter().map(|(candidate, record)| {
            let place = survey.content_of(record).and_then(|it| Some(evidence::place(&it.driver, it.handle()?)));
            let is_unsure = record.is_ready()
                && !record.is_import()
                && !survey.sees(CONTENT)
                && !is_as_its_class(&candidate.facts, &classes);
            (place, self.manager(candidate, record).or(is_unsure.then(|| "its class may have changed since".into())))
        }));
        let seen = Vec::from_iter(candidates.iter().zip(&notes).map(|((candidate, record), (place, manager))| {
            let Candidate { metadata, facts, .. } = candidate;
            let source = facts.spec.source.claim.as_deref().map(|name| Source {
                name,
                uid: facts.marks.as_ref().and_then(|(source, _)| Some(&*source.only_claim()?.uid)),
                volume: survey.content_of(record).and_then(|content| Some(&**content.volumes().first()?)),
                namesake: claims.get(name),
            });
            history::Snapshot {
                sources: Vec::from_iter(source),
                storage: Storage { class: facts.spec.class.as_deref(), place: place.as_deref() },
                times: facts.times,
                state: facts.state,
                manager: manager.as_deref(),
                passed: facts.passed,
                is_held: hold::is_held(metadata),
                is_being_restored: is_provisioning(&metadata.finalizers) || restored.contains(&candidate.id),
            }
        }));
        let now = Now::by(Timestamp::now(), cluster.now());
        let judged =
            retention::judge(&seen, &Terms { policy: &self.policy, zone: &self.zone, now }, |_, _| Treatment::Thin);
        let mut verdicts =
            Vec::from_iter(candidates.iter().zip(judged).map(|((candidate, record), verdict)| Verdict {
                snapshot: record.meta.clone(),
                pvc: candidate.facts.spec.source.claim.clone(),
                time: candidate.facts.times.nominal(now),
                cut: candidate.facts.times.cut,
                state: State::within(&Snapshot::clone(record).into(), &survey),
                kept_by: verdict.kept_by.iter().map(ToString::to_string).collect(),
                replaced_by: verdict.replaced_by.iter().map(|index| candidates[*index].1.meta.clone()).collect(),
            }));
        verdicts.reverse();
        verdicts.sort_by_key(|verdict| (verdict.pvc.clone(), Reverse(verdict.time)));
        Ok(verdicts)
    }

    async fn candidates(&self, cluster: &Cluster, survey: &mut Survey) -> Result<Vec<Candidate>> {
        let of_schedule = self.schedule.as_ref().map(|(kind, name)| {
            let relation = if *kind == ScheduleKind::Cluster { "=" } else { "!=" };
            format!("{SCHEDULE}={name},{SCHEDULE_KIND}{relation}{}", ScheduleKind::Cluster.name())
        });
        let selectors: Vec<_> = self.selector.iter().cloned().chain(of_schedule).collect();
        let selector = Selector::labels(selectors.join(","));
        let mut candidates = Vec::new();
        for raw in cluster.objects(&cluster.id(SNAPSHOT, "").neighbours(SNAPSHOT), selector).await? {
            let object: Object = serde_json::from_str(raw.get())?;
            let facts = evidence::Snapshot::read(Family::Single, &object);
            if self.pvc.is_none() || self.pvc == facts.spec.source.claim {
                candidates.push(Candidate { id: survey.add(SNAPSHOT, raw.get())?, metadata: object.metadata, facts });
            }
        }
        Ok(candidates)
    }

    fn manager(&self, Candidate { metadata, facts, .. }: &Candidate, record: &Snapshot) -> Option<String> {
        // To name snapscheduler's label is how a user who has left that tool takes its snapshots over.
        let mut terms = self.selector.iter().flat_map(|selector| selector.split(','));
        let is_adopted = terms.any(|term| {
            term.trim().starts_with(manager::SNAPSCHEDULER) && !term.contains("!=") && !term.contains("notin")
        });
        let group = record.group_id().map(|_| "member of a group".into());
        let schedule = metadata.labels.get(SCHEDULE).filter(|_| self.schedule.is_none());
        group
            .or_else(|| facts.manager(metadata, |key| is_adopted && key.starts_with(manager::SNAPSCHEDULER)))
            .or(schedule.map(|name| format!("made by schedule {name}")))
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

    /// Fails if the snapshot has changed since the plan, as it does when it is held, or if one that replaces it is gone.
    pub async fn delete(&self, cluster: &Cluster) -> Result<()> {
        for newer in &self.replaced_by {
            let live = cluster.object(&newer.id).await?.map(|json| record::<Snapshot>(SNAPSHOT, &json)).transpose()?;
            let is_there =
                live.is_some_and(|it| it.meta.uid == newer.uid && it.is_ready() && !it.meta.is_terminating());
            ensure!(is_there, "{} stays, as {} is no longer there to replace it", self.snapshot.id, newer.id.name);
        }
        cluster.delete(&self.snapshot, false).await.with_context(|| format!("{} stays", self.snapshot.id))
    }
}
