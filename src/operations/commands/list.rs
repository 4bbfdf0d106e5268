//! Lists snapshots, and groups with their members; or the contents whose snapshot is gone, in the recycle bin or not.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use api::VolumeSnapshot;
use api::keys::{self, SCHEDULE};
use api::quiesce::{VERDICT, Verdict};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::core::{ObjectMeta, PartialObjectMeta, PartialObjectMetaExt};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::cluster::{Cluster, ObjectExt, if_allowed};
use crate::commands::verify::{VERIFIED_AT, Verified};
use crate::domain::diagnosis::State;
use crate::domain::lineage;
use crate::domain::orphans::{self, Orphan};
use crate::domain::provenance::Provenance;
use crate::domain::survey::Survey;
use snapshot_core::api::{Family, Id, Kind, Object, Record, Scope, Snapshot, Text, Timestamp, time};

/// An empty filter lets everything pass.
#[derive(Default)]
pub struct Request {
    pub all_namespaces: bool,
    /// A label selector, as kubectl spells it.
    pub selector: Option<String>,
    /// Only snapshots of these PVCs, and imports that were.
    pub pvcs: Vec<String>,
    pub states: Vec<State>,
    /// By the object's age, so that an old snapshot that was just brought back does not count as old.
    pub older_than: Option<Duration>,
}

/// A snapshot that is in no listed group, or a group.
pub struct Entry {
    pub id: Id,
    pub members: Vec<Id>,
}

#[derive(Default)]
pub struct Listing {
    /// In order of namespace and name.
    pub entries: Vec<Entry>,
    /// Holds them, and their contents.
    pub survey: Survey,
    /// The matches as the server sent them.
    pub matches: BTreeMap<Id, Box<RawValue>>,
    /// Those whose PVC was deleted, and whose PVC's name another has taken since.
    pub of_earlier_claims: BTreeSet<Id>,
}

impl Listing {
    /// The matches that `verify` has tried.
    pub fn verified(&self) -> BTreeMap<&Id, Verified> {
        let tried = self.matches.iter().filter(|(_, raw)| raw.get().contains(VERIFIED_AT));
        tried.filter_map(|(id, raw)| Some((id, Verified::recorded_on(&metadata(raw))?))).collect()
    }

    /// The matches for which quiescing was asked, and their members.
    pub fn verdicts(&self) -> BTreeMap<&Id, Verdict> {
        let asked = self.matches.iter().filter(|(_, raw)| raw.get().contains(VERDICT));
        let mut all =
            BTreeMap::from_iter(asked.filter_map(|(id, raw)| Some((id, Verdict::on(&metadata(raw).metadata)?))));
        for (id, verdict) in all.clone() {
            let members = self.survey.cache.readable::<Snapshot>(id).into_iter().flat_map(|it| self.survey.members(it));
            all.extend(members.map(|member| (&member.meta.id, verdict.clone())));
        }
        all
    }

    /// The matches that a schedule made or a user holds.
    pub fn retention(&self) -> BTreeMap<&Id, Retention> {
        let all = self.matches.iter().map(|(id, raw)| (id, Retention::of(&metadata(raw).metadata)));
        all.filter(|(_, retention)| *retention != Retention::default()).collect()
    }

    /// What an import was before it was undeleted.
    pub fn undeleted(&self, id: &Id) -> Option<keys::Undeleted> {
        let import = self.survey.cache.readable::<Snapshot>(id).filter(|snapshot| snapshot.is_import())?;
        keys::Undeleted::on(&metadata(self.matches.get(id)?).metadata, Some(&import.content_id().name))
    }

    /// When a snapshot or group was cut.
    pub fn cut(&self, id: &Id) -> Option<Timestamp> {
        let snapshot = self.survey.cache.readable::<Snapshot>(id)?;
        let import = self.matches.get(id).filter(|_| snapshot.is_import());
        cut(snapshot, import.map(|raw| Provenance::recorded_on(&metadata(raw))).as_ref())
    }

    /// Null for a member that is listed only with its group.
    pub fn json(&self, id: &Id) -> Value {
        self.matches.get(id).and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
    }
}

#[derive(Default, PartialEq)]
pub struct Retention {
    pub schedule: Option<String>,
    pub is_held: bool,
}

impl Retention {
    fn of(metadata: &ObjectMeta) -> Retention {
        Retention { schedule: keys::label(metadata, SCHEDULE).map(String::from), is_held: keys::is_held(metadata) }
    }
}

/// Of an object of any kind.
fn metadata(object: &RawValue) -> PartialObjectMeta<VolumeSnapshot> {
    #[derive(Default, Deserialize)]
    struct Object {
        metadata: ObjectMeta,
    }
    serde_json::from_str::<Object>(object.get()).unwrap_or_default().metadata.into_response_partial()
}

impl Request {
    /// Without `details` it reads no more than the filters need, which may leave contents and members out.
    pub async fn listing(&self, cluster: &Cluster, details: bool) -> Result<Listing> {
        let mut listing = Listing::default();
        let Listing { survey, matches, .. } = &mut listing;
        for (family, items) in self.fetch(cluster).await? {
            for item in items {
                matches.insert(survey.add(Kind::Snapshot(family), item.get())?, item);
            }
        }
        let is_wanted = |id: &Id, raw: &RawValue, survey: &Survey| {
            let Some(object) = survey.cache.object(id) else { return false };
            self.is_old(object, cluster) && self.is_of_pvc(|| source_pvc(object, raw))
        };
        matches.retain(|id, raw| is_wanted(id, raw, survey));
        if details || !self.states.is_empty() {
            if self.selector.is_some() && matches.keys().any(|id| id.kind.family() == Family::Group) {
                // Members do not carry their group's labels.
                survey.list(cluster, self.scope(cluster, Family::Single)).await?;
            }
            let snapshots = matches.keys().filter_map(|id| survey.cache.readable::<Snapshot>(id));
            let with_members = snapshots.flat_map(|snapshot| survey.members(snapshot).chain([snapshot]));
            survey.get(cluster, with_members.map(Snapshot::content_id).collect::<Vec<_>>()).await?;
            survey.find_lost(cluster).await?;
            matches.retain(|id, _| survey.cache.object(id).is_some_and(|object| self.has_state(object, survey)));
        }
        listing.entries = arrange(matches.keys().cloned().collect(), survey);
        if details {
            listing.of_earlier_claims = self.of_earlier_claims(cluster, &listing).await?;
        }
        Ok(listing)
    }

