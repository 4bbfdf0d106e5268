//! Lists snapshots, and groups with their members; or the contents whose snapshot is gone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::cluster::json::Fields;
use crate::cluster::object;
use crate::cluster::{Cluster, Selector, if_allowed};
use crate::commands::hold;
use crate::commands::schedule::marks::SCHEDULE;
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
    /// Those that are not of the last PVC to have had their source's name.
    pub of_earlier_claims: BTreeSet<Id>,
}

impl Listing {
    /// The matches that `verify` has tried.
    pub fn verified(&self) -> BTreeMap<&Id, Verified> {
        let tried = self.matches.iter().filter(|(_, raw)| raw.get().contains(VERIFIED_AT));
        tried.filter_map(|(id, _)| Some((id, Verified::recorded_on(&self.json(id))?))).collect()
    }

    /// The matches that a schedule made or a user holds.
    pub fn retention(&self) -> BTreeMap<&Id, Retention> {
        let all = self.matches.iter().filter_map(|(id, raw)| Some((id, Retention::of(raw.get()).ok()?)));
        all.filter(|(_, retention)| *retention != Retention::default()).collect()
    }

    /// When a snapshot or group was cut.
    pub fn cut(&self, id: &Id) -> Option<Timestamp> {
        let snapshot = self.survey.cache.readable::<Snapshot>(id)?;
        cut(snapshot, snapshot.is_import().then(|| Provenance::recorded_on(&self.json(id))).as_ref())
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
    fn of(json: &str) -> Result<Retention> {
        let object::Object { mut metadata, .. } = serde_json::from_str(json)?;
        let is_held = hold::is_held(&metadata);
        Ok(Retention { schedule: metadata.labels.remove(SCHEDULE), is_held })
    }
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
            for raw in if_allowed(cluster.objects(&scope, Selector::ALL).await)?.into_iter().flatten() {
                let object::Object { metadata, .. } = serde_json::from_str(raw.get())?;
                claims.insert(Kind::Claim.within(&metadata.namespace.into(), metadata.name), raw);
            }
        }
        for (id, mut snapshots) in by_claim {
            snapshots.sort_by_key(|snapshot| (snapshot.meta.created, snapshot.meta.version));
            let claim = claims.get(&id).map(|raw| serde_json::from_str(raw.get())).transpose()?;
            let all = snapshots.iter().map(|snapshot| listing.json(&snapshot.meta.id)).collect();
            let (_, earlier) = lineage::split(cluster, all, claim.as_ref()).await?;
            found.extend(earlier.iter().map(|json| Kind::Snapshot(Family::Single).within(&id.namespace, json.name())));
        }
        Ok(found)
    }

    /// Those whose snapshot was in the request's namespace, and the survey that holds them.
    pub async fn orphans(&self, cluster: &Cluster) -> Result<(Vec<Orphan>, Survey)> {
        let namespace = self.scope(cluster, Family::Single).namespace;
        let (mut orphans, survey) = orphans::list(cluster, &namespace, self.selector()).await?;
        orphans.retain(|orphan| {
            let object = orphan.content.clone().into();
            self.is_old(&object, cluster)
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

    fn selector(&self) -> Selector {
        Selector { labels: self.selector.clone(), fields: None }
    }

    fn scope(&self, cluster: &Cluster, family: Family) -> Scope {
        let namespace = if self.all_namespaces { Text::default() } else { cluster.namespace.clone() };
        Scope { kind: Kind::Snapshot(family), namespace }
    }

    async fn fetch(&self, cluster: &Cluster) -> Result<[(Family, Vec<Box<RawValue>>); 2]> {
        let selector = self.selector();
        let singles = cluster.objects(&self.scope(cluster, Family::Single), selector.clone()).await?;
        let groups = match cluster.groups().await? {
            Some(_) => if_allowed(cluster.objects(&self.scope(cluster, Family::Group), selector).await)?,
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
        None => Provenance::recorded_on(&serde_json::from_str(raw.get()).ok()?).pvc,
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
