//! The snapshots of each PVC, and which accidents they would outlast.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use anyhow::Result;
use api::quiesce::Verdict;
use api::{VolumeGroupSnapshot, VolumeSnapshot};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::core::DeserializeGuard;
use serde::Serialize;

use crate::cluster::{Cluster, ObjectExt, if_allowed};
use crate::domain::lineage::FIRST_CREATED;
use crate::domain::longhorn;
use crate::domain::survey::Survey;
use retention::attempt::State;
use retention::clock::Times;
use retention::evidence;
use retention::marks::Marks;
use snapshot_core::api::text::shared;
use snapshot_core::api::{self as records, Family, Kind, Policy, Scope, Text};

/// By namespace and PVC name.
pub struct Snapshots(HashMap<(String, String), Vec<Snapshot>>);

/// A snapshot of one PVC, a member of a group, or a schedule's group that has no members yet.
pub struct Snapshot {
    pub name: String,
    /// It orders those of one second.
    pub version: u64,
    pub group: Option<String>,
    /// Its own, or its group's.
    pub class: Option<Text>,
    /// Likewise.
    pub marks: Option<Rc<Marks>>,
    /// Likewise.
    pub quiesce: Option<Verdict>,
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
            let api = cluster.group_api::<DeserializeGuard<VolumeGroupSnapshot>>(namespace).await?;
            for group in if_allowed(api.list("").await)?.into_iter().flatten().filter_map(|group| group.0.ok()) {
                let (facts, place) = (evidence::Snapshot::from(&group), group.namespace().to_owned());
                let marks = facts.marks.clone().map(|(marks, slot)| (Rc::new(marks), slot));
                for claim in marks.iter().flat_map(|(marks, _)| &marks.claims).filter(|_| facts.state != State::Ready) {
                    let pending = Snapshot::new(group.name().into(), &facts, marks.clone());
                    all.entry((place.clone(), claim.name.to_string())).or_default().push(pending);
                }
                groups.insert((place, group.name().to_owned()), (marks, facts));
            }
        }
        let (mut survey, mut singles) = (Survey::default(), Vec::new());
        for raw in cluster.raw(&scope(Family::Single), "").await? {
            let Ok(object) = serde_json::from_str::<VolumeSnapshot>(raw.get()) else { continue };
            let mut facts = evidence::Snapshot::from(&object);
            let Some(claim) = facts.claim.take() else { continue };
            let of_group = facts.group.clone().and_then(|name| groups.get(&(object.namespace().into(), name)));
            let marks = facts.marks.take().map(|(marks, slot)| (Rc::new(marks), slot)).or_else(|| of_group?.0.clone());
            facts.class = facts.class.or_else(|| of_group?.1.class.clone());
            facts.quiesce = facts.quiesce.or_else(|| of_group?.1.quiesce.clone());
            let goes_with_claim =
                object.metadata.owner_references.iter().flatten().any(|it| it.kind == Kind::Claim.name());
            let id = survey.add(Kind::Snapshot(Family::Single), raw.get())?;
            let group_content =
                of_group.and_then(|(_, group)| Some(Kind::Content(Family::Group).named(group.content.as_deref()?)));
            singles.push((
                id,
                claim,
                Snapshot::new(object.name().into(), &facts, marks),
                goes_with_claim,
                group_content,
            ));
        }
        let contents = survey.cache.all::<records::Snapshot>(scope(Family::Single)).map(records::Snapshot::content_id);
        survey.get(cluster, Vec::from_iter(contents.chain(singles.iter().filter_map(|it| it.4.clone())))).await?;
        survey.find_lost(cluster).await?;
        for (id, claim, mut snapshot, goes_with_claim, group_content) in singles {
            let answer = |is_so| if is_so { Answer::Yes } else { Answer::No };
            let content = survey.cache.readable(&id).and_then(|record| survey.content_of(record));
            let (claim_deletion, namespace_deletion) = content.map_or((Answer::Unknown, Answer::Unknown), |content| {
                // A group's period in the recycle bin counts for its members.
                let whole = group_content.and_then(|id| survey.cache.readable(&id)).unwrap_or(content);
                let stays = content.policy == Policy::Retain || whole.undelete_for.is_some();
                let is_apart = longhorn::host_volume(content).is_none();
                (answer(is_apart && (stays || !goes_with_claim)), answer(is_apart && stays))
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
    pub fn of(&self, claim: &PersistentVolumeClaim) -> Vec<&Snapshot> {
        let identity = evidence::claim(claim);
        let first_created = || claim.annotation(FIRST_CREATED)?.parse().ok();
        let since = if identity.is_successor { first_created() } else { Some(identity.created) };
        let is_its_own = |snapshot: &&Snapshot| match &snapshot.marks {
            Some(marks) => marks.claims.iter().any(|of| *of.name == *claim.name() && identity.continues(&of.uid)),
            None => Some(snapshot.times.created) >= since,
        };
        self.0.get(&(claim.namespace().into(), claim.name().into())).into_iter().flatten().filter(is_its_own).collect()
    }
}

impl Snapshot {
    fn new(name: String, facts: &evidence::Snapshot, marks: Option<(Rc<Marks>, Timestamp)>) -> Snapshot {
        let (marks, slot) = marks.unzip();
        let error = facts.error.as_deref().filter(|_| !matches!(facts.state, State::Ready | State::Terminating));
        let (times, error) = (Times { slot, ..facts.times }, error.map(String::from));
        Snapshot {
            name,
            version: 0,
            group: facts.group.clone(),
            class: facts.class.as_deref().map(shared),
            marks,
            quiesce: facts.quiesce.clone(),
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

    /// The newest is the greatest. The driver's clock may be wrong, so it only breaks ties.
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
