//! Applies a retention policy, once, to snapshots that no schedule looks after.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use api::keys::{self, SCHEDULE, SCHEDULE_KIND};
use api::schedule::ScheduleKind;
use api::{VolumeSnapshot, VolumeSnapshotClass};
use jiff::tz::TimeZone;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::Resource;
use kube::core::{DeserializeGuard, ObjectMeta};

use crate::cluster::{Cluster, ObjectExt, if_allowed};
use crate::domain::bin;
use crate::domain::diagnosis::State;
use crate::domain::survey::{Survey, record};
use retention::clock::Now;
use retention::history::{self, Source, Storage};
use retention::{Policy, Terms, Treatment, evidence, manager};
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
    seen: ObjectMeta,
    /// Whether its content is known to go with it in any case, so that it needs no mark to skip the recycle bin.
    goes_at_once: bool,
}

/// A snapshot that the request names.
struct Candidate {
    id: Id,
    metadata: ObjectMeta,
    facts: evidence::Snapshot,
}

/// Whether its class is unchanged since the snapshot was made. To a user who may not read contents, only the class
/// shows how a snapshot is kept.
fn is_as_its_class(snapshot: &evidence::Snapshot, classes: &[DeserializeGuard<VolumeSnapshotClass>]) -> bool {
    let Some(class) = classes.iter().find(|class| Some(class.name()) == snapshot.class.as_deref()) else {
        return false;
    };
    let ObjectMeta { generation, managed_fields, .. } = class.meta();
    if *generation <= Some(1) {
        return class.created() <= snapshot.times.created;
    }
    let changed = managed_fields.iter().flatten().filter_map(|fields| Some(fields.time.as_ref()?.0)).max();
    changed.is_some_and(|changed| changed < snapshot.times.created)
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
        let claims = cluster.api::<PersistentVolumeClaim>(&cluster.namespace).list("").await?;
        let restored: BTreeSet<_> = claims.iter().filter_map(evidence::restored_snapshot).collect();
        let claims = BTreeMap::from_iter(claims.iter().map(|claim| (claim.name(), evidence::claim(claim))));

        let candidates =
            Vec::from_iter(candidates.iter().filter_map(|it| Some((it, survey.cache.readable::<Snapshot>(&it.id)?))));
        let classes = match survey.sees(CONTENT) {
            true => Vec::new(),
            false => if_allowed(cluster.api::<VolumeSnapshotClass>("").list_as("").await)?.unwrap_or_default(),
        };
        let notes = Vec::from_iter(candidates.iter().map(|(candidate, record)| {
            let place = survey.content_of(record).and_then(|it| Some(evidence::place(&it.driver, it.handle()?)));
            let is_unsure = record.is_ready()
                && candidate.facts.claim.is_some()
                && !survey.sees(CONTENT)
                && !is_as_its_class(&candidate.facts, &classes);
            (place, self.manager(candidate, record).or(is_unsure.then(|| "its class may have changed since".into())))
        }));
        let seen = Vec::from_iter(candidates.iter().zip(&notes).map(|((candidate, record), (place, manager))| {
            let Candidate { metadata, facts, .. } = candidate;
            let source = facts.claim.as_deref().map(|name| Source {
                name,
                uid: facts.marks.as_ref().and_then(|(source, _)| Some(&*source.only_claim()?.uid)),
                volume: survey
                    .content_of(record)
                    .and_then(|content| Some(&**content.volumes().first()?))
                    .or(facts.volume.as_deref()),
                namesake: claims.get(name),
            });
            history::Snapshot {
                sources: Vec::from_iter(source),
                storage: Storage { class: facts.class.as_deref(), place: place.as_deref() },
                times: facts.times,
                state: facts.state,
                manager: manager.as_deref(),
                passed: facts.passed,
                is_quiesced: facts.quiesce.as_ref().is_some_and(|verdict| verdict.result.is_consistent()),
                is_held: keys::is_held(metadata),
                is_being_restored: is_provisioning(&record.meta.finalizers) || restored.contains(&candidate.id),
            }
        }));
        let now = Now::by(Timestamp::now(), cluster.now());
        let judged =
            retention::judge(&seen, &Terms { policy: &self.policy, zone: &self.zone, now }, |_, _| Treatment::Thin);
        let mut verdicts = Vec::from_iter(candidates.iter().zip(judged).map(|((candidate, record), verdict)| {
            Verdict {
                snapshot: record.meta.clone(),
                pvc: candidate.facts.claim.clone(),
                goes_at_once: survey
                    .content_of(record)
                    .is_some_and(|it| it.policy == snapshot_core::api::Policy::Delete && it.undelete_for.is_none()),
                seen: candidate.metadata.clone(),
                time: candidate.facts.times.nominal(now),
                cut: candidate.facts.times.cut,
                state: State::within(&Snapshot::clone(record).into(), &survey),
                kept_by: verdict.kept_by.iter().map(ToString::to_string).collect(),
                replaced_by: verdict.replaced_by.iter().map(|index| candidates[*index].1.meta.clone()).collect(),
            }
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
        let mut candidates = Vec::new();
        for raw in cluster.raw(&cluster.id(SNAPSHOT, "").neighbours(SNAPSHOT), &*selectors.join(",")).await? {
            // One that cannot be read is neither counted nor deleted.
            let Ok(snapshot) = serde_json::from_str::<VolumeSnapshot>(raw.get()) else { continue };
            let facts = evidence::Snapshot::from(&snapshot);
            if self.pvc.is_none() || self.pvc == facts.claim {
                let metadata = ObjectMeta { managed_fields: None, ..snapshot.metadata };
                candidates.push(Candidate { id: survey.add(SNAPSHOT, raw.get())?, metadata, facts });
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
        let schedule = keys::label(metadata, SCHEDULE).filter(|_| self.schedule.is_none());
        group
            .or_else(|| facts.manager(metadata, |key| is_adopted && key.starts_with(manager::SNAPSCHEDULER)))
            .or(schedule.map(|name| format!("made by schedule {name}")))
    }

    /// Plans again, as the user may have taken long to answer, and returns only what they `agreed` to delete.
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
            let live = cluster.find(&newer.id).await?.map(|json| record::<Snapshot>(SNAPSHOT, &json)).transpose()?;
            let is_there =
                live.is_some_and(|it| it.meta.uid == newer.uid && it.is_ready() && !it.meta.is_terminating());
            ensure!(is_there, "{} stays, as {} is no longer there to replace it", self.snapshot.id, newer.id.name);
        }
        let snapshots = cluster.api::<VolumeSnapshot>(&cluster.namespace);
        let deleted = match self.goes_at_once {
            true => snapshots.delete(&self.seen).await,
            false => bin::delete_for_good(&snapshots, &self.seen).await,
        };
        deleted.with_context(|| format!("{} stays", self.snapshot.id))
    }
}
