//! Asks retention which snapshots of a series go, and notes the facts that each deletion rests on.

use std::collections::{BTreeMap, BTreeSet};

use super::series::Series;
use crate::cache::Watched;
use crate::records::Snapshot;
use retention::attempt::{self, State};
use retention::history::{self, Data, Source, Storage};
use retention::marks::ClaimRef;
use retention::{Reason, Terms, Treatment};
use snapshot_core::api::Text;

/// A snapshot to delete, and the facts that make it safe. They are read again from the API server before it goes.
#[derive(Debug, PartialEq)]
pub struct Deletion {
    pub name: Text,
    pub snapshot: Snapshot,
    /// Newer snapshots that are ready, each with its name.
    pub replaced_by: Vec<(Text, Snapshot)>,
    pub deleted_claims: Vec<ClaimRef>,
}

impl Series<'_> {
    /// Oldest first.
    pub fn deletions(&self) -> Vec<Deletion> {
        let (run, rules) = (self.run, self.run.rules);
        let Some((_, any)) = self.snapshots.first().filter(|_| !rules.is_suspended()) else { return Vec::new() };
        let seen = Vec::from_iter(self.snapshots.iter().map(|(name, snapshot)| self.evidence(name, snapshot)));
        let terms = Terms { policy: &rules.policy, zone: &rules.timetable().zone, now: run.view.now };
        // Without the contents, a snapshot inside its volume could pass for a backup.
        let knows_places = run.view.cache.is_listed(Watched::Contents(any.marks.family));
        let treat = |name: &str, data: Data| match data {
            Data::Present if knows_places && self.is_thinned(name) => Treatment::Thin,
            Data::Deleted { uid, .. } if self.has_outlived(uid) => Treatment::DeleteAll,
            _ => Treatment::KeepAll,
        };
        let mut verdicts = retention::judge(&seen, &terms, treat);
        for index in self.abandoned() {
            let (it, snapshot) = (&seen[index], self.snapshots[index].1);
            if self.is_dispensable(snapshot) {
                verdicts[index].kept_by.retain(|reason| *reason != Reason::NotReady);
                continue;
            }
            // It may hold data, and may even have been ready. So it goes only if it would go if it were.
            let mut supposed = seen.clone();
            supposed[index] = history::Snapshot { state: State::Ready, passed: Some(false), ..it.clone() };
            verdicts[index] = retention::judge(&supposed, &terms, treat).swap_remove(index);
        }

        let mut deletions = Vec::new();
        for (index, verdict) in verdicts.iter().enumerate().rev() {
            let (name, snapshot) = self.snapshots[index];
            if verdict.goes() {
                let newer = verdict.replaced_by.iter().map(|index| self.snapshots[*index]);
                deletions.push(Deletion {
                    name: name.clone(),
                    snapshot: snapshot.clone(),
                    replaced_by: newer.map(|(name, snapshot)| (name.clone(), snapshot.clone())).collect(),
                    deleted_claims: self.deleted_claims_of(snapshot).cloned().collect(),
                });
            }
        }
        deletions
    }

    /// The indexes of the unready ones that have had their time. Only those of one class take each other's place.
    fn abandoned(&self) -> Vec<usize> {
        let mut by_class = BTreeMap::<_, Vec<_>>::new();
        for (index, (_, snapshot)) in self.snapshots.iter().enumerate() {
            by_class.entry(&snapshot.class).or_default().push(index);
        }
        let among = |indexes: Vec<usize>| {
            let attempts = Vec::from_iter(indexes.iter().map(|index| self.attempt(self.snapshots[*index].1)));
            let abandoned = attempt::abandoned(&attempts, self.run.rules.ready_timeout, self.run.view.now);
            abandoned.into_iter().map(move |index| indexes[index])
        };
        by_class.into_values().flat_map(among).collect()
    }

    /// Whether an unready snapshot has no data, or is one that the driver fails on while it holds its PVC.
    fn is_dispensable(&self, snapshot: &Snapshot) -> bool {
        let exists = |of: &ClaimRef| self.source(of).namesake.is_some_and(|claim| *claim.uid == *of.uid);
        let is_drivers = snapshot.error.as_ref().is_some_and(|error| error.contains("rpc error"));
        snapshot.times().cut.is_none() || (is_drivers && snapshot.marks.claims.iter().all(exists))
    }

    /// The UIDs of the deleted PVCs that have snapshots here.
    pub fn deleted_claims(&self) -> Vec<Text> {
        let all = self.snapshots.iter().flat_map(|(_, snapshot)| self.deleted_claims_of(snapshot));
        BTreeSet::from_iter(all.map(|claim| claim.uid.clone())).into_iter().collect()
    }

    fn deleted_claims_of<'s>(&self, snapshot: &'s Snapshot) -> impl Iterator<Item = &'s ClaimRef> {
        snapshot.marks.claims.iter().filter(|of| matches!(self.source(of).data(snapshot.times()), Data::Deleted { .. }))
    }

    fn source<'s>(&'s self, of: &'s ClaimRef) -> Source<'s> {
        let namesake = self.run.view.cache.claim(&self.key.namespace, &of.name).map(|claim| &claim.identity);
        Source { name: &of.name, uid: Some(&of.uid), volume: None, namesake }
    }

    fn evidence<'s>(&'s self, name: &Text, snapshot: &'s Snapshot) -> history::Snapshot<'s> {
        let cache = self.run.view.cache;
        history::Snapshot {
            sources: snapshot.marks.claims.iter().map(|of| self.source(of)).collect(),
            storage: Storage { class: snapshot.class.as_deref(), place: cache.place(snapshot) },
            times: snapshot.times(),
            state: snapshot.state,
            manager: snapshot.is_managed.then_some("another tool"),
            passed: snapshot.passed,
            is_quiesced: snapshot.quiesce.is_some_and(|outcome| outcome.is_consistent()),
            is_held: snapshot.is_held,
            is_being_restored: snapshot.is_being_restored || cache.is_restored(&self.key.namespace, name),
        }
    }

    fn is_thinned(&self, claim: &str) -> bool {
        self.selected(claim).is_some_and(|claim| !claim.is_rolling_back())
    }

    fn has_outlived(&self, uid: &str) -> bool {
        let (run, zone) = (self.run, &self.run.rules.timetable().zone);
        let since = run.schedule.deleted_since.get(uid).zip(run.rules.after_claim_deleted);
        let end = since.and_then(|(since, span)| since.to_zoned(zone.clone()).checked_add(span).ok());
        run.view.unwatched(&run.schedule.status).is_none()
            && end.is_some_and(|end| end.timestamp() <= run.view.now.earliest)
    }
}
