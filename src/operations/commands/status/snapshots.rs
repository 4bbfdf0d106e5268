//! The snapshots of each PVC, and which accidents they would outlast.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use crate::cluster::object::Object;
use crate::cluster::{Cluster, Selector, if_allowed};
use crate::commands::schedule::marks::Source;
use crate::domain::lineage::FIRST_CREATED;
use crate::domain::survey::Survey;
use crate::domain::{evidence, longhorn};
use retention::attempt::State;
use retention::clock::Times;
use snapshot_core::api::{self, Family, Kind, Policy, Scope, Text};

/// By namespace and PVC name.
pub struct Snapshots(HashMap<(String, String), Vec<Snapshot>>);

/// A snapshot of one PVC, a member of a group, or a schedule's group that has no members yet.
pub struct Snapshot {
    pub name: String,
    /// It orders those of one second.
    pub version: u64,
    pub group: Option<String>,
    /// Its own, or its group's.
    pub marks: Option<Rc<Source>>,
    pub times: Times,
    pub state: State,
    pub error: Option<String>,
    /// It says that it is ready, but its data is gone.
    pub is_lost: bool,
    outlasts: Outlasts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    #[default]
    No,
    /// Only the content tells, and the user may not read it.
    Unknown,
    Yes,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outlasts {
    pub bad_write: Answer,
    pub claim_deletion: Answer,
    pub namespace_deletion: Answer,
}

impl Snapshots {
    /// Of one namespace or, if that is empty, of all.
    pub async fn read(cluster: &Cluster, namespace: &Text) -> Result<Snapshots> {
        let scope = |family| Scope { kind: Kind::Snapshot(family), namespace: namespace.clone() };
        let (mut all, mut groups) = (HashMap::<_, Vec<_>>::new(), BTreeMap::new());
        if cluster.groups().await?.is_some() {
            let path = cluster.path(&scope(Family::Group)).await?;
            for group in if_allowed(cluster.list::<Object>(&path, Selector::ALL).await)?.into_iter().flatten() {
                let (facts, place) = (evidence::Snapshot::read(Family::Group, &group), group.metadata.namespace);
                let Some((source, slot)) = facts.marks.clone() else { continue };
                let source = Rc::new(source);
                for claim in source.claims.iter().filter(|_| facts.state != State::Ready) {
                    let pending = Snapshot::new(group.metadata.name.clone(), &facts, Some((source.clone(), slot)));
                    all.entry((place.clone(), claim.name.to_string())).or_default().push(pending);
                }
                groups.insert((place, group.metadata.name), (source, slot));
            }
        }
        let (mut survey, mut singles) = (Survey::default(), Vec::new());
        for raw in cluster.objects(&scope(Family::Single), Selector::ALL).await? {
            let object: Object = serde_json::from_str(raw.get())?;
            let (mut facts, metadata) = (evidence::Snapshot::read(Family::Single, &object), object.metadata);
            let Some(claim) = facts.spec.source.claim.take() else { continue };
            let of_group = facts.status.group.clone().and_then(|name| groups.get(&(metadata.namespace.clone(), name)));
            let marks = facts.marks.take().map(|(source, slot)| (Rc::new(source), slot)).or(of_group.cloned());
            let goes_with_claim = metadata.owner_references.iter().any(|owner| owner.kind == Kind::Claim.name());
            let id = survey.add(Kind::Snapshot(Family::Single), raw.get())?;
            singles.push((id, claim, Snapshot::new(metadata.name, &facts, marks), goes_with_claim));
        }
        let contents = survey.cache.all::<api::Snapshot>(scope(Family::Single)).map(api::Snapshot::content_id);
        survey.get(cluster, Vec::from_iter(contents)).await?;
        survey.find_lost(cluster).await?;
        for (id, claim, mut snapshot, goes_with_claim) in singles {
            let answer = |holds| if holds { Answer::Yes } else { Answer::No };
            let content = survey.cache.readable(&id).and_then(|record| survey.content_of(record));
            let (claim_deletion, namespace_deletion) = content.map_or((Answer::Unknown, Answer::Unknown), |content| {
                let (is_apart, is_retained) =
                    (longhorn::host_volume(content).is_none(), content.policy == Policy::Retain);
                (answer(is_apart && (is_retained || !goes_with_claim)), answer(is_apart && is_retained))
            });
            snapshot.version = survey.cache.object(&id).map_or(0, |object| object.meta().version);
            snapshot.outlasts = Outlasts { bad_write: Answer::Yes, claim_deletion, namespace_deletion };
            snapshot.is_lost = snapshot.state == State::Ready
                && content.map_or(survey.sees(Kind::Content(Family::Single)), |it| survey.lost_volume(it).is_some());
            all.entry((id.namespace.to_string(), claim)).or_default().push(snapshot);
        }
        Ok(Snapshots(all))
    }

    /// Not those of an earlier PVC of its name, unless it took that one's place in a rollback.
    pub fn of(&self, claim: &Object) -> Vec<&Snapshot> {
        let (identity, metadata) = (evidence::claim(claim), &claim.metadata);
        let first_created = || metadata.annotations.get(FIRST_CREATED)?.parse().ok();
        let since = if identity.is_successor { first_created() } else { Some(identity.created) };
        let is_its_own = |snapshot: &&Snapshot| match &snapshot.marks {
            Some(marks) => marks.claims.iter().any(|of| *of.name == *metadata.name && identity.continues(&of.uid)),
            None => Some(snapshot.times.created) >= since,
        };
        self.0
            .get(&(metadata.namespace.clone(), metadata.name.clone()))
            .into_iter()
            .flatten()
            .filter(is_its_own)
            .collect()
    }
}

impl Snapshot {
    fn new(name: String, facts: &evidence::Snapshot, marks: Option<(Rc<Source>, Timestamp)>) -> Snapshot {
        let (marks, slot) = marks.unzip();
        let error = facts.status.error().filter(|_| !matches!(facts.state, State::Ready | State::Terminating));
        let (times, error) = (Times { slot, ..facts.times }, error.map(String::from));
        Snapshot {
            name,
            version: 0,
            group: facts.status.group.clone(),
            marks,
            times,
            state: facts.state,
            error,
            is_lost: false,
            outlasts: Outlasts::default(),
        }
    }

    pub fn is_usable(&self) -> bool {
        self.state == State::Ready && !self.is_lost
    }

    /// The newest is the greatest. The driver's clock only breaks ties, as no other checks it.
    pub fn order(&self) -> impl Ord + use<> {
        (self.times.created, self.cut(), self.times.slot, self.version)
    }

    pub fn cut(&self) -> Timestamp {
        self.times.cut.unwrap_or(self.times.created)
    }
}

impl Outlasts {
    /// What at least one of them would outlast.
    pub(super) fn of(snapshots: &[&Snapshot]) -> Outlasts {
        snapshots.iter().filter(|it| it.is_usable()).fold(Outlasts::default(), |best, it| Outlasts {
            bad_write: best.bad_write.max(it.outlasts.bad_write),
            claim_deletion: best.claim_deletion.max(it.outlasts.claim_deletion),
            namespace_deletion: best.namespace_deletion.max(it.outlasts.namespace_deletion),
        })
    }
}