    async fn of_earlier_claims(&self, cluster: &Cluster, listing: &Listing) -> Result<BTreeSet<Id>> {
        let mut by_claim = BTreeMap::<Id, Vec<&Snapshot>>::new();
        for snapshot in listing.matches.keys().filter_map(|id| listing.survey.cache.readable::<Snapshot>(id)) {
            Survey::source_of(snapshot).into_iter().for_each(|claim| by_claim.entry(claim).or_default().push(snapshot));
        }
        let (mut claims, mut found) = (BTreeMap::new(), BTreeSet::new());
        if !by_claim.is_empty() {
            let scope = Scope { kind: Kind::Claim, ..self.scope(cluster, Family::Single) };
            for raw in if_allowed(cluster.raw(&scope, "").await)?.into_iter().flatten() {
                let ObjectMeta { namespace, name, .. } = metadata(&raw).metadata;
                claims.insert(Kind::Claim.within(&namespace.unwrap_or_default().into(), name.unwrap_or_default()), raw);
            }
        }
        for (id, mut snapshots) in by_claim {
            snapshots.sort_by_key(|snapshot| (snapshot.meta.created, snapshot.meta.version));
            let claim =
                claims.get(&id).map(|raw| serde_json::from_str::<PersistentVolumeClaim>(raw.get())).transpose()?;
            let typed =
                |it: &&Snapshot| serde_json::from_str::<VolumeSnapshot>(listing.matches[&it.meta.id].get()).ok();
            let (_, earlier) =
                lineage::split(cluster, snapshots.iter().filter_map(typed).collect(), claim.as_ref()).await?;
            found.extend(earlier.iter().map(|it| Kind::Snapshot(Family::Single).within(&id.namespace, it.name())));
        }
        Ok(found)
    }

    /// Those whose snapshot was in the request's namespace, and the survey that holds them.
    pub async fn orphans(&self, cluster: &Cluster, are_in_bin: bool) -> Result<(Vec<Orphan>, Survey)> {
        let namespace = self.scope(cluster, Family::Single).namespace;
        let (mut orphans, survey) = orphans::list(cluster, &namespace, (&self.selector).into()).await?;
        orphans.retain(|orphan| {
            let object = orphan.content.clone().into();
            (if are_in_bin { orphan.content.binned().is_some() } else { !orphan.content.is_in_bin() })
                && self.is_old(&object, cluster)
                && self.has_state(&object, &survey)
                && self.is_of_pvc(|| orphan.history.provenance.pvc.clone())
        });
        Ok((orphans, survey))
    }

    fn is_old(&self, object: &Object, cluster: &Cluster) -> bool {
        self.older_than.is_none_or(|limit| time::age(object.meta().created, cluster.now()) >= limit)
    }

    fn has_state(&self, object: &Object, survey: &Survey) -> bool {
        self.states.is_empty() || self.states.contains(&State::within(object, survey))
    }

    fn is_of_pvc(&self, pvc: impl FnOnce() -> Option<String>) -> bool {
        self.pvcs.is_empty() || pvc().is_some_and(|pvc| self.pvcs.contains(&pvc))
    }

    fn scope(&self, cluster: &Cluster, family: Family) -> Scope {
        let namespace = if self.all_namespaces { Text::default() } else { cluster.namespace.clone() };
        Scope { kind: Kind::Snapshot(family), namespace }
    }

    async fn fetch(&self, cluster: &Cluster) -> Result<[(Family, Vec<Box<RawValue>>); 2]> {
        let singles = cluster.raw(&self.scope(cluster, Family::Single), &self.selector).await?;
        let groups = match cluster.groups().await? {
            Some(_) => if_allowed(cluster.raw(&self.scope(cluster, Family::Group), &self.selector).await)?,
            None => None,
        };
        Ok([(Family::Single, singles), (Family::Group, groups.unwrap_or_default())])
    }
}

/// An import's status may give the time of the import, so what it has recorded comes first.
pub fn cut(snapshot: &Snapshot, provenance: Option<&Provenance>) -> Option<Timestamp> {
    let recorded = provenance.filter(|_| snapshot.is_import()).and_then(|provenance| provenance.taken_at);
    recorded.or(snapshot.status.cut_at.map(Timestamp::from))
}

fn source_pvc(object: &Object, raw: &RawValue) -> Option<String> {
    match Survey::source_of(Snapshot::of(object)?) {
        Some(claim) => Some(claim.name.to_string()),
        None => Provenance::recorded_on(&metadata(raw)).pvc,
    }
}

fn arrange(mut ids: Vec<Id>, survey: &Survey) -> Vec<Entry> {
    let members = |id: &Id| -> Vec<Id> {
        let group = survey.cache.readable::<Snapshot>(id);
        group.into_iter().flat_map(|group| survey.members(group)).map(|member| member.meta.id.clone()).collect()
    };
    let below: BTreeSet<_> = ids.iter().flat_map(members).collect();
    ids.retain(|id| !below.contains(id));
    ids.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    ids.into_iter().map(|id| Entry { members: members(&id), id }).collect()
}
