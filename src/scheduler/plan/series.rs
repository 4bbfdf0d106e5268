//! The rules for taking and deleting: each is about the snapshots of one PVC name, or the groups of one namespace.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;

use super::run::Run;
use crate::records::{Claim, Snapshot, State};
use operations::schedule::api::ScheduleKind;
use operations::schedule::marks::{self, ClaimRef, Source};
use snapshot_core::api::{Family, Text};

/// How many failed snapshots of a PVC stay. They show the cause, and may yet become ready.
const FAILURES_KEPT: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SeriesKey {
    pub namespace: Text,
    /// None for the namespace's groups.
    pub claim: Option<Text>,
}

pub struct Series<'a> {
    run: &'a Run<'a>,
    pub key: SeriesKey,
    /// The PVCs that a new snapshot would be of.
    pub claims: Vec<(&'a Text, &'a Claim)>,
    /// Those that match too, but are the plugin's or in a rollback.
    skipped: Vec<&'a Claim>,
    /// Newest first.
    snapshots: Vec<(&'a Text, &'a Snapshot)>,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub take: Take,
    pub deletions: Vec<Deletion>,
    /// Why the latest snapshot that has ended failed.
    pub failure: Option<Text>,
    /// The UIDs of the deleted PVCs that have snapshots here.
    pub deleted_claims: Vec<Text>,
}

#[derive(Debug, Default, PartialEq)]
pub enum Take {
    #[default]
    NotDue,
    /// Due, but an earlier snapshot or a rollback has to end first.
    Later,
    Now(NewSnapshot),
}

#[derive(Debug, PartialEq)]
pub struct NewSnapshot {
    pub source: Source,
    pub slot: Timestamp,
    /// Whether a group's selector must leave out the plugin's PVCs.
    pub skips_claims: bool,
}

/// A snapshot to delete, and the facts that make it safe. The executor reads them again from the API server.
#[derive(Debug)]
pub struct Deletion {
    pub name: Text,
    pub snapshot: Snapshot,
    /// Newer snapshots that are ready.
    pub replaced_by: Vec<Text>,
    pub deleted_claims: Vec<ClaimRef>,
}

/// The snapshots of one PVC and of those that it replaced in rollbacks, as indexes into the series.
struct History<'a> {
    of: &'a ClaimRef,
    /// None if it was deleted.
    claim: Option<&'a Claim>,
    members: Vec<usize>,
}

impl<'a> Run<'a> {
    /// Those that have a selected PVC or a snapshot.
    pub fn all_series(&self) -> impl Iterator<Item = Series<'_>> {
        let id = &self.schedule.id;
        let namespaces: Vec<_> = match id.kind {
            ScheduleKind::Namespaced => vec![&id.namespace],
            ScheduleKind::Cluster => self.view.cache.namespaces.iter().map(|((_, name), _)| name).collect(),
        };
        namespaces.into_iter().flat_map(|namespace| self.series_in(namespace, None))
    }

    pub fn series(&self, key: &SeriesKey) -> Option<Series<'_>> {
        self.series_in(&key.namespace, key.claim.as_deref()).find(|series| series.key == *key)
    }

    /// With `claim`, it leaves out most of the others, and may return them in part.
    fn series_in(&self, namespace: &Text, claim: Option<&str>) -> impl Iterator<Item = Series<'_>> + use<'_, 'a> {
        let mut all = BTreeMap::<Option<&Text>, Series<'_>>::new();
        let new =
            |claim: Option<&Text>| Series::new(self, SeriesKey { namespace: namespace.clone(), claim: claim.cloned() });
        if self.reaches(namespace) {
            let claims = self.view.cache.claims.named(namespace, claim.unwrap_or_default());
            for (name, claim) in claims.filter(|(_, claim)| self.rules.selects(&claim.labels, &claim.storage_class)) {
                let key = self.rules.family().pick(Some(name), None);
                all.entry(key).or_insert_with(|| new(key)).add_claim(name, claim);
            }
            for (name, snapshot) in self.snapshots_in(namespace, claim) {
                let key = snapshot.source.only_claim().map(|claim| &claim.name);
                all.entry(key).or_insert_with(|| new(key)).add_snapshot(name, snapshot);
            }
        }
        all.into_values()
    }

    fn snapshots_in(&self, namespace: &Text, claim: Option<&str>) -> impl Iterator<Item = (&'a Text, &'a Snapshot)> {
        let (id, cache) = (&self.schedule.id, self.view.cache);
        let stem = marks::stem(&id.name, claim);
        let stores = Family::ALL.map(|family| cache.of_family(family)).into_iter();
        let near = stores.filter(|store| store.listed.is_some()).flat_map(move |store| store.named(namespace, &stem));
        near.filter(move |(_, snapshot)| snapshot.source.kind == id.kind && snapshot.source.schedule == id.name)
    }

    fn reaches(&self, namespace: &Text) -> bool {
        let id = &self.schedule.id;
        let found = self.view.cache.namespaces.get(&Text::default(), namespace).filter(|found| !found.is_terminating);
        found.is_some_and(|found| match id.kind {
            ScheduleKind::Namespaced => *namespace == id.namespace,
            ScheduleKind::Cluster => self.rules.namespaces.matches(&found.labels),
        })
    }

    fn selects(&self, claim: &Claim) -> bool {
        self.rules.selects(&claim.labels, &claim.storage_class) && !claim.has_role()
    }
}

impl<'a> Series<'a> {
    fn new(run: &'a Run<'a>, key: SeriesKey) -> Series<'a> {
        Series { run, key, claims: Vec::new(), skipped: Vec::new(), snapshots: Vec::new() }
    }

    fn add_claim(&mut self, name: &'a Text, claim: &'a Claim) {
        if claim.has_role() { self.skipped.push(claim) } else { self.claims.push((name, claim)) }
    }

    fn add_snapshot(&mut self, name: &'a Text, snapshot: &'a Snapshot) {
        let order = |snapshot: &Snapshot| Reverse((snapshot.time(), snapshot.slot));
        let place = self.snapshots.partition_point(|(_, other)| order(other) <= order(snapshot));
        self.snapshots.insert(place, (name, snapshot));
    }

    pub fn plan(&self) -> Plan {
        let histories = self.histories();
        let is_selected = |history: &&History| history.claim.is_some_and(|claim| self.run.selects(claim));
        let members = histories.iter().filter(is_selected).flat_map(|history| &history.members);
        let mut current: Vec<_> = members.copied().collect();
        current.sort_unstable();
        let current: Vec<_> = current.into_iter().map(|index| self.snapshots[index].1).collect();
        let ended = current.iter().find(|snapshot| matches!(snapshot.state, State::Ready | State::Failed(_)));
        let deleted = histories.iter().filter(|history| history.claim.is_none());
        Plan {
            take: self.take(&current),
            deletions: if self.run.rules.is_suspended() { Vec::new() } else { self.deletions(&histories) },
            failure: match ended.map(|snapshot| &snapshot.state) {
                Some(State::Failed(message)) if !self.claims.is_empty() => Some(message.clone()),
                _ => None,
            },
            deleted_claims: deleted.map(|history| history.of.uid.clone()).collect(),
        }
    }

    /// The time of the PVC's newest ready snapshot.
    pub fn last_ready(&self, name: &Text, claim: &Claim) -> Option<Timestamp> {
        let mut ready = self.snapshots.iter().map(|(_, snapshot)| snapshot).filter(|it| it.state == State::Ready);
        let is_this_claim = |of: &ClaimRef| of.name == *name && claim.continues(of);
        ready.find(|snapshot| snapshot.source.claims.iter().any(is_this_claim)).map(|snapshot| snapshot.time())
    }

    /// `current` are the snapshots of the PVCs that are selected now.
    fn take(&self, current: &[&Snapshot]) -> Take {
        let Some(slot) = self.run.open_slot else { return Take::NotDue };
        let was_there = |claim: &Claim| claim.created <= slot || !claim.previous_uids.is_empty();
        if self.skipped.iter().any(|claim| claim.is_rolling_back()) {
            return Take::Later;
        }
        if !self.claims.iter().any(|(_, claim)| claim.can_be_snapshotted && was_there(claim))
            || current.iter().any(|snapshot| self.run.view.covers(snapshot.slot, slot))
        {
            return Take::NotDue;
        }
        if current.iter().any(|snapshot| snapshot.state == State::InProgress) {
            return Take::Later;
        }
        let claims =
            self.claims.iter().map(|(name, claim)| ClaimRef { name: Text::clone(name), uid: claim.uid.clone() });
        let id = &self.run.schedule.id;
        let source = Source {
            kind: id.kind,
            schedule: id.name.clone(),
            family: self.run.rules.family(),
            claims: claims.collect(),
        };
        Take::Now(NewSnapshot { source, slot, skips_claims: !self.skipped.is_empty() })
    }

    /// A group is in the history of each of its PVCs.
    fn histories(&self) -> Vec<History<'a>> {
        let mut histories = BTreeMap::new();
        for (index, (_, snapshot)) in self.snapshots.iter().enumerate() {
            for of in &snapshot.source.claims {
                let namesake = self.run.view.cache.claims.get(&self.key.namespace, &of.name);
                let claim = namesake.filter(|claim| claim.continues(of));
                let key = (&of.name, claim.map_or(&of.uid, |claim| &claim.uid));
                histories.entry(key).or_insert_with(|| History { of, claim, members: Vec::new() }).members.push(index);
            }
        }
        histories.into_values().collect()
    }

    /// A snapshot goes only if every history that it is in lets it go.
    fn deletions(&self, histories: &[History]) -> Vec<Deletion> {
        let mut let_go_by = vec![Vec::new(); self.snapshots.len()];
        for history in histories {
            self.expired(history).into_iter().for_each(|index| let_go_by[index].push(history));
        }
        let deletion = |(&(name, snapshot), histories): (&(&Text, &Snapshot), Vec<&History>)| {
            let is_restored = || self.run.view.restores.contains(&(self.key.namespace.clone(), name.clone()));
            if histories.len() < snapshot.source.claims.len() || snapshot.is_pinned || is_restored() {
                return None;
            }
            let (live, deleted): (Vec<_>, Vec<_>) = histories.into_iter().partition(|history| history.claim.is_some());
            let newest_ready = |history: &History| self.in_state(history, |state| *state == State::Ready).next();
            let replacements = live.into_iter().filter(|_| snapshot.state == State::Ready).filter_map(newest_ready);
            let mut replaced_by: Vec<_> = replacements.map(|index| self.snapshots[index].0.clone()).collect();
            replaced_by.dedup();
            let deleted_claims = deleted.into_iter().map(|history| history.of.clone()).collect();
            Some(Deletion { name: name.clone(), snapshot: snapshot.clone(), replaced_by, deleted_claims })
        };
        self.snapshots.iter().zip(let_go_by).filter_map(deletion).collect()
    }

    /// Never one that is in progress.
    fn expired(&self, history: &History) -> Vec<usize> {
        let (rules, now) = (self.run.rules, self.run.view.now);
        let ready: Vec<_> = self.in_state(history, |state| *state == State::Ready).collect();
        let failed = self.in_state(history, |state| matches!(state, State::Failed(_)));
        match history.claim {
            None if self.has_outlived_its_claim(history) => ready.into_iter().chain(failed).collect(),
            Some(claim) if self.run.selects(claim) && !rules.policy.is_empty() => {
                let times: Vec<_> = ready.iter().map(|index| self.snapshots[*index].1.time()).collect();
                let verdicts = ready.into_iter().zip(rules.policy.apply(&times, &rules.timetable.zone, now));
                let unkept = verdicts.filter(|(_, kept_by)| kept_by.is_empty()).map(|(index, _)| index);
                unkept.chain(failed.skip(FAILURES_KEPT)).collect()
            }
            _ => Vec::new(),
        }
    }

    fn has_outlived_its_claim(&self, history: &History) -> bool {
        let (run, zone) = (self.run, &self.run.rules.timetable.zone);
        let since = run.deleted_since.get(&*history.of.uid).zip(run.rules.after_claim_deleted);
        let end = since.and_then(|(since, span)| since.to_zoned(zone.clone()).checked_add(span).ok());
        end.is_some_and(|end| end.timestamp() <= run.view.now)
    }

    fn in_state(&self, history: &History, fits: fn(&State) -> bool) -> impl Iterator<Item = usize> {
        history.members.iter().copied().filter(move |index| fits(&self.snapshots[*index].1.state))
    }
}
